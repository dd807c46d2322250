"""Files appear under their final name whole, or not at all."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from unspeck.data.errors import OutputError


def refuse_existing(path: Path, overwrite: bool) -> None:
    if path.is_dir():
        raise OutputError(f"{path} is a folder. Give the name of a file.")
    if not overwrite and (path.exists() or path.is_symlink()):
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


@contextmanager
def new_file(path: Path, overwrite: bool = False) -> Iterator[BinaryIO]:
    """Write under a hidden name beside `path`, and rename on success."""
    partial = path.with_name(f".unspeck-{secrets.token_hex(6)}.partial")
    with writing(path):
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("xb") as stream:
                yield stream
            refuse_existing(path, overwrite)
            partial.replace(path)
        finally:
            with suppress(OSError):
                partial.unlink()
