"""A few figures that describe a collection, by which a model can tell data that is unlike its own."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.maths.robust import column_quantiles

FACTOR = 2.5
NOTABLE_SPECKS = 0.003


class Profile(NamedTuple):
    """Levels and grains are the least, middle and greatest among crops, bar a twentieth at each end."""

    levels: list[float]
    grains: list[float]  # the typical step between neighbours
    specks: list[float]  # the shares of values that lie far above, and far below, their neighbours in a row


def profile_of(crops: NDArray[np.float64]) -> Profile:
    with np.errstate(invalid="ignore", over="ignore"):
        crops = np.where(np.isfinite(crops), crops.clip(-1e300, 1e300), np.nan)
        steps = np.diff(crops, axis=2, append=np.nan)
        sizes = np.where(steps != 0, np.abs(steps), np.nan)
        levels, grains = (column_quantiles(part.reshape(len(crops), -1).T, [0.5])[0] for part in (crops, sizes))
        low, high = np.fmin.reduce(around := neighbours(crops)), np.fmax.reduce(around)
        bar = high - low + 3 * grains[:, None, None, None]
        specks = [np.count_nonzero(beyond > bar) / np.isfinite(crops).sum() for beyond in (crops - high, low - crops)]
    level, grain = np.nan_to_num(column_quantiles(np.c_[levels, grains], [0.05, 0.5, 0.95])).T.tolist()
    return Profile(level, grain, [float(share) for share in specks])


def neighbours(crops: NDArray) -> NDArray:
    return np.stack(
        [np.roll(crops, step, axis) for step in (-1, 1) for axis in (1, 2) if crops.shape[axis] > 1] or [crops]
    )


def differences(known: Profile, new: Profile) -> list[str]:
    """How `new` data lies outside what is `known`, in words."""
    found, (darkest, _, brightest), (finest, _, coarsest) = [], known.levels, known.grains
    margin = brightest - darkest + 30 * coarsest
    if not darkest - margin <= new.levels[1] <= brightest + margin:
        found.append(f"its values lie near {new.levels[1]:.4g}, and not from {darkest:.4g} to {brightest:.4g}")
    if new.grains[1] and not finest / FACTOR <= new.grains[1] <= coarsest * FACTOR:
        found.append(f"its neighbours differ by about {new.grains[1]:.3g}, and not by {finest:.3g} to {coarsest:.3g}")
    for word, before, now in zip(("bright", "dark"), known.specks, new.specks, strict=True):
        if now > FACTOR * before + NOTABLE_SPECKS:
            found.append(f"{100 * now:.2g}% of its values are {word} specks, and not {100 * before:.2g}%")
    return found
