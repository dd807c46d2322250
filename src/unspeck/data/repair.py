"""Flag and replace: the one place where users' values change."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from unspeck.data.scaling import Scaling, cast
from unspeck.data.source import BLOCK_VALUES, ArraySource

Label = TypeVar("Label")


@dataclass
class Repair:
    """A block of frames before and after, with the flags and scores between. All four have one shape."""

    given: NDArray
    data: NDArray
    mask: NDArray[np.bool_]
    score: NDArray[np.float32]


def replace_flagged(
    given: NDArray, score: NDArray, estimate: NDArray, threshold: float, scaling: Scaling | None = None
) -> Repair:
    """Channels of `given` beyond those of `score` are alpha, and are never flagged. `scaling` is the estimate's."""
    if alpha := given.shape[-1] - score.shape[-1]:
        score = np.pad(score, ((0, 0), (0, 0), (0, 0), (0, alpha)))
    data, mask = given.copy(), score > threshold
    flagged = np.unravel_index(np.flatnonzero(mask), mask.shape)
    values = estimate[flagged] if scaling is None else scaling.undo(estimate[flagged], flagged[-1])
    data[flagged] = cast(values, given.dtype)
    return Repair(given, data, mask, score)


Repairer = Callable[[Sequence[NDArray]], list[Repair]]


def repair_stream(repair: Repairer, blocks: Iterable[tuple[Label, NDArray]]) -> Iterator[tuple[Label, Repair]]:
    """Repair labelled blocks in order. Small ones wait for company, since each call has a fixed cost."""
    waiting: list[tuple[Label, NDArray]] = []
    size, remaining = 0, iter(blocks)
    while True:
        item = next(remaining, None)
        if item is not None:
            waiting.append(item)
            size += item[1].size
        if waiting and (item is None or size >= BLOCK_VALUES // 2):
            labels, arrays = zip(*waiting, strict=True)
            waiting, size = [], 0
            yield from zip(labels, repair(arrays), strict=True)
        if item is None:
            return


def repair_arrays(repair: Repairer, sources: Sequence[ArraySource]) -> list[Repair]:
    """Repair whole arrays. The results keep each array's own layout."""
    results = [
        Repair(
            array, np.empty(array.shape, array.dtype), np.empty(array.shape, bool), np.empty(array.shape, np.float32)
        )
        for array in (source.array for source in sources)
    ]
    pairs = zip(sources, results, strict=True)
    blocks = (((source, result, frames), source.read(frames)) for source, result in pairs for frames in source.blocks())
    for (source, result, frames), done in repair_stream(repair, blocks):
        index = source.index(frames)
        for whole, part in ((result.data, done.data), (result.mask, done.mask), (result.score, done.score)):
            source.as_frames(whole)[index] = part
    return results
