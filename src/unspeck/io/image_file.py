"""What every format provides."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.data.axes import Layout
from unspeck.data.errors import InputError
from unspeck.data.repair import Repair
from unspeck.data.scaling import cast
from unspeck.data.source import Source, with_gaps
from unspeck.io.palette import Palette

MAX_FRAMES = 2**24
MAX_VALUES = 2**42

Frames = Iterator[NDArray]


class NoPicturesError(InputError):
    """A sound file that holds something else. In a folder it is skipped."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any failure to read `path` into advice. Decoders raise nearly every kind of error on damaged files."""
    try:
        yield
    except InputError:
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.strerror:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check its name and permissions.") from error
        raise InputError(
            f"Cannot read {path}: it is damaged, cut short, or not what its name says ({error}). "
            "Copy or export it again."
        ) from error


def check_frames(path: Path, frames: int, values: int = 0) -> None:
    if frames > MAX_FRAMES or values > MAX_VALUES:
        raise InputError(
            f"{path} claims {frames:,} frames, over the limit of {MAX_FRAMES:,} frames or {MAX_VALUES:,} values "
            "in one stack. Check its axes, or cut it up."
        )


class Request(NamedTuple):
    """What the user said about a file, in place of what would be read from it."""

    axes: str | None = None
    parts: str | None = None  # which of a container's arrays to take


class FileSource(Source):
    """A stack in a file. Booleans read as 0 and 1, and blank values as NaN."""

    part = ""  # its name within the file
    ceiling: int | None = None  # the greatest value that the file can hold, if that is below the dtype's
    blank: NDArray | None = None  # the value, or whole pixel, that stands for "nothing here"
    palette: Palette | None = None

    def __init__(self, path: Path, layout: Layout, dtype: np.dtype, alpha: int = 0) -> None:
        self.path, self.layout, self.stored_dtype = path, layout, dtype
        if dtype.kind == "b":
            dtype, self.ceiling = np.dtype(np.uint8), 1
        super().__init__(str(path), layout.frames_shape, dtype, alpha)
        check_frames(path, self.shape[0], math.prod(self.shape))

    @property
    def bilevel(self) -> bool:
        """With one bit a value, nothing tells a speck from a drawn dot."""
        return self.ceiling == 1

    def set_blank(self, value: object) -> None:
        """Anything but one number is ignored. It is rounded as the file's floats were."""
        blank = np.ravel(np.array(value))
        if blank.size == 1 and blank.dtype.kind in "uif":
            self.blank = cast(blank, self.dtype) if self.dtype.kind == "f" else blank

    @abstractmethod
    def read_as_is(self, frames: slice) -> NDArray:
        """These frames, with their blank values."""

    def read(self, frames: slice) -> NDArray:
        return self.without_blanks(self.read_as_is(frames))

    def blanks_in(self, block: NDArray) -> NDArray[np.bool_]:
        if self.blank is None:
            return np.array(False)
        return block == self.blank if self.blank.size == 1 else (block == self.blank).all(axis=-1, keepdims=True)

    def without_blanks(self, block: NDArray) -> NDArray:
        """Taken for values, blanks would make specks of the real ones among them."""
        blanks = self.blanks_in(block)
        return with_gaps(block, blanks) if blanks.any() else block

    def settle(self, repair: Repair, block: NDArray) -> None:
        """Bring the repair of `block` within what the file can hold, so that its mask tells the truth."""
        if repair.given is not block:
            repair.spare(self.blanks_in(block))
            values = cast(repair.data[repair.mask], block.dtype)
            repair.given, repair.data = block, block.copy()
            repair.data[repair.mask] = values
        if self.ceiling is not None:
            np.minimum(repair.data, self.ceiling, out=repair.data, where=repair.mask)
        if self.palette is not None:
            pixels = repair.mask.any(axis=-1)
            repair.data[pixels] = self.palette.colours[self.palette.nearest(repair.data[pixels])]
            repair.mask[...] = (repair.data != repair.given).any(axis=-1, keepdims=True)


class ImageFile(ABC):
    """A file's stacks of frames, and the metadata to write it again. Opening one reads only headers."""

    format: ClassVar[str]
    sources: Sequence[FileSource]
    kept: Sequence[str] = ()  # the parts that are not cleaned, but copied
    dropped: Sequence[str] = ()  # those that the output has no place for
    lossy = False
    output_suffix: str | None = None  # where the output needs another format
    mask_suffix: str | None = None

    def __init__(self, path: Path, request: Request) -> None:
        self.path = path

    @abstractmethod
    def write(self, target: Path, frames: Frames) -> None:
        """Write a file like this one from `frames`: each (height, width, channels), source after source."""

    @abstractmethod
    def write_mask(self, target: Path, frames: Frames) -> None:
        """The same for boolean frames, which have no alpha."""
