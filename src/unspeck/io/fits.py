"""FITS. astropy reads the headers; the bytes of everything that is not cleaned are copied as they stand."""

import gzip
import io
import math
import os
import shutil
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from pathlib import Path
from typing import IO, Any

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from unspeck.data.axes import Layout, plain_axes
from unspeck.data.scaling import cast
from unspeck.io.fits_cards import BLOCK, add_words, history, with_history, with_sums
from unspeck.io.fits_tiles import write_tiles
from unspeck.io.image_file import Frames, ImageFile, Request, reading
from unspeck.io.parts import Part, choose_parts
from unspeck.io.pieces import Mapped, Tape
from unspeck.io.stored import StoredSource, in_stored_order, unpacked

DTYPES = {8: "u1", 16: ">i2", 32: ">i4", 64: ">i8", -32: ">f4", -64: ">f8"}
SCALING = ("BSCALE", "BZERO", "BLANK")
SUMS = ("CHECKSUM", "DATASUM")
EXACT = ("RICE_1", "GZIP_1", "GZIP_2", "PLIO_1", "NOCOMPRESS")  # for integers


@contextmanager
def open_fits(stream: IO[bytes], **options: Any) -> Iterator[fits.HDUList]:
    """With the stored values, and no remarks on cards that break the standard: they are copied all the same."""
    with warnings.catch_warnings(action="ignore"), fits.open(stream, do_not_scale_image_data=True, **options) as units:
        yield units


def reopened(stream: IO[bytes]) -> IO[bytes]:
    """A reader of a nameless file, which astropy may close."""
    os.lseek(stream.fileno(), 0, os.SEEK_SET)
    return os.fdopen(os.dup(stream.fileno()), "rb")


class Units:
    """The exact map between stored values and physical ones, as BSCALE, BZERO and BLANK give it."""

    def __init__(self, header: fits.Header) -> None:
        self.stored = self.dtype = np.dtype(DTYPES[header["BITPIX"]])
        self.scale, self.zero, self.blank = header.get("BSCALE", 1), header.get("BZERO", 0), header.get("BLANK")
        kind, size = self.stored.kind, self.stored.itemsize
        self.sign_bit = 0  # flipping it turns signed into unsigned
        if kind != "f" and (self.scale, self.zero, self.blank) == (1, -128 if size == 1 else 2 ** (8 * size - 1), None):
            self.dtype, self.sign_bit = np.dtype("i1" if size == 1 else f"u{size}"), 1 << (8 * size - 1)
        elif kind != "f" and size < 8 and self.scale and (self.scale, self.zero, self.blank) != (1, 0, None):
            self.dtype = np.dtype(np.float64)

    def physical(self, values: NDArray) -> NDArray:
        if self.sign_bit:
            return (values.astype(f"u{self.stored.itemsize}") ^ self.sign_bit).astype(self.dtype)
        if self.dtype == self.stored:
            return values
        return np.where(values == self.blank, np.nan, values * np.float64(self.scale) + self.zero)

    def storable(self, values: NDArray) -> NDArray:
        if self.sign_bit:
            values = values.astype(f"u{self.stored.itemsize}") ^ self.sign_bit
        elif self.dtype != self.stored:
            values = cast(np.nan_to_num((values - self.zero) / self.scale, nan=self.blank or 0), self.stored)
        return values.astype(self.stored, copy=False)


class FitsSource(StoredSource):
    def __init__(self, file: "FitsFile", number: int, unit: Any, part: Part, axes: str | None) -> None:
        self.file, self.number, self.part, self.units = file, number, part.name, Units(unit.header)
        self.compressed, self.place = isinstance(unit, fits.CompImageHDU), file.places[number]
        self.summed = self.compressed or any(key in unit.header for key in SUMS)
        layout = Layout.checked(str(file.path), part.shape, axes or plain_axes(part.shape, False))
        super().__init__(file.path, layout, self.units.dtype, self._opened)
        if self.compressed:
            self.tile = tuple(map(int, unit.tile_shape))
            self.chunk_rows = self.tile[layout.row_axis]
        if self.units.dtype.kind == "i":  # int64, which floats cannot stand in for
            self.set_blank(self.units.blank)
        self.lossy = self.compressed and (
            unit.compression_type not in EXACT or "ZSCALE" in file.table_header(number).values()
        )

    @contextmanager
    def _opened(self) -> Iterator["Physical"]:
        with self.file.content() as stream:
            if self.compressed:
                with open_fits(stream) as units:
                    yield Physical(units[self.number].section, self.units)
            else:
                yield Physical(Mapped(stream, self.units.stored, self.layout.shape, self.place[1]), self.units)

    def write_values(self, stream: IO[bytes], pieces: Iterator[NDArray]) -> None:
        stream.writelines(piece.tobytes() for piece in pieces)
        stream.write(bytes(-stream.tell() % BLOCK))

    def write(self, stream: IO[bytes], frames: Frames, folder: Path) -> None:
        pieces = map(self.units.storable, in_stored_order(self.layout, frames, folder))
        start = stream.tell()
        if self.compressed:
            header = write_tiles(stream, Tape(pieces), self.layout.shape, self.tile, self._compressed, folder)
        else:
            stream.write(header := with_history(b"".join(self.file.copy(*self.place[:2]))))
            self.write_values(stream, pieces)
        if self.summed:
            stream.seek(start + len(header))
            data_sum = reduce(add_words, iter(partial(stream.read, 2**20), b""), 0)
            stream.seek(start)
            stream.write(with_sums(header, data_sum))
            stream.seek(0, io.SEEK_END)

    def _compressed(self, values: NDArray) -> bytes:
        """Floats are not quantised again, which would alter every one of them."""
        with reading(self.path), self.file.content() as stream, open_fits(stream) as units, io.BytesIO() as content:
            old = units[self.number]
            method = old.compression_type if values.dtype.kind != "f" and old.compression_type in EXACT else "GZIP_2"
            new = fits.CompImageHDU(
                values.copy(), old.header.copy(), compression_type=method, tile_shape=old.tile_shape, quantize_level=0
            )
            for key in SUMS:  # these sum the old values
                new.header.remove(key, ignore_missing=True)
            new.header.update({key: old.header[key] for key in SCALING if key in old.header})
            new.header.add_history(history())
            fits.HDUList([fits.PrimaryHDU(), new]).writeto(content, "ignore", checksum=True)
            return content.getvalue()[BLOCK:]


