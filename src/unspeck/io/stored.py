"""Stacks that a file stores as one array with any axes: reading them as frames, and putting frames back in order."""

import math
import shutil
import tempfile
import weakref
from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import IO, Any

import numpy as np
from numpy.typing import NDArray

from unspeck.data.axes import Layout
from unspeck.data.source import BLOCK_VALUES
from unspeck.io.image_file import FileSource, Frames, reading

SLAB_BYTES = 2**27

Opener = Callable[[], AbstractContextManager[Any]]


class SlabSource(FileSource):
    """Frames that decode `depth` at a time. The latest slabs are remembered, so that each is decoded about once."""

    depth = 1

    def set_depth(self, frames: int) -> None:
        self.depth = max(1, min(frames, SLAB_BYTES // (math.prod(self.shape[1:]) * self.dtype.itemsize)))

    @abstractmethod
    def decode(self, frames: slice) -> NDArray: ...

    def read_as_is(self, frames: slice) -> NDArray:
        start, stop, _ = frames.indices(len(self))
        with reading(self.path):
            if self.depth == 1:
                return self.decode(slice(start, stop))
            firsts = range(start - start % self.depth, stop, self.depth)
            return np.concatenate([slab(self, first)[max(start - first, 0) : stop - first] for first in firsts])


@lru_cache(maxsize=2)
def slab(source: SlabSource, first: int) -> NDArray:
    return source.decode(slice(first, min(first + source.depth, len(source))))


class StoredSource(SlabSource):
    """`opener` gives something to slice. Each read calls it anew, so that no descriptor or mapped page is held."""

    def __init__(self, path: Path, layout: Layout, dtype: np.dtype, opener: Opener, alpha: int = 0) -> None:
        super().__init__(path, layout, dtype, alpha)
        self.opener = opener

    def decode(self, frames: slice) -> NDArray:
        with self.opener() as array:
            boxes = (np.asarray(array[index]) for index, _ in self.layout.runs(frames))
            return np.concatenate([self.layout.to_frames(box) for box in boxes], dtype=self.dtype)

    def fill(self, array: Any, frames: Frames) -> None:
        """Assign the next frames to an array of the stored shape, in whole chunks where they are small enough."""
        step = self.depth * max(1, BLOCK_VALUES // (self.depth * math.prod(self.shape[1:])))
        for first in range(0, len(self), step):
            for index, count in self.layout.runs(slice(first, first + step)):
                array[index] = self.layout.from_frames(np.stack([next(frames) for _ in range(count)]))

    def with_alpha(self, masks: Frames) -> Frames:
        """The next masks, widened so that they can index the data."""
        return (np.pad(mask, ((0, 0), (0, 0), (0, self.alpha))) for mask in islice(masks, len(self)))


def in_stored_order(layout: Layout, frames: Frames, folder: Path, lead: int | None = None) -> Iterator[NDArray]:
    """The next frames as the stored array's pieces, each of shape `layout.shape[lead:]`.

    Where a frame's values lie far apart, as in CZYX, the frames first wait in a nameless file in `folder`.
    """
    count, outer = layout.frames_shape[0], len(layout.frame_axes)
    if layout.frame_axes == list(range(outer)) and (lead is None or lead >= outer):
        for _ in range(count):
            yield from layout.from_frames(next(frames)[None]).reshape(-1, *layout.shape[lead or outer :])
        return
    if lead is None:
        most = max(BLOCK_VALUES, math.prod(layout.frames_shape[1:]))
        lead = next(axis for axis in range(len(layout.shape) + 1) if math.prod(layout.shape[axis:]) <= most)
    with tempfile.TemporaryFile(dir=folder) as spool:
        for _ in range(count):
            spool.write((frame := next(frames)).tobytes())
        spool.flush()
        for index in np.ndindex(layout.shape[:lead]):
            mapped = np.memmap(spool, frame.dtype, "r", shape=tuple(layout.lengths(layout.order)))
            yield np.array(mapped.transpose(np.argsort(layout.order))[index])


class Unpacked:
    """A nameless copy of a compressed stream, which could otherwise be read only from its start."""

    def __init__(self, opener: Opener) -> None:
        self.file = tempfile.TemporaryFile()  # noqa: SIM115 - it lasts as long as this object
        weakref.finalize(self, self.file.close)
        with opener() as stream:
            shutil.copyfileobj(stream, self.file)
        self.file.flush()


latest_unpacked = lru_cache(maxsize=1)(Unpacked)


def unpacked(opener: Opener) -> IO[bytes]:
    return latest_unpacked(opener).file
