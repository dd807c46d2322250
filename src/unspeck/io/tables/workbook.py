"""Excel workbooks. openpyxl reads the cells, and the changed ones are patched into a copy of the archive.

Saving through openpyxl would round every number to 16 digits, and drop charts and the results of formulas.
"""

import posixpath
import re
import warnings
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree
from zipfile import ZipFile

from openpyxl import load_workbook
from openpyxl.utils import column_index_from_string, get_column_letter, range_boundaries

from unspeck.data.columns import FEWEST_VALUES
from unspeck.data.errors import InputError
from unspeck.data.table import Block, Edits
from unspeck.io.tables.grid import GridFile, SpeltRow
from unspeck.io.tables.notation import is_empty, spell
from unspeck.io.tables.table_file import Dialect

MAX_BYTES = 2**29  # unpacked
MAX_ROWS = 2**20
BOOK = "xl/workbook.xml"
ROW = re.compile(rb'(<(\w+:|)row\b[^>]*?\br="(\d+)"[^>]*(?<!/)>)(.*?)(</\2row>)', re.DOTALL)
CELL = re.compile(rb'<(?:\w+:|)c\b(?=[^>]*?\br="([A-Z]+))([^>]*?)(?:/>|>.*?</(?:\w+:|)c>)', re.DOTALL)
STYLE = re.compile(rb'\ss="\d+"')
RECALCULATION = re.compile(rb"(<(?:\w+:|)calcPr\b)(?![^>]*fullCalcOnLoad)")


class Stored(str):
    """The text of a cell that the sheet holds as a number, and so in no one's notation."""


