"""Operations along axes, and the layers of networks."""

from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from unspeck.models.export.arithmetic import promoted, widened
from unspeck.models.export.shaping import along, arange, split
from unspeck.models.export.symbol import OPERATIONS, lift, listed, node, operation


def reduction(operator: str, prepare: Callable[[Any], Any] = widened, dtype: Any = None) -> Callable[..., Any]:
    def apply(x: Any, dim: Any = None, keepdim: bool = False, dtype: Any = dtype) -> Any:
        axes = [axis % x.ndim for axis in (range(x.ndim) if dim is None else listed([dim]))]
        return node(operator, prepare(x), lift(axes, np.int64), keepdims=int(keepdim)).to(dtype)

    return apply


OPERATIONS.update(
    sum=reduction("ReduceSum", lambda x: x if x.dtype.kind == "f" else x.long()),
    prod=reduction("ReduceProd"),
    mean=reduction("ReduceMean"),
    amax=reduction("ReduceMax"),
    max=lambda x: x.amax(),
    amin=reduction("ReduceMin"),
    logsumexp=reduction("ReduceLogSumExp"),
    any=reduction("ReduceMax", lambda x: x.bool().byte(), bool),
    all=lambda x, *arguments, **keywords: ~(~x).any(*arguments, **keywords),
    norm=lambda x, dim, keepdim=False: x.square().sum(dim, keepdim).sqrt(),
    normalize=lambda x, p, dim, eps: x / x.norm(dim, True).clamp_min(eps),
    softmax=lambda x, dim: node("Softmax", x, axis=dim),
    log_softmax=lambda x, dim: node("LogSoftmax", x, axis=dim),
    matmul=lambda x, y: node("MatMul", *promoted(x, y)),
    multi_dot=lambda matrices: reduce(lambda x, y: x @ y, matrices),
    addmm=lambda bias, x, y: bias + x @ y,
    linear=lambda x, weight, bias=None: x @ weight.T if bias is None else x @ weight.T + bias,
    pixel_shuffle=lambda x, factor: node("DepthToSpace", x, blocksize=factor, mode="CRD"),
)


@operation("np.median")
def median(x: Any, dim: int) -> Any:
    length = x.dims[dim]
    lower = node("TopK", x, [length // 2 + 1], axis=dim, largest=0)
    return along(lower, dim, slice((length - 1) // 2, None)).mean(dim)


@operation()
def glu(x: Any, dim: int) -> Any:
    values, gates = split(x, x.dims[dim] // 2, dim)
    return values * gates.sigmoid()


@operation()
def conv2d(x: Any, weight: Any, bias: Any, stride: Any, padding: int) -> Any:
    strides = np.broadcast_to(stride, 2).tolist()
    return node("Conv", x, weight, *([] if bias is None else [bias]), strides=strides, pads=[padding] * 4)


@operation()
def batch_norm(x: Any, mean: Any, variance: Any, weight: Any, bias: Any, eps: float, **_training: Any) -> Any:
    return node("BatchNormalization", x, weight, bias, mean, variance, epsilon=eps)


@operation()
def avg_pool2d(x: Any, size: int, stride: int) -> Any:
    return node("AveragePool", x, kernel_shape=[size] * 2, strides=[stride] * 2)


@operation()
def adaptive_avg_pool2d(x: Any, size: int | Sequence[int]) -> Any:
    def shares(length: Any, count: int) -> Any:
        places, cells = arange(length), lift(np.arange(count)[:, None])
        inside = (places >= cells * length // count) & (places < -(-(cells + 1) * length // count))
        return inside / inside.sum(1, True)

    down, across = map(shares, x.shape[2:], np.broadcast_to(size, 2).tolist())
    return down @ x @ across.T
