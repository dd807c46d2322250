"""Dask arrays, which are read a little at a time and repaired only once their results are asked for."""

import math
import operator
from collections.abc import Sequence
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unspeck.data.bands import EVERY_ROW
from unspeck.data.errors import InputError
from unspeck.data.extras import is_of
from unspeck.data.repair import Repair, Repairs, plan, repair_unit
from unspeck.data.source import SLAB_BYTES, ArraySource
from unspeck.data.units import Span, Unit

PARTS = ("data", "mask", "score")


def is_lazy(item: Any) -> bool:
    return is_of(item, "dask.array", "Array")


class LazySource(ArraySource):
    """`frames` is the array as (frames, height, width, channels)."""

    def __init__(self, array: Any, *arguments: Any) -> None:
        if math.isnan(array.size):
            raise InputError("The input is a Dask array of unknown shape. Call its compute_chunk_sizes() first.")
        if np.ma.isMaskedArray(array._meta):
            raise InputError("The input is a masked Dask array. Put NaN in its masked places: dask.array.ma.filled.")
        super().__init__(array, *arguments)
        view: Any = self.as_frames(array)
        self.frames = view.reshape(self.shape, merge_chunks=False)
        self.rows_at_once, depth = max(self.frames.chunks[1]), max(self.frames.chunks[0])
        self.depth = max(1, min(depth, SLAB_BYTES // (math.prod(self.shape[1:]) * self.dtype.itemsize)))

    def read(self, frames: slice, rows: slice = EVERY_ROW) -> NDArray:
        """Any frame costs its whole chunk, and a sample takes frames in order, so the latest chunks are remembered."""
        start, stop, _ = frames.indices(len(self))
        if stop - start > 1 or self.depth == 1 or rows != EVERY_ROW:
            return self.frames[frames, rows].compute()
        return slab(self, start - start % self.depth)[start % self.depth][None]


@lru_cache(maxsize=2)
def slab(source: LazySource, first: int) -> NDArray:
    return source.frames[first : first + source.depth].compute()


def source_type(array: Any) -> type[ArraySource]:
    return LazySource if is_lazy(array) else ArraySource


class Grid:
    """A source's frames, in chunks that are its spans."""

    def __init__(self, source: LazySource, spans: list[Span]) -> None:
        starts = {span.start for span in spans}, {span.rows.start or 0 for span in spans}
        self.edges = [[*sorted(found), end] for found, end in zip(starts, source.shape, strict=False)]
        self.numbers = [{start: number for number, start in enumerate(edges)} for edges in self.edges]
        self.array = source.frames.rechunk((*(tuple(np.diff(edges).tolist()) for edges in self.edges), -1, -1))

    def place(self, span: Span) -> tuple[int, ...]:
        return self.numbers[0][span.start], self.numbers[1][span.rows.start or 0], 0, 0

    def task(self, span: Span, frames: slice = slice(None)) -> tuple:
        """What stands for `span.read()[frames]` in a graph."""
        keys, cuts = [], []
        for run in [slice(0, span.source.shape[1])] if span.band is None else span.band.runs:
            for number, (top, bottom) in enumerate(pairwise(self.edges[1])):
                if top < run.stop and run.start < bottom:
                    keys.append((self.array.name, self.place(span)[0], number, 0, 0))
                    cuts.append((frames, slice(max(run.start - top, 0), run.stop - top)))
        return partial(joined, cuts), *keys


def joined(cuts: list[tuple[slice, slice]], *chunks: NDArray) -> NDArray:
    return np.concatenate([chunk[cut] for chunk, cut in zip(chunks, cuts, strict=True)], axis=1, dtype=chunks[0].dtype)


def repair_lazily(cleaner: Repairs, sources: Sequence[LazySource]) -> list[Repair]:
    """What `repair_arrays` gives, as Dask arrays."""
    import dask.array
    from dask.base import tokenize
    from dask.highlevelgraph import HighLevelGraph

    units = list(plan(sources, cleaner.takes_bands))
    spans: dict[LazySource, list[Span]] = {source: [] for source in sources}
    for span in (span for unit in units for span in unit.spans):
        spans[span.source].append(span)
    grids = {source: Grid(source, own) for source, own in spans.items()}
    inputs = [grid.array for grid in grids.values()]
    name = f"unspeck-{tokenize(cleaner, inputs)}"

    def task(unit: Unit) -> tuple:
        ends = zip((unit.before, unit.after), (slice(-1, None), slice(1)), strict=True)
        beyond = [span and grids[span.source].task(span, end) if cleaner.looks_beyond else None for span, end in ends]
        blocks = [grids[span.source].task(span) for span in unit.spans]
        return partial(repair_unit, band=unit.band), (name, "cleaner"), blocks, beyond

    tasks: dict[Any, Any] = {(name, number): task(unit) for number, unit in enumerate(units)}
    tasks[name, "cleaner"] = (partial(operator.getitem, [cleaner], 0),)
    repairs = HighLevelGraph.from_collections(name, tasks, inputs)
    made_by = {span: (number, at) for number, unit in enumerate(units) for at, span in enumerate(unit.spans)}

    def result(number: int, source: LazySource, part: str, dtype: Any) -> Any:
        own, grid = f"{name}-{number}-{part}", grids[source]
        layer: dict[Any, Any] = {
            (own, *grid.place(span)): (partial(part_of, made_by[span][1], part), (name, made_by[span][0]))
            for span in spans[source]
        }
        graph = HighLevelGraph({**repairs.layers, own: layer}, {**repairs.dependencies, own: {name}})
        frames = dask.array.Array(graph, own, grid.array.chunks, meta=np.empty((0,) * 4, dtype))
        return source.from_frames(frames.reshape(source.as_frames(source.array).shape))

    return [
        Repair(source.array, *map(partial(result, number, source), PARTS, (source.dtype, bool, np.float32)))
        for number, source in enumerate(sources)
    ]


def part_of(at: int, part: str, repairs: list[Repair]) -> NDArray:
    return getattr(repairs[at], part)
