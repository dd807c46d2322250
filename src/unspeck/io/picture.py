"""What the formats that hold a single picture share."""

from abc import abstractmethod
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from unspeck.data.axes import Layout
from unspeck.data.bands import row_runs
from unspeck.io.image_file import FileSource, Frames, ImageFile, reading
from unspeck.io.palette import Palette
from unspeck.io.pieces import Tape
from unspeck.io.png_pixels import plain_png


@lru_cache(maxsize=256)
def layout_of(height: int, width: int, channels: int) -> Layout:
    """Many small files share one, with all that it has worked out."""
    return Layout((height, width, channels), "YXS") if channels > 1 else Layout((height, width), "YX")


class PictureSource(FileSource):
    def __init__(self, file: "PictureFile", layout: Layout, dtype: np.dtype, alpha: int) -> None:
        super().__init__(file.path, layout, dtype, alpha)
        self.file = file

    def whole_frames(self, frames: slice) -> NDArray:
        return self._colours(self.file.decode())[frames]

    def frame_in_pieces(self, frame: int) -> Frames:
        return map(self._colours, self.file.decode_rows())

    def _colours(self, values: NDArray) -> NDArray:
        values = values if self.palette is None else self.palette.colours[values]
        return values.astype(self.dtype, copy=False).reshape(1, -1, *self.shape[2:])


class PictureFile(ImageFile):
    """Its axes are certain, so it takes no advice on them. Its mask is a PNG file."""

    sources: list[PictureSource]
    mask_suffix = ".png"

    def describe(self, height: int, width: int, samples: int | Palette, dtype: str, alpha: bool = False) -> FileSource:
        palette = samples if isinstance(samples, Palette) else None
        channels = samples.channels if isinstance(samples, Palette) else samples
        layout = layout_of(height, width, channels)
        self.sources = [PictureSource(self, layout, np.dtype(dtype), palette.alpha if palette else int(alpha))]
        self.sources[0].palette = palette
        return self.sources[0]

    @abstractmethod
    def decode(self) -> NDArray:
        """The stored values, which are numbers of colours if there is a palette."""

    def decode_rows(self) -> Frames:
        """The same in runs of rows, which are short where the codec allows it."""
        yield self.decode()

    @abstractmethod
    def encode(self, rows: Frames) -> Iterator[bytes]:
        """A file like this one, with other stored values. They come as `row_runs` cuts a frame."""

    def write(self, target: Path, frames: Frames) -> None:
        source, tape, numbers = self.sources[0], Tape(frames), Tape(self.decode_rows())

        def stored(rows: slice) -> NDArray:
            values = tape.take((rows.stop - rows.start, *source.layout.shape[1:]))
            if source.palette is None:
                return values
            with reading(self.path):
                return source.palette.renumber(numbers.take(values.shape[:2]), np.atleast_3d(values))

        def content() -> Iterator[bytes]:
            with reading(self.path):
                yield from self.encode(map(stored, row_runs(source.shape[1:])))

        with target.open("wb") as stream:
            stream.writelines(content())

    def write_mask(self, target: Path, frames: Frames) -> None:
        tape, (_, height, width, _), channels = Tape(frames), self.sources[0].shape, self.sources[0].kind.channels
        masks = (tape.take((rows.stop - rows.start, width, channels)) for rows in row_runs((height, width, channels)))
        # A fourth channel of a PNG file would be alpha.
        shades = (np.uint8(255) * (mask if channels < 4 else mask.max(axis=-1)) for mask in masks)
        with target.open("wb") as stream:
            stream.writelines(plain_png(shades, height, width, 2 if channels == 3 else 0))
