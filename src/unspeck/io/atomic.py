"""Files appear under their final name whole, or not at all."""

import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from unspeck.data.errors import OutputError
from unspeck.io.formats import is_store


def refuse_existing(path: Path, overwrite: bool, store: bool = False) -> None:
    """The only folder that may be replaced is a zarr store, and only by another `store`."""
    try:
        path.lstat()
    except (FileNotFoundError, NotADirectoryError):
        return
    if path.is_dir() and not (store and is_store(path)):
        raise OutputError(f"{path} is a folder. Give the name of a file.")
    if not overwrite:
        raise OutputError(f"{path} already exists. Choose another name, or allow it with --overwrite (overwrite=True).")


@contextmanager
def writing(path: Path) -> Iterator[None]:
    """Turn the system's complaints about `path` into advice."""
    try:
        yield
    except OutputError:
        raise
    except OSError as error:
        raise OutputError(
            f"Cannot write {path}: {error.strerror or error}. Check that the disk has room and is writable."
        ) from error


def remove(path: Path) -> None:
    """Remove a file or a store, if it is there."""
    with suppress(OSError):
        if path.is_dir() and not path.is_symlink():
            shutil.rmtree(path, ignore_errors=True)
        else:
            path.unlink()


@contextmanager
def new_path(path: Path, overwrite: bool = False, tag: str | None = None) -> Iterator[Path]:
    """A hidden name beside `path` for a file or a zarr store, which is renamed on success.

    The name holds `tag`, or a random one. A half-written store would look whole, since missing chunks read as zeros.
    """
    partial = path.with_name(f".unspeck-{tag or secrets.token_hex(6)}.partial")
    with writing(path):
        try:
            if not os.path.isdir(os.path.dirname(path) or "."):
                path.parent.mkdir(parents=True, exist_ok=True)
            yield partial
            refuse_existing(path, overwrite, store := partial.is_dir())
            if store and os.path.lexists(path):  # a folder cannot be renamed over anything
                earlier = path.rename(partial.with_suffix(".old.partial"))
                partial.rename(path)
                partial = earlier
                remove(earlier)
            else:
                partial.replace(path)
        except BaseException:
            remove(partial)
            raise


@contextmanager
def new_file(path: Path, overwrite: bool = False) -> Iterator[BinaryIO]:
    """Write under a hidden name beside `path`, and rename on success."""
    with new_path(path, overwrite) as partial, partial.open("xb") as stream:
        yield stream
