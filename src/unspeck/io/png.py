"""PNG. imagecodecs keeps all 16 bits of colour, where Pillow does not, but drops metadata, so chunks are copied."""

import io
from collections.abc import Iterable, Iterator
from pathlib import Path

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from unspeck.data.bands import is_large, row_runs
from unspeck.data.errors import InputError
from unspeck.io.image_file import Frames, Request
from unspeck.io.palette import Palette
from unspeck.io.picture import PictureFile
from unspeck.io.png_pixels import (
    CHANNELS,
    END,
    GREY,
    INDEXED,
    SIGNATURE,
    Header,
    body,
    chunks,
    decoded,
    encode,
    encoded,
)

__all__ = ["PngFile", "encode"]


class PngFile(PictureFile):
    format = "PNG"

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        with path.open("rb") as stream:
            found = {name: body(chunk) for name, chunk in chunks(stream, until=b"IDAT")}
            stream.seek(-8, io.SEEK_CUR)
            stream.seek(int.from_bytes(stream.read(4)) + 8, io.SEEK_CUR)
            alone = len(found) == 1 and stream.read(len(END)) == END
        if b"acTL" in found:
            raise InputError(f"{path} is an animation. Save its frames as a TIFF stack.")
        self.header = Header.of(found[b"IHDR"])
        self.width, self.height, self.depth, self.colour, _ = self.header
        self.stride = 255 // (2**self.depth - 1) if self.depth < 8 else 1  # between grey levels, in 8 bits
        samples: int | Palette = CHANNELS[self.colour]
        if self.colour == INDEXED:
            samples = Palette(np.frombuffer(found[b"PLTE"], np.uint8).reshape(-1, 3), found.get(b"tRNS", b""))
        elif self.depth in (2, 4):  # as 8-bit levels, these can share a model with 8-bit pictures
            samples = Palette(np.arange(0, 256, self.stride, dtype=np.uint8)[:, None])
        dtype = "uint16" if self.depth == 16 else "bool" if samples == self.depth == 1 else "uint8"
        source = self.describe(self.height, self.width, samples, dtype, alpha=self.colour >= 4)
        # Many small files hold nothing but one chunk of pixels, and the codec can take those as they are.
        self.bare = alone and self.depth >= 8 and not is_large(source.shape)
        if b"tRNS" in found and self.colour < INDEXED:
            source.blank = np.frombuffer(found[b"tRNS"], ">u2", CHANNELS[self.colour]) * self.stride

    def decode(self) -> NDArray:
        if self.bare:
            return imagecodecs.png_decode(self.path.read_bytes())
        (values,) = self._decoded([slice(0, self.height)])
        return values

    def decode_rows(self) -> Frames:
        # An interlaced picture's rows are spread over the whole file.
        return self._decoded([slice(0, self.height)] if self.header.interlace else row_runs(self.sources[0].shape[1:]))

    def _decoded(self, runs: Iterable[slice]) -> Frames:
        # Shown a palette or a transparent colour, the decoder would expand the pixels.
        header = self.header._replace(colour=GREY) if self.colour == INDEXED else self.header
        with self.path.open("rb") as stream:
            for values in decoded(header, stream, runs):
                yield values // self.stride if self.depth < 8 else values

    def encode(self, rows: Frames) -> Iterator[bytes]:
        if self.bare:
            yield encode(next(rows))
            return
        header = self.header._replace(interlace=0)
        # iDOT holds Apple's offsets into the old pixels.
        fresh = {b"IHDR": iter([header.chunk()]), b"IDAT": encoded(header, rows), b"iDOT": iter(())}
        yield SIGNATURE
        with self.path.open("rb") as stream:
            for name, chunk in chunks(stream, pixels=False):
                yield from fresh.get(name, [chunk])
