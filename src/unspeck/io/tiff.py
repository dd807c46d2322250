"""TIFF. Pages are written in their old order with their old tags, so an OME or ImageJ description stays true."""

import math
import struct
from bisect import bisect_right
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import accumulate, product
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, TiffPage

from unspeck.data.axes import FRAME, Index, Layout
from unspeck.data.bands import EVERY_ROW, is_large, row_runs
from unspeck.data.errors import InputError
from unspeck.io.image_file import Frames, ImageFile, Request, check_frames, reading
from unspeck.io.pieces import Tape
from unspeck.io.stored import StoredSource, in_stored_order
from unspeck.io.tiff_axes import IrregularError, Stack, imagej_stack, ome_stacks, shaped_stack, stack_of
from unspeck.io.tiff_pages import Form, Run, find_runs, list_pages, open_tiff, page_at
from unspeck.io.tiff_segments import write_large
from unspeck.io.tiff_tags import copy_directories, is_lossy, options_like

CLASSIC_LIMIT = 2**32 - 2**27
MOST_LONE_CHANNELS = 8


class Pages:
    """A stack's pages as one array to slice."""

    def __init__(self, source: "TiffSource", tiff: tifffile.TiffFile) -> None:
        self.source, self.tiff = source, tiff

    def __getitem__(self, index: Index) -> NDArray:
        stack, lead = self.source.stack, len(self.source.stack.lengths)
        numbers = np.array(0)
        for span, length in zip(index, stack.lengths, strict=False):
            numbers = numbers[..., None] * length + np.arange(*span.indices(length))
        pages = [self._part(stack.first + int(number), index[lead:]) for number in numbers.flat]
        return (np.stack(pages) if pages[1:] else pages[0]).reshape(*numbers.shape, *pages[0].shape)

    def _part(self, number: int, index: Index) -> NDArray:
        y, palette = self.source.form.axes.index("Y"), self.source.palette
        values = self.source.file.page(self.tiff, number, index[y])
        if palette is not None:
            values = palette.colours[values].reshape(-1, *self.source.page_shape[1:])
        return values[*index[:y], :, *index[y + 1 :]]


class TiffSource(StoredSource):
    def __init__(self, file: "TiffFile", stack: Stack, form: Form, axes: str | None) -> None:
        self.file, self.stack, self.form, self.palette = file, stack, form, form.palette
        coloured = self.palette is not None and self.palette.channels > 1
        self.page_shape, own = form.shape + (3,) * coloured, form.axes + "S" * coloured
        # Unless told otherwise, tifffile calls the only axis of a plain stack C.
        mislabelled = stack.letters == "C" and (stack.pages > MOST_LONE_CHANNELS or "S" in own)
        # Alpha has to be a frame's last channel, so it cannot recur in each of several.
        letters = stack.letters.replace("C", FRAME) if mislabelled or form.alpha else stack.letters
        named = letters + ((stack.page_letters or form.axes) + "S" * coloured)
        layout = Layout.checked(str(file.path), (*stack.lengths, *self.page_shape), axes or named)
        as_stored = layout.axes.endswith(own) and len(layout.find("CS")) == own.count("S")
        if self.palette and not as_stored and axes:
            raise InputError(f"{file.path} has a palette, so its axes must end in {own} and have no other channels.")
        super().__init__(file.path, layout, form.dtype, self._opened, form.alpha * as_stored)
        self.chunk_rows = max(file.locate(stack.first)[0].chunk_rows, 1)
        if form.dtype.kind == "u" and form.bits < 8 * form.dtype.itemsize and self.palette is None:
            self.ceiling = 2**form.bits - 1
        if self.palette is None:
            self.set_blank(form.blank)
        elif form.blank is not None and form.blank in range(len(self.palette.colours)):
            self.blank = self.palette.colours[int(form.blank)]

    @contextmanager
    def _opened(self) -> Iterator[Pages]:
        with open_tiff(self.path) as tiff:
            yield Pages(self, tiff)

    def pages(self, original: tifffile.TiffFile, frames: Frames, folder: Path) -> Iterator[NDArray]:
        """Their stored values, in pieces."""
        pieces = in_stored_order(self.layout, frames, folder)
        if self.palette is None:
            yield from pieces
            return
        tape = Tape(pieces)
        for number, rows in product(range(self.stack.pages), row_runs(self.page_shape)):
            old = self.file.page(original, self.stack.first + number, rows)
            yield self.palette.renumber(old, tape.take((*old.shape, self.palette.channels)))

    def write_mask(self, writer: tifffile.TiffWriter, frames: Frames, folder: Path) -> None:
        axes, lead = self.layout.axes, len(self.stack.lengths)
        shape = tuple(
            length - self.alpha * (letter == "S") for length, letter in zip(self.layout.shape, axes, strict=True)
        )
        tape = Tape(piece * np.uint8(255) for piece in in_stored_order(Layout(shape, axes), frames, folder))
        planar = self.form.axes == "SYX"
        samples = shape[lead if planar else -1] if len(self.page_shape) == 3 else 1
        if samples == 1 and len(self.page_shape) == 3:
            dropped = lead if planar else len(shape) - 1
            shape, axes = shape[:dropped] + shape[dropped + 1 :], axes[:dropped] + axes[dropped + 1 :]
        options: dict[str, Any] = {
            "dtype": np.uint8,
            "photometric": "rgb" if samples == 3 else "minisblack",
            "planarconfig": None if samples == 1 else "separate" if planar else "contig",
            "extrasamples": None if samples in (1, 3) else ["unspecified"] * (samples - 1),
            "compression": COMPRESSION.ADOBE_DEFLATE,
            "compressionargs": {"level": 1},
            "metadata": {"axes": axes},
        }
        if is_large(page := shape[lead:]):
            write_large(writer, tape, page, shape, **options)
        else:
            writer.write(
                (np.ascontiguousarray(tape.take(page)) for _ in range(self.stack.pages)), shape=shape, **options
            )


