"""Arrays that are never held whole: streams of their pieces, and files that are mapped a little at a time."""

import math
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Literal

import numpy as np
from numpy.typing import NDArray

from unspeck.data.axes import Index
from unspeck.data.errors import OutputError

MAPPED_BYTES = 2**26

# Consecutive pieces of (frames, height, width, channels): blocks, frames or runs of rows. None spans two sources.
Frames = Iterator[NDArray]


def up_to(pieces: Frames, values: int) -> Frames:
    """The next pieces, which hold this many values."""
    while values > 0:
        values -= (piece := next(pieces)).size
        yield piece


class Tape:
    """The values of consecutive pieces, to be taken in other portions."""

    def __init__(self, pieces: Iterator[NDArray]) -> None:
        self.pieces, self.left = pieces, np.empty(0)

    def take(self, shape: tuple[int, ...]) -> NDArray:
        count = math.prod(shape)
        part = self._next(count)
        if len(part) == count:
            return part.reshape(shape)
        taken, filled = np.empty(count, part.dtype), len(part)
        taken[:filled] = part
        while filled < count:
            part = self._next(count - filled)
            taken[filled : filled + len(part)] = part
            filled += len(part)
        return taken.reshape(shape)

    def _next(self, most: int) -> NDArray:
        if not len(self.left):
            self.left = next(self.pieces).reshape(-1)
        part, self.left = self.left[:most], self.left[most:]
        return part


@contextmanager
def using_temporary_folder() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise OutputError(
            f"Cannot write in the temporary folder: {error.strerror or error}. Set TMPDIR to a folder with room."
        ) from error


def temporary_copy(pieces: Iterable[bytes | memoryview]) -> IO[bytes]:
    """A nameless file, for the caller to close. A failure to write it is not blamed on the file that is being read."""
    with using_temporary_folder():
        file = tempfile.TemporaryFile()  # noqa: SIM115
    try:
        for piece in pieces:
            with using_temporary_folder():
                file.write(piece)
                file.flush()
    except BaseException:
        with suppress(OSError):
            file.close()
        raise
    return file


@dataclass
class Mapped:
    """An array in a file, to copy boxes from. Pages count as memory while they are mapped, so few are at a time."""

    file: Path | IO[bytes]
    dtype: np.dtype
    shape: tuple[int, ...]
    offset: int = 0
    order: Literal["C", "F"] = "C"

    def __getitem__(self, index: Index) -> NDArray:
        box = self._box(index)
        axis = int(np.argmax(np.multiply(box.strides, np.greater(box.shape, 1))))
        step = max(1, MAPPED_BYTES // box.strides[axis])
        if step >= box.shape[axis]:
            return np.array(box, order="C")
        copy = np.empty(box.shape, self.dtype)
        for start in range(0, box.shape[axis], step):
            part = (slice(None),) * axis + (slice(start, start + step),)
            copy[part] = self._box(index)[part]
        return copy

    def _box(self, index: Index) -> NDArray:
        return np.memmap(self.file, self.dtype, "r", self.offset, self.shape, self.order)[index]
