"""Finding and opening the pictures that a path stands for."""

import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from unspeck.data.axes import checked_axes
from unspeck.data.errors import InputError
from unspeck.data.source import Source
from unspeck.io.formats import SUPPORTED, ZARR, format_of, is_folder, is_store
from unspeck.io.image_file import ImageFile, NoPicturesError, Request, reading
from unspeck.io.tables.opening import is_table

__all__ = ["SUPPORTED", "Collection", "find_images", "format_of", "open_image", "split_parts"]
FOR_TABLES = "Give tables to `unspeck clean`, or one at a time to `fit`, `inspect` or unspeck.clean_table_file."


def split_parts(path: str | os.PathLike[str]) -> tuple[Path, str | None]:
    """`file.h5:/data` as the file and the name within it. A path that exists is taken whole."""
    text = os.fspath(path)
    if not os.path.lexists(text):
        for colon in reversed([match.start() for match in re.finditer(":", text)]):
            if os.path.exists(text[:colon]):
                return Path(text[:colon]), text[colon + 1 :] or None
    return Path(text), None


def open_image(path: str | os.PathLike[str], axes: str | None = None) -> ImageFile:
    """Read a picture's headers. Its `sources` then read frames on demand.

    `path` may name arrays within the file, as in `scan.h5:/exchange/data`. `axes`, such as "TZCYX", overrides the
    file's own.
    """
    file, parts = split_parts(path)
    if parts and (format := format_of(file)) and not format.has_parts:
        raise InputError(f"{file} has no named arrays. Leave out ':{parts}'.")
    return open_file(file, request_for(axes, parts))


def request_for(axes: str | None, parts: str | None) -> Request:
    return Request(None if axes is None else checked_axes(axes), parts)


def open_file(path: Path, request: Request) -> ImageFile:
    format = format_of(path)
    if is_table(path):
        raise InputError(f"{path} is a table, not a picture. {FOR_TABLES}")
    if format is None:
        raise InputError(f"{path} is not a {SUPPORTED} file. Convert it to one of those.")
    with reading(path):
        if format is ZARR and not is_store(path):
            raise InputError(f"{path} is not a zarr folder. Give the folder that holds zarr.json, .zarray or .zgroup.")
        if format is not ZARR and not path.is_file() and path.exists():
            raise InputError(f"{path} is not a regular file. Save the picture to disk first.")
        return format.load(path)(path, request)


@dataclass
class Collection:
    files: list[ImageFile] = field(default_factory=list)
    failures: dict[Path, str] = field(default_factory=dict)  # why each could not be read
    skipped: list[Path] = field(default_factory=list)  # not pictures
    root: Path = Path()

    @property
    def stacks(self) -> list[Source]:
        """Those that there is something to learn from."""
        return [source for file in self.files for source in file.sources if not source.bilevel]

    def note_failure(self, source: Source, error: InputError) -> None:
        self.failures.setdefault(Path(source.name), str(error))

    def name_of(self, path: Path) -> Path:
        """A file's path below the folder that was given, or its bare name if it was given itself."""
        return Path(*(path.parts[len(self.root.parts) :] or [os.path.basename(os.path.abspath(path))]))

    def add(self, path: Path, request: Request) -> None:
        try:
            if format_of(path) is None:
                raise NoPicturesError
            self.files.append(open_file(path, request))
        except NoPicturesError:
            self.skipped.append(path)
        except InputError as error:
            self.failures[path] = str(error)


def counting_order(name: str) -> tuple[list[str | int], str]:
    """frame2 comes before frame10, so that neighbours in time stay neighbours."""
    return [int(piece) if at % 2 else piece for at, piece in enumerate(re.split(r"(\d+)", name))], name


def visible(names: list[str]) -> list[str]:
    return sorted((name for name in names if not name.startswith(".")), key=counting_order)


def find_images(path: str | os.PathLike[str], axes: str | None = None) -> Collection:
    """Open one file, or every visible picture in a folder and below it. At least one is sure to have opened."""
    root, parts = split_parts(path)
    found, request = Collection(root=root), request_for(axes, parts)
    with reading(root):
        if not root.exists():
            raise InputError(f"{root} does not exist. Check its name.")
    if not is_folder(root):
        return Collection([open_image(path, axes)], root=root)

    def note_folder(error: OSError) -> None:
        found.failures[Path(error.filename)] = f"Cannot list {error.filename}: {error.strerror}. Check its permissions."

    for folder, folders, names in os.walk(root, onerror=note_folder):
        links = [name for name in visible(folders) if Path(folder, name).is_symlink()]
        stores = [name for name in visible(folders) if name not in links and is_store(Path(folder, name))]
        folders[:] = [name for name in visible(folders) if name not in stores]
        found.skipped += [Path(folder, name) for name in links]
        here = Path(folder)
        for name in visible(names + stores):
            found.add(here / name, request)
    if not found.files:
        reasons = [f"{root} holds no readable {SUPPORTED} file. Give a folder that does.", *found.failures.values()]
        raise InputError("\n".join(reasons + [FOR_TABLES] * any(map(is_table, found.skipped))))
    return found
