"""Masked arrays, torch tensors and xarray objects go in as sources, and come back as what they were."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from unspeck.data.axes import axes_from_names, checked_axes
from unspeck.data.errors import InputError
from unspeck.data.lazy import source_type
from unspeck.data.repair import Repair
from unspeck.data.scaling import cast
from unspeck.data.source import ArraySource, with_gaps
from unspeck.estimators.inputs import as_array_or_lazy, is_xarray
from unspeck.io.parts import Part, choose_parts


def pictures_in(dataset: Any) -> dict[Any, Any]:
    """The variables of an xarray Dataset that would be cleaned in a file."""
    parts = {Part(str(key), item.shape, item.dtype): key for key, item in dataset.data_vars.items()}
    return {parts[part]: dataset[parts[part]] for part in choose_parts("The input", list(parts), None)[0]}


def own_axes(item: Any) -> str | None:
    if is_xarray(item, "DataArray"):
        return axes_from_names(item.dims)
    if (
        isinstance(item, torch.Tensor)
        and item.ndim > 2
        and item.shape[-1] > 4
        and (item.ndim == 4 or item.shape[-3] <= 4)
    ):
        return "CYX".rjust(item.ndim, "I")
    return None


def as_source(item: Any, name: str, axes: str | None, channel_axis: int | None, alpha: bool | None) -> ArraySource:
    if axes is not None and channel_axis is not None:
        raise InputError("axes and channel_axis say the same thing. Give only one.")
    masked = np.ma.isMaskedArray(item)
    array = as_array_or_lazy(item.data if masked else item)
    axes = checked_axes(axes) if axes is not None else own_axes(item) if channel_axis is None else None
    kind = source_type(array)
    source = kind.named(array, axes, alpha, name) if axes else kind.guess(array, channel_axis, alpha, name)
    if masked:
        source.array = with_gaps(array, np.ma.getmaskarray(item))
    return source


def like(item: Any, repair: Repair) -> tuple[Any, Any, Any]:
    """The data, mask and score for `item`."""
    parts: tuple[NDArray, ...] = repair.data, repair.mask, repair.score
    if np.ma.isMaskedArray(item):
        kept = item.copy()
        kept.soften_mask()[repair.mask] = cast(repair.data[repair.mask], item.dtype)  # which unmasks what was filled
        return kept.harden_mask() if item.hardmask else kept, repair.mask, repair.score
    if isinstance(item, torch.Tensor):
        data, mask, score = (torch.from_numpy(part).to(item.device) for part in parts)
        return data.to(item.dtype), mask, score
    if is_xarray(item, "DataArray"):
        mask, score = (type(item)(part, item.coords, item.dims, item.name) for part in parts[1:])
        return item.copy(data=repair.data), mask, score
    return repair.data, repair.mask, repair.score


def like_dataset(dataset: Any, results: dict[Any, tuple[Any, Any, Any]]) -> tuple[Any, Any, Any]:
    """The mask and the score have only the variables that were cleaned."""
    data, mask, score = ({key: parts[at] for key, parts in results.items()} for at in range(3))
    return dataset.assign(data), type(dataset)(mask), type(dataset)(score)
