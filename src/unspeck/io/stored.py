"""Stacks that a file stores as one array with any axes: reading them as frames, and putting frames back in order."""

import math
import tempfile
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import lru_cache
from itertools import chain, product
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from unspeck.data.axes import Layout
from unspeck.data.bands import EVERY_ROW, is_large, row_runs
from unspeck.data.source import BLOCK_VALUES, SLAB_BYTES
from unspeck.io.image_file import FileSource
from unspeck.io.pieces import Frames, Mapped, Tape, temporary_copy, up_to

TALLEST_CHUNK = 128  # rows. Bands would decode taller ones again and again, so their frame is decoded once

Opener = Callable[[], AbstractContextManager[Any]]


class SlabSource(FileSource):
    """Frames that decode `depth` at a time. The latest slabs are remembered, so that each is decoded about once."""

    depth = 1

    def set_depth(self, frames: int) -> None:
        self.depth = max(1, min(frames, SLAB_BYTES // (math.prod(self.shape[1:]) * self.dtype.itemsize)))

    @abstractmethod
    def decode(self, frames: slice) -> NDArray: ...

    def whole_frames(self, frames: slice) -> NDArray:
        start, stop, _ = frames.indices(len(self))
        if self.depth == 1:
            return self.decode(slice(start, stop))
        firsts = range(start - start % self.depth, stop, self.depth)
        return np.concatenate([slab(self, first)[max(start - first, 0) : stop - first] for first in firsts])

    def some_rows(self, frame: int, rows: slice) -> NDArray:
        if self.depth == 1:
            return super().some_rows(frame, rows)
        return slab(self, frame - frame % self.depth)[None, frame % self.depth, rows]


@lru_cache(maxsize=2)
def slab(source: SlabSource, first: int) -> NDArray:
    return source.decode(slice(first, min(first + source.depth, len(source))))


class StoredSource(SlabSource):
    """`opener` gives something to slice. Each read calls it anew, so that no descriptor or mapped page is held."""

    chunk_rows = 1  # how many rows of a frame are decoded together

    def __init__(self, path: Path, layout: Layout, dtype: np.dtype, opener: Opener, alpha: int = 0) -> None:
        super().__init__(path, layout, dtype, alpha)
        self.opener = opener

    def decode(self, frames: slice, rows: slice = EVERY_ROW) -> NDArray:
        with self.opener() as array:
            boxes = (np.asarray(array[index]) for index, _ in self.layout.runs(frames, rows))
            parts = [self.layout.to_frames(box) for box in boxes]
            return (
                np.concatenate(parts, dtype=self.dtype) if parts[1:] else parts[0].astype(self.dtype, "C", copy=False)
            )

    def frame_in_pieces(self, frame: int) -> Frames:
        return (self.decode(slice(frame, frame + 1), rows) for rows in row_runs(self.shape[1:], self.chunk_rows))

    def some_rows(self, frame: int, rows: slice) -> NDArray:
        direct = self.depth == 1 and self.chunk_rows <= TALLEST_CHUNK
        return self.decode(slice(frame, frame + 1), rows) if direct else super().some_rows(frame, rows)

    def fill(self, array: Any, frames: Frames) -> None:
        """Assign the next frames to an array of the stored shape, in whole chunks where they are small enough."""
        slabs = 1 if is_large(self.shape[1:]) else max(1, BLOCK_VALUES // (self.depth * math.prod(self.shape[1:])))
        step = slabs * self.depth
        chunks = getattr(array, "shards", None) or array.chunks or [1] * array.ndim
        tape, chunk_rows = Tape(frames), chunks[self.layout.row_axis]
        for first in range(0, len(self), step):
            for rows in row_runs(self.shape[1:], self.shape[1] if self.depth > 1 else chunk_rows):
                for index, count in self.layout.runs(slice(first, first + step), rows):
                    array[index] = self.layout.from_frames(tape.take((count, rows.stop - rows.start, *self.shape[2:])))

    def with_alpha(self, masks: Frames) -> Frames:
        """The next masks, widened so that they can index the data."""
        own = up_to(masks, math.prod(self.shape[:3]) * self.kind.channels)
        return (np.pad(mask, [(0, 0)] * (mask.ndim - 1) + [(0, self.alpha)]) if self.alpha else mask for mask in own)


def in_stored_order(layout: Layout, frames: Frames, folder: Path) -> Iterator[NDArray]:
    """The next frames as consecutive pieces of the stored array.

    Where a frame's values lie far apart, as in CZYX, the frames first wait in a nameless file in `folder`.
    """
    (count, *frame), pieces = layout.frames_shape, up_to(frames, math.prod(layout.shape))
    order = [axis for axis in layout.order if layout.shape[axis] > 1]
    if order == sorted(order):
        yield from pieces
    elif layout.frame_axes == list(range(len(layout.frame_axes))) and not is_large(frame):
        tape = Tape(pieces)
        yield from (layout.from_frames(tape.take((1, *frame))) for _ in range(count))
    else:
        with tempfile.TemporaryFile(dir=folder) as spool:
            dtype = (first := next(pieces)).dtype
            spool.writelines(piece.astype(dtype, copy=False).tobytes() for piece in chain([first], pieces))
            spool.flush()
            mapped = Mapped(spool, dtype, tuple(layout.lengths(layout.order)))
            cut = next(axis for axis in range(len(layout.shape)) if not is_large(layout.shape[axis + 1 :]))
            for outer, run in product(np.ndindex(layout.shape[:cut]), row_runs(layout.shape[cut:])):
                box = [*(slice(at, at + 1) for at in outer), run, *[slice(None)] * len(layout.shape)]
                yield mapped[tuple(box[axis] for axis in layout.order)].transpose(np.argsort(layout.order))


class Unpacked:
    """A nameless copy of a compressed stream, which could otherwise be read only from its start."""

    def __init__(self, opener: Opener) -> None:
        with opener() as stream:
            self.file = temporary_copy(iter(lambda: stream.read(2**20), b""))
        weakref.finalize(self, self.file.close)


latest_unpacked = lru_cache(maxsize=1)(Unpacked)


def unpacked(opener: Opener) -> IO[bytes]:
    return latest_unpacked(opener).file
