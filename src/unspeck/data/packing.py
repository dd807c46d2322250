"""Running a function of like-sized frames over frames of any size and number, in batches of bounded size."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.data.scaling import Scaling
from unspeck.data.tiles import Tile, tiles

TILE = 1024

Planes = list[NDArray[np.float32]]


class Packing(NamedTuple):
    """What a model asks of its batches."""

    planes: int  # how many results it gives for each value
    halo: int
    grid: int  # tiles start on multiples of this
    size_class: int  # tiles this alike in size share a batch
    batch_values: int


class Member(NamedTuple):
    """One tile of some frames of one block, and their slots in a batch."""

    block: int
    frames: slice
    tile: Tile
    slots: slice


class Batch(NamedTuple):
    shape: tuple[int, ...]
    members: list[Member]

    def gather(self, blocks: Sequence[NDArray], scaling: Scaling | None = None) -> NDArray:
        """This batch's part of `blocks`. A smaller tile is padded with NaN if it is of floats, and else with 0."""
        dtype = blocks[0].dtype if scaling is None else np.dtype(np.float32)
        batch = np.full(self.shape, np.nan if dtype.kind == "f" else 0, dtype)
        for block, frames, tile, slots in self.members:
            part = blocks[block][frames, *tile.outer]
            batch[slots, : part.shape[1], : part.shape[2]] = part if scaling is None else scaling.apply(part)
        return batch


def batches(blocks: Sequence[NDArray], packing: Packing) -> Iterator[Batch]:
    classes: dict[tuple[int, int], list[tuple[int, Tile, int, int]]] = defaultdict(list)
    for number, block in enumerate(blocks):
        for tile in tiles(block.shape[1], block.shape[2], TILE, packing.halo, packing.grid):
            height, width = (span.stop - span.start for span in tile.outer)
            size_class = -(-height // packing.size_class), -(-width // packing.size_class)
            classes[size_class].append((number, tile, height, width))

    for alike in classes.values():
        shape = (max(item[2] for item in alike), max(item[3] for item in alike), blocks[0].shape[3])
        ends = np.cumsum([len(blocks[item[0]]) for item in alike])
        size = max(1, packing.batch_values // int(np.prod(shape)))
        if size // 2 < ends[-1] <= 2 * size:
            size = -(-int(ends[-1]) // 2)  # two like batches, for two cores
        for start in range(0, ends[-1], size):
            stop, members = min(start + size, ends[-1]), []
            for index in range(ends.searchsorted(start, "right"), ends.searchsorted(stop) + 1):
                number, tile = alike[index][:2]
                begin = ends[index] - len(blocks[number])
                first, last = max(start, begin), min(stop, ends[index])
                frames, slots = slice(first - begin, last - begin), slice(first - start, last - start)
                members.append(Member(number, frames, tile, slots))
            yield Batch((stop - start, *shape), members)


def map_tiles(
    function: Callable[[Batch], Planes], blocks: Sequence[NDArray], packing: Packing, run: Callable = map
) -> list[Planes]:
    """Apply `function` to each batch of (n, height, width, channels) `blocks`, and give each block its results.

    A `size_class` above 1 suits only a model that treats NaN exactly as it does the edge of a frame.
    `run` is like `map`, and may take batches in any order or at once.
    """
    results = [[np.empty(block.shape, np.float32) for _ in range(packing.planes)] for block in blocks]

    def on_batch(batch: Batch) -> None:
        outputs = function(batch)
        for block, frames, tile, slots in batch.members:
            for result, output in zip(results[block], outputs, strict=True):
                result[frames, *tile.core] = output[slots, *tile.inner]

    list(run(on_batch, list(batches(blocks, packing))))
    return results
