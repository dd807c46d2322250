"""NumPy's NPY and NPZ, mapped into memory a block at a time."""

import math
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np
from numpy.lib import format as npy

from unspeck.data.axes import Layout, plain_axes
from unspeck.data.source import guess_channel_axis, has_alpha
from unspeck.io.image_file import Frames, ImageFile, Request, reading
from unspeck.io.parts import Part, choose_parts
from unspeck.io.pieces import Mapped
from unspeck.io.stored import StoredSource, in_stored_order, unpacked


class Header(NamedTuple):
    shape: tuple[int, ...]
    order: Literal["C", "F"]
    dtype: np.dtype
    offset: int


def read_header(stream: IO[bytes], size: int) -> Header:
    read = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
    shape, fortran, dtype = read(stream)
    if not dtype.hasobject and stream.tell() + math.prod(shape) * dtype.itemsize > size:
        raise EOFError(f"its header claims shape {shape}, which is more than it holds")
    return Header(shape, "F" if fortran else "C", dtype, stream.tell())


class NpySource(StoredSource):
    def __init__(self, path: Path, header: Header, axes: str | None, content: Callable[[], Path | IO[bytes]]) -> None:
        def mapped() -> nullcontext:
            return nullcontext(Mapped(content(), header.dtype, header.shape, header.offset, header.order))

        axes = axes or plain_axes(header.shape, guess_channel_axis(header.shape) is not None)
        layout = Layout.checked(str(path), header.shape, axes)
        super().__init__(path, layout, header.dtype, mapped, has_alpha(layout, header.dtype))

    def write(self, stream: IO[bytes], frames: Frames, folder: Path, as_mask: bool) -> None:
        dtype = np.dtype(bool) if as_mask else self.stored_dtype
        header = {"descr": npy.dtype_to_descr(dtype), "fortran_order": False, "shape": self.layout.shape}
        npy.write_array_header_1_0(stream, header)
        for piece in in_stored_order(self.layout, self.with_alpha(frames) if as_mask else frames, folder):
            stream.write(np.ascontiguousarray(piece, dtype).reshape(-1).view(np.uint8).data)


class NpyFile(ImageFile):
    format = "NPY"
    sources: list[NpySource]

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        with path.open("rb") as stream:
            self.sources = [NpySource(path, read_header(stream, path.stat().st_size), request.axes, lambda: path)]

    def write(self, target: Path, frames: Frames) -> None:
        with target.open("wb") as stream:
            self.sources[0].write(stream, frames, target.parent, as_mask=False)

    def write_mask(self, target: Path, frames: Frames) -> None:
        with target.open("wb") as stream:
            self.sources[0].write(stream, frames, target.parent, as_mask=True)


class NpzFile(ImageFile):
    format = "NPZ"
    sources: list[NpySource]

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        headers = {}
        with zipfile.ZipFile(path) as archive:
            self.members, self.comment = (
                list({item.filename: item for item in archive.infolist()}.values()),
                archive.comment,
            )
            for member in self.members:
                if member.filename.endswith(".npy"):
                    with archive.open(member) as stream:
                        headers[member.filename.removesuffix(".npy")] = read_header(stream, member.file_size)
        parts = [Part(name, header.shape, header.dtype) for name, header in headers.items()]
        chosen, self.kept = choose_parts(path, parts, request.parts)
        self.sources = []
        for part in chosen:
            content = partial(unpacked, partial(self._member, f"{part.name}.npy"))
            self.sources.append(NpySource(path, headers[part.name], request.axes, content))
            self.sources[-1].part = part.name

    @contextmanager
    def _member(self, name: str) -> Iterator[IO[bytes]]:
        with zipfile.ZipFile(self.path) as archive, archive.open(name) as stream:
            yield stream

    def write(self, target: Path, frames: Frames) -> None:
        cleaned = {f"{source.part}.npy": source for source in self.sources}
        with zipfile.ZipFile(target, "w") as archive:
            archive.comment = self.comment
            for member in self.members:
                entry = zipfile.ZipInfo(member.filename, member.date_time)
                entry.compress_type = member.compress_type
                with archive.open(entry, "w", force_zip64=True) as stream:
                    if member.filename in cleaned:
                        cleaned[member.filename].write(stream, frames, target.parent, as_mask=False)
                    else:
                        stream.writelines(self._content(member.filename))

    def _content(self, name: str) -> Iterator[bytes]:
        with reading(self.path), self._member(name) as stream:
            yield from iter(partial(stream.read, 2**20), b"")

    def write_mask(self, target: Path, frames: Frames) -> None:
        with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
            for source in self.sources:
                with archive.open(f"{source.part}.npy", "w", force_zip64=True) as stream:
                    source.write(stream, frames, target.parent, as_mask=True)
