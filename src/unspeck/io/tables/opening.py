"""Which files are tables, and opening one."""

from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from unspeck.data.errors import InputError
from unspeck.io.image_file import reading
from unspeck.io.tables.table_file import Dialect, TableFile

TEXT = ("delimited", "DelimitedFile", None, ("delimiter", "decimal", "encoding", "header_row"))
WORKBOOK = ("workbook", "WorkbookFile", "openpyxl", ("decimal", "header_row", "sheet"))
PARQUET = ("parquet", "ParquetFile", "pyarrow", ())
FORMATS = {
    **dict.fromkeys((".csv", ".tsv", ".tab", ".txt"), TEXT),
    **dict.fromkeys((".xlsx", ".xlsm"), WORKBOOK),
    **dict.fromkeys((".parquet", ".pq"), PARQUET),
}
UNREAD = (".xls", ".xlsb", ".ods", ".numbers")


def is_table(path: Path) -> bool:
    """Also true of tables that cannot be opened, so that they get advice fit for a table."""
    packed = path.suffix.lower() in (".gz", ".bz2", ".xz", ".zip", ".zst")
    return Path(path.stem if packed else path.name).suffix.lower() in (*FORMATS, *UNREAD) and not path.is_dir()


def open_table(path: Path, **said: Any) -> TableFile:
    """Read a table's first rows. `said` is any part of a `Dialect`."""
    if path.suffix.lower() not in FORMATS:
        raise InputError(f"{path} is not a CSV, TSV, xlsx or Parquet file. Unpack it, or save it as one of those.")
    module, reader, library, understood = FORMATS[path.suffix.lower()]
    if stray := [name for name, value in said.items() if value is not None and name not in understood]:
        raise InputError(f"{path} is a {path.suffix} file, which has no {stray[0].replace('_', ' ')} to choose.")
    if library and find_spec(library) is None:
        raise InputError(f"{path} needs {library}. Install it with: pip install 'unspeck[tables]'")
    with reading(path):
        if not path.stat().st_size or not path.is_file():
            raise InputError(f"{path} is empty, or not a regular file. Save the table to disk first.")
        return getattr(import_module(f"unspeck.io.tables.{module}"), reader)(path, Dialect(**said))
