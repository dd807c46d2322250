"""What an autoencoder needs to know of its data before training: the scale, the bounds, and a size for the code."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from unspeck.data.scaling import REACH, Scaling
from unspeck.maths.robust import column_quantiles, fences, rank_above_noise, spaced
from unspeck.maths.spectra import principal_axes

FENCE_REACH = 20
QUARTILE_ROWS = 512
WINDOW = 5
SURVEY_VALUES = 2**20
EMPTY_WITHIN, MOSTLY = 0.02, 0.6


class Survey(NamedTuple):
    scaling: Scaling
    bounds: NDArray[np.float32]  # the least and greatest scaled value of each input


def survey_of(values: NDArray, centre: NDArray, lower: NDArray, upper: NDArray, shape: tuple[int, ...]) -> Survey:
    """One unit serves all inputs, so that a loss on scaled values is the paper's loss. `values` is (n, inputs)."""
    offsets = np.nan_to_num(values.clip(lower, upper) - centre)
    largest = float(np.abs(offsets).max())
    unit = largest * float(np.sqrt(np.square(offsets / largest).mean())) if largest else 1.0
    bounds = ((np.array([lower, upper]) - centre) / unit).clip(-REACH, REACH).astype(np.float32)
    return Survey(Scaling(centre.reshape(shape), np.full(shape, unit)), bounds)


def extremes(values: NDArray, axis: int | None) -> tuple[NDArray, NDArray]:
    return np.nan_to_num(np.fmin.reduce(values, axis)), np.nan_to_num(np.fmax.reduce(values, axis))


def survey_rows(frames: NDArray, reach: float, *, centred: bool) -> Survey:
    """With a finite `reach`, each feature is kept within its fences, and within the range of the whole matrix."""
    X = frames.reshape(len(frames), -1)
    lower, centre, upper = fences(X, reach, QUARTILE_ROWS)
    if np.isfinite(reach):
        least, greatest = extremes(X, None)
        lower, upper = lower.clip(least, greatest), upper.clip(least, greatest)
    return survey_of(X, centre * centred, lower, upper, frames.shape[1:])


def windows_of(crops: NDArray) -> NDArray:
    """Disjoint small windows, as (values in a window, windows, channels). Wholly missing ones are left out."""
    size = tuple(min(WINDOW, length) for length in crops.shape[1:3])
    windows = sliding_window_view(crops, size, axis=(1, 2))[:, :: size[0], :: size[1]]
    windows = windows.reshape(-1, crops.shape[3], size[0] * size[1])
    return np.moveaxis(windows[~np.isnan(windows).all(axis=(1, 2))], -1, 0)


def local_medians(crops: NDArray) -> NDArray:
    """(windows, channels), which specks cannot move."""
    windows = windows_of(crops)
    return column_quantiles(windows.reshape(len(windows), -1), [0.5]).reshape(windows.shape[1:])


def block_for(crops: NDArray) -> int:
    """The larger block where most of the area is empty, since a code with nothing to describe copies corruption."""
    medians = local_medians(crops)
    if not len(medians):
        return 8
    least, greatest = extremes(medians, 0)
    empty = np.abs(medians - column_quantiles(medians, [0.5])) < EMPTY_WITHIN * (greatest - least)
    return 16 if empty.mean() > MOSTLY else 8


def survey_pictures(crops: NDArray) -> Survey:
    """Each channel is kept within its own range, and near the range of its local medians."""
    values, medians = crops.reshape(-1, crops.shape[3]), local_medians(crops)
    least, greatest = extremes(values, 0)
    low, high = extremes(medians, 0) if len(medians) else (least, greatest)
    margin = np.where(high > low, high - low, np.inf)
    lower, upper = np.maximum(least, low - margin), np.minimum(greatest, high + margin)
    values = spaced(values[~np.isnan(values).all(axis=1)], SURVEY_VALUES)
    return survey_of(values, np.nan_to_num(column_quantiles(values, [0.5])[0]), lower, upper, crops.shape[3:])


def code_for_rows(frames: NDArray, survey: Survey) -> int:
    """As many as there are principal components above the noise, and at most a third of the features."""
    frames = frames[: max(1024, 2**20 // frames[0].size)]
    X = np.nan_to_num(survey.scaling.apply(frames).reshape(len(frames), -1).clip(*survey.bounds)).astype(float)
    return max(1, min(rank_above_noise(principal_axes(X)[0], X.shape), X.shape[1] // 3))