class Physical:
    """Stored values that are sliced as physical ones."""

    def __init__(self, stored: Any, units: Units) -> None:
        self.stored, self.units = stored, units

    def __getitem__(self, index: Any) -> NDArray:
        return self.units.physical(self.stored[index])


class FitsFile(ImageFile):
    format = "FITS"
    sources: list[FitsSource]

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        with path.open("rb") as stream:
            self.gzipped = stream.read(2) == b"\x1f\x8b"
        with path.open("rb") as stream, open_fits(stream) as units:
            parts, self.places = {}, []
            for number, unit in enumerate(units):
                place = unit.fileinfo()
                self.places.append((place["hdrLoc"], place["datLoc"], place["datLoc"] + place["datSpan"]))
                if isinstance(unit, fits.PrimaryHDU | fits.ImageHDU) and not isinstance(unit, fits.GroupsHDU):
                    name = unit.name or str(number)
                    dtype = np.dtype(DTYPES[unit.header["BITPIX"]])
                    parts[Part(name, unit.shape, dtype, (str(number), name.lower()))] = number
            self._check_length(unit)
            chosen, self.kept = choose_parts(path, list(parts), request.parts)
            self.sources = [FitsSource(self, parts[part], units[parts[part]], part, request.axes) for part in chosen]
        self.lossy = any(source.lossy for source in self.sources)

    def _check_length(self, last: Any) -> None:
        """astropy only warns of a file that is cut short. Some writers leave out the last block's padding."""
        _, start, stop = self.places[-1]
        end = stop - BLOCK + 1 if isinstance(last, fits.CompImageHDU) else start + last.size
        with self._gunzipped() if self.gzipped else self.path.open("rb") as stream:
            stream.seek(end - 1)
            whole = bool(stream.read(1))
            stream.seek(stop)
            if not whole or stream.read(8) == b"XTENSION":
                raise EOFError("its headers claim more than it holds")

    def _gunzipped(self) -> gzip.GzipFile:
        return gzip.open(self.path, "rb")

    def content(self) -> IO[bytes]:
        """The plain bytes, from their start."""
        return reopened(unpacked(self._gunzipped)) if self.gzipped else self.path.open("rb")

    def table_header(self, number: int) -> fits.Header:
        return fits.Header.fromstring(b"".join(self.copy(*self.places[number][:2])))

    def copy(self, start: int, stop: float) -> Iterator[bytes]:
        with reading(self.path), self.content() as stream:
            stream.seek(start)
            while piece := stream.read(int(min(2**20, stop - stream.tell()))):
                yield piece

    @contextmanager
    def _writing(self, target: Path) -> Iterator[IO[bytes]]:
        """A plain stream, which is then zipped if the input was."""
        with tempfile.TemporaryFile(dir=target.parent) if self.gzipped else target.open("w+b") as stream:
            yield stream
            if self.gzipped:
                stream.seek(0)
                with target.open("wb") as file, gzip.GzipFile("", "wb", 6, file) as zipped:
                    shutil.copyfileobj(stream, zipped)

    def write(self, target: Path, frames: Frames) -> None:
        done = 0
        with self._writing(target) as stream:
            for source in self.sources:
                stream.writelines(self.copy(done, source.place[0]))
                source.write(stream, frames, target.parent)
                done = source.place[2]
            stream.writelines(self.copy(done, math.inf))

    def write_mask(self, target: Path, frames: Frames) -> None:
        with self._writing(target) as stream:
            stream.write(fits.PrimaryHDU().header.tostring().encode())
            for source in self.sources:
                unit = fits.ImageHDU(np.broadcast_to(np.uint8(0), source.layout.shape), name=source.part)
                stream.write(unit.header.tostring().encode())
                pieces = in_stored_order(source.layout, frames, target.parent)
                source.write_values(stream, (piece.astype(np.uint8) for piece in pieces))
