"""Labels for a collection's samples, from its folders or from a table."""

import csv
import io
import unicodedata
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

import charset_normalizer

from unspeck.data.errors import InputError
from unspeck.io.discovery import format_of
from unspeck.io.image_file import reading

MAX_BYTES = 2**28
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


def read_rows(path: Path, known: set[str]) -> list[list[str]]:
    """The rows that hold something, split at whichever delimiter brings out most of the `known` names."""
    with reading(path):
        if path.stat().st_size > MAX_BYTES:
            raise InputError(f"{path} is over the limit of {MAX_BYTES:,} bytes. Give a table of names and labels.")
        decoded = charset_normalizer.from_path(path).best()
        if decoded is None:
            raise InputError(f"{path} is not text. Save the labels as CSV.")

        def split(delimiter: str) -> list[list[str]]:
            rows = csv.reader(io.StringIO(str(decoded), newline=None), delimiter=delimiter, skipinitialspace=True)
            return [cells for cells in ([cell.strip() for cell in row] for row in rows) if any(cells)]

        return max(map(split, DELIMITERS), key=lambda rows: sum(plain(row[0]) in known for row in rows if row[1:]))


def labels_from_file(path: Path, names: Sequence[str]) -> Labels:
    """From rows of a name and a label, under any heading. A file's label serves all its frames."""
    spellings = [(plain(name), plain(file_of(name))) for name in names]
    known = {name for pair in spellings for name in pair}
    given: dict[str, str] = {}
    for name, *rest in read_rows(path, known):
        if (key := plain(name)) not in known:
            if given or format_of(Path(file_of(key))):
                raise InputError(f"{path} names {name!r}, which is not in the input. Write names like {names[0]!r}.")
        elif any(rest[1:]):
            raise InputError(f"{path} has more than two columns for {name!r}. Keep only the name and the label.")
        elif given.setdefault(key, "".join(rest)) != "".join(rest):
            raise InputError(f"{path} gives {name!r} two different labels. Keep one.")
    labels = [given.get(own, given.get(file, "")) for own, file in spellings]
    if all(label in UNKNOWN for label in labels):
        raise InputError(f"{path} labels none of the input. Write a name and a label in each row: {names[0]},cat")
    return [None if label in UNKNOWN else label for label in labels]
