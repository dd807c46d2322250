"""What the formats that hold a single picture share."""

from abc import abstractmethod
from pathlib import Path

import imagecodecs
import numpy as np
from numpy.typing import NDArray

from unspeck.data.axes import Layout
from unspeck.io.image_file import FileSource, Frames, ImageFile, reading
from unspeck.io.palette import Palette


def encode_png(frame: NDArray) -> bytes:
    return bytes(imagecodecs.png_encode(np.ascontiguousarray(frame), level=3))


class PictureSource(FileSource):
    def __init__(self, file: "PictureFile", layout: Layout, dtype: np.dtype, alpha: int) -> None:
        super().__init__(file.path, layout, dtype, alpha)
        self.file = file

    def read_as_is(self, frames: slice) -> NDArray:
        with reading(self.path):
            values = self.file.decode()
            values = values if self.palette is None else self.palette.colours[values]
            return values.astype(self.dtype, copy=False).reshape(self.shape)[frames]


class PictureFile(ImageFile):
    """Its axes are certain, so it takes no advice on them. Its mask is a PNG file."""

    sources: list[PictureSource]
    mask_suffix = ".png"

    def describe(self, height: int, width: int, samples: int | Palette, dtype: str, alpha: bool = False) -> FileSource:
        palette = samples if isinstance(samples, Palette) else None
        channels = samples.channels if isinstance(samples, Palette) else samples
        layout = Layout((height, width, channels), "YXS") if channels > 1 else Layout((height, width), "YX")
        self.sources = [PictureSource(self, layout, np.dtype(dtype), palette.alpha if palette else int(alpha))]
        self.sources[0].palette = palette
        return self.sources[0]

    @abstractmethod
    def decode(self) -> NDArray:
        """The stored values, which are numbers of colours if there is a palette."""

    @abstractmethod
    def encode(self, values: NDArray) -> bytes:
        """A file like this one, with other stored values."""

    def write(self, target: Path, frames: Frames) -> None:
        frame, source = next(frames), self.sources[0]
        with reading(self.path):
            values = (
                source.palette.renumber(self.decode(), frame) if source.palette else frame.reshape(source.layout.shape)
            )
            content = self.encode(values)
        target.write_bytes(content)

    def write_mask(self, target: Path, frames: Frames) -> None:
        mask = next(frames)
        # A fourth channel of a PNG file would be alpha.
        target.write_bytes(encode_png(np.uint8(255) * (mask if mask.shape[-1] < 4 else np.max(mask, axis=-1))))
