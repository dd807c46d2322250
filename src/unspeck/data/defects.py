"""Defect maps: for each pixel of a detector, whether it is sound, always bad, or bad at times."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from unspeck.data.bands import row_runs
from unspeck.data.errors import InputError

DOUBTFUL, CERTAIN = 128, 255
STANDING_OUT = 1.5
PROBES = 2**12


def check_map(given: Any) -> None:
    array = np.asarray(given)
    if array.dtype.kind not in "buif" or array.ndim not in (2, 3) or not array.size:
        raise InputError(
            "The defect map is not a picture. Give an array of one frame's shape that is 0 where pixels are sound."
        )
    if np.count_nonzero(array) > array.size / 2:
        raise InputError("The defect map marks most pixels as bad. It must be 0 where pixels are sound: invert it.")


def levels_of(given: Any) -> NDArray[np.uint8]:
    """(height, width, channels). Any value but 0 and DOUBTFUL is a defect, so a plain mask serves as a map."""

    def levels(part: NDArray) -> NDArray[np.uint8]:
        return (part != 0) * np.uint8(CERTAIN) - (part == DOUBTFUL) * np.uint8(CERTAIN - DOUBTFUL)

    array = np.atleast_3d(given)
    runs = list(row_runs(array.shape))
    if array.dtype == np.uint8 and all(np.array_equal(levels(array[run]), array[run]) for run in runs):
        return array  # a large frame's map is not worth a copy
    result = np.empty(array.shape, np.uint8)
    for run in runs:
        result[run] = levels(array[run])
    return result


def as_map(given: Any) -> NDArray[np.uint8]:
    check_map(given)
    return levels_of(given)


def shows_in(frames: NDArray, defects: NDArray[np.uint8]) -> NDArray[np.bool_]:
    """Whether the certain defects stand out in each frame, beside the pixels a little way off.

    A map that was learnt must not be forced on another camera's frames, or another region's.
    """
    rows, columns, channels = np.unravel_index(np.flatnonzero(defects == CERTAIN), defects.shape)
    few, (height, width) = slice(None, None, 1 + len(rows) // PROBES), defects.shape[:2]

    def at(down: int, right: int) -> NDArray:
        return frames[:, (rows[few] + down) % height, (columns[few] + right) % width, channels[few]].astype(float)

    def standing(down: int, right: int) -> NDArray:
        corners = np.stack([at(down + up, right + left) for up in (-1, 1) for left in (-1, 1)])
        return np.median(np.nan_to_num(np.abs(at(down, right) - np.median(corners, axis=0))), axis=1)

    if not len(rows):
        return np.ones(len(frames), bool)
    with np.errstate(invalid="ignore", over="ignore"):
        return standing(0, 0) > STANDING_OUT * (standing(3, 2) + standing(-2, -3) + standing(2, -3)) / 3


def count_defects(defects: NDArray[np.uint8]) -> tuple[int, int]:
    """The pixels that are always bad, and those that are bad at times."""
    worst = np.atleast_3d(defects).max(axis=-1)
    return int(np.count_nonzero(worst == CERTAIN)), int(np.count_nonzero(worst == DOUBTFUL))
