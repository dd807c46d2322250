"""Plain operations, each put in the form that torch runs several times as fast on a CPU."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

ROWS = 256  # each new shape costs a compiled kernel, so batches are rounded up to multiples of this


def flags(compare: Callable[..., Tensor], first: Tensor, second: Tensor | float) -> Tensor:
    """A comparison as floats, in the shape of `first`. Only these are vectorised, and not booleans."""
    return compare(first, second, out=torch.empty_like(first, memory_format=torch.contiguous_format))


def gather(planes: Tensor, index: Tensor) -> Tensor:
    """`planes[..., index]`."""
    if planes.ndim == 1:
        return planes.index_select(0, index.flatten()).view(index.shape)
    parts = [gather(plane, index) for plane in planes]
    return parts[0][None] if len(parts) == 1 else torch.stack(parts)


def where(mask: Tensor) -> Tensor:
    return mask.nonzero()[:, 0]


def kept(positions: Tensor, mask: Tensor) -> Tensor:
    """`positions[..., mask]`."""
    return gather(positions, where(mask))


def look_up(tables: Tensor, places: Tensor) -> Tensor:
    """`tables.gather(1, places)`, where `places` are floats that are not negative."""
    starts = tables.shape[1] * torch.arange(len(tables), dtype=torch.int32, device=tables.device)
    return gather(tables.flatten(), places.int().add_(starts[:, None]))


def among(values: Tensor, levels: Tensor) -> Tensor:
    """`torch.isin` for a few `levels`."""
    return flags(torch.eq, values.expand(len(levels), -1), levels[:, None]).sum(0).bool()


def asinh(values: Tensor) -> Tensor:
    return values.square().add_(1).sqrt_().add_(values.abs()).log_().copysign_(values)


def rounded_up(rows: Tensor) -> Tensor:
    """`rows` with enough zero rows added for `affine` to take its fast way."""
    return pad(rows, (0, 0, 0, -len(rows) % ROWS)) if rows.is_cpu and len(rows) > ROWS and len(rows) % ROWS else rows


def affine(layer: Any, rows: Tensor) -> Tensor:
    """`layer(rows)`. As a convolution of 16 pictures it goes to oneDNN, which is twice as fast as MKL on AMD."""
    if not rows.is_cpu or len(rows) % ROWS or torch.is_grad_enabled():
        return layer(rows)
    pictures = rows.view(16, -1, 1, rows.shape[1]).permute(0, 3, 1, 2)
    return conv2d(pictures, layer.weight[..., None, None], layer.bias).permute(0, 2, 3, 1).flatten(0, 2)
