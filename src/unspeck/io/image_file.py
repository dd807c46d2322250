"""What every format provides."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, ClassVar

from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.source import Source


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


class ImageFile(ABC):
    """A file's stacks of frames, and the metadata to write it again. Opening one reads only headers."""

    format: ClassVar[str]
    sources: Sequence[Source]

    def __init__(self, path: Path) -> None:
        self.path = path

    @abstractmethod
    def write(self, stream: BinaryIO, frames: Iterator[NDArray]) -> None:
        """Write a file like this one from `frames`: each (height, width, channels), source after source."""

    @abstractmethod
    def write_mask(self, stream: BinaryIO, frames: Iterator[NDArray]) -> None:
        """The same for boolean frames, which have no alpha."""
