"""What HDF5 and zarr share: named arrays in chunks. The whole container is copied, and the cleaned ones assigned."""

import math
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from unspeck.data.axes import Layout, axes_from_names, plain_axes
from unspeck.data.errors import InputError
from unspeck.data.source import MAX_FRAME_VALUES, has_alpha
from unspeck.io.parts import Part
from unspeck.io.stored import Opener, StoredSource

AXES_ATTRIBUTES = ("axes", "_ARRAY_DIMENSIONS", "DIMENSION_LABELS")
BLANK_ATTRIBUTES = ("missing_value", "_FillValue")  # the last prevails


def as_text(value: Any) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else str(value)


def axis_names(value: Any) -> list[str]:
    """From a list, from words such as `theta:y:x`, or from letters such as `TZCYX`."""
    words = [as_text(item) for item in np.ravel(np.array(value, object))]
    if len(words) != 1:
        return words
    return re.split("[:,]", words[0]) if re.search("[:,]", words[0]) else list(words[0])


class ChunkedSource(StoredSource):
    """`names` are the lists of axis names that the container offers, besides those in the array's `attributes`."""

    def __init__(
        self,
        path: Path,
        part: Part,
        opener: Opener,
        *,
        axes: str | None,
        chunks: Sequence[int] | None,
        attributes: Mapping[str, Any],
        names: Sequence[Sequence[object]],
    ) -> None:
        shape, self.part = part.shape, part.name
        offered = [*(axis_names(attributes[key]) for key in AXES_ATTRIBUTES if key in attributes), *names]
        named = next(filter(None, (axes_from_names(words) for words in offered if len(words) == len(shape))), None)
        guessed = plain_axes(shape, len(shape) > 2 and shape[-1] <= 4)
        layout = Layout.checked(f"{path}:{part.name}", shape, axes or named or guessed)
        super().__init__(path, layout, part.dtype, opener, has_alpha(layout, part.dtype))
        if chunks and math.prod(chunks) > MAX_FRAME_VALUES:
            raise InputError(f"{path} claims chunks over the limit of {MAX_FRAME_VALUES:,} values. Use smaller ones.")
        if chunks:
            self.chunk_rows = min(chunks[layout.row_axis], self.shape[1])
        if chunks and layout.frame_axes:
            self.set_depth(chunks[layout.frame_axes[-1]])
        for key in BLANK_ATTRIBUTES:
            self.set_blank(attributes.get(key))

    @property
    def frame_chunks(self) -> tuple[int, ...]:
        """Chunks for a mask, none of which spans frames."""
        lengths = enumerate(self.layout.shape)
        return tuple(1 if axis in self.layout.frame_axes else min(length, 1024) for axis, length in lengths)


def refuse_filters(path: Path, name: str, filters: list[str]) -> None:
    if filters:
        raise InputError(
            f"{path} stores {name} with the filter {filters[0]}, which may alter values or is not available. "
            "Save it again with a lossless one, such as gzip."
        )
