"""Branches and loops that depend on the data, in a form that an ONNX export can record.

A loop's body runs to its end, and hands its results on only by writing into tensors that were made before the loop.
"""

from collections.abc import Iterable, Iterator
from typing import Any

from torch import Tensor
from torch.overrides import wrap_torch_function

recordable = wrap_torch_function(lambda *arguments: arguments)


@recordable
def possibly(condition: Any) -> bool:
    """For skipping work that would change nothing. A graph always does it."""
    return bool(condition)


@recordable
def while_any(flags: Tensor) -> Iterator[None]:
    """Go round until the body has cleared all the `flags`."""
    while flags.any():
        yield None


@recordable
def each_filled(*vectors: Tensor) -> Iterable[Tensor]:
    """Those that are not empty. A graph holds the loop's body only once."""
    return filter(len, vectors)


@recordable
def spans(length: int, size: int) -> Iterable[slice]:
    """Runs of about `size` that cover `length`."""
    return (slice(start, start + size) for start in range(0, length, size))
