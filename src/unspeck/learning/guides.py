"""The frames before and after as context. Each is fitted to a pixel's neighbours, and counts as far as it fits.

So a frame of another exposure still helps, and one in which things have moved does not.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unspeck.learning.canvas import ADJACENT, GUIDED

SIDES = (-1, 1)
FEATURES = len(SIDES) * (ADJACENT + 3)
LARGEST_GAIN = 4
AGREEMENT = 0.2  # between the signs of two frames' steps, from which one foretells the other
AGREEING_SHARE = 0.25


def frames_agree(crops: NDArray, following: NDArray) -> bool:
    """Whether enough crops share their fine detail with the next frame. Signs are proof against corruption."""
    with np.errstate(invalid="ignore", over="ignore"):
        now, then = (np.nan_to_num(np.sign(np.diff(frames, axis=2))) for frames in (crops, following))
    shared, first, second = ((a * b).sum(axis=(1, 2, 3)) for a, b in ((now, then), (now, now), (then, then)))
    paired = first * second > 0
    agreement = shared[paired] / np.sqrt(first * second)[paired]
    return bool(paired.any() and np.mean(agreement > AGREEMENT) > AGREEING_SHARE)


def guide_features(values: Tensor, shown: Tensor, guides: Tensor, nearness: Tensor) -> Tensor:
    """`values` are a window's, in contrasts. `guides` is (sides, channels, batch, centre and neighbours), with NaN.

    With no guides the features, (batch, something), are all 0.
    """
    own, centre, around = values[..., :GUIDED], guides[..., :1], guides[..., 1:]
    both = shown[..., :GUIDED] * ~around.isnan()
    around = around.nan_to_num()

    def mean(window: Tensor, weight: Tensor) -> Tensor:
        return ((window * both) @ weight / (both @ weight).clamp_min(1e-6))[..., None]

    wide, close = nearness[:GUIDED].sqrt(), nearness[:GUIDED].square()
    x, g = own - mean(own, wide), around - mean(around, wide)
    covariance, variance = mean(x * g, wide), mean(g * g, wide) + 0.1
    gain = (covariance / variance).clamp_(0, LARGEST_GAIN)
    fit = gain * covariance / (mean(x * x, wide) + 1e-3)

    level = mean(around, close)
    foretold = (gain * (centre - level)).nan_to_num_()
    errors = (gain * (around - level) - (own - mean(own, close))).mul_(both * ~centre.isnan())[..., :ADJACENT]
    features = torch.cat([2 * foretold, errors, 3 * fit, ~centre.isnan()], dim=-1).clamp_(-16, 16)
    return features.permute(2, 0, 1, 3).flatten(1)


def shifted(blocks: list[NDArray], beyond: list[NDArray | None]) -> list[list[NDArray]]:
    """For each side, the neighbour of each frame in consecutive `blocks`, or NaN. `beyond` lie before and after all."""
    befores = [beyond[0], *(block[-1:] for block in blocks[:-1])]
    afters = [*(block[:1] for block in blocks[1:]), beyond[1]]

    def fitting(frame: NDArray | None, block: NDArray) -> NDArray:
        return np.full_like(block[:1], np.nan) if frame is None or frame.shape[1:] != block.shape[1:] else frame

    return [
        [np.concatenate([fitting(frame, block), block[:-1]]) for frame, block in zip(befores, blocks, strict=True)],
        [np.concatenate([block[1:], fitting(frame, block)]) for frame, block in zip(afters, blocks, strict=True)],
    ]
