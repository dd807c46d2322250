"""The one tiling: overlapping tiles whose cores cover a frame exactly once."""

from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

Region = tuple[slice, slice]


class Tile(NamedTuple):
    outer: Region  # what is read, in the frame
    core: Region  # what is kept, in the frame
    inner: Region  # the core, in the tile


def tiles(height: int, width: int, size: int, halo: int = 0, grid: int = 2) -> Iterator[Tile]:
    """Cores of at most `size`, as even as can be. They start on multiples of `grid`, as do tiles if `halo` is one."""
    for rows, columns in product(*(_spans(length, size, halo, grid) for length in (height, width))):
        yield Tile(*zip(rows, columns, strict=True))


def _spans(length: int, size: int, halo: int, grid: int) -> Iterator[tuple[slice, slice, slice]]:
    count = -(-length // size)
    step = grid * -(-length // (grid * count))
    for start in range(0, length, step):
        stop, first = min(start + step, length), max(start - halo, 0)
        yield slice(first, min(stop + halo, length)), slice(start, stop), slice(start - first, stop - first)
