"""JPEG, WebP and BMP, through Pillow. Pixels stay as they are stored, and the orientation stays in the EXIF."""

import io
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray
from PIL import BmpImagePlugin, Image, ImageFile, JpegImagePlugin, PngImagePlugin, WebPImagePlugin

from unspeck.data.bands import row_runs
from unspeck.data.errors import InputError
from unspeck.io.image_file import Frames, Request
from unspeck.io.palette import Palette
from unspeck.io.picture import PictureFile

CARRIED = ("exif", "icc_profile", "dpi", "xmp")
WRITERS = {".png": "PNG", ".tif": "TIFF"}


class PillowFile(PictureFile):
    # `Image.open` would apply Pillow's own limit on pixels, which is lower than ours and global.
    reader: ClassVar[type[ImageFile.ImageFile]]

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        with self.reader(path) as image:
            if getattr(image, "is_animated", False):
                raise InputError(f"{path} is an animation. Save its frames as a TIFF stack.")
            self.mode, self.dropped = image.mode, ["further pictures within a JPEG file"] * ("mp" in image.info)
            samples: int | Palette = len(image.getbands())
            if image.mode == "P" and image.palette:
                swatch = Image.new("P", (1, 1))
                swatch.putpalette(image.palette.palette, image.palette.rawmode or "RGB")
                samples = Palette(np.array(swatch.getpalette(), np.uint8).reshape(-1, 3))
            self.describe(
                image.height, image.width, samples, "bool" if self.mode == "1" else "uint8", self.mode == "RGBA"
            )

    def decode(self) -> NDArray:
        with self.reader(self.path) as image:
            return self._values(image)

    def decode_rows(self) -> Frames:
        with self.reader(self.path) as image:
            for rows in row_runs(self.sources[0].shape[1:]):
                yield self._values(image.crop((0, rows.start, image.width, rows.stop)))

    def _values(self, image: Image.Image) -> NDArray:
        return np.asarray(image).astype(np.uint8, copy=False) if self.mode != "1" else np.asarray(image) != 0

    def options(self, info: dict[Any, Any]) -> dict[str, Any]:
        """Pillow drops whatever metadata it is not handed."""
        options = {name: info[name] for name in CARRIED if info.get(name)}
        if self.output_suffix == ".png":
            options["pnginfo"] = text = PngImagePlugin.PngInfo()
            if "xmp" in options:
                text.add(b"iTXt", b"XML:com.adobe.xmp\0\0\0\0\0" + options["xmp"])
            if info.get("comment"):
                text.add(b"tEXt", b"Comment\0" + info["comment"].replace(b"\0", b""))
        return options

    def encode(self, rows: Frames) -> Iterator[bytes]:
        with self.reader(self.path) as original, io.BytesIO() as content:
            image, top, packing = Image.new(self.mode, original.size, None), 0, self.mode.replace("1", "1;8")
            for values in rows:
                size = image.width, len(values)
                image.paste(Image.frombytes(self.mode, size, values.tobytes(), "raw", packing), (0, top))
                top += len(values)
            if self.mode == "P":
                image.putpalette(original.getpalette() or [])
            image.save(content, WRITERS.get(self.output_suffix or "", self.format), **self.options(original.info))
            yield content.getvalue()


class JpegFile(PillowFile):
    format = "JPEG"
    reader = JpegImagePlugin.JpegImageFile
    lossy = True

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        self.output_suffix = ".tif" if self.mode == "CMYK" else ".png"


class WebpFile(PillowFile):
    format = "WebP"
    reader = WebPImagePlugin.WebPImageFile

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        with path.open("rb") as stream:
            stream.seek(12)
            while not (chunk := struct.unpack("<4sI", stream.read(8)))[0].startswith((b"VP8 ", b"VP8L")):
                stream.seek(chunk[1] + chunk[1] % 2, io.SEEK_CUR)
        self.lossy = chunk[0] == b"VP8 "

    def options(self, info: dict[Any, Any]) -> dict[str, Any]:
        # Unless it is `exact`, the encoder discards the colours of transparent pixels.
        return super().options(info) | {"lossless": True, "exact": True}


class BmpFile(PillowFile):
    format = "BMP"
    reader = BmpImagePlugin.BmpImageFile

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        if self.mode == "RGBA":  # readers ignore the alpha that Pillow writes to a BMP file
            self.output_suffix = ".png"
