"""NumPy's NPY, mapped into memory a block at a time."""

from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.lib import format as npy
from numpy.typing import NDArray

from unspeck.data.source import ArraySource, Source
from unspeck.io.image_file import ImageFile, reading


class NpySource(Source):
    """Maps the file anew for each read: an open map holds a descriptor, and every page that it has touched."""

    def __init__(self, path: Path) -> None:
        self.path = path
        mapped = self._map()
        self.stored_shape = mapped.array.shape
        super().__init__(mapped.name, mapped.shape, mapped.dtype, mapped.alpha)

    def _map(self) -> ArraySource:
        return ArraySource.guess(npy.open_memmap(self.path, mode="r"), name=str(self.path))

    def read(self, frames: slice) -> NDArray:
        with reading(self.path):
            return np.array(self._map().read(frames))


class NpyFile(ImageFile):
    format = "NPY"
    sources: list[NpySource]

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.sources = [NpySource(path)]

    def write(self, stream: BinaryIO, frames: Iterator[NDArray]) -> None:
        self._write(stream, frames, self.sources[0].dtype)

    def write_mask(self, stream: BinaryIO, frames: Iterator[NDArray]) -> None:
        padding = ((0, 0), (0, 0), (0, self.sources[0].alpha))  # so that the mask can index the data
        self._write(stream, (np.pad(frame, padding) if padding[-1][1] else frame for frame in frames), np.dtype(bool))

    def _write(self, stream: BinaryIO, frames: Iterator[NDArray], dtype: np.dtype) -> None:
        header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": self.sources[0].stored_shape}
        npy.write_array_header_1_0(stream, header)
        stream.writelines(frame.astype(dtype, copy=False).tobytes() for frame in frames)
