"""Running a function on a Symbol, to get its graph."""

from collections.abc import Callable, Iterator, Sequence
from itertools import accumulate
from typing import Any

import numpy as np
import onnx
import torch
from onnx import helper
from torch.overrides import TorchFunctionMode

from unspeck.models.export import indexing, reductions  # noqa: F401 - they register their operations
from unspeck.models.export.graph import RECORDING, Graph, Node, Value
from unspeck.models.export.indexing import END
from unspeck.models.export.shaping import cat
from unspeck.models.export.symbol import Symbol, lift, operation, vector

Shape = Sequence[int | str]  # a word names a free length
MOST_SPANS = 8


class SymbolsAreTensors(TorchFunctionMode):
    """For the few functions that would take a Symbol for a list, such as `torch.as_tensor`."""

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if any(isinstance(argument, Symbol) for argument in args):
            return Symbol.__torch_function__(function, (), args, kwargs)
        return function(*args, **kwargs or {})


def record(function: Callable[[Any], dict[str, Any]], name: str, dtype: str, shape: Shape) -> onnx.ModelProto:
    """The graph from "images" to the named results of `function`. Each has that shape, or else a row for each image."""
    graph = Graph()
    token = RECORDING.set(graph)
    try:
        images = declared("images", dtype, shape)
        graph.scopes[0].inputs.append(images.info(shape))
        with torch.no_grad(), SymbolsAreTensors():
            results = function(Symbol(images))
        for label, result in results.items():
            dims = shape if result.ndim == len(shape) else (shape[0], result.dims[1])
            graph.give(graph.scopes[0], result.value, label, dims)
    finally:
        RECORDING.reset(token)
    return graph.as_model(name)


def declared(name: str, dtype: Any, shape: Shape) -> Value:
    return Value(name, np.dtype(dtype), tuple(None if isinstance(length, str) else length for length in shape))


def counting(turns: Any) -> Iterator[Any]:
    """Like `range`. With a condition for `turns`, the body of a `for` over this runs only where that holds."""
    graph, count = RECORDING.get(), lift(turns, np.int64).value
    yield Symbol(graph.open_loop())
    graph.close_loop(count, lift(True).value, lift(True).value)


def if_given(name: str, dtype: Any, shape: Shape) -> Iterator[Any]:
    """Add an optional input. The body of a `for` over this runs only where that is given."""
    graph, value = RECORDING.get(), declared(name, dtype, shape)
    graph.scopes[0].inputs.append(helper.make_value_info(name, helper.make_optional_type_proto(value.info(shape).type)))

    def ask(operator: str, answer: Value) -> Symbol:
        graph.scopes[-1].nodes.append(Node(operator, [name], [answer.name], {}))
        return Symbol(answer)

    for _ in counting(ask("OptionalHasElement", graph.new_value(bool, ()))):
        yield ask("OptionalGetElement", graph.new_value(value.dtype, value.dims))


# What follows stands in for `unspeck.learning.flow`.


@operation()
def possibly(_condition: Any) -> bool:
    return True


@operation()
def each_filled(*vectors: Any) -> Iterator[Symbol]:
    joined, bounds = cat(vectors), vector(list(accumulate((part.numel() for part in vectors), initial=0)))
    for turn in counting(len(vectors)):
        yield joined[bounds[turn] : bounds[turn + 1]]


@operation()
def while_any(flags: Any) -> Iterator[None]:
    graph, start = RECORDING.get(), flags.any().value
    graph.open_loop()
    yield None
    graph.close_loop(lift(END).value, start, flags.any().value)


@operation()
def spans(length: Any, size: Any) -> Iterator[slice]:
    """Only a few, since a graph copies a whole tensor to write to a part of it."""
    size = (length // MOST_SPANS + 1).maximum(size)
    for turn in counting(-(-length // size)):
        yield slice(turn * size, (turn + 1) * size)
