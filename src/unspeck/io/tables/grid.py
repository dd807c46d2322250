"""Tables that are rows of text, as in a CSV file or a sheet: where the header is, and which rows are data."""

import re
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple

import numpy as np

from unspeck.data.errors import InputError
from unspeck.data.table import Block, block_rows, check_width
from unspeck.io.image_file import reading
from unspeck.io.tables.notation import NUMBER, decimal_votes, is_empty, is_number, parse_column
from unspeck.io.tables.table_file import Dialect, TableFile

HEAD_CELLS = 50_000
HEAD_ROWS = 30
YEARS = np.arange(1800, 2200)
TOTAL = re.compile(
    r"(.*\W)?(sub)?totals?\W*|\s*(total|sum)\W.*"
    r"|\s*(sum|summe|gesamt|mean|average|avg|median|count|m(in|ax)(imum)?|std|std?\W*dev)\W*",
    re.IGNORECASE,
)
FIGURES = "0123456789+-.,:/ T"  # numbers and dates need not meet that slow pattern
DATE = re.compile(r"\d{1,4}([-/.])\d{1,2}\1\d{1,4}([ T].*)?")
HUNDREDS = re.compile(r"-?[1-9]\d\d")
PADDED = re.compile(r"0\d+")

# A row's cells, and its text in the file. The garbage collector stops visiting plain tuples, unlike lists.
SpeltRow = tuple[tuple[str, ...], str]


class Record(NamedTuple):
    """`number` is the row that a spreadsheet would show."""

    number: int
    cells: list[str]


class Batch(NamedTuple):
    """All the rows of one block, data or not, from the one numbered `first`."""

    first: int
    rows: list[SpeltRow]