class WorkbookFile(GridFile):
    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path, self.mark = path, "."
        with ZipFile(path) as archive:
            if (size := sum(member.file_size for member in archive.infolist())) > MAX_BYTES:
                raise InputError(f"{path} unpacks to {size:,} bytes, over the limit of {MAX_BYTES:,}. Save it as CSV.")
        with self.book() as book:
            sheets = sorted(book.worksheets, key=lambda sheet: sheet.sheet_state != "visible")
            self.sheets = [sheet.title for sheet in sheets]
        if dialect.sheet is not None and dialect.sheet not in self.sheets:
            raise InputError(f"{path} has no sheet {dialect.sheet!r}. Its sheets are: {', '.join(self.sheets)}.")
        self.sheet = dialect.sheet or next(filter(self.holds_table, self.sheets), self.sheets[0])
        self.span = max(map(len, islice(self.rows(self.sheet), 1000)), default=0)
        super().__init__(path, dialect, point_is_likely=True)
        self.facts = {"format": "xlsx", "sheet": self.sheet} | self.facts

    @contextmanager
    def book(self) -> Iterator[Any]:
        with self.path.open("rb") as stream:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # of what openpyxl would drop on saving, which it never does here
                book = load_workbook(stream, read_only=True, keep_links=False)
            with closing(book):
                yield book

    def rows(self, name: str) -> Iterator[list[Any]]:
        """Without the empty cells at their ends."""
        with self.book() as book:
            book[name].reset_dimensions()  # some programs state a wrong size, and openpyxl would stop at it
            for number, row in enumerate(book[name].iter_rows(values_only=True)):
                if number == MAX_ROWS:
                    raise InputError(f"{self.path} claims more than the {MAX_ROWS:,} rows of a sheet. Export it again.")
                cells = list(row)
                while cells and cells[-1] is None:
                    cells.pop()
                yield cells

    def holds_table(self, name: str) -> bool:
        numeric = (cells for cells in self.rows(name) if any(type(cell) in (int, float) for cell in cells))
        return len(list(islice(numeric, FEWEST_VALUES))) == FEWEST_VALUES

    def as_text(self, cell: Any) -> str:
        """A formula reads as its own text, so it is never replaced."""
        if type(cell) in (int, float):
            return Stored(repr(cell).replace(".", self.mark))
        return "" if cell is None else str(cell)

    def spelt_rows(self) -> Iterator[SpeltRow]:
        arrays: list[Any] = []  # an array formula lies in its first cell, and the others hold bare results
        for number, cells in enumerate(self.rows(self.sheet), 1):
            arrays += [range_boundaries(cell.ref) for cell in cells if getattr(cell, "ref", None)]
            arrays = [bounds for bounds in arrays if number <= bounds[3]]
            for left, _, right, _ in arrays:
                cells[left - 1 : right] = ["="] * len(cells[left - 1 : right])
            yield (*map(self.as_text, cells), *[""] * (self.span - len(cells))) if cells else (), ""

    def mark_evidence(self, body: list[list[str]]) -> Iterable[str]:
        return (cell for cells in body for cell in cells if not isinstance(cell, Stored))

    def why_passed(self, cells: list[str]) -> str:
        if sum(cell.startswith("=") for cell in cells) > len(cells) / 2:
            return "formulas"
        return super().why_passed(
            [cell for cell in cells if not isinstance(cell, Stored)] if self.mark == "," else cells
        )

    @property
    def notes(self) -> list[str]:
        others = ", ".join(name for name in self.sheets if name != self.sheet)
        return super().notes + [f"Sheets left alone: {others}. Choose one with --sheet."] * bool(others)

    def sheet_member(self, archive: ZipFile) -> str:
        sheets = ElementTree.fromstring(archive.read(BOOK)).iterfind("{*}sheets/{*}sheet")
        sheet = next(sheet for sheet in sheets if sheet.get("name") == self.sheet)
        key = next(value for name, value in sheet.items() if name.endswith("}id"))
        links = ElementTree.fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        target = next(link.attrib["Target"] for link in links if link.get("Id") == key)
        return posixpath.normpath(posixpath.join("/xl", target)).lstrip("/")

    def content(self, value: float, decimals: int, found: str) -> str:
        """The end of a cell's XML, with {0} for its namespace. A number that was stored as text stays text."""
        if isinstance(found, Stored) or is_empty(found):
            return f"><{{0}}v>{spell(value, decimals, '', '.')}</{{0}}v></{{0}}c>"
        return f' t="inlineStr"><{{0}}is><{{0}}t>{spell(value, decimals, found, self.mark)}</{{0}}t></{{0}}is></{{0}}c>'

    def patched(self, xml: bytes, contents: dict[int, dict[int, str]]) -> bytes:
        def patch(row: re.Match[bytes]) -> bytes:
            opening, space, number, inside, close = row.groups()
            if int(number) not in contents:
                return row[0]
            cells = {column_index_from_string(cell[1].decode()): cell for cell in CELL.finditer(inside)}
            if CELL.sub(b"", inside).strip():  # a cell without an address
                return row[0]
            texts = {column: cell[0] for column, cell in cells.items()}
            for column, content in contents.pop(int(number)).items():
                style = b"".join(STYLE.findall(cells[column][2])) if column in cells else b""
                start = b'<%sc r="%s%s"%s' % (space, get_column_letter(column).encode(), number, style)
                texts[column] = start + content.format(space.decode()).encode()
            return opening + b"".join(texts[column] for column in sorted(texts)) + close

        xml = ROW.sub(patch, xml)
        if contents:
            raise InputError(f"{self.path} does not number its cells as Excel does. Save it again in Excel, or as CSV.")
        return xml

    def write(self, stream: BinaryIO, edited: Iterable[tuple[Block, Edits]]) -> None:
        contents: dict[int, dict[int, str]] = {}
        for block, edits in edited:
            for number, changes in edits.by_row(block).items():
                found = block.raw.rows[number - block.raw.first][0]
                contents[number] = {at + 1: self.content(value, decimals, found[at]) for at, value, decimals in changes}
        with ZipFile(self.path) as source, ZipFile(stream, "w") as target:
            sheet, changed = self.sheet_member(source), bool(contents)
            for member in source.infolist():
                content = source.read(member)
                if changed and member.filename == sheet:
                    content = self.patched(content, contents)
                elif changed and member.filename == BOOK:  # formulas must see the new values
                    content = RECALCULATION.sub(rb'\1 fullCalcOnLoad="1"', content)
                target.writestr(member, content)
