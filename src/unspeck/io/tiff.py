"""TIFF, page by page. Each page is a frame, and its samples are the channels.

Pages are written in their old order with their old tags, so the OME or ImageJ description that
gives a stack its axes stays true.
"""

import math
import struct
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import EXTRASAMPLE, PHOTOMETRIC, TiffPage

from unspeck.data.errors import InputError
from unspeck.data.source import Source
from unspeck.io.image_file import ImageFile, reading
from unspeck.io.tiff_tags import Entry, options_like, own_entries

CLASSIC_LIMIT = 2**32 - 2**27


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


class TiffSource(Source):
    """One page, or a run of `count` like pages whose raw values lie end to end."""

    def __init__(self, path: Path, page: TiffPage, count: int, repeated: frozenset[Entry]) -> None:
        planes, depth, height, width, samples = page.shaped
        if page.subifds or depth > 1 or page.parent.is_lsm or page.parent.is_stk:
            raise InputError(f"{path} is a pyramid, a volume, or an LSM or STK file. Export it as a plain TIFF stack.")
        # ImageJ stores a look-up table for plain intensities as a palette.
        if (
            page.dtype is None
            or page.dtype == bool
            or (page.photometric == PHOTOMETRIC.PALETTE and not page.parent.is_imagej)
        ):
            raise InputError(f"{path} has a palette, 1 bit a value, or an unknown sample type. Save it as grey or RGB.")
        self.path, self.offset, self.planar = path, page.offset, planes > 1
        self.repeated, self.preview = repeated, page.is_reduced and page.index != 0
        alpha = [extra != EXTRASAMPLE.UNSPECIFIED for extra in page.extrasamples]
        extras = len(alpha) - alpha.index(True) if any(alpha) else 0
        super().__init__(str(path), (count, height, width, planes * samples), page.dtype, extras)

    def read(self, frames: slice) -> NDArray:
        start, stop, _ = frames.indices(len(self))
        _, height, width, channels = self.shape
        with reading(self.path), open_tiff(self.path) as tiff:
            page = page_at(tiff, self.offset)
            if len(self) == 1:
                values = page.asarray()
            else:
                size = height * width * channels
                first = page.dataoffsets[0] + start * size * self.dtype.itemsize
                values = tiff.filehandle.read_array(
                    self.dtype.newbyteorder(tiff.byteorder), (stop - start) * size, first
                )
            if self.planar:
                return np.moveaxis(values.reshape(stop - start, channels, height, width), 1, -1)
            return values.reshape(stop - start, height, width, channels)

    def write(self, writer: tifffile.TiffWriter, frames: Iterator[NDArray], channels: int, **options: Any) -> None:
        """Write the next `len(self)` frames, laid out as they were read."""
        count, height, width, _ = self.shape
        shape: tuple[int, ...] = (channels, height, width) if self.planar else (height, width, channels)
        pages = (np.moveaxis(frame, -1, 0) if self.planar else frame for frame in islice(frames, count))
        if channels == 1:
            shape = (height, width)
        else:
            options["planarconfig"] = "separate" if self.planar else "contig"
        shaped = (np.ascontiguousarray(page).reshape(shape) for page in pages)
        if count == 1:
            writer.write(next(shaped), metadata=None, **options)
        else:
            writer.write(shaped, shape=(count, *shape), metadata=None, **options)


def runs(pages: list[TiffPage]) -> Iterator[tuple[TiffPage, int, frozenset[Entry]]]:
    """The first page, length and repeated tags of each run that can be written as one raw block, as ImageJ needs."""
    start = 0
    while start < len(pages):
        first, count, repeated = pages[start], 1, frozenset[Entry]()
        while first.is_final and start + count < len(pages):
            page = pages[start + count]
            if page.hash != first.hash or page.dataoffsets[0] != first.dataoffsets[0] + count * first.nbytes:
                break
            entries = frozenset(own_entries(page))
            if not page.is_final or not (entries == repeated if count > 1 else entries.issubset(own_entries(first))):
                break
            count, repeated = count + 1, entries
        yield first, count, repeated
        start += count


class TiffFile(ImageFile):
    format = "TIFF"

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with open_tiff(path) as tiff:
            pages = list_pages(tiff)
            # In ImageJ's largest files, one header stands for a whole stack.
            self.headless = len(pages) == 1 and tiff.series[0].is_truncated
            found = (
                [(pages[0], tiff.series[0].size // pages[0].size, frozenset[Entry]())] if self.headless else runs(pages)
            )
            self.sources: list[TiffSource] = [TiffSource(path, *run) for run in found]
            promised = (tiff.imagej_metadata or {}).get("images", 0)
            if promised > sum(map(len, self.sources)):
                raise EOFError(f"it should hold {promised} pages")

    def write(self, stream: BinaryIO, frames: Iterator[NDArray]) -> None:
        with reading(self.path):
            original = open_tiff(self.path)
        big = original.is_bigtiff or (self._nbytes() > CLASSIC_LIMIT and not self.headless)
        with original, tifffile.TiffWriter(stream, bigtiff=big, byteorder=original.byteorder, ome=False) as writer:
            for source in self.sources:
                with reading(self.path):
                    options = options_like(page_at(original, source.offset), source.repeated)
                try:
                    source.write(writer, frames, source.shape[-1], truncate=self.headless, **options)
                except InputError:
                    raise
                except (ValueError, ArithmeticError, NotImplementedError, struct.error) as error:
                    raise InputError(
                        f"{self.path} has tags that cannot be written again ({error}). Export it as a plain TIFF."
                    ) from error

    def write_mask(self, stream: BinaryIO, frames: Iterator[NDArray]) -> None:
        marks = (frame * np.uint8(255) for frame in frames)
        with tifffile.TiffWriter(stream, bigtiff=self._nbytes() > CLASSIC_LIMIT, ome=False) as writer:
            for source in self.sources:
                channels = source.kind.channels
                photometric = "rgb" if channels == 3 else "minisblack"
                source.write(writer, marks, channels, dtype=np.uint8, photometric=photometric, compression="zlib")

    def _nbytes(self) -> int:
        return sum(math.prod(source.shape) * source.dtype.itemsize for source in self.sources)
