"""What is known of each value before the network sees it: fixed defects, dead lines and long tracks."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from unspeck.data.defects import CERTAIN, DOUBTFUL
from unspeck.maths.lines import dead_lines
from unspeck.maths.tracks import find_tracks


def marks_of(frames: NDArray, defects: NDArray[np.uint8] | None, fill_missing: bool) -> NDArray[np.uint8]:
    """CERTAIN values are replaced, and DOUBTFUL ones are judged at even odds. `defects` broadcasts to `frames`."""
    tracks = find_tracks(frames)
    marks = (tracks | dead_lines(frames)) * np.uint8(CERTAIN)
    for frame in np.flatnonzero(tracks.any(axis=(1, 2, 3))):
        halo = ndimage.maximum_filter(tracks[frame], (3, 3, 1))
        marks[frame][halo & (marks[frame] == 0)] = DOUBTFUL
    if defects is not None:
        np.maximum(marks, defects, out=marks)
    if frames.dtype.kind == "f":
        marks[~np.isfinite(frames)] = CERTAIN * fill_missing
    return marks
