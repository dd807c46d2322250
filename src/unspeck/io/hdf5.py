"""HDF5. Only data that lies in the file itself is read: links, virtual and external data sets are copied unopened."""

import posixpath
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import h5py
from h5py import h5t, h5z

from unspeck.io.chunked import ChunkedSource, refuse_filters
from unspeck.io.image_file import Frames, ImageFile, Request
from unspeck.io.parts import Part, choose_parts

NUMBERS = (h5t.INTEGER, h5t.FLOAT, h5t.ENUM)  # h5py stores booleans as the last
LOSSLESS = {h5z.FILTER_DEFLATE, h5z.FILTER_SHUFFLE, h5z.FILTER_FLETCHER32, h5z.FILTER_SZIP, h5z.FILTER_LZF}


def list_parts(file: h5py.File) -> tuple[list[Part], list[str]]:
    """The file's own data sets, each once with all its names; and the names of those that lie elsewhere."""
    links: dict[str, Any] = {}
    file.visititems_links(lambda name, link: links.update({f"/{name}": link}))
    names: dict[h5py.Dataset, list[str]] = defaultdict(list)
    elsewhere = [name for name, link in links.items() if isinstance(link, h5py.ExternalLink)]
    for name, link in sorted(links.items(), key=lambda item: isinstance(item[1], h5py.SoftLink)):
        # A soft link is followed by name alone, since it may lead through an external one.
        real = posixpath.join(posixpath.dirname(name), link.path) if isinstance(link, h5py.SoftLink) else name
        if isinstance(links.get(real), h5py.HardLink) and isinstance(item := file[real], h5py.Dataset):
            (elsewhere if item.is_virtual or item.external else names[item]).append(name)
    numeric = (item for item in names if item.id.get_type().get_class() in NUMBERS)
    return [Part(names[item][0], item.shape or (), item.dtype, tuple(names[item])) for item in numeric], elsewhere


def unsafe_filters(data: h5py.Dataset) -> list[str]:
    pipeline = data.id.get_create_plist()
    filters = map(pipeline.get_filter, range(pipeline.get_nfilters()))
    return [name.decode(errors="replace") or str(code) for code, _, _, name in filters if code not in LOSSLESS]


def scale_names(data: h5py.Dataset) -> list[str]:
    """netCDF names an axis by the scale that it attaches."""
    return [posixpath.basename(axis[0].name or "") if len(axis) else "" for axis in data.dims]


class Hdf5File(ImageFile):
    format = "HDF5"
    sources: list[ChunkedSource]

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        with h5py.File(path, "r") as file:
            parts, elsewhere = list_parts(file)
            chosen, others = choose_parts(path, parts, request.parts)
            self.kept = [*others, *(f"{name} (in another file)" for name in elsewhere)]
            self.sources = [self._source(file[part.name], part, request.axes) for part in chosen]

    def _source(self, data: h5py.Dataset, part: Part, axes: str | None) -> ChunkedSource:
        refuse_filters(self.path, part.name, unsafe_filters(data))
        opener, names = partial(self._opened, part.name), [scale_names(data)]
        return ChunkedSource(self.path, part, opener, axes=axes, chunks=data.chunks, attributes=data.attrs, names=names)

    @contextmanager
    def _opened(self, name: str) -> Iterator[h5py.Dataset]:
        with h5py.File(self.path, "r") as file:
            yield file[name]

    def write(self, target: Path, frames: Frames) -> None:
        shutil.copyfile(self.path, target)
        with h5py.File(target, "r+") as file:
            for source in self.sources:
                source.fill(file[source.part], frames)

    def write_mask(self, target: Path, frames: Frames) -> None:
        with h5py.File(target, "w") as file:
            for source in self.sources:
                mask = file.create_dataset(
                    source.part, source.layout.shape, bool, chunks=source.frame_chunks, compression="gzip"
                )
                mask.attrs["axes"] = source.layout.axes
                source.fill(mask, source.with_alpha(frames))
