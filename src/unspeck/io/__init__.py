"""Picture files as sources of frames."""

from unspeck.io.discovery import Collection, find_images, open_image
from unspeck.io.image_file import ImageFile

__all__ = ["Collection", "ImageFile", "find_images", "open_image"]
