"""Axes by letter: Y and X span a picture, C counts channels, S a colour pixel's samples, and any other frames."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from unspeck.data.bands import EVERY_ROW
from unspeck.data.errors import InputError

FRAME = "I"
LETTERS = {
    **dict.fromkeys(("y", "row", "rows", "height", "lat", "latitude"), "Y"),
    **dict.fromkeys(("x", "col", "column", "columns", "width", "lon", "longitude"), "X"),
    **dict.fromkeys(("c", "channel", "channels", "band", "bands"), "C"),
    **dict.fromkeys(("s", "rgb", "rgba", "color", "colour"), "S"),
    **dict.fromkeys(("t", "time"), "T"),
    "z": "Z",
}

Index = tuple[slice, ...]


def is_valid(axes: str) -> bool:
    return bool(re.fullmatch("[A-Z]+", axes)) and axes.count("Y") == axes.count("X") == 1


def checked_axes(axes: object) -> str:
    if not isinstance(axes, str) or not is_valid(axes.upper()):
        raise InputError(f"The axes are {axes!r}. Give a letter for each axis, with one Y and one X, such as TZCYX.")
    return axes.upper()


def plain_axes(shape: Sequence[int], channels_last: bool) -> str:
    return ("YXS" if channels_last else "YX").rjust(len(shape), FRAME)


def axes_from_names(names: Sequence[object]) -> str | None:
    """The letters for axes that are named in words, or None if the names tell nothing."""
    letters = [LETTERS.get(str(name).strip().lower(), FRAME) for name in names]
    if is_valid("".join(letters)):
        return "".join(letters)
    others = [axis for axis, letter in enumerate(letters) if letter not in "CS"]
    if not 2 <= len(others) < len(letters):
        return None
    letters = [FRAME if letter in "YX" else letter for letter in letters]
    letters[others[-2]], letters[others[-1]] = "Y", "X"
    return "".join(letters)


@dataclass(frozen=True)
class Layout:
    """How a stored array maps to (frames, height, width, channels). Axes of one role keep their stored order."""

    shape: tuple[int, ...]
    axes: str

    @classmethod
    def checked(cls, name: str, shape: Sequence[int], axes: str) -> "Layout":
        if len(shape) < 2:
            raise InputError(f"{name} has shape {tuple(shape)}. Reshape it so that it has a height and a width.")
        if len(axes) != len(shape):
            raise InputError(
                f"{name} has shape {tuple(shape)}, so the axes {axes} do not fit. Give {len(shape)} letters."
            )
        return cls(tuple(map(int, shape)), axes)

    def __str__(self) -> str:
        return f"{self.axes} {' x '.join(map(str, self.shape))}"

    def find(self, letters: str) -> list[int]:
        return [axis for axis, letter in enumerate(self.axes) if letter in letters]

    def lengths(self, axes: Sequence[int]) -> list[int]:
        return [self.shape[axis] for axis in axes]

    @cached_property
    def frame_axes(self) -> list[int]:
        return [axis for axis, letter in enumerate(self.axes) if letter not in "YXCS"]

    @cached_property
    def row_axis(self) -> int:
        return self.find("YX")[0]

    @cached_property
    def order(self) -> list[int]:
        return self.frame_axes + self.find("YX") + self.find("CS")

    @cached_property
    def frames_shape(self) -> tuple[int, ...]:
        frames, channels = (math.prod(self.lengths(axes)) for axes in (self.frame_axes, self.find("CS")))
        return frames, *self.lengths(self.find("YX")), channels

    def runs(self, frames: slice, rows: slice = EVERY_ROW) -> Iterator[tuple[Index, int]]:
        """Boxes of the stored array that hold these rows of these frames, each with its number of frames."""
        start, stop, _ = frames.indices(self.frames_shape[0])
        lengths = self.lengths(self.frame_axes) or [1]
        while start < stop:
            *outer, inner = map(int, np.unravel_index(start, lengths))
            count = min(stop - start, lengths[-1] - inner)
            spans = [*(slice(at, at + 1) for at in outer), slice(inner, inner + count)]
            by_axis = dict(zip(self.frame_axes, spans, strict=False)) | {self.row_axis: rows}
            yield tuple(by_axis.get(axis, slice(None)) for axis in range(len(self.shape))), count
            start += count

    def to_frames(self, box: NDArray) -> NDArray:
        return box.transpose(self.order).reshape(-1, box.shape[self.row_axis], *self.frames_shape[2:])

    def from_frames(self, frames: NDArray) -> NDArray:
        """The box that holds one run of frames, or some rows of them."""
        counts = [1] * (len(self.frame_axes) - 1) + [len(frames)] * bool(self.frame_axes)
        shape = *counts, *frames.shape[1:3], *self.lengths(self.find("CS"))
        return frames.reshape(shape).transpose(np.argsort(self.order))
