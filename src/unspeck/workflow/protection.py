"""Masks of values that are never touched."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.source import ArraySource
from unspeck.estimators.inputs import as_array, is_list_of_pictures
from unspeck.io.image_file import ImageFile
from unspeck.io.masks import read_mask
from unspeck.workflow.wrappers import is_xarray


def as_mask(given: Any) -> NDArray[np.bool_]:
    mask = as_array(given.data if np.ma.isMaskedArray(given) else given)
    if mask.dtype.kind not in "buif" or mask.ndim < 2:
        raise InputError("protect is not a mask. Give an array that is True, or not 0, where nothing may be touched.")
    return mask != 0


def in_order_of(item: Any, mask: Any) -> Any:
    """Where both name their axes, the names count and not their order."""
    named = is_xarray(item, "DataArray") and is_xarray(mask, "DataArray")
    return mask.transpose(*item.dims, ..., missing_dims="ignore") if named else mask


def masks_for(sources: list[ArraySource], items: Iterable[Any], protect: Any, listed: bool) -> list[NDArray[np.bool_]]:
    """A mask that broadcasts to each source's array."""
    given = protect if listed and is_list_of_pictures(protect) else [protect] * len(sources)
    if len(given) != len(sources):
        raise InputError(f"There are {len(sources)} pictures but {len(given)} masks in protect. Give one, or one each.")
    masks = []
    for source, mask in zip(sources, map(as_mask, map(in_order_of, items, given)), strict=True):
        if mask.shape != source.array.shape:
            whole = np.zeros(source.array.shape, bool)
            frames = source.as_frames(whole)
            if mask.shape not in (frames.shape[-3:-1], frames.shape[:-1]):
                raise InputError(
                    f"protect has shape {mask.shape}, but {source.name.lower()} has {source.array.shape}. "
                    f"Give a mask of that shape, or of {frames.shape[-3:-1]} for every frame."
                )
            frames[:], mask = mask[..., None], whole
        masks.append(mask)
    return masks


@dataclass(frozen=True)
class Protection:
    """The pixels to spare in files: one (height, width) frame for all, or one for each frame of a file."""

    frames: NDArray[np.bool_]

    @classmethod
    def of(cls, given: Any) -> Self:
        if isinstance(given, str | os.PathLike):
            return cls(as_mask(read_mask(given)).max(axis=-1))
        mask = as_mask(given)
        return cls(mask.reshape(-1, *mask.shape[-2:]))

    def check(self, files: list[ImageFile]) -> None:
        count, height, width = self.frames.shape
        for file in files:
            sizes, frames = {source.shape[1:3] for source in file.sources}, sum(map(len, file.sources))
            if sizes != {(height, width)} or count not in (1, frames):
                raise InputError(
                    f"The mask to protect has {count} frame{'s' * (count > 1)} of {height} x {width} pixels, which "
                    f"does not fit {file.path}. Give one frame of the pictures' size, or one for each in that file."
                )

    def over(self, first: int, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        return (self.frames if len(self.frames) == 1 else self.frames[first : first + shape[0]])[..., None]
