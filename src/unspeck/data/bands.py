"""A large frame as bands of rows, each with enough around it to be cleaned alone."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

BAND_VALUES = 2**23
THINNEST = 192  # rows, below which a band would be mostly halo
HALO = 48
RIM = 16
GRID = 16  # bands start on multiples of this, which keeps mosaics and the networks' lattices in step
EVERY_ROW = slice(None)


def is_large(shape: Sequence[int]) -> bool:
    """Whether a frame of this shape is too large to hold whole."""
    return math.prod(shape) > BAND_VALUES


def row_runs(shape: Sequence[int], multiple: int = 1) -> Iterator[slice]:
    """Runs along the first axis that are not large, unless a `multiple` of rows is."""
    if not is_large(shape):
        return iter([slice(0, shape[0])])
    most = max(1, BAND_VALUES // (multiple * math.prod(shape[1:])))
    units = -(-shape[0] // multiple)
    step = multiple * -(-units // -(-units // most))  # as even as can be
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))


class Band(NamedTuple):
    """The rows from `start` to `stop` of a frame of `height` x `width`.

    They are read with a halo, and with the frame's own first and last rows beyond that. A dead column is known by
    starting at the frame's edge, so without those any drawn line that crossed the cut would pass for one.
    """

    height: int
    width: int
    start: int
    stop: int

    @property
    def runs(self) -> list[slice]:
        """What is read."""
        top, bottom, foot = self.start - HALO, self.stop + HALO, (self.height - RIM) // GRID * GRID
        middle = slice(top if top > RIM else 0, bottom if bottom < foot else self.height)
        return [slice(0, RIM)] * (top > RIM) + [middle] + [slice(foot, self.height)] * (bottom < foot)

    @property
    def inner(self) -> slice:
        """Where its own rows lie in what is read."""
        first = min(self.start, RIM + HALO)
        return slice(first, first + self.stop - self.start)

    def cut(self, frame: NDArray) -> NDArray:
        return np.concatenate([frame[run] for run in self.runs])


def bands_of(height: int, width: int, channels: int) -> list[Band]:
    runs = row_runs((height, min(width * channels, BAND_VALUES // THINNEST)), GRID)
    return [Band(height, width, run.start, run.stop) for run in runs]
