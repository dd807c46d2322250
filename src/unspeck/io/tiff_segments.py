"""A large TIFF page, a few strips or tiles at a time. tifffile itself reads and encodes only whole pages."""

import io
import math
from collections.abc import Iterator
from itertools import product
from typing import Any

import numpy as np
import tifffile
from numpy.typing import NDArray
from tifffile import COMPRESSION, TiffPage

from unspeck.data.bands import row_runs
from unspeck.io.pieces import Tape

STRIP_BYTES = 2**18
CODING = ("bitspersample", "compression", "compressionargs", "predictor", "tile", "rowsperstrip")


def read_rows(page: TiffPage, rows: slice) -> NDArray:
    """These rows of a page, with the page's own axes."""
    planes, _, height, width, samples = page.shaped
    start, stop, _ = rows.indices(height)
    tall, wide = (page.tilelength, page.tilewidth) if page.is_tiled else (page.rowsperstrip, width)
    grid, file = (planes, -(-height // tall), -(-width // wide)), page.parent.filehandle
    values = np.empty((planes, stop - start, width, samples), page.dtype)
    for plane, down, across in product(range(planes), range(start // tall, -(-stop // tall)), range(grid[2])):
        number, top = (plane * grid[1] + down) * grid[2] + across, down * tall
        box = values[plane, max(top - start, 0) : top + tall - start, across * wide : (across + 1) * wide]
        if not (page.dataoffsets[number] and page.databytecounts[number]):  # a sparse file leaves blank ones out
            box[:] = page.nodata
            continue
        file.seek(page.dataoffsets[number])
        content = file.read(page.databytecounts[number])
        segment = page.decode(content, number, jpegtables=page.jpegtables, jpegheader=page.jpegheader)[0]
        assert segment is not None
        box[:] = segment[0, max(start - top, 0) :][: box.shape[0], : box.shape[1]]
    return values.reshape([stop - start if axis == "Y" else n for axis, n in zip(page.axes, page.shape, strict=True)])


def write_large(
    writer: tifffile.TiffWriter, tape: Tape, page: tuple[int, ...], shape: tuple[int, ...], **options: Any
) -> None:
    """Write the next values as an array of `shape`, whose last axes are a `page`."""
    dtype = np.dtype(options["dtype"])
    plane = page[1:] if options["planarconfig"] == "separate" else page
    raw = options["compression"] == COMPRESSION.NONE and not options.get("bitspersample") and dtype.kind != "b"
    whole = raw and not options.get("tile")  # and so in one strip
    if not whole and not options.get("tile"):
        options["rowsperstrip"] = max(1, STRIP_BYTES // (math.prod(plane[1:]) * dtype.itemsize))
    runs = list(row_runs(plane, options["tile"][0] if options.get("tile") else options.get("rowsperstrip", 1)))
    bands = (
        np.ascontiguousarray(tape.take((rows.stop - rows.start, *plane[1:])), dtype)
        for _, rows in product(range(math.prod(shape) // math.prod(plane)), runs)
    )
    coding = {name: options[name] for name in CODING if name in options} | {"byteorder": writer.tiff.byteorder}
    segments = (segment for band in bands for segment in encoded(band, coding))
    writer.write(bands if whole else segments, shape=shape, **options)


def encoded(band: NDArray, coding: dict[str, Any]) -> Iterator[bytes]:
    """A band's strips or tiles, taken from a file that holds it alone."""
    with io.BytesIO() as content:
        layout = "contig" if band.ndim == 3 else None
        tifffile.imwrite(content, band, photometric="minisblack", planarconfig=layout, metadata=None, **coding)
        content.seek(0)
        with tifffile.TiffFile(content) as tiff:
            page = tiff.pages.first
            for offset, count in zip(page.dataoffsets, page.databytecounts, strict=True):
                content.seek(offset)
                yield content.read(count)
