"""Operations on each value alone."""

import math
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
from onnx import helper

from unspeck.models.export.symbol import OPERATIONS, Symbol, lift, node, numpy_dtype, operation

RANKS = {"b": 0, "u": 1, "i": 1, "f": 2}
# Runtimes have few operators for the other dtypes.
WORKING = {"uint32": "int64", "uint64": "int64", "float16": "float32"} | dict.fromkeys(
    ("bool", "int8", "uint8", "int16", "uint16"), "int32"
)


@operation("astype")
def to(x: Symbol, dtype: Any = None, copy: bool = False) -> Any:
    if dtype is None or dtype == x.device or numpy_dtype(dtype) == x.dtype:
        return x
    return node("Cast", x, to=helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype)))


@operation()
def clone(x: Symbol) -> Symbol:
    return Symbol(x.value)


def widened(x: Symbol) -> Any:
    return to(x, WORKING.get(x.dtype.name))


def promoted(*operands: Any) -> list[Any]:
    """In a common dtype, by PyTorch's rule: single numbers count only where they are of a higher kind."""
    symbols = [lift(np.float32(0) if isinstance(each, float) else each) for each in operands]
    top = max(RANKS[each.dtype.kind] for each in symbols)
    highest = [each for each in symbols if RANKS[each.dtype.kind] == top]
    dtype = np.result_type(*(each.dtype for each in [each for each in highest if each.ndim] or highest))
    return [lift(each, dtype) for each in operands]


def binary(operator: str, **attributes: Any) -> Callable[..., Any]:
    def apply(x: Any, y: Any, alpha: float = 1) -> Any:
        x, y = promoted(x, y if alpha == 1 else y * alpha)
        result = node(operator, widened(x), widened(y), **attributes)
        return result if result.dtype == bool else to(result, x.dtype)

    return apply


def real(x: Any) -> Any:
    return x if isinstance(x, float) or lift(x).dtype.kind == "f" else x * 1.0


def unary(operator: str) -> Callable[..., Any]:
    return lambda x, inplace=False: node(operator, real(x))


def precisely(function: Callable[[Any], Any]) -> Callable[..., Any]:
    """For what ONNX lacks, and float32 would round badly if it were put together from parts."""
    return lambda x: function(to(x, np.float64)).to(real(x).dtype)


@operation("multiply")
def mul(x: Any, y: Any) -> Any:
    x, y = promoted(x, y)
    return node("And", x, y) if x.dtype == bool else binary("Mul")(x, y)


@operation("truediv", "divide")
def div(x: Any, y: Any) -> Any:
    return binary("Div")(real(x), y)


@operation("floor_divide")
def floordiv(x: Any, y: Any) -> Any:
    return binary("Div")(x - x % y, y)


@operation("power")
def pow_(x: Any, exponent: Any) -> Any:
    if isinstance(exponent, int) and exponent > 1:
        return reduce(mul, [x] * exponent)
    return binary("Pow")(x, exponent)


@operation()
def where(condition: Any, x: Any, y: Any) -> Any:
    x, y = promoted(x, y)
    if x.dtype == bool:
        return (x & condition) | (y & ~condition)
    return to(node("Where", condition, widened(x), widened(y)), x.dtype)


@operation("clip")
def clamp(x: Any, min: Any = None, max: Any = None) -> Any:
    x = x if min is None else x.maximum(min)
    return x if max is None else x.minimum(max)


@operation()
def nan_to_num(x: Any, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None) -> Any:
    top = np.finfo(x.dtype).max
    ends = x.clamp(-top, top) if posinf is None else where(x == math.inf, posinf, where(x == -math.inf, neginf, x))
    return where(x.isnan(), nan, ends)


@operation()
def isfinite(x: Any) -> Any:
    return x.abs() < math.inf if x.dtype.kind == "f" else x.new_ones(x.shape, dtype=bool)


@operation()
def lerp(start: Any, end: Any, weight: Any) -> Any:
    """From the nearer end, so that both ends are exact."""
    weight = lift(weight, start.dtype)
    return where(weight.abs() < 0.5, start + weight * (end - start), end - (end - start) * (1 - weight))


BINARY = {
    "add": "Add", "sub subtract": "Sub", "mod remainder": "Mod", "maximum clamp_min": "Max",
    "minimum clamp_max": "Min", "eq equal": "Equal", "lt less": "Less", "le less_equal": "LessOrEqual",
    "gt greater": "Greater", "ge greater_equal": "GreaterOrEqual",
}  # fmt: skip
UNARY = ("Asinh", "Exp", "Floor", "Log", "Reciprocal", "Relu", "Round", "Sigmoid", "Softplus", "Sqrt", "Tanh")
DTYPES = {"bool": bool, "byte": "uint8", "int": "int32", "long": "int64", "float": "float32"}
COMPOSED: dict[str, Callable[..., Any]] = {
    "as_tensor contiguous cpu detach numpy": lambda x: x,
    "and bitwise_and": lambda x, y: node("And", x, y),
    "or bitwise_or": lambda x, y: node("Or", x, y),
    "xor": lambda x, y: node("Xor", x, y),
    "invert": lambda x: node("Not", x),
    "ne not_equal": lambda x, y: ~(x == y),
    "abs absolute": lambda x: node("Abs", widened(x)).to(x.dtype),
    "neg negative": lambda x: node("Neg", x),
    "isnan": lambda x: node("IsNaN", real(x)),
    "square": lambda x: x * x,
    "rsqrt": lambda x: x.sqrt().reciprocal(),
    "log1p": precisely(lambda x: (1 + x).log()),
    "log2": precisely(lambda x: x.log() / math.log(2)),
    "expm1": precisely(lambda x: x.exp() - 1),
    "log_sigmoid": lambda x: -(-x).softplus(),
    "addcmul": lambda x, y, z, value=1: x.add(y * z, alpha=value),
    "addcdiv": lambda x, y, z: x + div(y, z),
    "copysign": lambda x, y: where(y < 0, -abs(x), abs(x)),
    "masked_fill": lambda x, mask, value: where(mask, lift(value, x.dtype), x),
    "method.where": lambda x, condition, y: where(condition, x, y),
}
for names, function in (
    COMPOSED
    | {names: binary(operator) for names, operator in BINARY.items()}
    | {operator.lower(): unary(operator) for operator in UNARY}
    | {name: lambda x, dtype=dtype: to(x, dtype) for name, dtype in DTYPES.items()}
).items():
    OPERATIONS.update(dict.fromkeys(names.split(), function))
