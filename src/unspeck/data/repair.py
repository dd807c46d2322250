"""Flag and replace: the one place where users' values change."""

import math
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, groupby
from typing import NamedTuple, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from unspeck.data.bands import Band
from unspeck.data.scaling import Scaling, cast
from unspeck.data.source import BLOCK_VALUES, ArraySource, Source
from unspeck.data.units import Beyond, Span, Unit, units_of, whole_spans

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
        self.data = np.where(protected, self.given, self.data).astype(self.data.dtype, copy=False)
        self.mask, self.score = self.mask & ~protected, self.score * ~protected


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


Repairer = Callable[[Sequence[NDArray], Beyond], list[Repair]]
ALONE = (None, None)
# A cleaner spreads its own work over the cores, and moves its network between devices as it does.
ONE_AT_A_TIME = threading.Lock()


class Repairs(Protocol):
    """What the work needs of a cleaner."""

    @property
    def takes_bands(self) -> bool: ...

    @property
    def looks_beyond(self) -> bool: ...

    def for_band(self, band: Band) -> "Repairs": ...

    def repair(self, blocks: Sequence[NDArray], beyond: Beyond) -> list[Repair]: ...


def in_company(
    items: Iterable[Label], size_of: Callable[[Label], float]
) -> Iterator[tuple[Label | None, list[Label], Label | None]]:
    """Runs of items, each between the item before and the item after. Small ones share the fixed cost of a call."""
    waiting: list[Label] = []
    total, before = 0.0, None
    for item in items:
        size = size_of(item)
        if waiting and max(total, size) >= BLOCK_VALUES // 2:
            yield before, waiting, item
            waiting, total, before = [], 0, waiting[-1]
        waiting.append(item)
        total += size
    if waiting:
        yield before, waiting, None


def plan(sources: Iterable[Source], banded: bool) -> Iterator[Unit]:
    """The work on consecutive sources, from their shapes alone. Large frames are cut up if `banded`."""
    spans = (span for source in sources for span in whole_spans(source))
    for company in in_company(spans, lambda span: math.inf if span.source.is_large else math.prod(span.shape)):
        yield from units_of(*company, banded)


def repair_unit(cleaner: Repairs, blocks: Sequence[NDArray], beyond: Beyond, band: Band | None) -> list[Repair]:
    """The repair of each block, or of a band's own rows."""
    with ONE_AT_A_TIME:
        if band is None:
            return cleaner.repair(blocks, beyond)
        (repair,) = cleaner.for_band(band).repair(blocks, beyond)
    return [Repair(*(part[:, band.inner] for part in vars(repair).values()))]


def stacked(repair: Repairer, blocks: Sequence[NDArray], beyond: Beyond) -> list[Repair]:
    """`repair`, with each run of like blocks joined into one, since a small file costs less than a call."""
    runs = [list(run) for _, run in groupby(blocks, lambda block: (block.shape[1:], block.dtype))]
    if len(runs) == len(blocks):
        return repair(blocks, beyond)
    repairs = []
    for run, whole in zip(runs, repair([np.concatenate(run, dtype=run[0].dtype) for run in runs], beyond), strict=True):
        for block, end in zip(run, accumulate(map(len, run)), strict=True):
            own = slice(end - len(block), end)
            repairs.append(Repair(block, whole.data[own], whole.mask[own], whole.score[own]))
    return repairs


def repair_stream(repair: Repairer, blocks: Iterable[tuple[Label, NDArray]]) -> Iterator[tuple[Label, Repair]]:
    """Repair labelled blocks in order."""
    for before, company, after in in_company(blocks, lambda item: item[1].size):
        labels, arrays = zip(*company, strict=True)
        beyond = None if before is None else before[1][-1:], None if after is None else after[1][:1]
        yield from zip(labels, repair(arrays, beyond), strict=True)


def repair_arrays(
    repair: Repairer, sources: Sequence[ArraySource], for_band: Callable[[Band], Repairs] | None = None
) -> list[Repair]:
    """Repair whole arrays, in bands where they are large if `for_band` is given. Results keep each array's layout."""
    results = {
        source: Repair(source.array, *(np.empty(source.array.shape, kind) for kind in (source.array.dtype, bool, "f4")))
        for source in sources
    }
    for unit in plan(sources, for_band is not None):
        own = for_band(unit.band).repair if for_band and unit.band else repair
        repairs = own([span.read() for span in unit.spans], unit.beyond(Span.read))
        for span, done in zip(unit.spans, repairs, strict=True):
            result, index = results[span.source], (*span.source.index(span.frames), span.rows)
            for whole, part in ((result.data, done.data), (result.mask, done.mask), (result.score, done.score)):
                span.source.as_frames(whole)[index] = part[:, span.inner]
    return list(results.values())