class TiffFile(ImageFile):
    format = "TIFF"
    sources: list[TiffSource]

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        with open_tiff(path) as tiff:
            pages = list_pages(tiff)
            forms = [Form.of(path, page, tiff.is_imagej or pages[0].is_ome) for page in pages]
            described = {stack.first: stack for stack in self._described(tiff, pages, request.axes)}
            self.runs, self.lossy = list(find_runs(pages, forms)), any(map(is_lossy, pages))
            # In ImageJ's largest files, one header stands for a whole stack.
            promised = described[0].pages if 0 in described else 1
            self.headless = len(pages) == 1 < promised and pages[0].is_final
            self.headless &= pages[0].dataoffsets[0] + promised * pages[0].nbytes <= tiff.filehandle.size
            if self.headless:
                check_frames(path, promised)
                self.runs, forms = [self.runs[0]._replace(length=promised)], forms * promised
            if tiff.is_imagej and promised > len(forms):
                raise EOFError(f"it should hold {promised} pages")
        self.starts = [0, *accumulate(run.length for run in self.runs)]
        stacks = list(split(forms, described))
        pictures = [stack for stack in stacks if not forms[stack.first].preview] or stacks
        self.sources = [TiffSource(self, stack, forms[stack.first], request.axes) for stack in pictures]
        self.kept = [
            f"page {stack.first} (a preview)"
            for stack in stacks
            if forms[stack.first].preview and pictures is not stacks
        ]

    def _described(self, tiff: tifffile.TiffFile, pages: list[TiffPage], axes: str | None) -> list[Stack]:
        try:
            if pages[0].is_ome and (stacks := list(ome_stacks(pages[0].description, self.path.name, len(pages)))):
                return stacks
        except IrregularError as error:
            if axes is None:
                raise InputError(
                    f"{self.path} lacks planes in some channels, or holds them out of order. Export it again, or "
                    "take each page for a frame with --axes IYX."
                ) from error
            return []
        if tiff.imagej_metadata:
            return [imagej_stack(tiff.imagej_metadata)]
        noted = (shaped_stack(number, page) for number, page in enumerate(pages))
        # Pages that were written one by one each have a note of their own, but belong together.
        return [stack for stack in noted if stack and (stack.lengths or stack.page_letters not in (None, "YX", "YXS"))]

    def locate(self, number: int) -> tuple[Run, int]:
        """A page's run, and its number there."""
        at = bisect_right(self.starts, number) - 1
        return self.runs[at], number - self.starts[at]

    def page(self, tiff: tifffile.TiffFile, number: int, rows: slice = EVERY_ROW) -> NDArray:
        run, own = self.locate(number)
        with reading(self.path):
            return run.read(tiff, own, rows)

    def _pages(self, original: tifffile.TiffFile, frames: Frames, folder: Path) -> Iterator[NDArray]:
        done = 0
        for source in self.sources:
            yield from (self.page(original, number) for number in range(done, source.stack.first))
            yield from source.pages(original, frames, folder)
            done = source.stack.first + source.stack.pages
        yield from (self.page(original, number) for number in range(done, self.starts[-1]))

    def write(self, target: Path, frames: Frames) -> None:
        with reading(self.path):
            original = open_tiff(self.path)
        big = original.is_bigtiff or (self._nbytes() > CLASSIC_LIMIT and not self.headless)
        tape = Tape(self._pages(original, frames, target.parent))
        with original, tifffile.TiffWriter(target, bigtiff=big, byteorder=original.byteorder, ome=False) as writer:
            try:
                pointers = [copy_directories(page_at(original, run.offset), writer) for run in self.runs]
                for run, entries in zip(self.runs, pointers, strict=True):
                    options = options_like(page_at(original, run.offset), run.repeated)
                    options["extratags"] += entries
                    run.write(writer, tape, truncate=self.headless, **options)
            except InputError:
                raise
            except (ValueError, ArithmeticError, NotImplementedError, struct.error) as error:
                raise InputError(
                    f"{self.path} has tags that cannot be written again ({error}). Export it as a plain TIFF."
                ) from error

    def write_mask(self, target: Path, frames: Frames) -> None:
        with tifffile.TiffWriter(target, bigtiff=self._nbytes() > CLASSIC_LIMIT, ome=False) as writer:
            for source in self.sources:
                source.write_mask(writer, frames, target.parent)

    def _nbytes(self) -> int:
        return sum(run.length * math.prod(run.form.shape) * run.form.dtype.itemsize for run in self.runs)


def split(forms: list[Form], described: dict[int, Stack]) -> Iterator[Stack]:
    """The described stacks that the pages bear out, and plain stacks of the like pages between them."""
    first = 0
    while first < len(forms):
        stack = described.get(first)
        if stack is None or not 0 < stack.pages == forms[first : first + stack.pages].count(forms[first]):
            stop = first + 1
            while stop < len(forms) and forms[stop] == forms[first] and stop not in described:
                stop += 1
            stack = stack_of(first, FRAME, [stop - first])
        yield stack
        first += stack.pages
