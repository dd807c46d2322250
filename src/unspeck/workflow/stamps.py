"""Digests that tell whether files and settings are still what they were."""

import hashlib
import json
import os
import stat
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    """What stands for a value that JSON has no form for."""
    if np.ndim(value) == 0:
        return value.item() if isinstance(value, np.generic | np.ndarray) else str(value)
    array = np.ascontiguousarray(value)
    return array.dtype.str, array.shape, hashlib.sha256(array.data).hexdigest()


def digest(items: Iterable[Any]) -> str:
    total = hashlib.sha256()
    for item in items:
        total.update(json.dumps(item, default=plain, sort_keys=True).encode())
    return total.hexdigest()


def stamp(path: Path, given: bool = False) -> str:
    """A file's size and time, or those of all in a zarr store. It is empty if there is no such file.

    A `given` file also has the time of its last change of any kind, which no program can set back. A result cannot,
    since renaming it is such a change.
    """
    try:
        status = path.stat()
        if stat.S_ISDIR(status.st_mode):
            names = sorted(os.listdir(path))
            return digest((name, stamp(path / name, given)) for name in names)
    except OSError:
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns * given}"
