"""PNG. imagecodecs keeps all 16 bits of colour, where Pillow does not, but drops metadata, so chunks are copied."""

import struct
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.source import Source
from unspeck.io.image_file import ImageFile, reading

SIGNATURE = b"\x89PNG\r\n\x1a\n"
CHANNELS = {0: 1, 2: 3, 4: 2, 6: 4}  # by colour type


def chunks(content: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's type, and all its bytes."""
    start, name = len(SIGNATURE), b""
    while name != b"IEND":
        if start + 12 > len(content):
            raise EOFError("the end of the picture is missing")
        length, name = struct.unpack_from(">I4s", content, start)
        yield name, content[start : start + length + 12]
        start += length + 12


def encode(frame: NDArray) -> bytes:
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(frame), level=3))


class PngSource(Source):
    def __init__(self, path: Path) -> None:
        self.path = path
        with path.open("rb") as stream:
            signature, width, height, depth, colour = struct.unpack(">8s8xIIBB", stream.read(26))
        if signature != SIGNATURE:
            raise ValueError("it has no PNG signature")
        if colour not in CHANNELS or depth < 8:
            raise InputError(f"{path} has a palette or under 8 bits a value. Save it as 8-bit grey or RGB.")
        shape = (1, height, width, CHANNELS[colour])
        super().__init__(str(path), shape, np.dtype(f"uint{depth}"), alpha=int(colour >= 4))

    def read(self, frames: slice) -> NDArray:
        with reading(self.path):
            parts = list(chunks(self.path.read_bytes()))
            if any(name == b"acTL" for name, _ in parts):
                raise InputError(f"{self.path} is an animation. Save its frames as a TIFF stack.")
            # Given a transparent colour, the decoder would add a channel.
            pixels = b"".join(chunk for name, chunk in parts if name in (b"IHDR", b"IDAT", b"IEND"))
            return imagecodecs.png_decode(SIGNATURE + pixels).reshape(self.shape)[frames]


class PngFile(ImageFile):
    format = "PNG"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        self.sources = [PngSource(path)]

    def write(self, stream: BinaryIO, frames: Iterator[NDArray]) -> None:
        fresh = list(chunks(encode(next(frames))))
        with reading(self.path):
            original = list(chunks(self.path.read_bytes()))
        stream.write(SIGNATURE)
        for name, chunk in original:
            if name in (b"IHDR", b"IDAT"):
                stream.writelines(new for kind, new in fresh if kind == name)
                fresh = [(kind, new) for kind, new in fresh if kind != name]
            elif name != b"iDOT":  # Apple's offsets into the old pixels
                stream.write(chunk)

    def write_mask(self, stream: BinaryIO, frames: Iterator[NDArray]) -> None:
        stream.write(encode(next(frames) * np.uint8(255)))
