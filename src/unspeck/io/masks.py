"""Masks and defect maps as picture files."""

import os
from pathlib import Path

import numpy as np
import tifffile
from numpy.typing import NDArray

from unspeck.data.defects import as_map
from unspeck.data.errors import InputError, OutputError
from unspeck.io.atomic import new_file
from unspeck.io.discovery import open_image
from unspeck.io.png import encode

ARRAYS = ("NPY", "NPZ", "HDF5", "zarr")  # whose alpha is only a guess, so that every channel of a mask counts


def read_mask(path: str | os.PathLike[str]) -> NDArray:
    """(frames, height, width, channels). A grey mask that a paint program saved in colour has one channel again."""
    file = open_image(path)
    sources = file.sources
    if len({source.shape[1:] for source in sources}) != 1:
        raise InputError(f"{path} holds pictures of several sizes. Save the mask alone.")
    frames = np.concatenate([source.read_as_is(slice(None)) for source in sources])
    if sources[0].alpha and file.format not in ARRAYS:
        frames, shown = frames[..., : sources[0].kind.channels], frames[..., -1] != 0
        if not shown.all() and (shown != frames.any(axis=-1)).any():
            raise InputError(
                f"{path} has transparent parts, so it is not clear what it marks. Save it as white marks on black."
            )
    return frames[..., :1] if (frames == frames[..., :1]).all() else frames


def read_defects(path: str | os.PathLike[str]) -> NDArray[np.uint8]:
    frames = read_mask(path)
    if len(frames) > 1:
        raise InputError(
            f"{path} holds {len(frames)} frames, but a defect map is one. Make one with `unspeck defects`."
        )
    return as_map(frames[0])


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
