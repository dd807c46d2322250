"""PNG. imagecodecs keeps all 16 bits of colour, where Pillow does not, but drops metadata, so chunks are copied."""

import io
import struct
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.io.image_file import Request
from unspeck.io.palette import Palette
from unspeck.io.picture import PictureFile
from unspeck.io.picture import encode_png as encode

__all__ = ["PngFile", "encode"]

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER = struct.Struct(">IIBBBBB")
GREY, INDEXED = 0, 3
CHANNELS = {GREY: 1, 2: 3, INDEXED: 1, 4: 2, 6: 4}  # by colour type


def chunks(stream: BinaryIO, until: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's type and all its bytes, up to the first of type `until`."""
    size, name = stream.seek(0, io.SEEK_END), b""
    stream.seek(0)
    if stream.read(len(SIGNATURE)) != SIGNATURE:
        raise ValueError("it has no PNG signature")
    while name != b"IEND":
        length, name = struct.unpack(">I4s", (head := stream.read(8)).ljust(8))
        if name == until:
            return
        if stream.tell() + length + 4 > size:
            raise EOFError("the end of the picture is missing")
        yield name, head + stream.read(length + 4)


def body(chunk: bytes) -> bytes:
    return chunk[8:-4]


class PngFile(PictureFile):
    format = "PNG"

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        with path.open("rb") as stream:
            found = {name: body(chunk) for name, chunk in chunks(stream, until=b"IDAT")}
        if b"acTL" in found:
            raise InputError(f"{path} is an animation. Save its frames as a TIFF stack.")
        self.width, self.height, self.depth, self.colour, _, _, self.interlace = HEADER.unpack(found[b"IHDR"])
        self.stride = 255 // (2**self.depth - 1) if self.depth < 8 else 1  # between grey levels, in 8 bits
        samples: int | Palette = CHANNELS[self.colour]
        if self.colour == INDEXED:
            samples = Palette(np.frombuffer(found[b"PLTE"], np.uint8).reshape(-1, 3), found.get(b"tRNS", b""))
        elif self.depth in (2, 4):  # as 8-bit levels, these can share a model with 8-bit pictures
            samples = Palette(np.arange(0, 256, self.stride, dtype=np.uint8)[:, None])
        dtype = "uint16" if self.depth == 16 else "bool" if samples == self.depth == 1 else "uint8"
        source = self.describe(self.height, self.width, samples, dtype, alpha=self.colour >= 4)
        if b"tRNS" in found and self.colour < INDEXED:
            source.blank = np.frombuffer(found[b"tRNS"], ">u2", CHANNELS[self.colour]) * self.stride

    def _header(self, colour: int, interlace: int) -> bytes:
        content = b"IHDR" + HEADER.pack(self.width, self.height, self.depth, colour, 0, 0, interlace)
        return struct.pack(">I", HEADER.size) + content + struct.pack(">I", zlib.crc32(content))

    def decode(self) -> NDArray:
        # Shown a palette or a transparent colour, the decoder would expand the pixels.
        header = self._header(GREY if self.colour == INDEXED else self.colour, self.interlace)
        with self.path.open("rb") as stream:
            pixels = [chunk for name, chunk in chunks(stream) if name in (b"IDAT", b"IEND")]
        values = imagecodecs.png_decode(b"".join([SIGNATURE, header, *pixels]))
        return values // self.stride if self.depth < 8 else values

    def encode(self, values: NDArray) -> bytes:
        if self.depth < 8:  # packed rows are filtered just as 8-bit grey is
            packed = imagecodecs.packints_encode(np.ascontiguousarray(values), self.depth, runlen=self.width)
            values = np.frombuffer(packed, np.uint8).reshape(self.height, -1)
        pixels = b"".join(chunk for name, chunk in chunks(io.BytesIO(encode(values))) if name == b"IDAT")
        # iDOT holds Apple's offsets into the old pixels.
        fresh = {b"IHDR": [self._header(self.colour, 0)], b"IDAT": [pixels], b"iDOT": []}
        content = [SIGNATURE]
        with self.path.open("rb") as stream:
            for name, chunk in chunks(stream):
                content += fresh.get(name, [chunk])
                fresh.get(name, []).clear()
        return b"".join(content)
