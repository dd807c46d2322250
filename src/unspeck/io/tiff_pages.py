"""A TIFF file's pages, in runs that are read and written alike."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from unspeck.data.bands import EVERY_ROW, is_large
from unspeck.data.errors import InputError
from unspeck.io.palette import Palette
from unspeck.io.pieces import Mapped, Tape
from unspeck.io.tiff_segments import read_rows, write_large
from unspeck.io.tiff_tags import Entry, own_entries

NO_DATA = 42113  # GDAL's tag


def open_tiff(path: Path) -> tifffile.TiffFile:
    """Without OME's view, in which a series may run on into other files."""
    return tifffile.TiffFile(path, is_ome=False, is_mmstack=False, is_ndtiff=False)


def page_at(tiff: tifffile.TiffFile, offset: int) -> TiffPage:
    """Going straight to a page saves walking the chain before it."""
    tiff.filehandle.seek(offset)
    return TiffPage(tiff, index=0)


def list_pages(tiff: tifffile.TiffFile) -> list[TiffPage]:
    """Every page. tifffile only logs a broken chain, which would silently shorten a stack."""
    pages = [page.aspage() for page in tiff.pages]
    tiff.filehandle.seek(tiff.pages.next_page_offset or 0)
    ends = (start + size for page in pages for start, size in zip(page.dataoffsets, page.databytecounts, strict=True))
    if not pages or any(tiff.filehandle.read(tiff.tiff.offsetsize)) or max(ends) > tiff.filehandle.size:
        raise EOFError("pages are missing")
    return pages


def no_data(page: TiffPage) -> float | None:
    """tifffile's own reading gives 0 for the lowest float32, which is the usual choice."""
    try:
        value = float(page.tags.valueof(NO_DATA).replace(",", "."))
    except (AttributeError, ValueError):
        return None
    return value if np.isfinite(value) else None


class Form(NamedTuple):
    """What pages must share to make one stack."""

    shape: tuple[int, ...]
    axes: str
    dtype: np.dtype
    bits: int
    alpha: int
    colours: bytes | None
    blank: float | None
    preview: bool

    @classmethod
    def of(cls, path: Path, page: TiffPage, intensities: bool) -> "Form":
        """In a file of `intensities`, a palette is only the look-up table for showing them."""
        if page.subifds or page.imagedepth > 1 or page.parent.is_lsm or page.parent.is_stk:
            raise InputError(f"{path} is a pyramid, a volume, or an LSM or STK file. Export it as a plain TIFF stack.")
        if page.dtype is None or not isinstance(page.bitspersample, int):
            raise InputError(f"{path} has an unknown sample type. Save it as grey or RGB.")
        alpha = [extra != EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples]
        extras, colours = len(alpha) - alpha.index(True) if any(alpha) else 0, None
        indexed = page.photometric == PHOTOMETRIC.PALETTE and page.dtype == np.uint8 and page.axes == "YX"
        if indexed and not intensities and (table := page.colormap) is not None:
            colours = (table >> 8 if table.max() > 255 else table).T[: 2**page.bitspersample].astype(np.uint8).tobytes()
        preview = page.is_reduced or page.is_mask
        return cls(page.shape, page.axes, page.dtype, page.bitspersample, extras, colours, no_data(page), preview)

    @property
    def palette(self) -> Palette | None:
        return Palette(np.frombuffer(self.colours, np.uint8).reshape(-1, 3)) if self.colours else None

    @property
    def planarconfig(self) -> str | None:
        return {"SYX": "separate", "YXS": "contig"}.get(self.axes)


class Run(NamedTuple):
    """One page, or `count` like pages whose raw values lie end to end, as ImageJ needs."""

    form: Form
    offset: int
    length: int
    values_at: int
    repeated: frozenset[Entry]
    chunk_rows: int  # those in a strip or tile, or 0 where the values are raw

    def read(self, tiff: tifffile.TiffFile, number: int, rows: slice = EVERY_ROW) -> NDArray:
        """A page, or some of its rows."""
        shape, index = self.form.shape, (slice(None),) * self.form.axes.index("Y") + (rows,)
        if self.chunk_rows:
            page = page_at(tiff, self.offset)
            return read_rows(page, rows) if is_large(shape) else page.asarray().reshape(shape)[index]
        size, dtype = math.prod(shape), self.form.dtype.newbyteorder(tiff.byteorder)
        offset = self.values_at + number * size * dtype.itemsize
        if is_large(shape):
            return Mapped(Path(tiff.filehandle.path), dtype, shape, offset)[index]
        return tiff.filehandle.read_array(dtype, size, offset).reshape(shape)[index]

    def write(self, writer: tifffile.TiffWriter, tape: Tape, **options: Any) -> None:
        form, options = self.form, options | {"metadata": None, "planarconfig": self.form.planarconfig}
        if is_large(form.shape):
            write_large(writer, tape, form.shape, (self.length,) * (self.length > 1) + form.shape, **options)
            return
        pages = (np.ascontiguousarray(tape.take(form.shape), form.dtype) for _ in range(self.length))
        if self.length == 1:
            writer.write(next(pages), **options)
        else:
            writer.write(pages, shape=(self.length, *form.shape), **options)


def find_runs(pages: list[TiffPage], forms: list[Form]) -> Iterator[Run]:
    start = 0
    while start < len(pages):
        first, count, repeated = pages[start], 1, frozenset[Entry]()
        while first.is_final and start + count < len(pages) and forms[start + count] == forms[start]:
            page = pages[start + count]
            if page.hash != first.hash or page.dataoffsets[0] != first.dataoffsets[0] + count * first.nbytes:
                break
            entries = frozenset(own_entries(page))
            if not page.is_final or not (entries == repeated if count > 1 else entries.issubset(own_entries(first))):
                break
            count, repeated = count + 1, entries
        chunk_rows = 0 if first.is_final else max(first.tilelength or first.rowsperstrip, 1)
        yield Run(forms[start], first.offset, count, first.dataoffsets[0], repeated, chunk_rows)
        start += count
