"""The stand-in for a tensor or an array. What is done to it is looked up by name in `OPERATIONS`."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch

from unspeck.models.export.graph import RECORDING, Cell, Dims, Value

# By PyTorch's names. NumPy's are the same, or else start with "np.".
OPERATIONS: dict[str, Callable[..., Any]] = {}
KEYWORDS = {"axis": "dim", "keepdims": "keepdim"}
IRRELEVANT = ("device", "memory_format")
OPERATORS = (
    *("add", "sub", "mul", "truediv", "floordiv", "mod", "pow", "matmul", "and", "or", "xor"),
    *("eq", "ne", "lt", "le", "gt", "ge", "neg", "abs", "invert", "getitem", "setitem"),
)


def operation(*aliases: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Register a function under its name, less any underscore at the end, and under its `aliases`."""

    def register(function: Callable[..., Any]) -> Callable[..., Any]:
        OPERATIONS.update(dict.fromkeys((function.__name__.rstrip("_"), *aliases), function))
        return function

    return register


def call(name: str, *arguments: Any, out: Any = None, **keywords: Any) -> Any:
    if name.startswith("__"):
        name = name.strip("_")
    elif name.endswith("_"):
        name, out = name[:-1], arguments[0]
    function = OPERATIONS.get(name) or OPERATIONS.get(name.removeprefix("np."))
    if function is None:
        raise NotImplementedError(f"{name} cannot be recorded yet.")
    if arguments and isinstance(arguments[0], torch.Tensor | np.ndarray):
        arguments = (lift(arguments[0]), *arguments[1:])
    result = function(*arguments, **{KEYWORDS.get(k, k): v for k, v in keywords.items() if k not in IRRELEVANT})
    return result if out is None else (out[0] if isinstance(out, tuple) else out).assign(result)


class Symbol:
    """An array whose values are unknown, as may be some of its lengths. Such a length is a Symbol with no axes."""

    device, is_cpu = torch.device("cpu"), False  # so that code skips the forms which suit only torch's CPU kernels

    def __init__(self, value: Value) -> None:
        self._cell = Cell(value, RECORDING.get().scopes[-1])

    @property
    def value(self) -> Value:
        return RECORDING.get().reach(self._cell).value

    def assign(self, new: "Symbol") -> "Symbol":
        """Take the values of `new`, which has the same shape."""
        self._store(new.to(self.dtype).clone())
        return self

    def _store(self, new: "Symbol") -> None:
        RECORDING.get().reach(self._cell).value = new.value._replace(dims=self.dims)

    @property
    def dtype(self) -> np.dtype:
        return self.value.dtype

    @property
    def dims(self) -> Dims:
        return self.value.dims

    @property
    def ndim(self) -> int:
        return len(self.dims)

    @property
    def shape(self) -> tuple[Any, ...]:
        return tuple(node("Gather", node("Shape", self), at) if n is None else n for at, n in enumerate(self.dims))

    @property
    def T(self) -> "Symbol":
        return self.permute(1, 0)

    def __len__(self) -> int:
        if self.dims[0] is None:
            raise TypeError("This length is not known while recording. Use shape[0].")
        return self.dims[0]

    def __iter__(self) -> Iterator["Symbol"]:
        return (call("getitem", self, row) for row in range(len(self)))

    def __bool__(self) -> bool:
        raise TypeError("A recording cannot branch on data. Use unspeck.learning.flow.")

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return partial(call, "method.where" if name == "where" else name, self)

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, arguments: Any = (), keywords: Any = None) -> Any:
        name = "method.where" if function is torch.Tensor.where else function.__name__
        return call(name, *arguments, **(keywords or {}))

    def __array_function__(self, function: Any, _types: Any, arguments: Any, keywords: Any) -> Any:
        return call(f"np.{function.__name__}", *arguments, **keywords)

    def __array_ufunc__(self, function: Any, method: str, *arguments: Any, **keywords: Any) -> Any:
        if "dtype" in keywords:
            arguments = tuple(lift(argument).to(keywords["dtype"]) for argument in arguments)
            del keywords["dtype"]
        name = function.__name__ if method == "__call__" else f"{function.__name__}.{method}"
        return call(f"np.{name}", *arguments, **keywords)


def define_operator(name: str) -> None:
    setattr(Symbol, f"__{name}__", lambda *arguments: call(name, *arguments))
    setattr(Symbol, f"__r{name}__", lambda self, other: call(name, other, self))
    # Lengths stand for Python's numbers, which never change in place.
    setattr(Symbol, f"__i{name}__", lambda self, other: call(name, self, other, out=self if self.ndim else None))


for operator in OPERATORS:
    define_operator(operator)


class View(Symbol):
    """A part or a rearrangement of `base`, and a change to either shows in both. `put` gives the changed base."""

    def __init__(self, base: Symbol, take: Callable[[], Symbol], put: Callable[[Symbol], Symbol]) -> None:
        self._base, self._take, self._put = base, take, put
        self._seen: Value | None = None

    @property
    def value(self) -> Value:
        if self._seen != self._base.value:
            self._seen, self._value = self._base.value, self._take().value
        return self._value

    def _store(self, new: Symbol) -> None:
        self._base.assign(self._put(new))


def numpy_dtype(dtype: Any) -> np.dtype:
    return np.dtype(str(dtype).removeprefix("torch.") if isinstance(dtype, torch.dtype) else dtype)


def lift(given: Any, dtype: Any = None) -> Any:
    """A constant or a Symbol as a Symbol."""
    if isinstance(given, Symbol):
        return given if dtype is None else given.to(dtype)
    array = given.numpy(force=True) if isinstance(given, torch.Tensor) else given
    return Symbol(RECORDING.get().constant(np.asarray(array, dtype and numpy_dtype(dtype))))


def node(operator: str, *inputs: Any, dims: Sequence[Any] | None = None, **attributes: Any) -> Any:
    """The result of one ONNX operator. `dims` are its lengths, where ONNX cannot infer them."""
    known = None if dims is None else tuple(None if isinstance(length, Symbol) else length for length in dims)
    return Symbol(RECORDING.get().add(operator, [lift(given).value for given in inputs], known, attributes))


def vector(numbers: Sequence[Any]) -> Any:
    """Whole numbers, known or not, as one input of a node."""
    if not any(isinstance(number, Symbol) for number in numbers):
        return lift(numbers, np.int64)
    return node("Concat", *(node("Unsqueeze", lift(number, np.int64), [0]) for number in numbers), axis=0)


def listed(arguments: Sequence[Any]) -> list[Any]:
    """For functions that take either f(2, 3) or f((2, 3))."""
    return list(arguments[0] if len(arguments) == 1 and isinstance(arguments[0], tuple | list) else arguments)
