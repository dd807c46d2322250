"""Choosing the pictures among a container's arrays. The rest are copied, so a wrong guess harms nothing."""

import math
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from unspeck.data.errors import InputError
from unspeck.io.image_file import NoPicturesError

PICTURE_NAMES = {"data", "image", "images", "frames", "raw"}
COMPANION_WORDS = {
    *("var", "ivar", "variance", "err", "error", "errors", "sigma", "uncert", "uncertainty", "stat", "wht", "weight"),
    *("weights", "dq", "quality", "bpm", "flag", "flags", "mask", "masks", "label", "labels", "thumbnail", "preview"),
    *("dark", "darks", "flat", "flats", "white"),
}
MOST_NAMED = 6


class Part(NamedTuple):
    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    aliases: tuple[str, ...] = ()

    @property
    def is_picture(self) -> bool:
        return len(self.shape) >= 2 and 0 not in self.shape and self.dtype.kind in "buif"

    @property
    def rank(self) -> tuple[bool, bool, int, bool]:
        words = re.findall("[a-z]+", self.name.lower())
        companion = self.dtype.kind == "b" or bool(COMPANION_WORDS.intersection(words))
        return words == ["sci"], not companion, math.prod(self.shape), bool(PICTURE_NAMES.intersection(words[-1:]))

    def is_like(self, other: "Part") -> bool:
        """Whether the two belong to one numbered series, such as CCD1 and CCD2."""
        stems = {re.sub(r"\d+", "", part.name) for part in (self, other)}
        alike = len(stems) == 1 and self.shape[-2:] == other.shape[-2:] and self.dtype == other.dtype
        return alike or self.name == other.name

    def matches(self, pattern: str) -> bool:
        names, pattern = [name.strip("/") for name in (self.name, *self.aliases)], pattern.strip().strip("/")
        return pattern in names or any(fnmatchcase(name, pattern) for name in names)


def listed(names: list[str]) -> str:
    return ", ".join(names[:MOST_NAMED]) + ", ..." * (len(names) > MOST_NAMED)


def lines_on_parts(files: Sequence[Any]) -> list[str]:
    """What becomes of the parts that are not cleaned, for anything that names them as `kept` and `dropped`."""
    fates = {"Copied without cleaning": "kept", "Left out of the output": "dropped"}
    names = {words: [name for file in files for name in getattr(file, fate)] for words, fate in fates.items()}
    return [f"{words}: {listed(list(dict.fromkeys(found)))}" for words, found in names.items() if found]


def choose_parts(path: Path | str, parts: list[Part], wanted: str | None) -> tuple[list[Part], list[str]]:
    """Those that `wanted` names, or else the likeliest picture with its series; and the other pictures' names."""
    pictures = [part for part in parts if part.is_picture]
    if not pictures:
        raise NoPicturesError(
            f"{path} itself holds no array of numbers with two or more axes. Give the file that holds the pictures."
        )
    if wanted is None:
        best = max(pictures, key=lambda part: part.rank)
        taken = [best.is_like(part) for part in pictures]
    else:
        for pattern in wanted.split(","):
            if not any(part.matches(pattern) for part in pictures):
                names = listed([part.name for part in pictures])
                raise InputError(f"{path} itself holds no pictures named {pattern}. Name one of: {names}")
        taken = [any(map(part.matches, wanted.split(","))) for part in pictures]
    pairs = list(zip(pictures, taken, strict=True))
    return [part for part, chosen in pairs if chosen], [part.name for part, chosen in pairs if not chosen]
