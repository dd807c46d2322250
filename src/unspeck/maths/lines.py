"""Dead and stuck rows and columns, found in each frame alone.

Such a line starts at the frame's edge, and keeps one level while the picture on both sides of it varies.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from unspeck.maths.chunks import chunks
from unspeck.maths.robust import column_quantiles

SMALLEST_FRAME = 24
SHORTEST_PART = 64  # of a line that is noisy, or that stops inside the frame
HEAD = 16  # the first values of a line, which give its level
WIDEST = 3
WOBBLE = 0.15  # of a noisy dead line, as a share of its depth


class Runs(NamedTuple):
    """How some lines start."""

    level: NDArray  # (lines, 1)
    exact: NDArray[np.bool_]  # whether they keep the level to the bit
    tolerance: NDArray  # (lines, 1)
    lengths: NDArray[np.intp]


def dead_lines(frames: NDArray) -> NDArray[np.bool_]:
    """Which values of (n, height, width, channels) `frames` lie on a dead or stuck line."""
    found = np.zeros(frames.shape, bool)
    if min(frames.shape[1:3]) >= SMALLEST_FRAME:
        with np.errstate(invalid="ignore", over="ignore"):
            for order in ((0, 3, 1, 2), (0, 3, 2, 1)):
                for direction in (1, -1):
                    mark_runs(*(array.transpose(order)[..., ::direction] for array in (frames, found)))
    return found


def mark_runs(lines: NDArray, found: NDArray[np.bool_]) -> None:
    """Mark the runs that start at the left of (n, channels, lines, length)."""
    heads = lines[..., :HEAD].astype(np.float32)
    gaps = np.abs(heads - uniform_filter1d(np.nan_to_num(heads), 2 * WIDEST + 3, axis=2))
    steady = np.count_nonzero(np.abs(np.diff(heads)) < WOBBLE * gaps[..., 1:], axis=-1) >= HEAD // 2
    candidates, length = np.argwhere(steady), lines.shape[3]
    runs: list[tuple] = []
    for part in chunks(len(candidates), length):
        places = candidates[part]
        own = measure_runs(lines[*places.T].astype(float), bands_at(lines[..., :HEAD], places))
        # The line alone rules most of them out, at a tenth of the cost.
        long, whole = own.lengths >= SHORTEST_PART, own.lengths == length
        hopeful = np.where(own.exact, long | whole, long & whole)
        if hopeful.any():
            places, own = places[hopeful], Runs(*(field[hopeful] for field in own))
            dead, unproven = judge_runs(bands_at(lines, places), own)
            runs += zip(*places[dead].T, own.level[dead, 0], own.lengths[dead], unproven[dead], strict=True)
    # A picture's border looks the same, as does a rule on a flat ground, so those need a like line that is proven.
    witnessed = {(frame, channel, level) for frame, channel, _, level, _, unproven in runs if not unproven}
    for frame, channel, line, level, length, _ in runs:
        found[frame, channel, line, :length] |= (frame, channel, level) in witnessed


def median_where(values: NDArray, chosen: NDArray[np.bool_]) -> NDArray:
    return column_quantiles(np.where(chosen, values, np.nan).T, [0.5])[0]


def bands_at(lines: NDArray, places: NDArray[np.intp]) -> NDArray:
    """The line at each (frame, channel, line) amid those beside it, with NaN beyond the frame."""
    (frame, channel, line), count = places.T[..., None], lines.shape[2]
    beside = line + np.arange(-WIDEST - 1, WIDEST + 2)
    bands = lines[frame, channel, beside.clip(0, count - 1)].astype(float)
    bands[(beside < 0) | (beside >= count)] = np.nan
    return bands


def measure_runs(lines: NDArray, heads: NDArray) -> Runs:
    """How far each line keeps its first level. `heads` are the first values of their bands."""
    medians = column_quantiles(heads.reshape(-1, HEAD).T, [0.5]).reshape(len(lines), -1)
    level, depth = medians[:, WIDEST + 1, None], np.fmax.reduce(medians, 1, keepdims=True)
    exact = np.count_nonzero(lines[:, :HEAD] == level, axis=1) > HEAD // 2
    tolerance = WOBBLE * (depth - level) * ~exact[:, None]
    alike = (np.abs(lines - level) <= tolerance).view(np.int8)
    lengths = (4 * alike - 3).cumsum(axis=1, dtype=np.int32).argmax(axis=1) + 1
    lengths[lengths > 0.9 * lines.shape[1]] = lines.shape[1]
    return Runs(level, exact, tolerance, lengths)


def judge_runs(bands: NDArray, runs: Runs) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Whether the run in the middle line of each band looks dead, and whether it could still be part of the picture."""
    middle, length, index = WIDEST + 1, bands.shape[-1], np.arange(len(bands))
    level, exact, tolerance, lengths = runs
    alike = np.abs(bands - level[..., None]) <= tolerance[..., None]
    run = np.arange(length) < lengths[:, None]

    # The flanks are the nearest lines that are not dead too.
    unlike = np.count_nonzero(~alike & run[:, None], axis=2)
    # Where photons are few, every line is mostly zeros, and some are a little more so by chance.
    sound = unlike > np.maximum(0.25 * lengths, 3 * unlike[:, middle])[:, None]
    up, down = (side.argmax(axis=1) + 1 for side in (sound[:, middle - 1 :: -1], sound[:, middle + 1 :]))
    thin = (up + down <= WIDEST + 1) & sound[index, middle - up] & sound[index, middle + down]
    above, below = bands[index, middle - up], bands[index, middle + down]
    farther = [bands[index, (middle + step).clip(0, 2 * middle)] for step in (-up - 1, down + 1)]
    top, bottom = (np.isnan(flank).all(axis=1, keepdims=True) for flank in (above, below))
    above, below = np.where(top, farther[1], above), np.where(bottom, farther[0], below)

    gaps = np.minimum(np.abs(above - level), np.abs(below - level))
    gap = median_where(gaps, run & (gaps > 0))
    varied = np.count_nonzero((np.diff(above) != 0) & (np.diff(below) != 0) & run[:, 1:], axis=1) > np.maximum(
        lengths / 5, 20
    )
    low, high = (extreme.reduce(above, axis=1, keepdims=True) for extreme in (np.fmin, np.fmax))
    varied &= ((above > low) & (above < high)).any(axis=1)  # dithering varies too, but between two levels
    ridge = gap > 0.75 * median_where(np.abs(above - below), run & (gaps > 0))
    skirt = np.fmax(*(median_where(np.abs(far - near), run) for far, near in zip(farther, (above, below), strict=True)))
    dark, bright = (
        np.count_nonzero(run & side(above, level) & side(below, level), axis=1) > 0.9 * lengths
        for side in (np.greater_equal, np.less_equal)
    )
    long, whole = lengths >= SHORTEST_PART, lengths == length
    stuck = exact & (whole | (long & (dark | bright)))
    dead = ~exact & long & whole & dark & (skirt < WOBBLE * gap) & (up + down == 2)
    return thin & ridge & (stuck | dead) & (varied | whole), (top | bottom)[:, 0] | ~varied
