"""A raw colour mosaic (Bayer) as four planes of half its size, each of one colour."""

import numpy as np
from numpy.typing import NDArray

from unspeck.data.bands import EVERY_ROW
from unspeck.data.errors import InputError
from unspeck.data.source import Source


def to_planes(frames: NDArray) -> NDArray:
    """(n, height, width, 1) as (n, height / 2, width / 2, 4). An odd side repeats its last line of each colour."""
    count, height, width, _ = frames.shape
    even = np.pad(frames, ((0, 0), (0, height % 2), (0, width % 2), (0, 0)), "reflect")
    cells = even.reshape(count, -(-height // 2), 2, -(-width // 2), 2).swapaxes(2, 3)
    return cells.reshape(*cells.shape[:3], 4)


def to_mosaic(planes: NDArray, size: tuple[int, ...]) -> NDArray:
    """The reverse of `to_planes`, for frames of this height and width."""
    count, height, width, _ = planes.shape
    frames = planes.reshape(count, height, width, 2, 2).swapaxes(2, 3).reshape(count, 2 * height, 2 * width, 1)
    return frames[:, : size[0], : size[1]]


class MosaicSource(Source):
    def __init__(self, source: Source) -> None:
        if source.kind.channels != 1:
            raise InputError(f"{source.name} is {source.kind}, but a raw mosaic has one channel. Leave bayer off.")
        self.source = source
        count, height, width, _ = source.shape
        super().__init__(source.name, (count, -(-height // 2), -(-width // 2), 4), source.dtype)
        self.rows_at_once = -(-source.rows_at_once // 2)

    def read(self, frames: slice, rows: slice = EVERY_ROW) -> NDArray:
        if rows == EVERY_ROW:
            return to_planes(self.source.read(frames)[..., :1])
        first = max(rows.start - 1, 0)  # an odd frame's last line is completed from the one before it
        block = self.source.read(frames, slice(2 * first, min(2 * rows.stop, self.source.shape[1])))
        return to_planes(block[..., :1])[:, rows.start - first :]
