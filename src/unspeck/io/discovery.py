"""Finding and opening the pictures that a path stands for."""

import os
from dataclasses import dataclass, field
from pathlib import Path

from unspeck.data.errors import InputError
from unspeck.data.source import Source
from unspeck.io.image_file import ImageFile, reading
from unspeck.io.npy import NpyFile
from unspeck.io.png import PngFile
from unspeck.io.tiff import TiffFile

FORMATS: dict[str, type[ImageFile]] = {".png": PngFile, ".tif": TiffFile, ".tiff": TiffFile, ".npy": NpyFile}
SUPPORTED = "PNG, TIFF or NPY"


def format_of(path: Path) -> type[ImageFile] | None:
    return FORMATS.get(path.suffix.lower())


def open_image(path: str | os.PathLike[str]) -> ImageFile:
    """Read a picture's headers. Its `sources` then read frames on demand."""
    path = Path(path)
    reader = format_of(path)
    if reader is None:
        raise InputError(f"{path} is not a {SUPPORTED} file. Convert it to one of those.")
    with reading(path):
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not a regular file. Save the picture to disk first.")
        return reader(path)


@dataclass
class Collection:
    files: list[ImageFile] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)  # why each could not be read
    skipped: list[Path] = field(default_factory=list)  # in other formats

    def note_failure(self, source: Source, error: InputError) -> None:
        self.failures.setdefault(Path(source.name), str(error))


def find_images(path: str | os.PathLike[str]) -> Collection:
    """Open one file, or every visible picture in a folder and below it. At least one is sure to have opened."""
    root, found = Path(path), Collection()
    with reading(root):
        if not root.exists():
            raise InputError(f"{root} does not exist. Check its name.")
    if not root.is_dir():
        return Collection([open_image(root)])

    def note_folder(error: OSError) -> None:
        found.failures[Path(error.filename)] = f"Cannot list {error.filename}: {error.strerror}. Check its permissions."

    for folder, folders, names in os.walk(root, onerror=note_folder):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        found.skipped += [Path(folder, name) for name in folders if Path(folder, name).is_symlink()]
        for file in (Path(folder, name) for name in sorted(names) if not name.startswith(".")):
            if format_of(file) is None:
                found.skipped.append(file)
                continue
            try:
                found.files.append(open_image(file))
            except InputError as error:
                found.failures[file] = str(error)
    if not found.files:
        reasons = [f"{root} holds no readable {SUPPORTED} file. Give a folder that does.", *found.failures.values()]
        raise InputError("\n".join(reasons))
    return found
