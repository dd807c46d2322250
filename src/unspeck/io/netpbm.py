"""PGM and PPM. Pillow rescales them, and cuts 16-bit colour to 8 bits, so the values are read here."""

import io
import math
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unspeck.data.bands import row_runs
from unspeck.data.errors import InputError
from unspeck.io.image_file import Frames, Request
from unspeck.io.picture import PictureFile
from unspeck.io.pieces import Tape

COMMENT = rb"#[^\r\n]*+"
HEADER = re.compile(rb"P([2356])" + rb"(?:\s|%b)++(\d+)" % COMMENT * 3 + rb"(?:%b)?\s" % COMMENT)
MAX_HEADER = 2**16


class NetpbmFile(PictureFile):
    format = "PNM"

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        with path.open("rb") as stream:
            found = HEADER.match(stream.read(MAX_HEADER))
        if found is None or not 0 < int(found[4]) < 2**16:
            raise ValueError("it has no PGM or PPM header")
        kind, width, height, ceiling = map(int, found.groups())
        self.header, self.is_text, self.stored = found[0], kind < 5, np.dtype("u1" if ceiling < 256 else ">u2")
        self.describe(height, width, 3 if kind % 3 == 0 else 1, self.stored.name).ceiling = ceiling

    def decode(self) -> NDArray:
        return Tape(self.decode_rows()).take(self.sources[0].shape)

    def decode_rows(self) -> Frames:
        shape = self.sources[0].shape[1:]
        with self.path.open("rb") as stream:
            stream.seek(len(self.header))
            if self.is_text:
                words = re.sub(COMMENT, b"", stream.read()).split()
                yield np.array([int(word) for word in words], self.stored).reshape(shape)
                return
            stream.seek(math.prod(shape) * self.stored.itemsize, io.SEEK_CUR)
            if stream.read().strip():
                raise InputError(f"{self.path} holds more than one picture's values. Save each picture on its own.")
            stream.seek(len(self.header))
            for rows in row_runs(shape):
                count = (rows.stop - rows.start) * math.prod(shape[1:])
                yield np.frombuffer(stream.read(count * self.stored.itemsize), self.stored, count)

    def encode(self, rows: Frames) -> Iterator[bytes]:
        yield self.header
        for values in rows:
            if self.is_text:
                words = values.ravel().astype("S5")
                # A line has at most 70 characters.
                yield b"".join(b" ".join(words[start : start + 9]) + b"\n" for start in range(0, len(words), 9))
            else:
                yield values.astype(self.stored).tobytes()
