"""Masks and defect maps as picture files."""

import os
from itertools import chain
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from unspeck.data.bands import row_runs
from unspeck.data.defects import as_map, levels_of
from unspeck.data.errors import InputError, OutputError
from unspeck.data.repair import plan
from unspeck.io.atomic import new_file
from unspeck.io.discovery import open_image
from unspeck.io.pieces import Frames, Tape
from unspeck.io.png import encode

ARRAYS = ("NPY", "NPZ", "HDF5", "zarr")  # whose alpha is only a guess, so that every channel of a mask counts


def open_mask(path: str | os.PathLike[str]) -> tuple[tuple[int, ...], Frames]:
    """Its (frames, height, width), and its values in pieces."""
    file = open_image(path)
    sources = file.sources
    if len({source.shape[1:] for source in sources}) != 1:
        raise InputError(f"{path} holds pictures of several sizes. Save the mask alone.")

    def pieces() -> Frames:
        transparent = unclear = False
        for span in (span for unit in plan(sources, banded=True) for span in unit.spans):
            piece = span.source.read_as_is(span.frames, span.rows)
            if sources[0].alpha and file.format not in ARRAYS:
                piece, shown = piece[..., : sources[0].kind.channels], piece[..., -1] != 0
                transparent, unclear = transparent or not shown.all(), unclear or (shown != piece.any(axis=-1)).any()
            if transparent and unclear:
                raise InputError(
                    f"{path} has transparent parts, so it is not clear what it marks. Save it as white marks on black."
                )
            yield piece

    return (sum(map(len, sources)), *sources[0].shape[1:3]), pieces()


def read_defects(path: str | os.PathLike[str]) -> NDArray[np.uint8]:
    """A grey map that a paint program saved in colour has one channel again."""
    (count, height, width), pieces = open_mask(path)
    if count > 1:
        raise InputError(f"{path} holds {count} frames, but a defect map is one. Make one with `unspeck defects`.")
    levels = (levels_of(piece[0]) for piece in pieces)
    first = next(levels)
    defects = Tape(chain([first], levels)).take((height, width, first.shape[2]))
    grey = all((defects[rows] == defects[rows, :, :1]).all() for rows in row_runs(defects.shape))
    return as_map(defects[..., :1] if grey else defects)


def check_map_name(path: Path, channels: int = 1) -> None:
    endings = (".png", ".tif", ".tiff") if channels in (1, 3) else (".tif", ".tiff")
    if path.suffix.lower() not in endings:
        raise OutputError(f"{path} cannot hold this defect map. End its name in {' or '.join(endings)}.")


def write_defects(path: Path, defects: NDArray[np.uint8], overwrite: bool) -> None:
    """`defects` is (height, width) or (height, width, channels)."""
    channels = np.atleast_3d(defects).shape[2]
    check_map_name(path, channels)
    with new_file(path, overwrite) as stream:
        if path.suffix.lower() == ".png":
            stream.write(encode(defects))
        else:
            photometric, layout = "rgb" if channels == 3 else "minisblack", "contig" if channels > 1 else None
            tifffile.imwrite(stream, defects, photometric=photometric, planarconfig=layout, compression="zlib")
