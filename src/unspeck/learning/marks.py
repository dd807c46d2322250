"""What is known before the network looks: fixed defects, lines, tracks, blobs, flat specks and lonely values."""

from functools import partial, reduce
from itertools import product

import numpy as np
from numpy.typing import NDArray

from unspeck.data.defects import CERTAIN, DOUBTFUL
from unspeck.data.scaling import Scaling
from unspeck.learning.flats import flat_specks
from unspeck.learning.flow import possibly
from unspeck.learning.threads import on_cores
from unspeck.maths.chunks import chunks
from unspeck.maths.lines import dead_lines
from unspeck.maths.tracks import find_tracks

LONELY = 1  # a value with too few neighbours to be judged, or learnt from
WINDOW, FEWEST_NEIGHBOURS = 5, 8


def lonely(present: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Values whose window is mostly missing. The frame's edge does not count as missing."""

    def neighbours(mask: NDArray) -> NDArray:
        padded = np.pad(mask.astype(np.int8), [(0, 0), *[(WINDOW // 2, WINDOW // 2)] * 2, (0, 0)])
        rows = reduce(np.add, (padded[:, start : start + mask.shape[1]] for start in range(WINDOW)))
        return reduce(np.add, (rows[:, :, start : start + mask.shape[2]] for start in range(WINDOW))) - 1

    room = neighbours(np.ones_like(present[:1]))
    return present & (2 * neighbours(present) < np.minimum(2 * FEWEST_NEIGHBOURS, room))


def shape_marks(flats: Scaling | None, frames: NDArray) -> NDArray[np.uint8]:
    tracks = find_tracks(frames)
    marks = (tracks | dead_lines(frames)) * np.uint8(CERTAIN)
    if flats:
        marks[flat_specks(flats.apply(frames)).found] = CERTAIN
    for frame in np.flatnonzero(tracks.any(axis=(1, 2, 3))):
        rows, columns, channels = np.unravel_index(np.flatnonzero(tracks[frame]), tracks.shape[1:])
        for down, right in product((-1, 0, 1), repeat=2):
            beside = (rows + down).clip(0, frames.shape[1] - 1), (columns + right).clip(0, frames.shape[2] - 1)
            marks[frame, *beside, channels] = np.maximum(marks[frame, *beside, channels], DOUBTFUL)
    return marks


def marks_of(
    frames: NDArray, defects: NDArray[np.uint8] | None, fill_missing: bool, flats: Scaling | None
) -> NDArray[np.uint8]:
    """CERTAIN values are replaced, and DOUBTFUL ones are judged at even odds.

    `defects` broadcasts to `frames`. Flat specks are sought if `flats` gives the scaling.
    """
    runs = [frames[run] for run in chunks(len(frames), frames[0].size, 2**18)]
    marks = np.concatenate(on_cores(partial(shape_marks, flats), runs))
    if defects is not None:
        np.maximum(marks, defects, out=marks)
    return mark_missing(marks, frames, fill_missing)


def mark_missing(marks: NDArray[np.uint8], frames: NDArray, fill_missing: bool) -> NDArray[np.uint8]:
    if frames.dtype.kind == "f" and possibly(~(present := np.isfinite(frames)).all()):
        marks[~present] = CERTAIN * fill_missing
        partial = ~present.all(axis=(1, 2, 3))
        marks[partial] = np.maximum(marks[partial], lonely(present[partial]) * np.uint8(LONELY))
    return marks
