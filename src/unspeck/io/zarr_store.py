"""Zarr, versions 2 and 3, in a local folder."""

import base64
import os
import shutil
import warnings
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import zarr
from zarr.storage import LocalStore

from unspeck.data.errors import InputError
from unspeck.io.chunked import ChunkedSource, refuse_filters
from unspeck.io.image_file import Frames, ImageFile, Request
from unspeck.io.parts import Part, choose_parts

# Others may alter values, and `pickle` would run code from the store.
LOSSLESS = {
    *("blosc", "bz2", "gzip", "lz4", "lzma", "zlib", "zstd", "bytes", "shuffle", "transpose", "sharding_indexed"),
    *("adler32", "crc32", "crc32c", "fletcher32"),
}


def codec_names(entry: Any) -> Iterator[str]:
    """The codecs in a part of an array's metadata, those within shards included."""
    if isinstance(entry, list | tuple):
        for item in entry:
            yield from codec_names(item)
    elif isinstance(entry, dict):
        if name := entry.get("id", entry.get("name")):
            yield name.removeprefix("numcodecs.")
        yield from codec_names(list(entry.values()))


def contents(root: Path) -> Iterator[Path]:
    """Every file. Writing to the copy of a link would change whatever it leads to."""
    for folder, folders, names in os.walk(root):
        for name in (*folders, *names):
            path = Path(folder, name)
            if path.is_symlink() or not (path.is_file() or path.is_dir()):
                raise InputError(f"{root} holds the link or special file {path}. Copy the store with `cp -rL`.")
        yield from (Path(folder, name) for name in names)


def open_node(root: Path, name: str = "", mode: Any = "r") -> Any:
    store = LocalStore(root, read_only=mode == "r")
    return zarr.open(store, mode=mode, path=name.strip("/"))


def multiscale_names(attributes: Any) -> list[list[str]]:
    """OME-Zarr names the axes on the group above the array."""
    scales = attributes.get("ome", attributes).get("multiscales", [])
    return [[axis["name"] if isinstance(axis, dict) else axis for axis in scale.get("axes", [])] for scale in scales]


def attributes_of(array: zarr.Array) -> dict[str, Any]:
    """xarray keeps `_FillValue` as the array's own in version 2, and a float one as text in version 3."""
    attributes: dict[str, Any] = dict(array.attrs)
    if "_ARRAY_DIMENSIONS" in attributes and array.fill_value:  # other writers leave it at 0
        attributes.setdefault("_FillValue", array.fill_value)
    if isinstance(text := attributes.get("_FillValue"), str):
        with suppress(ValueError):
            attributes["_FillValue"] = np.frombuffer(base64.b64decode(text), "<f8")
    return attributes


class ZarrFile(ImageFile):
    format = "zarr"
    sources: list[ChunkedSource]

    def __init__(self, path: Path, request: Request) -> None:
        super().__init__(path, request)
        markers = (file.parent for file in contents(path) if file.name in (".zarray", "zarr.json"))
        names = sorted({"/" + "/".join(folder.relative_to(path).parts) for folder in markers})
        with warnings.catch_warnings(action="ignore"):  # on how portable the codecs are
            arrays = {name: node for name in names if isinstance(node := open_node(path, name), zarr.Array)}
        parts = [Part(name, array.shape, array.dtype) for name, array in arrays.items()]
        chosen, self.kept = choose_parts(path, parts, request.parts)
        self.sources = [self._source(arrays[part.name], part, request.axes) for part in chosen]

    def _source(self, array: zarr.Array, part: Part, axes: str | None) -> ChunkedSource:
        facts: dict[str, Any] = dict(array.metadata.to_dict())
        codecs = codec_names([facts.get(key) for key in ("codecs", "compressor", "filters")])
        refuse_filters(self.path, part.name, [name for name in codecs if name not in LOSSLESS])
        names = [facts.get("dimension_names") or ()]
        if part.name != "/":
            names += multiscale_names(open_node(self.path, part.name.rpartition("/")[0]).attrs)
        opener, chunks, attributes = partial(nullcontext, array), array.shards or array.chunks, attributes_of(array)
        return ChunkedSource(self.path, part, opener, axes=axes, chunks=chunks, attributes=attributes, names=names)

    def write(self, target: Path, frames: Frames) -> None:
        for file in contents(self.path):
            (copy := target / file.relative_to(self.path)).parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)
        for source in self.sources:
            source.fill(open_node(target, source.part, "r+"), frames)

    def write_mask(self, target: Path, frames: Frames) -> None:
        for source in self.sources:
            mask = zarr.create_array(
                LocalStore(target),
                name=source.part.strip("/") or None,
                shape=source.layout.shape,
                dtype=bool,
                chunks=source.frame_chunks,
                attributes={"axes": source.layout.axes},
            )
            source.fill(mask, source.with_alpha(frames))
