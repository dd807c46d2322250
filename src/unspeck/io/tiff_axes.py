"""How a TIFF file's pages make up stacks, by its OME, ImageJ or tifffile description.

tifffile's own series would follow OME's references into other files, and take memory for whatever a header claims.
"""

import json
import math
from collections.abc import Iterator
from itertools import permutations
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from tifffile import TiffPage

from unspeck.data.axes import FRAME, is_valid


class Stack(NamedTuple):
    """Consecutive pages, the lengths of the axes that count them, and those axes' letters."""

    first: int
    lengths: tuple[int, ...]
    letters: str
    page_letters: str | None = None

    @property
    def pages(self) -> int:
        return math.prod(self.lengths)


class IrregularError(ValueError):
    """Pages of several channels that fill no regular grid."""


def stack_of(first: int, letters: str, lengths: list[int], page_letters: str | None = None) -> Stack:
    axes = [(letter, length) for letter, length in zip(letters, lengths, strict=True) if length != 1]
    return Stack(first, tuple(length for _, length in axes), "".join(letter for letter, _ in axes), page_letters)


def imagej_stack(metadata: dict) -> Stack:
    lengths = [int(metadata.get(name, 1)) for name in ("frames", "slices", "channels")]
    images = int(metadata.get("images", math.prod(lengths)))
    return stack_of(0, "TZC", lengths) if math.prod(lengths) == images else stack_of(0, FRAME, [images])


def shaped_stack(first: int, page: TiffPage) -> Stack | None:
    """The array that tifffile noted on its first page."""
    try:
        noted = json.loads(page.shaped_description or "")
        shape = [int(length) for length in noted["shape"]]
        lead = max(axis for axis in range(len(shape)) if math.prod(shape[axis:]) == page.size)
    except (ValueError, KeyError, TypeError):
        return None
    axes = str(noted.get("axes", "")).upper()
    if len(axes) == len(shape) and is_valid(axes) and tuple(shape[lead:]) == page.shape:
        named = stack_of(first, axes[:lead], shape[:lead], axes[lead:])
        if is_valid(named.letters + axes[lead:]):
            return named
    return stack_of(first, FRAME * lead, shape[:lead])


def ome_stacks(description: str, file_name: str, pages: int) -> Iterator[Stack]:
    """The planes of each image that lie in this file."""
    try:
        root = ElementTree.fromstring(description)
    except ElementTree.ParseError:
        return
    files = {uuid.text for uuid in root.iterfind(".//{*}TiffData/{*}UUID")}

    def is_here(uuid: ElementTree.Element | None) -> bool:
        if uuid is None or ("UUID" not in root.attrib and len(files) == 1):
            return True
        return uuid.text == root.get("UUID") if "UUID" in root.attrib else uuid.get("FileName") == file_name

    for pixels in root.iterfind("{*}Image/{*}Pixels"):
        letters = pixels.get("DimensionOrder", "XYCZT")[:1:-1]
        sizes = {letter: int(pixels.get(f"Size{letter}", 1)) for letter in letters}
        sizes["C"] //= max([int(part.get("SamplesPerPixel", 1)) for part in pixels.iterfind("{*}Channel")], default=1)
        lengths = [max(length, 1) for length in sizes.values()]
        planes: dict[int, int] = {}  # by page
        for data in pixels.iterfind("{*}TiffData"):
            if is_here(data.find("{*}UUID")):
                corner = [int(data.get(f"First{letter}", 0)) for letter in letters]
                page, plane = int(data.get("IFD", 0)), int(np.ravel_multi_index(corner, lengths, mode="clip"))
                count = int(data.get("PlaneCount", data.get("NumPlanes", 1 if "IFD" in data.attrib else pages)))
                count = min(count, pages - page, math.prod(lengths) - plane)
                planes |= zip(range(page, page + count), range(plane, plane + count), strict=True)
        if planes and (stack := ordered_stack(planes, letters, lengths)):
            yield stack


def ordered_stack(planes: dict[int, int], letters: str, lengths: list[int]) -> Stack | None:
    """Pages are often stored in the order of acquisition, whatever order the description names."""
    pages = sorted(planes)
    places = np.unravel_index([planes[page] for page in pages], lengths)
    ranks = [np.unique(place, return_inverse=True)[1] for place in places]
    present = [int(rank.max()) + 1 for rank in ranks]
    if pages[-1] - pages[0] + 1 == len(pages) == math.prod(present):
        for order in permutations(range(len(letters))):
            shape = [present[axis] for axis in order]
            numbers = np.ravel_multi_index([ranks[axis] for axis in order], shape)
            if np.array_equal(numbers, np.arange(len(pages))):
                return stack_of(pages[0], "".join(letters[axis] for axis in order), shape)
    if present[letters.index("C")] > 1:
        raise IrregularError
    return None
