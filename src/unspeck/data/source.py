"""Where frames come from. Arrays in memory and files on disk share this one path."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.data.axes import Layout
from unspeck.data.bands import EVERY_ROW, is_large
from unspeck.data.errors import InputError

MAX_FRAME_VALUES = 2**31
MAX_CHANNELS = 1024
BLOCK_VALUES = 2**21
SLAB_BYTES = 2**27


class Kind(NamedTuple):
    """What frames must share to be served by one model."""

    channels: int
    dtype: str

    def __str__(self) -> str:
        return f"{self.channels}-channel {self.dtype}"


@cache
def kind_of(channels: int, dtype: np.dtype) -> Kind:
    """NumPy works a dtype's name out anew each time, which tells on many small files."""
    return Kind(channels, dtype.name)


class Source(ABC):
    """A stack of like frames, `shape` (frames, height, width, channels), whose last `alpha` channels are left alone."""

    rows_at_once = 1  # how many rows of a frame cost no more to read than one of them

    def __init__(self, name: str, shape: tuple[int, ...], dtype: np.dtype, alpha: int = 0) -> None:
        self.name, self.shape, self.dtype, self.alpha = name, shape, dtype, alpha
        if dtype.kind not in "uif":
            raise InputError(f"{name} holds {dtype} values. Convert them to integers or floats.")
        if 0 in shape or shape[-1] <= alpha:
            raise InputError(f"{name} is empty. Give at least one picture with at least one pixel.")
        if shape[-1] > MAX_CHANNELS or math.prod(shape[1:]) > MAX_FRAME_VALUES:
            raise InputError(
                f"{name} has frames of {shape[1]} x {shape[2]} pixels with {shape[3]} channels, over the limit of "
                f"{MAX_FRAME_VALUES:,} values or {MAX_CHANNELS} channels a frame. Check its axes, or cut it up."
            )

    def __len__(self) -> int:
        return self.shape[0]

    @cached_property
    def kind(self) -> Kind:
        return kind_of(self.shape[-1] - self.alpha, self.dtype)

    @property
    def is_large(self) -> bool:
        """Whether its frames are best read in bands."""
        return is_large((*self.shape[1:3], self.shape[3] - self.alpha))

    @abstractmethod
    def read(self, frames: slice, rows: slice = EVERY_ROW) -> NDArray:
        """These frames, or some rows of one, alpha included. The caller must not write to them."""

    def blocks(self) -> Iterator[slice]:
        """Runs of frames that are cheap to hold in memory."""
        step = 1 if self.is_large else max(1, BLOCK_VALUES // math.prod(self.shape[1:]))
        return (slice(start, min(start + step, len(self))) for start in range(0, len(self), step))


def with_gaps(values: NDArray, gaps: NDArray[np.bool_]) -> NDArray:
    """Floats with NaN in the `gaps`. A source that reads so keeps its own kind."""
    return np.where(gaps, np.nan, values.astype(np.result_type(values.dtype, np.float32)))


def guess_channel_axis(shape: tuple[int, ...]) -> int | None:
    return -1 if len(shape) == 4 or (len(shape) > 2 and shape[-1] <= 4) else None


def guess_alpha(channels: int, dtype: np.dtype) -> bool:
    """Whether an array with no metadata is RGBA, or the 8-bit grey and alpha that image libraries give."""
    return channels == 4 or (channels == 2 and dtype == np.uint8)


def has_alpha(layout: Layout, dtype: np.dtype) -> bool:
    """Only samples (S) may include alpha. Channels that are named as such (C) never do."""
    samples = layout.find("S")
    return len(samples) == 1 and not layout.find("C") and guess_alpha(layout.shape[samples[0]], dtype)


class ArraySource(Source):
    """An array whose last two axes, channels aside, are height and width, unless `plane` names two others.

    The rest count frames.
    """

    def __init__(
        self,
        array: NDArray,
        channel_axis: int | None,
        alpha: bool = False,
        name: str = "The input",
        plane: Sequence[int] = (),
    ) -> None:
        if array.ndim < 2 + (channel_axis is not None):
            raise InputError(f"{name} has shape {array.shape}. Reshape it so that it has a height and a width.")
        if channel_axis is not None and not -array.ndim <= channel_axis < array.ndim:
            raise InputError(f"{name} has {array.ndim} axes, so channel_axis={channel_axis} names none of them.")
        self.array, self.channel_axis, self.plane = array, channel_axis, plane
        shape = self.as_frames(array).shape
        super().__init__(name, (math.prod(shape[:-3]), *shape[-3:]), array.dtype, int(alpha))

    @classmethod
    def guess(
        cls, array: NDArray, channel_axis: int | None = None, alpha: bool | None = None, name: str = "The input"
    ) -> "ArraySource":
        """Read whatever is not given from the array's shape. Channels that were named have no alpha."""
        if channel_axis is None:
            channel_axis = guess_channel_axis(array.shape)
            if alpha is None and channel_axis is not None:
                alpha = guess_alpha(array.shape[-1], array.dtype)
        return cls(array, channel_axis, bool(alpha), name)

    @classmethod
    def named(cls, array: NDArray, axes: str, alpha: bool | None = None, name: str = "The input") -> "ArraySource":
        layout = Layout.checked(name, array.shape, axes)
        if len(channels := layout.find("CS")) > 1:
            raise InputError(f"{name} has the axes {axes}, of which several are channels. Reshape it to have one.")
        alpha = has_alpha(layout, array.dtype) if alpha is None else alpha
        return cls(array, channels[0] if channels else None, alpha, name, layout.find("YX"))

    def as_frames(self, array: NDArray) -> NDArray:
        """A channels-last view, with at least one frame axis, of an array laid out like this one."""
        view, channel_axis = (array[..., None], -1) if self.channel_axis is None else (array, self.channel_axis)
        view = np.moveaxis(view, [*self.plane, channel_axis], range(-len(self.plane) - 1, 0))
        return view[None] if view.ndim == 3 else view

    def from_frames(self, frames: NDArray) -> NDArray:
        """The reverse of `as_frames`."""
        view = frames[0] if frames.ndim > self.array.ndim + (self.channel_axis is None) else frames
        channel_axis = -1 if self.channel_axis is None else self.channel_axis
        view = np.moveaxis(view, range(-len(self.plane) - 1, 0), [*self.plane, channel_axis])
        return view[..., 0] if self.channel_axis is None else view

    def index(self, frames: slice) -> tuple[NDArray[np.intp], ...]:
        """Where these frames lie in `as_frames`."""
        return np.unravel_index(np.arange(*frames.indices(len(self))), self.as_frames(self.array).shape[:-3])

    def read(self, frames: slice, rows: slice = EVERY_ROW) -> NDArray:
        view = self.as_frames(self.array)[..., rows, :, :]
        return view[frames] if view.ndim == 4 else view[self.index(frames)]


def common_kind(sources: list[Source]) -> Kind:
    if not sources:
        raise InputError("There are no pictures. Give at least one.")
    for source in sources:
        if source.kind != sources[0].kind:
            raise InputError(
                f"{sources[0].name} is {sources[0].kind}, but {source.name} is {source.kind}. "
                "One model serves one kind of picture: give each kind on its own."
            )
    return sources[0].kind


def common_size(sources: list[Source]) -> tuple[int, ...]:
    """The (height, width, channels) of every frame, for a method that reads a frame as one long row."""
    for source in sources:
        if source.shape[1:3] != sources[0].shape[1:3]:
            raise InputError(
                f"{sources[0].name} has frames of {sources[0].shape[1]} x {sources[0].shape[2]} pixels, but "
                f"{source.name} of {source.shape[1]} x {source.shape[2]}. This method needs frames of one size: "
                "give each size on its own, or use the default method."
            )
    return (*sources[0].shape[1:3], common_kind(sources).channels)
