"""PNG's chunks, and its pixels in runs of rows.

imagecodecs takes only whole pictures, so each run passes through it as a picture of its own. A row is stored as its
difference from the one above, so that picture starts with the last row of the run before.
"""

import io
import struct
import zlib
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain
from typing import BinaryIO, NamedTuple, Self

import imagecodecs
import numpy as np
from numpy.typing import NDArray

SIGNATURE = b"\x89PNG\r\n\x1a\n"
HEADER = struct.Struct(">IIBBBBB")
GREY, INDEXED = 0, 3
CHANNELS = {GREY: 1, 2: 3, INDEXED: 1, 4: 2, 6: 4}  # by colour type
LEVEL = 3
PIECE_BYTES = 2**20


def chunk_of(name: bytes, content: bytes) -> bytes:
    return b"".join([len(content).to_bytes(4), name, content, zlib.crc32(content, zlib.crc32(name)).to_bytes(4)])


def body(chunk: bytes) -> bytes:
    return chunk[8:-4]


END = chunk_of(b"IEND", b"")


class Header(NamedTuple):
    width: int
    height: int
    depth: int
    colour: int
    interlace: int = 0

    @classmethod
    def of(cls, content: bytes) -> Self:
        width, height, depth, colour, _, _, interlace = HEADER.unpack(content)
        return cls(width, height, depth, colour, interlace)

    def chunk(self) -> bytes:
        return chunk_of(b"IHDR", HEADER.pack(*self[:4], 0, 0, self.interlace))

    def packed(self, values: NDArray) -> NDArray:
        """Rows of under 8 bits a value as bytes, which are filtered just as 8-bit grey is."""
        if self.depth >= 8:
            return values
        packed = imagecodecs.packints_encode(np.ascontiguousarray(values), self.depth, runlen=self.width)
        return np.frombuffer(packed, np.uint8).reshape(len(values), -1)


def chunks(stream: BinaryIO, until: bytes = b"", pixels: bool = True) -> Iterator[tuple[bytes, bytes]]:
    """Each chunk's type and all its bytes, up to the first of type `until`. Unless `pixels`, theirs are left empty."""
    size, name = stream.seek(0, io.SEEK_END), b""
    stream.seek(0)
    if stream.read(len(SIGNATURE)) != SIGNATURE:
        raise ValueError("it has no PNG signature")
    while name != b"IEND":
        length, name = struct.unpack(">I4s", (head := stream.read(8)).ljust(8))
        if name == until:
            return
        if (end := stream.tell() + length + 4) > size:
            raise EOFError("the end of the picture is missing")
        yield name, head + stream.read(length + 4) if pixels or name != b"IDAT" else b""
        stream.seek(end)


def compressed(stream: BinaryIO) -> Iterator[bytes]:
    """The pixels as they are stored, in short pieces, since one chunk may hold them all."""
    for name, _ in chunks(stream, pixels=False):
        if name == b"IDAT":
            stream.seek(-8, io.SEEK_CUR)
            length = int.from_bytes(stream.read(8)[:4])
            yield from (stream.read(min(PIECE_BYTES, length - at)) for at in range(0, length, PIECE_BYTES))


def decoded(header: Header, stream: BinaryIO, runs: Iterable[slice]) -> Iterator[NDArray]:
    """The values of each run of rows, from the top down. Depths under 8 bits are stretched to 8."""
    if len(runs := list(runs)) == 1:
        pixels = [chunk for name, chunk in chunks(stream) if name == b"IDAT"]
        yield imagecodecs.png_decode(b"".join([SIGNATURE, header.chunk(), *pixels, END]))
        return
    row_bytes = 1 + -(-header.width * CHANNELS[header.colour] * header.depth // 8)
    inflater, pieces, above = zlib.decompressobj(), compressed(stream), bytes(row_bytes)
    for rows in runs:
        count, lines = 1 + rows.stop - rows.start, bytearray(above)
        while wanted := count * row_bytes - len(lines):
            more = inflater.decompress(piece := inflater.unconsumed_tail or next(pieces, b""), wanted)
            if not (more or piece):
                raise EOFError("the end of the picture is missing")
            lines += more
        if rows.stop == header.height:  # the sum that shows damage comes last
            for piece in chain([inflater.unconsumed_tail], pieces):
                inflater.decompress(piece, PIECE_BYTES)
            if not inflater.eof:
                raise EOFError("its pixels do not end with the picture")
        own = header._replace(height=count).chunk(), chunk_of(b"IDAT", zlib.compress(lines, 0))
        values = imagecodecs.png_decode(b"".join([SIGNATURE, *own, END]))[1:]
        last = values[-1:] // (255 // (2**header.depth - 1)) if header.depth < 8 else values[-1:]
        above = b"\0" + header.packed(last).astype(last.dtype.newbyteorder(">")).tobytes()
        yield values


def encode(frame: NDArray, level: int = LEVEL) -> bytes:
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(frame, frame.dtype.newbyteorder("=")), level=level))


def encoded(header: Header, rows: Iterator[NDArray]) -> Iterator[bytes]:
    """The chunks that hold these runs of rows."""
    deflater, above, as_chunk = None, None, partial(chunk_of, b"IDAT")
    for values in map(header.packed, rows):
        if len(values) == header.height:
            yield from (chunk for name, chunk in chunks(io.BytesIO(encode(values))) if name == b"IDAT")
            return
        picture = np.concatenate([np.zeros_like(values[:1]) if above is None else above, values])
        lines = zlib.decompress(b"".join(compressed(io.BytesIO(encode(picture, level=0)))))
        deflater, above = deflater or zlib.compressobj(LEVEL), values[-1:]
        yield as_chunk(deflater.compress(memoryview(lines)[len(lines) // len(picture) :]))
    assert deflater is not None
    yield as_chunk(deflater.flush())


def plain_png(rows: Iterator[NDArray], height: int, width: int, colour: int) -> Iterator[bytes]:
    """A whole file of 8 bits a value."""
    header = Header(width, height, 8, colour)
    return chain([SIGNATURE, header.chunk()], encoded(header, rows), [END])
