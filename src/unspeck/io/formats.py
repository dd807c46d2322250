"""Which format a name stands for. A format's module is imported only when a file needs it."""

import os
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

from unspeck.data.extras import require
from unspeck.io.image_file import ImageFile

SUPPORTED = "PNG, TIFF, JPEG, BMP, PGM, PPM, WebP, NPY, NPZ, FITS, HDF5, zarr or video"
ZARR_MARKERS = ("zarr.json", ".zarray", ".zgroup")


class Format(NamedTuple):
    module: str
    reader: str
    endings: tuple[str, ...]
    has_parts: bool = False
    extra: tuple[str, str] | None = None  # its name, and the library that it installs

    def load(self, path: Path) -> type[ImageFile]:
        if self.extra:
            require(*self.extra, job=path)
        return getattr(import_module(f"unspeck.io.{self.module}"), self.reader)


ZARR = Format("zarr_store", "ZarrFile", (".zarr",), True, ("zarr", "zarr"))
FORMATS = (
    Format("png", "PngFile", (".png",)),
    Format("tiff", "TiffFile", (".tif", ".tiff", ".btf", ".tf8")),
    Format("photos", "JpegFile", (".jpg", ".jpeg", ".jpe", ".jfif")),
    Format("photos", "BmpFile", (".bmp",)),
    Format("photos", "WebpFile", (".webp",)),
    Format("netpbm", "NetpbmFile", (".pgm", ".ppm", ".pnm")),
    Format("npy", "NpyFile", (".npy",)),
    Format("npy", "NpzFile", (".npz",), True),
    Format("fits", "FitsFile", (".fits", ".fit", ".fts", ".fz"), True, ("fits", "astropy")),
    Format("fits", "FitsFile", (".fits.gz", ".fit.gz", ".fts.gz"), True, ("fits", "astropy")),
    Format("hdf5", "Hdf5File", (".h5", ".hdf5", ".he5", ".hdf", ".nxs"), True, ("hdf5", "h5py")),
    Format("video", "VideoFile", (".mkv",), extra=("video", "av")),
    Format(
        "video", "VideoFile", (".mp4", ".m4v", ".mov", ".avi", ".webm", ".mpg", ".mpeg", ".mts"), extra=("video", "av")
    ),
    ZARR,
)


def is_store(path: Path) -> bool:
    """Whether a folder is a zarr store, which counts as one file."""
    return os.path.isdir(path) and any(os.path.isfile(path / marker) for marker in ZARR_MARKERS)


def is_folder(path: Path) -> bool:
    """Whether a path is a folder of files."""
    return os.path.isdir(path) and not is_store(path)


def format_of(path: Path) -> Format | None:
    name = path.name.lower()
    named = next((format for format in FORMATS if name.endswith(format.endings)), None)
    return named or (ZARR if is_store(path) else None)
