"""CSV and its kin. Each row keeps its own text, so whatever is not replaced is written back byte for byte."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice, takewhile, tee
from pathlib import Path
from typing import BinaryIO

from unspeck.data.errors import InputError
from unspeck.data.table import Block, Edits
from unspeck.io.tables.grid import GridFile, Record, SpeltRow, head_of, usual_width
from unspeck.io.tables.notation import decimal_votes, is_number, spell
from unspeck.io.tables.table_file import Dialect
from unspeck.io.tables.text import decoded

DELIMITERS = ",;\t|"
WORDS = {"tab": "\t", "\\t": "\t", "space": " "}
BOM = "\ufeff"
SNIFFED_BYTES = 2**18
MAX_LINE = 2**24


def encoding_of(path: Path, given: str | None) -> str:
    """A codec that leaves a byte-order mark in the text, so that it is written back."""
    with path.open("rb") as stream:
        start = stream.read(SNIFFED_BYTES)
    if given is None:
        if len(start) == SNIFFED_BYTES:  # do not end within a character
            start = start[: next((end for end in range(len(start), 0, -2) if start[end - 1] < 128), None)]
        given = decoded(start, path, "Name its --encoding, or if it is a workbook, end its name in .xlsx.").encoding
    try:
        "".encode(name := codecs.lookup(given).name)
    except LookupError as error:
        raise InputError(f"There is no encoding {given!r}. Give one such as utf-8, cp1250 or shift_jis.") from error
    order = "be" if start.startswith(codecs.BOM_UTF16_BE) else "le"
    return {"utf-16": f"utf-16-{order}", "utf-8-sig": "utf-8"}.get(name, name)


class DelimitedFile(GridFile):
    def __init__(self, path: Path, dialect: Dialect) -> None:
        self.path, self.encoding = path, encoding_of(path, dialect.encoding)
        given = dialect.delimiter and WORDS.get(dialect.delimiter, dialect.delimiter)
        if given is not None and (len(given) != 1 or given in '"\r\n'):
            raise InputError(f"The delimiter is {given!r}. Give one character, or the word tab or space.")
        self.delimiter = given or self.find_delimiter()
        super().__init__(path, dialect, point_is_likely=self.delimiter != ";")
        self.facts = {"format": "CSV", "encoding": self.encoding, "delimiter": self.delimiter} | self.facts

    def lines(self) -> Iterator[str]:
        # Bytes that the encoding lacks are carried through, and not lost.
        with self.path.open(encoding=self.encoding, errors="surrogateescape", newline="") as stream:
            while line := stream.readline(MAX_LINE):
                if len(line) == MAX_LINE:
                    raise InputError(f"{self.path} has a line over the limit of {MAX_LINE:,} characters. Split it.")
                yield line

    def find_delimiter(self) -> str:
        """The one that brings out most text as numbers. Counting delimiters would be misled by 1,5;2,5."""

        def merit(delimiter: str) -> tuple[int, bool, int]:
            rows = (split(line.lstrip(BOM)[: csv.field_size_limit()], delimiter) for line in islice(self.lines(), 200))
            head = head_of(Record(0, cells) for cells in rows)
            width = usual_width(head)
            body = [record.cells for record in head if len(record.cells) == width]
            digits = sum(len(cell) + 1 for cells in body for cell in cells if is_number(cell))
            words = list(takewhile(lambda record: not any(map(is_number, record.cells)), head))
            return digits, bool(words) and len(words[-1].cells) == width, width

        merits = {delimiter: merit(delimiter) for delimiter in DELIMITERS}
        if max(merits.values())[2] == 1:
            merits[" "] = merit(" ")
        return max(merits, key=merits.__getitem__)

    def mark_evidence(self, body: list[list[str]]) -> Iterable[str]:
        """The first decimals may come after a long run of whole numbers."""
        if self.delimiter != "," and not any(decimal_votes(super().mark_evidence(body))):
            marked = (record for record in self.records() if any(decimal_votes(record.cells)))
            body = [record.cells for record in head_of(marked)]
        return super().mark_evidence(body)

    def spelt_rows(self) -> Iterator[SpeltRow]:
        fed, kept = tee(self.lines())
        bare = chain((line.removeprefix(BOM) for line in islice(fed, 1)), fed)
        reader, number, taken = csv.reader(bare, delimiter=self.delimiter, skipinitialspace=True), 1, 0
        try:
            for cells in reader:
                text, taken = next(kept), taken + 1
                if taken < reader.line_num:
                    text, taken = text + "".join(islice(kept, reader.line_num - taken)), reader.line_num
                    if not self.is_well_quoted(text):
                        raise csv.Error("a quote is not closed")
                yield tuple(cells), text
                number += 1
        except csv.Error as error:
            raise InputError(
                f"Cannot split row {number} of {self.path}: {error}. Look for a stray quotation mark there."
            ) from error

    def fields(self, text: str) -> list[re.Match[str]]:
        """Where each cell of a row lies, split as the csv module splits it."""
        field = re.compile(rf' *("(?:[^"]|"")*+")?([^{re.escape(self.delimiter)}\r\n]*)')
        found, start = [], int(text.startswith(BOM))
        while match := field.match(text, start):
            found.append(match)
            if not text.startswith(self.delimiter, match.end()):
                break
            start = match.end() + 1
        return found

    def is_well_quoted(self, text: str) -> bool:
        """A stray quote would swallow the rows after it without a word."""
        return not any(field[2].strip() if field[1] else field[2].startswith('"') for field in self.fields(text))

    def rewritten(self, row: SpeltRow, changes: list[tuple[int, float, int]]) -> str:
        cells, text = row
        fields = self.fields(text)
        for place, value, decimals in reversed(changes):
            field, new = fields[place], spell(value, decimals, cells[place], self.mark)
            start = field.start(1 if field[1] else 2)
            end = start + len(text[start : field.end()].rstrip())
            text = text[:start] + (f'"{new}"' if field[1] or self.delimiter in new else new) + text[end:]
        return text

    def write(self, stream: BinaryIO, edited: Iterable[tuple[Block, Edits]]) -> None:
        encoder = codecs.getincrementalencoder(self.encoding)("surrogateescape")
        for block, edits in edited:
            first, rows = block.raw
            texts = [text for _, text in rows]
            for number, changes in edits.by_row(block).items():
                texts[number - first] = self.rewritten(rows[number - first], changes)
            stream.write(encoder.encode("".join(texts)))


def split(line: str, delimiter: str) -> list[str]:
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
