"""The cards that change in a FITS header. They are edited as bytes, so that all others stay exactly as they were."""

from importlib.metadata import version

import numpy as np
from astropy.io import fits

BLOCK, CARD = 2880, 80
ALL_ONES = 2**32 - 1
PUNCTUATION = b":;<=>?@[\\]^_`"


def history() -> str:
    return f"unspeck {version('unspeck')}: sparse corruption replaced"


def find_card(header: bytes, key: str) -> int | None:
    return next((at for at in range(0, len(header), CARD) if header[at : at + 8].rstrip(b" \0") == key.encode()), None)


def with_history(header: bytes) -> bytes:
    cards = header[: find_card(header, "END")] + fits.Card("HISTORY", history()).image.encode() + b"END"
    return cards + b" " * (-len(cards) % BLOCK)


def with_value(header: bytes, key: str, value: str) -> bytes:
    """A card that is absent is not added."""
    at = find_card(header, key)
    return header if at is None else header[:at] + fits.Card(key, value).image.encode() + header[at + CARD :]


def add_words(total: int, content: bytes) -> int:
    """Add 32-bit words in ones' complement. astropy's own sum would map a whole stack into memory."""
    total += int(np.frombuffer(content, ">u4").sum(dtype=np.uint64))
    return total and (total - 1) % ALL_ONES + 1


def as_letters(word: int) -> str:
    """Sixteen letters and digits that add `word` to a header's sum, in place of sixteen zeros."""
    columns = []
    for byte in word.to_bytes(4):
        quarters = [ord("0") + byte // 4] * 4
        quarters[0] += byte % 4
        for first in (0, 2):
            while quarters[first] in PUNCTUATION or quarters[first + 1] in PUNCTUATION:
                quarters[first], quarters[first + 1] = quarters[first] + 1, quarters[first + 1] - 1
        columns.append(quarters)
    letters = bytes(column[row] for row in range(4) for column in columns).decode()
    return letters[-1] + letters[:-1]  # the value starts one byte before a word does


def with_sums(header: bytes, data_sum: int) -> bytes:
    header = with_value(with_value(header, "DATASUM", str(data_sum)), "CHECKSUM", "0" * 16)
    return with_value(header, "CHECKSUM", as_letters(ALL_ONES - add_words(data_sum, header)))
