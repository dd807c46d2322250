"""Which files are tables, and opening one."""

import os
from pathlib import Path
from typing import Any

from unspeck.data.errors import InputError
from unspeck.io.formats import Format
from unspeck.io.image_file import reading
from unspeck.io.tables.table_file import Dialect, TableFile

TEXT = Format("tables.delimited", "DelimitedFile", (".csv", ".tsv", ".tab", ".txt"))
WORKBOOK = Format("tables.workbook", "WorkbookFile", (".xlsx", ".xlsm"), extra=("tables", "openpyxl"))
PARQUET = Format("tables.parquet", "ParquetFile", (".parquet", ".pq"), extra=("tables", "pyarrow"))
CHOICES = {
    TEXT: ("delimiter", "decimal", "encoding", "header_row"),
    WORKBOOK: ("decimal", "header_row", "sheet"),
    PARQUET: (),
}
FORMATS = {ending: format for format in CHOICES for ending in format.endings}
UNREAD = (".xls", ".xlsb", ".ods", ".numbers")


def is_table(path: Path) -> bool:
    """Also true of tables that cannot be opened, so that they get advice fit for a table."""
    packed = path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip", ".zst")
    return Path(path.stem if packed else path.name).suffix.lower() in (*FORMATS, *UNREAD) and not path.is_dir()


def open_table(path: Path, **said: Any) -> TableFile:
    """Read a table's first rows. `said` is any part of a `Dialect`."""
    if os.path.isdir(path):
        raise InputError(f"{path} is a folder. Give its tables one at a time, or the folder to `unspeck clean`.")
    if (format := FORMATS.get(path.suffix.lower())) is None:
        raise InputError(f"{path} is not a CSV, TSV, xlsx or Parquet file. Unpack it, or save it as one of those.")
    if stray := [name for name, value in said.items() if value is not None and name not in CHOICES[format]]:
        raise InputError(f"{path} is a {path.suffix} file, which has no {stray[0].replace('_', ' ')} to choose.")
    reader: Any = format.load(path)
    with reading(path):
        if not path.stat().st_size or not path.is_file():
            raise InputError(f"{path} is empty, or not a regular file. Save the table to disk first.")
        return reader(path, Dialect(**said))
