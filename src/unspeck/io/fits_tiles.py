"""A tile-compressed FITS extension, a box of tiles at a time. astropy itself compresses only whole arrays."""

import io
import shutil
import tempfile
from collections.abc import Callable
from itertools import product
from pathlib import Path
from typing import IO

import numpy as np
from astropy.io import fits
from numpy.typing import NDArray

from unspeck.data.bands import is_large, row_runs
from unspeck.io.fits_cards import BLOCK
from unspeck.io.pieces import Tape


def write_tiles(
    stream: IO[bytes],
    tape: Tape,
    shape: tuple[int, ...],
    tile: tuple[int, ...],
    compress: Callable[[NDArray], bytes],
    folder: Path,
) -> bytes:
    """Write an extension of the next values, and return its header. `compress` makes an extension of one box.

    Each is a table of its tiles' lengths and offsets, and then a heap of their bytes. These are joined.
    """
    cut = next(axis for axis in range(len(shape)) if tile[axis] > 1 or not is_large(shape[axis + 1 :]))
    header, tables = fits.Header(), []
    with tempfile.TemporaryFile(dir=folder) as heap:
        for _, run in product(np.ndindex(shape[:cut]), row_runs(shape[cut:], tile[cut])):
            content = io.BytesIO(compress(tape.take((*[1] * cut, run.stop - run.start, *shape[cut + 1 :]))))
            own = fits.Header.fromfile(content)
            table = np.frombuffer(content.read(own["NAXIS1"] * own["NAXIS2"]), f">i{own['NAXIS1'] // 2}")
            tables.append(table.reshape(-1, 2) + np.array([0, heap.tell()]))
            header = header or own
            heap.write(content.read(own["PCOUNT"]))
        table, wide = np.concatenate(tables), heap.tell() >= 2**31
        header.update(NAXIS1=16 if wide else 8, NAXIS2=len(table), PCOUNT=heap.tell())
        header["TFORM1"] = f"1{'Q' if wide else 'P'}{header['TFORM1'][2]}({table[:, 0].max()})"
        header.update({f"ZNAXIS{number}": length for number, length in enumerate(reversed(shape), 1)})
        stream.write(cards := header.tostring().encode())
        stream.write(table.astype(">i8" if wide else ">i4").tobytes())
        heap.seek(0)
        shutil.copyfileobj(heap, stream)
    stream.write(bytes(-stream.tell() % BLOCK))
    return cards
