"""What is known of each value before the network sees it: fixed defects, lines, tracks, blobs and lonely values."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from unspeck.data.defects import CERTAIN, DOUBTFUL
from unspeck.learning.threads import on_cores
from unspeck.maths.chunks import chunks
from unspeck.maths.lines import dead_lines
from unspeck.maths.tracks import find_tracks

LONELY = 1  # a value with too few neighbours to be judged, or learnt from
WINDOW, FEWEST_NEIGHBOURS = 5, 8


def lonely(present: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Values whose window is mostly missing. The frame's edge does not count as missing."""

    def neighbours(mask: NDArray) -> NDArray:
        return WINDOW**2 * ndimage.uniform_filter(mask.astype(np.float32), WINDOW, mode="constant", axes=(1, 2)) - 1

    room = neighbours(np.ones_like(present[:1]))
    return present & (neighbours(present) + 0.1 < np.minimum(FEWEST_NEIGHBOURS, room / 2))


def shape_marks(frames: NDArray) -> NDArray[np.uint8]:
    tracks = find_tracks(frames)
    marks = (tracks | dead_lines(frames)) * np.uint8(CERTAIN)
    for frame in np.flatnonzero(tracks.any(axis=(1, 2, 3))):
        rows, columns, channels = tracks[frame].nonzero()
        for down, right in product((-1, 0, 1), repeat=2):
            beside = (rows + down).clip(0, frames.shape[1] - 1), (columns + right).clip(0, frames.shape[2] - 1)
            marks[frame, *beside, channels] = np.maximum(marks[frame, *beside, channels], DOUBTFUL)
    return marks


def marks_of(frames: NDArray, defects: NDArray[np.uint8] | None, fill_missing: bool) -> NDArray[np.uint8]:
    """CERTAIN values are replaced, and DOUBTFUL ones are judged at even odds. `defects` broadcasts to `frames`."""
    marks = np.concatenate(on_cores(shape_marks, [frames[run] for run in chunks(len(frames), frames[0].size, 2**18)]))
    if defects is not None:
        np.maximum(marks, defects, out=marks)
    if frames.dtype.kind == "f" and not (present := np.isfinite(frames)).all():
        marks[~present] = CERTAIN * fill_missing
        partial = ~present.all(axis=(1, 2, 3))
        marks[partial] = np.maximum(marks[partial], lonely(present[partial]) * np.uint8(LONELY))
    return marks
