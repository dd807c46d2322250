"""PGM and PPM. Pillow rescales them, and cuts 16-bit colour to 8 bits, so the values are read here."""

import math
import re
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.io.image_file import Request
from unspeck.io.picture import PictureFile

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
        content, count = self.path.read_bytes()[len(self.header) :], math.prod(self.sources[0].shape)
        if self.is_text:
            return np.array([int(word) for word in re.sub(COMMENT, b"", content).split()], self.stored)
        if content[count * self.stored.itemsize :].strip():
            raise InputError(f"{self.path} holds more than one picture's values. Save each picture on its own.")
        return np.frombuffer(content, self.stored, count)

    def encode(self, values: NDArray) -> bytes:
        if not self.is_text:
            return self.header + values.astype(self.stored).tobytes()
        words = values.ravel().astype("S5")
        lines = (b" ".join(words[start : start + 9]) for start in range(0, len(words), 9))  # at most 70 characters
        return self.header + b"\n".join(lines) + b"\n"
