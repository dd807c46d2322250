"""Flag and replace: the one place where users' values change."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import NamedTuple, TypeVar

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

    def spare(self, protected: NDArray[np.bool_]) -> None:
        """Undo the repair wherever `protected`, which broadcasts to the block, is set."""
        np.copyto(self.data, self.given, where=protected)
        self.mask &= ~protected
        self.score *= ~protected


class Rule(NamedTuple):
    """Which values are replaced."""

    threshold: float
    polarity: str = "both"


def replace_flagged(
    given: NDArray, score: NDArray, estimate: NDArray, rule: Rule, scaling: Scaling | None = None
) -> Repair:
    """Channels of `given` beyond those of `score` are alpha, and are never flagged. `scaling` is the estimate's."""
    if rule.polarity != "both":
        colours = given[..., : score.shape[-1]]
        values = colours if scaling is None else scaling.apply(colours)
        score = score * ~(
            np.isfinite(colours) & (values < estimate if rule.polarity == "bright" else values > estimate)
        )
    if alpha := given.shape[-1] - score.shape[-1]:
        score = np.pad(score, ((0, 0), (0, 0), (0, 0), (0, alpha)))
    data, mask = given.copy(), score > rule.threshold
    flagged = np.unravel_index(np.flatnonzero(mask), mask.shape)
    values = estimate[flagged] if scaling is None else scaling.undo(estimate[flagged], flagged[-1])
    data[flagged] = cast(values, given.dtype)
    return Repair(given, data, mask, score)


Beyond = tuple[NDArray | None, NDArray | None]  # the frame before some blocks and the frame after, each as a block
Repairer = Callable[[Sequence[NDArray], Beyond], list[Repair]]
ALONE = (None, None)


def repair_stream(repair: Repairer, blocks: Iterable[tuple[Label, NDArray]]) -> Iterator[tuple[Label, Repair]]:
    """Repair labelled blocks in order. Small ones wait for company, since each call has a fixed cost."""
    waiting: list[tuple[Label, NDArray]] = []
    size, before = 0, None
    for item in chain(blocks, [None]):
        if waiting and (item is None or size >= BLOCK_VALUES // 2):
            labels, arrays = zip(*waiting, strict=True)
            beyond = before, None if item is None else item[1][:1]
            waiting, size, before = [], 0, arrays[-1][-1:]
            yield from zip(labels, repair(arrays, beyond), strict=True)
        if item is not None:
            waiting.append(item)
            size += item[1].size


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
