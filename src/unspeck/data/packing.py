"""Running a function of like-sized frames over frames of any size and number, in batches of bounded size."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.data.scaling import Scaling
from unspeck.data.tiles import Tile, tiles

TILE = 768

Planes = list[NDArray[np.float32]]
BatchFunction = Callable[[NDArray[np.float32], NDArray[np.bool_]], Planes]


class Packing(NamedTuple):
    """What a model asks of its batches."""

    planes: int  # how many results it gives for each value
    halo: int
    grid: int  # tiles start on multiples of this
    size_class: int  # tiles this alike in size share a batch
    batch_values: int


def map_tiles(function: BatchFunction, blocks: Sequence[NDArray], scaling: Scaling, packing: Packing) -> list[Planes]:
    """Apply `function` to scaled (n, height, width, channels) batches, and give each block its results.

    A smaller tile is padded with NaN, so a `size_class` above 1 suits only a model that treats NaN exactly as it
    does the edge of a frame. The function's second argument marks the pixels that are not padding.
    """
    results = [[np.empty(block.shape, np.float32) for _ in range(packing.planes)] for block in blocks]
    classes: dict[tuple[int, int], list[tuple[int, Tile, int, int]]] = defaultdict(list)
    for number, block in enumerate(blocks):
        for tile in tiles(block.shape[1], block.shape[2], TILE, packing.halo, packing.grid):
            height, width = (span.stop - span.start for span in tile.outer)
            size_class = -(-height // packing.size_class), -(-width // packing.size_class)
            classes[size_class].append((number, tile, height, width))

    for members in classes.values():
        shape = (max(member[2] for member in members), max(member[3] for member in members), blocks[0].shape[3])
        ends = np.cumsum([len(blocks[member[0]]) for member in members])
        size = max(1, packing.batch_values // int(np.prod(shape)))
        for start in range(0, ends[-1], size):
            stop = min(start + size, ends[-1])
            batch = np.full((stop - start, *shape), np.nan, np.float32)
            real, placed = np.zeros((*batch.shape[:3], 1), bool), []
            for index in range(ends.searchsorted(start, "right"), ends.searchsorted(stop) + 1):
                number, tile, height, width = members[index]
                begin = ends[index] - len(blocks[number])
                first, last = max(start, begin), min(stop, ends[index])
                slots, frames = slice(first - start, last - start), slice(first - begin, last - begin)
                batch[slots, :height, :width] = scaling.apply(blocks[number][frames, *tile.outer])
                real[slots, :height, :width] = True
                placed.append((number, tile, slots, frames))
            outputs = function(batch, real)
            for number, tile, slots, frames in placed:
                for result, output in zip(results[number], outputs, strict=True):
                    result[frames, *tile.core] = output[slots, *tile.inner]
    return results
