"""Bytes as text, for tables and for lists of labels."""

from pathlib import Path

import charset_normalizer

from unspeck.data.errors import InputError

ENCODINGS = ["utf_8", "utf_16", "cp1252"]  # among all others, a short UTF-8 file is often mistaken

FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")  # a spreadsheet would run a cell that starts so


def decoded(content: bytes, path: Path, remedy: str) -> charset_normalizer.CharsetMatch:
    match = charset_normalizer.from_bytes(content, cp_isolation=ENCODINGS, threshold=1).best()
    if match is None:
        raise InputError(f"{path} is not text in UTF-8, UTF-16 or Windows-1252. {remedy}")
    return match
