"""What every format provides."""

import math
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.data.axes import Layout
from unspeck.data.bands import EVERY_ROW
from unspeck.data.errors import InputError, UnspeckError
from unspeck.data.patches import Patch
from unspeck.data.scaling import cast
from unspeck.data.source import Source, with_gaps
from unspeck.io.palette import Palette
from unspeck.io.pieces import Frames, Mapped, temporary_copy

MAX_FRAMES = 2**24
MAX_VALUES = 2**42


class NoPicturesError(InputError):
    """A sound file that holds something else. In a folder it is skipped."""


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turn any failure to read `path` into advice. Decoders raise nearly every kind of error on damaged files."""
    try:
        yield
    except UnspeckError:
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
    def whole_frames(self, frames: slice) -> NDArray: ...

    def frame_in_pieces(self, frame: int) -> Frames:
        yield self.whole_frames(slice(frame, frame + 1))

    def some_rows(self, frame: int, rows: slice) -> NDArray:
        """Unless the format can go straight to them, the frame is decoded once and waits on disk."""
        return spooled(self, frame)[slice(None), rows]

    def read_as_is(self, frames: slice, rows: slice = EVERY_ROW) -> NDArray:
        """What `read` gives, but with its blank values."""
        with reading(self.path):
            return self.whole_frames(frames) if rows == EVERY_ROW else self.some_rows(frames.start, rows)

    def read(self, frames: slice, rows: slice = EVERY_ROW) -> NDArray:
        return self.without_blanks(self.read_as_is(frames, rows))

    def blanks_in(self, block: NDArray) -> NDArray[np.bool_]:
        assert self.blank is not None
        return block == self.blank if self.blank.size == 1 else (block == self.blank).all(axis=-1, keepdims=True)

    def without_blanks(self, block: NDArray) -> NDArray:
        """Taken for values, blanks would make specks of the real ones among them."""
        if self.blank is None:
            return block
        blanks = self.blanks_in(block)
        return with_gaps(block, blanks) if blanks.any() else block

    def settle(self, patch: Patch, block: NDArray) -> Patch:
        """Bring the patch for `block` within what the file can hold, so that its mask tells the truth."""
        if self.blank is not None:
            patch = patch.without(patch.pick(self.blanks_in(block), block.shape))
        if patch.values.dtype.char != block.dtype.char:  # it was read as floats, for the sake of its blanks
            patch = patch._replace(values=cast(patch.values, block.dtype))
        if self.ceiling is not None:
            patch = patch._replace(values=np.minimum(patch.values, self.ceiling))
        if self.palette is not None:
            channels = block.shape[-1]
            places = np.unique(patch.places // channels)[:, None] * channels + np.arange(channels)
            colours = self.palette.colours[self.palette.nearest(patch.apply(block).take(places))]
            changed = (colours != block.take(places)).any(axis=-1)
            patch = Patch(places[changed].ravel(), colours[changed].ravel())
        return patch


@lru_cache(maxsize=4)  # a frame, those on either side, and the one that is being written
def spooled(source: FileSource, frame: int) -> Mapped:
    file = temporary_copy(np.ascontiguousarray(piece, source.dtype).data for piece in source.frame_in_pieces(frame))
    mapped = Mapped(file, source.dtype, (1, *source.shape[1:]))
    weakref.finalize(mapped, file.close)
    return mapped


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
        """Write a file like this one from `frames`: its sources' values in order."""

    @abstractmethod
    def write_mask(self, target: Path, frames: Frames) -> None:
        """The same for boolean frames, which have no alpha."""
