"""Masks of values that are never touched."""

import math
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.lazy import is_lazy
from unspeck.data.source import ArraySource
from unspeck.estimators.inputs import as_array_or_lazy, is_list_of_pictures, is_xarray
from unspeck.io.image_file import ImageFile
from unspeck.io.masks import open_mask
from unspeck.io.pieces import Tape


def as_mask(given: Any) -> NDArray[np.bool_]:
    mask = as_array_or_lazy(given.data if np.ma.isMaskedArray(given) else given)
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
    masks, lazy = [], all(is_lazy(source.array) for source in sources)
    for source, mask in zip(sources, map(as_mask, map(in_order_of, items, given)), strict=True):
        if mask.shape != source.array.shape:
            frames = source.as_frames(source.array)
            if mask.shape not in (frames.shape[-3:-1], frames.shape[:-1]):
                raise InputError(
                    f"protect has shape {mask.shape}, but {source.name.lower()} has {source.array.shape}. "
                    f"Give a mask of that shape, or of {frames.shape[-3:-1]} for every frame."
                )
            mask = source.from_frames(mask[(None,) * (frames.ndim - 1 - mask.ndim)][..., None])
        masks.append(mask if lazy else np.asarray(mask))
    return masks


@dataclass(frozen=True)
class Protection:
    """The pixels to spare in files: one (height, width) frame for all, or one for each frame of a file."""

    shape: tuple[int, ...]
    bits: NDArray[np.uint8]  # eight to a byte, along each row

    @classmethod
    def of(cls, given: Any) -> Self:
        marks: Iterator[Any]
        if isinstance(given, str | os.PathLike):
            shape, pieces = open_mask(given)
            marks = (as_mask(piece).any(axis=-1) for piece in pieces)
        else:
            mask = np.asarray(as_mask(given))
            shape, marks = (math.prod(mask.shape[:-2]), *mask.shape[-2:]), iter([mask])
        rows = Tape(np.packbits(piece, axis=-1) for piece in marks)
        return cls(shape, rows.take((*shape[:2], -(-shape[2] // 8))))

    def check(self, files: list[ImageFile]) -> None:
        count, height, width = self.shape
        for file in files:
            sizes, frames = {source.shape[1:3] for source in file.sources}, sum(map(len, file.sources))
            if sizes != {(height, width)} or count not in (1, frames):
                raise InputError(
                    f"The mask to protect has {count} frame{'s' * (count > 1)} of {height} x {width} pixels, which "
                    f"does not fit {file.path}. Give one frame of the pictures' size, or one for each in that file."
                )

    def covers(self, first: int, frames: NDArray, rows: NDArray, columns: NDArray) -> NDArray[np.bool_]:
        """Whether these pixels are spared. `frames` count from the file's frame number `first`."""
        return self.bits[(first + frames) % len(self.bits), rows, columns // 8] & (128 >> columns % 8) > 0
