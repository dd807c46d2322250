"""What every format of table file provides."""

from abc import abstractmethod
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from unspeck.data.table import Block, Edits, Table


class Dialect(NamedTuple):
    """What the user said about a file, in place of what would be read from it. A `header_row` of 0 means none."""

    delimiter: str | None = None
    decimal: str | None = None
    encoding: str | None = None
    header_row: int | None = None
    sheet: str | None = None


class TableFile(Table):
    """`facts` says how the file was understood."""

    path: Path
    facts: dict[str, Any]

    @property
    def notes(self) -> list[str]:
        """What the last reading of the rows left alone, as sentences."""
        return []

    @abstractmethod
    def write(self, stream: BinaryIO, edited: Iterable[tuple[Block, Edits]]) -> None:
        """Write the file again from all its blocks, with only these cells changed."""
