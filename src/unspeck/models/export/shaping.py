"""Operations that make, rearrange and join arrays."""

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from unspeck.models.export.arithmetic import promoted
from unspeck.models.export.symbol import OPERATIONS, View, lift, listed, node, operation, vector


def along(x: Any, dim: int, index: Any) -> Any:
    return x[(slice(None),) * (dim % x.ndim) + (index,)]


def is_free(length: Any) -> bool:
    return isinstance(length, int) and length < 0


@operation()
def numel(x: Any) -> Any:
    return math.prod(x.shape)


@operation()
def dim(x: Any) -> int:
    return x.ndim


@operation()
def expand(x: Any, *shape: Any) -> Any:
    lengths = listed(shape)
    lengths = [x.shape[at - len(lengths)] if is_free(length) else length for at, length in enumerate(lengths)]
    return node("Expand", x, vector(lengths), dims=lengths)


@operation()
def expand_as(x: Any, other: Any) -> Any:
    return expand(x, other.shape)


@operation()
def new_full(x: Any, shape: Sequence[Any], value: Any, dtype: Any = None) -> Any:
    return expand(lift(value, dtype or x.dtype), shape)


@operation()
def full_like(x: Any, value: Any, dtype: Any = None) -> Any:
    return new_full(x, x.shape, value, dtype)


for word, filler in {"empty": 0, "zeros": 0, "ones": 1}.items():
    OPERATIONS[f"{word}_like"] = partial(full_like, value=filler)
    OPERATIONS[f"new_{word}"] = lambda x, *shape, dtype=None, value=filler: new_full(x, listed(shape), value, dtype)
OPERATIONS["zero"] = OPERATIONS["zeros_like"]


@operation()
def copy(x: Any, source: Any = None) -> Any:
    """NumPy's `x.copy()`, and PyTorch's `x.copy_(source)`."""
    return x.clone() if source is None else expand_as(lift(source), x)


@operation()
def arange(*bounds: Any, dtype: Any = np.int64) -> Any:
    start, stop, step = (0, *bounds, 1) if len(bounds) == 1 else (*bounds, 1)[:3]
    return node("Range", start, stop, step).to(dtype)


@operation("view")
def reshape(x: Any, *shape: Any) -> View:
    def reshaped(array: Any, lengths: Sequence[Any]) -> Any:
        dims = [None if is_free(length) else length for length in lengths]
        if all(isinstance(length, int) for length in (*array.dims, *lengths)):
            dims = list(np.broadcast_to(0, array.dims).reshape(lengths).shape)
        return node("Reshape", array, vector(lengths), dims=dims, allowzero=int(not any(map(is_free, lengths))))

    return View(x, lambda: reshaped(x, listed(shape)), lambda new: reshaped(new, x.shape))


@operation()
def flatten(x: Any, start: int = 0, end: int = -1) -> Any:
    shape, stop = x.shape, end % x.ndim + 1
    return x if len(shape[start:stop]) == 1 else reshape(x, *shape[:start], math.prod(shape[start:stop]), *shape[stop:])


@operation()
def unflatten(x: Any, dim: int, sizes: Sequence[Any]) -> Any:
    shape, dim = x.shape, dim % x.ndim
    sizes = [shape[dim] // -math.prod(sizes) if is_free(size) else size for size in sizes]
    return reshape(x, *shape[:dim], *sizes, *shape[dim + 1 :])


@operation()
def unsqueeze(x: Any, dim: int) -> View:
    return View(x, lambda: node("Unsqueeze", x, [dim]), lambda new: node("Squeeze", new, [dim]))


@operation()
def squeeze(x: Any, dim: int) -> View:
    return View(x, lambda: node("Squeeze", x, [dim]), lambda new: node("Unsqueeze", new, [dim]))


@operation()
def permute(x: Any, *dims: int) -> View:
    order = listed(dims)
    return View(
        x, lambda: node("Transpose", x, perm=order), lambda new: node("Transpose", new, perm=np.argsort(order).tolist())
    )


@operation()
def movedim(x: Any, source: int, destination: int) -> Any:
    order = list(range(x.ndim))
    order.insert(destination % x.ndim, order.pop(source))
    return permute(x, order)


@operation()
def swapaxes(x: Any, first: int, second: int) -> Any:
    order = list(range(x.ndim))
    order[first], order[second] = order[second], order[first]
    return permute(x, order)


@operation("concatenate")
def cat(parts: Sequence[Any], dim: int = 0) -> Any:
    return node("Concat", *promoted(*parts), axis=dim)


@operation()
def stack(parts: Sequence[Any], dim: int = 0) -> Any:
    return cat([unsqueeze(lift(part), dim) for part in parts], dim)


@operation()
def split(x: Any, sizes: int | list[int], dim: int = 0) -> tuple[Any, ...]:
    ends = np.cumsum(sizes).tolist() if isinstance(sizes, list) else [*range(sizes, x.dims[dim] + sizes, sizes)]
    return tuple(along(x, dim, slice(start, end)) for start, end in zip([0, *ends], ends, strict=False))


@operation()
def flip(x: Any, dim: int) -> Any:
    return along(x, dim, slice(None, None, -1)).clone()


@operation()
def roll(x: Any, shift: Any, dim: int = 0) -> Any:
    return cat([along(x, dim, slice(-shift, None)), along(x, dim, slice(-shift))], dim)


@operation()
def diff(x: Any, dim: int = -1) -> Any:
    return along(x, dim, slice(1, None)) - along(x, dim, slice(-1))


@operation("np.pad")
def pad_axes(x: Any, widths: Sequence[Sequence[Any]], mode: str = "constant", constant_values: Any = 0) -> Any:
    """Without ONNX's Pad, which takes few dtypes and cannot reflect a single line."""
    for dim, (before, after) in enumerate(widths):
        if isinstance(before, int) and isinstance(after, int) and before == after == 0:
            continue
        shape, last = x.shape, x.shape[dim] - 1
        if mode == "constant":
            sides = [new_full(x, (*shape[:dim], n, *shape[dim + 1 :]), constant_values) for n in (before, after)]
            x = cat([sides[0], x, sides[1]], dim)
        else:
            places = arange(-before, last + 1 + after)
            places = {"replicate": places, "reflect": last - abs(last - abs(places))}[mode]
            x = along(x, dim, places.clamp(0, last))
    return x.clone()


@operation()
def pad(x: Any, pad: Sequence[Any], mode: str = "constant", value: Any = None) -> Any:
    pairs = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    return pad_axes(x, pairs, mode, 0 if value is None else value)
