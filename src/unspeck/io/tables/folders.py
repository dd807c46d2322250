"""Which folders are folders of tables."""

import os
from pathlib import Path

from unspeck.io.discovery import visible
from unspeck.io.formats import format_of, is_store
from unspeck.io.image_file import reading
from unspeck.io.tables.opening import is_table

LISTS = (".changes.csv", ".unusual.csv")
LOCK = "~$"  # Excel keeps such a file beside an open workbook


def tables_in(root: Path) -> list[Path]:
    """The tables in a folder and below it, or none if it holds a picture: beside pictures they are labels or logs."""
    tables: list[Path] = []
    errors: list[OSError] = []
    for folder, folders, names in os.walk(root, onerror=errors.append):
        if is_store(Path(folder)) or any(format_of(Path(folder, name)) for name in names if name[0] != "."):
            return []
        folders[:] = visible(folders)
        names = [name for name in visible(names) if not name.endswith(LISTS) and not name.startswith(LOCK)]
        tables += filter(is_table, (Path(folder, name) for name in names))
    if tables and errors:
        with reading(Path(errors[0].filename)):
            raise errors[0]
    return [path for path in tables if path.suffix.lower() != ".txt"] or tables  # beside others, those are notes
