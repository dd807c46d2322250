"""Large patches in a collection of like pictures, by a low-rank model of the whole picture.

A picture is x = mean + z W + noise, with z normal (probabilistic PCA, Tipping and Bishop 1999), except under a patch.
The rank grows as the patches are found: a model that starts rich explains the patches too.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from unspeck.maths.robust import column_quantiles, fences, spaced
from unspeck.maths.spectra import principal_axes

FIRST_RANK, LAST_RANK = 8, 256
FENCE_REACH = 3  # interquartile ranges, beyond which a value starts as a suspect
ROUNDS = 6
CG_STEPS = 12
STRONGEST = 3.0  # one pixel's evidence, in nats
LEAK = 0.01  # the weight left to a suspect, by which a false one can win its way back
TRIAL = 0.5  # and its weight in the trial of a whole patch
COHESION = 0.3  # what each of a pixel's eight neighbours adds to it


class Appearance(NamedTuple):
    """What the pictures look like. Each is one row."""

    mean: NDArray[np.float32]
    loadings: NDArray[np.float32]  # W, strongest row first
    noise: NDArray[np.float32]  # each value's variance beyond W
    black: NDArray[np.float32]  # a level a little under the darkest values
    thorough: NDArray[np.float32]  # 1 if estimates start from the last ones and patches stand trial, or else 0


def ranks(last: int) -> list[int]:
    return np.geomspace(max(min(FIRST_RANK, last // 8), 1), last, ROUNDS).round().astype(int).tolist() if last else [0]


def explain(R: NDArray, weights: NDArray, W: NDArray, start: NDArray) -> NDArray:
    """z W for the z that minimises sum(weights * (R - z W)^2) + |z|^2 in each row, by conjugate gradients.

    What lies under a patch is settled last, so the few steps begin at the z nearest `start`. W has orthogonal rows.
    """
    z = start @ W.T / (np.square(W).sum(axis=1) + 1e-20)
    diagonal, gradient = weights @ np.square(W.T) + 1, (weights * (R - z @ W)) @ W.T - z
    direction = gradient / diagonal
    size = np.sum(gradient * direction, axis=1, keepdims=True)
    for _ in range(CG_STEPS):
        bent = (direction @ W * weights) @ W.T + direction
        step = size / (np.sum(direction * bent, axis=1, keepdims=True) + 1e-20)
        z += step * direction
        gradient -= step * bent
        before, size = size, np.sum(gradient**2 / diagonal, axis=1, keepdims=True)
        direction = gradient / diagonal + size / (before + 1e-20) * direction
    return z @ W


def patch_chance(misfit: NDArray, usual: NDArray, spread: float, shape: tuple[int, ...]) -> NDArray:
    """Laplace's law of scale `usual` against one of scale `spread`, pooled over neighbours by mean field."""
    ratio = np.minimum(usual / spread, 0.5)
    evidence = (np.log(ratio) + misfit / usual * (1 - ratio)).clip(-STRONGEST, STRONGEST)
    evidence = np.nan_to_num(evidence).reshape(-1, *shape).mean(axis=-1)
    window = int(np.clip(min(shape[:2]) // 6, 3, 9)) | 1
    lean = np.tanh(4 * ndimage.uniform_filter(evidence, (1, window, window), mode="constant", cval=-1))
    for _ in range(3):
        lean = np.tanh(
            (evidence + COHESION * 2 * (9 * ndimage.uniform_filter(lean, (1, 3, 3), mode="constant") - lean)) / 2
        )
    return np.repeat((1 + lean[..., None]) / 2, shape[2], axis=-1).reshape(misfit.shape)


def estimate_from(X: NDArray, trust: NDArray, guess: NDArray, model: Appearance, rank: int) -> tuple[NDArray, NDArray]:
    """Each row's estimate at this rank from its trusted values, and each value's variance about that."""
    variance = model.noise + np.square(model.loadings[rank:]).sum(axis=0)
    weights, start = trust * ~np.isnan(X) / variance, model.thorough * (guess - model.mean)
    fitted = explain(np.nan_to_num(X - model.mean), weights, model.loadings[:rank], start)
    return model.mean + fitted, variance


def judge(
    X: NDArray, trust: NDArray, guess: NDArray, model: Appearance, rank: int, shape: tuple[int, ...]
) -> tuple[NDArray, NDArray]:
    """Estimate each row from the values that are trusted so far, and renew the chance of a patch."""
    estimate, variance = estimate_from(X, trust, guess, model, rank)
    # Errors are larger where there is more light, and in some pictures throughout.
    darkest = (model.mean - model.black).clip(1)
    deviation = np.sqrt(variance * np.maximum(estimate - model.black, darkest / 4) / darkest)
    misfit, few = np.abs(X - estimate), slice(None, None, 1 + X.shape[1] // 2**12 | 1)
    scale = column_quantiles((misfit / deviation)[:, few].T, [0.7]).T / np.float32(-np.log(0.3))
    usual = np.nan_to_num(scale, nan=1).clip(0.1) * deviation + 0.5
    spread = float(np.sqrt(np.mean(model.noise + np.square(model.loadings).sum(axis=0)) + np.var(model.mean)))
    return estimate, patch_chance(misfit, usual, spread, shape)


def appearance_of(X: NDArray, rank: int) -> Appearance:
    deviations, V = principal_axes(X)
    mean, loadings = X.mean(axis=0), (V[:, :rank] * deviations[:rank]).T
    noise = (X.var(axis=0, dtype=float) - np.square(loadings).sum(axis=0)).clip(0)
    darkest = np.quantile(spaced(X, 2**17), [0.01])
    parts = mean, loadings, noise + 0.1 * noise.mean() + 0.1, darkest - (mean.mean() - darkest) / 4, np.ones(1)
    return Appearance(*(part.astype(np.float32) for part in parts))


def learn_appearance(frames: NDArray[np.float32]) -> Appearance:
    """EM on (n, height, width, channels) frames, in units of their finest step. Patches count as missing."""
    X, shape = frames.reshape(len(frames), -1), frames.shape[1:]
    last = min(LAST_RANK, len(X) // 4, X.shape[1] // 4)
    lower, estimate, upper = fences(X, FENCE_REACH)
    estimate = np.broadcast_to(estimate.astype(np.float32), X.shape)
    chance = ((lower > X) | (upper < X)).astype(np.float32)
    for rank in ranks(last):
        model = appearance_of(np.where((chance < 0.5) & ~np.isnan(X), X, estimate), last)
        for _ in range(2):  # with no leak, which would teach the model the patches
            estimate, chance = judge(X, chance < 0.5, estimate, model, rank, shape)
    return appearance_of(np.where((chance < 0.5) & ~np.isnan(X), X, estimate), last)


def upheld(X: NDArray, suspect: NDArray, model: Appearance, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    """The patches of which some part stands out even when they are half trusted.

    The others, such as a hard shadow, cannot be foretold from the rest of the picture, but the model can draw them.
    """
    trust = np.where(suspect, np.float32(TRIAL), np.float32(1))
    still = judge(X, trust, np.where(np.isnan(X), model.mean, X), model, len(model.loadings), shape)[1] > 0.5
    within_pictures = np.pad(np.ones((1, 3, 3, 3), bool), [(1, 1), (0, 0), (0, 0), (0, 0)])
    patches = ndimage.label(suspect.reshape(-1, *shape), within_pictures)[0].reshape(X.shape)
    return np.isin(patches, patches[suspect & still])


def find_patches(frames: NDArray[np.float32], model: Appearance) -> tuple[NDArray, NDArray]:
    """Each value's chance of lying under a patch, and its estimate."""
    X, shape, last = frames.reshape(len(frames), -1), frames.shape[1:], len(model.loadings)
    estimate, chance = np.broadcast_to(model.mean, X.shape), np.zeros_like(X)
    for rank in np.repeat(ranks(last), 2):
        estimate, chance = judge(X, (chance < 0.5) + np.float32(LEAK), estimate, model, rank, shape)
    if model.thorough.any():
        suspect = chance > 0.5
        chance[suspect & ~upheld(X, suspect, model, shape)] *= 0.49  # under a half, and still in order
    estimate = estimate_from(X, chance < 0.5, estimate, model, last)[0]
    return (chance * ~np.isnan(X)).reshape(frames.shape), estimate.reshape(frames.shape)