def filled(cells: Sequence[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def is_total(cells: Sequence[str]) -> bool:
    first = next(filter(None, cells))[:100]
    return bool(first.strip(FIGURES) and TOTAL.fullmatch(first))


def head_of(records: Iterable[Record]) -> list[Record]:
    """The first rows that hold anything, enough to tell the layout by."""
    head, cells = [], 0
    for record in records:
        if any(map(str.strip, record.cells)):
            head.append(record)
            cells += len(record.cells) + 10
        if cells > HEAD_CELLS and len(head) >= HEAD_ROWS:
            break
    return head


def usual_width(head: list[Record]) -> int:
    return Counter(len(record.cells) for record in head).most_common(1)[0][0] if head else 0


def order(cells: list[str]) -> int:
    """1 if the numbers only rise or only fall, as wavelengths do, and 2 if they are years or take even steps."""
    values = parse_column([cell.replace(",", ".") for cell in cells], ".")
    values = values[np.isfinite(values)]
    steps = np.diff(values)
    if not len(steps) or abs(np.sign(steps).sum()) < len(steps):
        return 0
    if np.isin(values, YEARS).all():
        return 2
    return 0 if len(steps) < 2 else 1 + np.allclose(steps, steps[0], atol=0)


def find_header(head: list[Record], width: int) -> Record | None:
    """The fullest row above the first row of data, or failing that a first row of numbers in order."""
    body = [record for record in head if len(record.cells) == width]
    columns = zip(*(record.cells for record in body[-200:]), strict=True)
    numeric = [place for place, cells in enumerate(columns) if 2 * sum(map(is_number, cells)) > filled(cells)]
    usual = np.median([filled(record.cells) for record in body])

    def is_data(cells: list[str]) -> bool:
        found = [is_number(cells[place]) for place in numeric if not is_empty(cells[place])]
        return bool(found) and all(found) and filled(cells) > usual / 2

    first = next((record for record in body if is_data(record.cells)), body[min(1, len(body) - 1)])
    above = [record for record in head if record.number < first.number and len(record.cells) >= width - 1]
    above = [record for record in above if filled(record.cells) > usual / 2]
    later = [record.cells for record in body if record.number > first.number][:5]

    def stands_out(cells: list[str]) -> bool:
        return order(cells) > max(map(order, later), default=0)

    def merit(record: Record) -> tuple[int, ...]:
        """Names are no row of data with a remark in it. They repeat less than units, and lie just above them."""
        cells = record.cells[:width]
        worded = 2 * sum(is_number(cells[place]) for place in numeric if place < len(cells)) < len(numeric)
        return worded or stands_out(cells), filled(cells), len(set(cells)), record.number >= first.number - 2

    return max(above, key=merit, default=first if stands_out(first.cells) else None)


class GridFile(TableFile):
    def __init__(self, path: Path, dialect: Dialect, point_is_likely: bool) -> None:
        self.path, self.left_alone, self.first_left = path, Counter[str](), dict[str, int]()
        head = head_of(record for record in self.records() if record.number >= (dialect.header_row or 0))
        if not head:
            raise InputError(f"{path} holds no rows{' from that header row on' * bool(dialect.header_row)}. Check it.")
        width = usual_width(head)
        check_width(str(path), width)
        header = find_header(head, width) if dialect.header_row is None else head[0] if dialect.header_row else None
        self.header_row = header.number if header else 0
        self.heading = tuple(header.cells if header else ())
        body = [record.cells for record in head if record.number > self.header_row and len(record.cells) == width]
        self.fewest = min(3, np.median([filled(cells) for cells in body] or 0) / 2)
        self.totals_are_rare = sum(map(is_total, body)) < 0.4 * len(body)  # or else the word names what is measured
        names = None
        if header:
            names = [cell.strip() for cell in header.cells]
            if names[0] == "#" and len(names) > width:  # as NumPy writes it
                del names[0]
            # R heads every column but the first, which holds the rows' names.
            unnamed_first = len(names) == width - 1 and any(cells[-1].strip() for cells in body)
            names = ([""] * unnamed_first + names + [""] * width)[:width]
        super().__init__(str(path), width, names)
        self.mark = dialect.decimal or self.find_mark(body, point_is_likely)
        if self.mark not in NUMBER:
            raise InputError(f"The decimal mark is {self.mark!r}. Give '.' or ','.")
        for place, cells in enumerate(zip(*body, strict=True)):
            if reason := self.why_passed([cell for cell in cells if not is_empty(cell)]):
                self.passed[place] = reason
        self.facts = {"header_row": self.header_row, "decimal": self.mark}

    @abstractmethod
    def spelt_rows(self) -> Iterator[SpeltRow]: ...

    def records(self) -> Iterator[Record]:
        return (Record(number, list(cells)) for number, (cells, _) in enumerate(self.spelt_rows(), 1))

    def mark_evidence(self, body: list[list[str]]) -> Iterable[str]:
        return (cell for cells in body for cell in cells)

    def find_mark(self, body: list[list[str]], point_is_likely: bool) -> str:
        points, commas, doubtful = decimal_votes(self.mark_evidence(body))
        if not doubtful or points != commas:
            return "," if commas > points else "."
        # 961 above 1.005 is how thousands look, and a wrong guess would then spoil sound cells.
        columns = zip(*body, strict=True)
        mixed = (any(map(HUNDREDS.fullmatch, cells)) and decimal_votes(cells)[2] for cells in columns)
        if not point_is_likely or "," in doubtful or any(mixed):
            raise InputError(
                f"In {self.path}, {doubtful} could have decimals or thousands. Name the decimal mark: "
                "--decimal . or --decimal ,"
            )
        return "."

    def why_passed(self, cells: list[str]) -> str:
        """What only the text of a column can tell."""
        cells = [cell.strip() for cell in cells]
        if sum(map(bool, map(PADDED.fullmatch, cells))) > len(cells) / 50:
            return "identifier"
        if sum(map(bool, map(DATE.fullmatch, cells))) > len(cells) / 2:
            return "dates"
        foreign = sum(is_number(cell) and not NUMBER[self.mark].fullmatch(cell) for cell in cells)
        return "another decimal mark" if foreign > len(cells) / 4 else ""

    def is_data(self, number: int, cells: Sequence[str]) -> bool:
        if number <= self.header_row or cells == self.heading or not any(cells):
            return False
        if len(cells) != self.width and (len(cells) < self.width or filled(cells[self.width :])):
            reason = f"do not have {self.width} cells"  # its cells may have shifted, so none can be judged
        elif is_total(cells) and self.totals_are_rare:
            reason = "are totals"
        elif len(cells) - cells.count("") < self.fewest:
            reason = "are nearly empty"  # such as a sum under one column
        else:
            return True
        if filled(cells):
            self.left_alone[reason] += 1
            self.first_left.setdefault(reason, number)
        return False

    def blocks(self) -> Iterator[Block]:
        self.left_alone.clear()
        rows, first = self.spelt_rows(), 1
        with reading(self.path):
            while batch := list(islice(rows, block_rows(self.width))):
                places = [at for at, (cells, _) in enumerate(batch) if self.is_data(first + at, cells)]
                flat = list(chain.from_iterable(batch[at][0][: self.width] for at in places))
                values = np.empty((len(places), self.width))
                for place in range(self.width):
                    values[:, place] = parse_column(flat[place :: self.width], self.mark)
                numeric = np.isfinite(values).any(axis=1)
                yield Block(first + np.array(places, np.int64)[numeric], values[numeric], Batch(first, batch))
                first += len(batch)

    @property
    def notes(self) -> list[str]:
        return [
            f"Rows left alone because they {reason}: {count:,}. The first is row {self.first_left[reason]}."
            for reason, count in self.left_alone.items()
        ]
