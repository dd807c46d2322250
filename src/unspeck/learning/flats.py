"""Flat specks: dust and dropouts, whose few pixels all hold one value.

Each pixel of one foretells the next, and a pen makes equal values too. But a pen's marks have all sorts of shapes,
and independent hits are mostly single. So a level counts only where most of its marks are small, solid and sheer.
"""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from skimage.measure import label

from unspeck.learning.canvas import ADJACENT, MARGIN, Canvas
from unspeck.learning.screen import Outline
from unspeck.maths.robust import spaced

FEWEST, MOST = 2, 36  # pixels
WIDEST, LONGEST = 5, 24
SOLID = 0.7  # the share of its bounding box that a speck fills. A disc has 0.79
OUTLYING = 1.5  # deviations
PLAIN = 4  # deviations
SHEER, SHEEREST = 0.25, 0.1  # how much of a speck's height the pixels around share. A saturated star has more
BEYOND_CHANCE = 8
ENOUGH, SHARE = 8, 2e-4  # of plain specks, in all and for each value. Clean photographs gave up to 3e-5
HEAPED = 0.08  # at a level with this share of a channel, dense corruption makes specks by chance
SEARCHED = 2**19  # values


class Specks(NamedTuple):
    found: NDArray[np.bool_]
    plain: NDArray[np.float32]  # the level of each speck that stands far out of a varied ground


def has_flat_specks(crops: NDArray[np.float32]) -> bool:
    crops = spaced(crops, SEARCHED)
    levels, counts = np.unique(crops[np.isfinite(crops)], return_counts=True)
    plain = np.isin(flat_specks(crops).plain, levels[counts < HEAPED * counts.sum() / crops.shape[3]])
    return bool(plain.sum() >= max(ENOUGH, SHARE * counts.sum()))


def flat_specks(frames: NDArray[np.float32]) -> Specks:
    """Search scaled (n, height, width, channels) frames, each on its own."""
    canvas = Canvas(torch.from_numpy(frames))
    outline, found = Outline.of(canvas.values, canvas.stride, spacing=2), torch.zeros_like(canvas.suspects)
    plain = [
        mark_specks(canvas, *(plane[channel].numpy() for plane in (*vars(outline).values(), found)))
        for channel in range(len(found))
    ]
    return Specks(canvas.as_frames(found).movedim(0, -1).numpy(), np.concatenate(plain))


def mark_specks(canvas: Canvas, values: NDArray, level: NDArray, deviation: NDArray, found: NDArray) -> NDArray:
    """Mark one channel's specks in `found`, and return the levels of the plain ones."""
    codes = np.pad(values, (0, -len(values) % canvas.stride), constant_values=np.nan).view(np.int32)
    labels = label(codes.reshape(-1, canvas.stride), background=-1, connectivity=2).ravel()[: len(values)]
    areas = np.bincount(labels)
    outlying = 2 * np.bincount(labels, np.abs(values - level) > OUTLYING * deviation) > areas
    if not outlying.any():
        return values[:0]

    # From here on, a mark is an outlying area of one value, and its pixels lie side by side in `positions`.
    positions = np.flatnonzero(outlying[labels])
    positions, sizes = positions[labels[positions].argsort(kind="stable")], areas[outlying]
    starts = sizes.cumsum() - sizes

    def mean(of_each: NDArray) -> NDArray:
        return np.add.reduceat(of_each, starts, dtype=float) / sizes

    rows, columns = np.divmod(positions - canvas.lead, canvas.stride)
    sides = np.array([np.maximum.reduceat(at, starts) - np.minimum.reduceat(at, starts) + 1 for at in (rows, columns)])
    small = (sizes >= FEWEST) & (sizes <= MOST) & (sides.min(0) <= WIDEST) & (sides.max(0) <= LONGEST)

    around = positions + canvas.offsets[0, : ADJACENT // 2, None].numpy()
    outside = (labels[around] != labels[positions]) & ~np.isnan(values[around])
    ring, height = mean(outside.sum(0)).clip(1e-9), mean(values[positions] - level[positions])
    with np.errstate(divide="ignore", invalid="ignore"):
        lift = mean(np.where(outside, values[around] - level[positions], 0).sum(0)) / ring / height
    strong = np.abs(height) > PLAIN * mean(deviation[positions])
    varied = mean((outside & (areas[labels[around]] < 3)).sum(0)) > ring / 2
    speck = small & (sizes > 2) & (sizes >= SOLID * sides.prod(0)) & (lift < SHEER)

    frame_and_level = (rows[starts] // (canvas.height + MARGIN) << 32) + codes[positions[starts]]
    kin = np.unique(frame_and_level, return_inverse=True)[1]
    specks, singles, shapes = (
        np.bincount(kin, each)[kin] for each in (speck, sizes == 1, strong & (sizes > 4) & ~speck)
    )
    by_chance = singles * (ADJACENT * singles / (canvas.height * canvas.width)) ** 2
    # At a level with many specks, some touch and so lose their shape.
    chosen = (speck & (strong | (varied & (sizes > 3)))) | (small & (specks >= ENOUGH) & (strong | (lift < SHEER)))
    chosen &= (specks >= shapes) & (specks > BEYOND_CHANCE * by_chance)
    found[positions[np.repeat(chosen, sizes)]] = True
    return values[positions[starts[chosen & speck & strong & varied & (lift < SHEEREST)]]]
