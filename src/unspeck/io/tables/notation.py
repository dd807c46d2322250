"""Numbers as people write them: decimal marks, grouped thousands, currencies, percentages and debits."""

import re
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
from numpy.typing import NDArray

from unspeck.data.table import OTHER

EMPTY = {"", "na", "n/a", "#n/a", "nan", "-nan", "+nan", "null", "none", "-", "?", "."}
GAPS = {*EMPTY, *map(str.upper, EMPTY), "NaN", "None"}
PLAIN = {mark: re.compile(rf"[-+0-9eE {mark}]*") for mark in ".,"}
MINUS = "\N{MINUS SIGN}"
SPACES = " \N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
APOSTROPHES = "'\N{RIGHT SINGLE QUOTATION MARK}"


def pattern(mark: str, other: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?P<group>[{other}{SPACES}{APOSTROPHES}])\d{{3}}(?:(?P=group)\d{{3}})*"
    return re.compile(
        rf"(?P<bracket>\()?(?P<sign>[-+{MINUS}]?)(?P<before>[$€£¥][{SPACES}]?)?(?P<late_sign>-?)"
        rf"(?=[{mark}]?\d)(?P<whole>{grouped}|\d*)"
        rf"(?:[{mark}](?P<fraction>\d*))?(?P<power>[eE][-+]?\d+)?(?P<after>[{SPACES}]?[%$€£¥])?"
        r"(?(bracket)\)|(?P<last_sign>-?))",
        re.ASCII,
    )


NUMBER = {".": pattern(".", ","), ",": pattern(",", ".")}


def is_number(cell: str) -> bool:
    """Under either decimal mark."""
    return any(number.fullmatch(cell.strip()) for number in NUMBER.values())


def is_empty(cell: str) -> bool:
    return cell.strip().lower() in EMPTY


def parse(cell: str, mark: str) -> float:
    if not (parts := NUMBER[mark].fullmatch(cell.strip())):
        return np.nan if is_empty(cell) else OTHER
    whole = parts["whole"].replace(parts["group"] or " ", "")
    size = float(f"0{whole}.{parts['fraction'] or 0}{parts['power'] or ''}")
    return -size if any(parts.group("bracket", "late_sign", "last_sign")) or parts["sign"] in ("-", MINUS) else size


def parse_column(cells: Sequence[str], mark: str) -> NDArray[np.float64]:
    """The same as `parse` of each cell. `float` is ten times as fast, where only plain numbers and gaps can meet it."""
    plain = ["nan" if cell in GAPS else cell for cell in cells]
    if PLAIN[mark].fullmatch("".join(plain).replace("nan", "")):
        with suppress(ValueError):
            return np.fromiter(map(float, plain if mark == "." else [cell.replace(mark, ".") for cell in plain]), float)
    values = {cell: parse(cell, mark) for cell in set(cells)}
    return np.array([values[cell] for cell in cells])


def decimal_votes(cells: Iterable[str]) -> tuple[int, int, str | None]:
    """How many cells are numbers only with a point, how many only with a comma, and one that is both, as 1,234 is."""
    points, commas, doubtful = 0, 0, None
    for cell in cells:
        if "." in cell or "," in cell:
            point, comma = (NUMBER[mark].fullmatch(cell.strip()) is not None for mark in ".,")
            points, commas = points + (point > comma), commas + (comma > point)
            doubtful = doubtful or (cell.strip() if point and comma else None)
    return points, commas, doubtful


def spell(value: float, decimals: int, found: str, mark: str) -> str:
    """`value` in the style of the cell that it replaces."""
    parts = NUMBER[mark].fullmatch(found.strip())
    style = parts.groupdict("") if parts else dict.fromkeys(NUMBER[mark].groupindex, "")
    if style["power"] or decimals < 0:
        digits = repr(abs(value))
    else:
        zeros = 0 if style["fraction"].strip("0") else len(style["fraction"])
        digits = f"{abs(value):_.{max(decimals, zeros)}f}"
    digits = digits.replace(".", mark).replace("_", style["group"])
    negative = "({})" if style["bracket"] else "{}-" if style["last_sign"] else "-{}"
    return (negative if value < 0 else "{}").format(style["before"] + digits + style["after"])
