"""Reading and writing parts of arrays. An index is taken one axis at a time, and each step can be undone."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from unspeck.models.export.shaping import arange, cat, expand, flatten, reshape, squeeze, unsqueeze
from unspeck.models.export.symbol import Symbol, View, lift, node, operation, vector

END = 2**62


def cut(x: Any, dim: int, start: Any = None, stop: Any = None, step: Any = None) -> Any:
    """A copy of a slice along one axis."""
    step, length = 1 if step is None else step, None
    if x.dims[dim] is not None and not any(isinstance(bound, Symbol) for bound in (start, stop, step)):
        length = len(range(x.dims[dim])[start:stop:step])
        if length == x.dims[dim] and step == 1:
            return x.clone()
    first, last = (-1, -END) if isinstance(step, int) and step < 0 else (0, END)
    bounds = first if start is None else start, last if stop is None else stop, dim, step
    return node("Slice", x, *(vector([bound]) for bound in bounds), dims=(*x.dims[:dim], length, *x.dims[dim + 1 :]))


def sliced(x: Any, dim: int, span: slice) -> Any:
    def put(new: Any) -> Any:
        if span.step is not None:
            return scattered(x, dim, cut(arange(x.shape[dim]), 0, span.start, span.stop, span.step), new)
        start = 0 if span.start is None else span.start
        after = cut(x, dim, start + new.shape[dim] + (start < 0) * x.shape[dim])
        parts = [part for part in (cut(x, dim, 0, start), new, after) if part.dims[dim] != 0]
        return cat(parts, dim) if len(parts) > 1 else new

    if span.start is span.stop is span.step is None:
        return x
    return View(x, lambda: cut(x, dim, span.start, span.stop, span.step), put)


def scattered(x: Any, dim: int, places: Any, new: Any) -> Any:
    """A copy of `x` with `new` at these `places` along one axis."""
    new = flatten(new, dim, dim + places.ndim - 1)
    places = reshape(places, places.numel(), *[1] * (x.ndim - dim - 1))
    return node("ScatterElements", x, expand(places, new.shape), new, axis=dim)


def picked(x: Any, dim: int, places: Sequence[Any]) -> View:
    """For arrays of `places` along consecutive axes, from `dim`."""
    flat, index = flatten(x, dim, dim + len(places) - 1), places[0].long().clone()
    for length, more in zip(x.shape[dim + 1 :], places[1:], strict=False):
        index = index * length + more + (more < 0) * length
    return View(flat, lambda: node("Gather", flat, index, axis=dim), lambda new: scattered(flat, dim, index, new))


def part_of(x: Any, index: Any) -> tuple[Any, bool]:
    """`x[index]` as a view, and whether PyTorch and NumPy would give a copy."""
    items = [
        item if isinstance(item, int | slice | None) or item is ... else lift(item)
        for item in (index if isinstance(index, tuple) else (index,))
    ]
    masks = [item for item in items if isinstance(item, Symbol) and item.dtype == bool]
    skipped = x.ndim - sum(item is not None and item is not ... for item in items) - sum(m.ndim - 1 for m in masks)
    dim, arrays = 0, {}
    for item in items:
        if item is ...:
            dim += skipped - 1
        elif item is None:
            x = unsqueeze(x, dim)
        elif isinstance(item, slice):
            x = sliced(x, dim, item)
        elif isinstance(item, int) or not item.ndim:
            stop = item + 1 + (item == -1) * END
            x, dim = squeeze(sliced(x, dim, slice(item, stop)), dim), dim - 1
        elif item.dtype == bool:
            x, arrays[dim] = flatten(x, dim, dim + item.ndim - 1), flatnonzero(item)
        else:
            arrays[dim] = item
        dim += 1
    if arrays and max(arrays) - min(arrays) >= len(arrays):
        raise NotImplementedError("Arrays of indices can be recorded only on consecutive axes.")
    return (picked(x, min(arrays), list(arrays.values())), True) if arrays else (x, False)


@operation()
def getitem(x: Any, index: Any) -> Any:
    part, copied = part_of(x, index)
    return part.clone() if copied else part


@operation()
def setitem(x: Any, index: Any, values: Any) -> None:
    part = part_of(x, index)[0]
    part.copy_(lift(values, x.dtype))


@operation()
def index_select(x: Any, dim: int, index: Any) -> Any:
    return node("Gather", x, index, axis=dim)


@operation("index_fill")
def index_copy(x: Any, dim: int, index: Any, source: Any) -> Any:
    values = expand(lift(source, x.dtype), *x.shape[:dim], index.numel(), *x.shape[dim + 1 :])
    return scattered(x, dim, index, values)


@operation("scatter_reduce")
def scatter(x: Any, dim: int, index: Any, source: Any, reduce: str | None = None) -> Any:
    values, reduction = expand(lift(source, x.dtype), index.shape), {None: "none", "sum": "add", "amin": "min"}[reduce]
    return node("ScatterElements", x, index, values, axis=dim, reduction=reduction)


@operation()
def nonzero(x: Any) -> Any:
    return node("NonZero", x, dims=(x.ndim, None)).T


@operation()
def flatnonzero(x: Any) -> Any:
    return squeeze(node("NonZero", flatten(x), dims=(1, None)), 0)


@operation()
def unravel_index(places: Any, shape: Sequence[Any]) -> tuple[Any, ...]:
    indices = []
    for length in reversed(shape):
        indices.append(places % length)
        places = places // length
    return tuple(indices[::-1])


@operation("np.copyto")
def copyto(x: Any, source: Any, where: Any) -> None:
    x.assign(lift(source, x.dtype).where(where, x))


@operation("np.interp")
def interp(x: Any, knots: Any, heights: Any) -> Any:
    slopes = np.append(np.diff(heights) / np.where(np.diff(knots) > 0, np.diff(knots), np.inf), 0)
    piece = lift(sum((x >= knot).int() for knot in knots[1:]))
    return lift(heights)[piece] + lift(slopes)[piece] * (x - lift(knots)[piece]).clamp_min(0)
