"""Labels for a collection's samples, from its folders or from a table."""

import csv
import io
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest
from pathlib import Path, PurePosixPath

from unspeck.data.errors import InputError
from unspeck.io.discovery import format_of
from unspeck.io.image_file import reading
from unspeck.io.tables.text import decoded

MAX_BYTES = 2**28
MAX_COLUMNS = 256
HEADINGS = ("label", "labels", "class", "view")
DELIMITERS = ",;\t "
UNKNOWN = ("", "-1")
Labels = list[str | None]


def plain(name: str) -> str:
    """One spelling for a path, however its slashes and accents were typed."""
    return PurePosixPath(unicodedata.normalize("NFC", name).replace("\\", "/")).as_posix()


def file_of(name: str) -> str:
    """A frame of a stack is named `file#number`."""
    file, _, number = name.rpartition("#")
    return file if number.isdecimal() else name


def labels_from_folders(names: Sequence[str]) -> Labels:
    """Each sample's topmost folder. A sample outside every folder has none."""
    return [name.partition("/")[0] if "/" in name else None for name in names]


def read_columns(path: Path, known: set[str]) -> list[tuple[str, ...]]:
    """The table, split at whichever delimiter brings out most of the `known` names. Their column comes first."""
    with reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES:,} bytes. Give a table of names and labels.")
        text = str(decoded(path.read_bytes(), path, "Save the labels as CSV, in UTF-8."))

        def matches(column: tuple[str, ...]) -> int:
            return sum(plain(cell) in known for cell in column)

        def split(delimiter: str) -> list[tuple[str, ...]]:
            rows = csv.reader(io.StringIO(text, newline=None), delimiter=delimiter, skipinitialspace=True)
            cells = ([cell.strip() for cell in row[:MAX_COLUMNS]] for row in rows)
            columns = filter(any, zip_longest(*filter(any, cells), fillvalue=""))
            return sorted(columns, key=matches, reverse=True)

        return max(map(split, DELIMITERS), key=lambda columns: matches(columns[0]) if columns[1:] else 0)


def names_and_labels(path: Path, known: set[str]) -> list[tuple[str, str]]:
    """The rows below the heading. The labels are the only other column, or the one whose heading says so."""
    names, *others = read_columns(path, known) or [()]
    is_name = (plain(name) in known or format_of(Path(file_of(name))) for name in names)
    first = next((row for row, found in enumerate(is_name) if found), len(names))
    others = [column for column in others if any(column[first:])]
    headed = [column for column in others if first and column[first - 1].lower() in HEADINGS]
    if len(others := headed or others) > 1:
        raise InputError(f"{path} has more than two columns. Head the one with the labels `label`, or keep only that.")
    return list(zip(names[first:], others[0][first:], strict=True)) if others else []


def labels_from_file(path: Path, names: Sequence[str]) -> Labels:
    """From rows of a name and a label. A file's label serves all its frames."""
    spellings = [(plain(name), plain(file_of(name))) for name in names]
    known = {name for pair in spellings for name in pair}
    given: dict[str, str] = {}
    for name, text in names_and_labels(path, known):
        label = " ".join(unicodedata.normalize("NFC", text).split())
        if plain(name) not in known:
            raise InputError(f"{path} names {name!r}, which is not in the input. Write names like {names[0]!r}.")
        if given.setdefault(plain(name), label) != label:
            raise InputError(f"{path} gives {name!r} two different labels. Keep one.")
    labels = [given.get(own, given.get(file, "")) for own, file in spellings]
    if all(label in UNKNOWN for label in labels):
        raise InputError(f"{path} labels none of the input. Write a name and a label in each row: {names[0]},cat")
    return [None if label in UNKNOWN else label for label in labels]
