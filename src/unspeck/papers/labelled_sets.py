"""Labelled grey pictures for recognition.

COIL-100 is by Nene, Nayar and Murase; CMU PIE by Sim, Baker and Bsat; ALOI by Geusebroek, Burghouts and Smeulders;
and the extended Yale B by Georghiades et al. and Lee et al. Some need a licence, so none is downloaded.
"""

import re
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image
from scipy.io import loadmat

from unspeck.data.errors import InputError
from unspeck.io.image_file import reading
from unspeck.papers.datasets import locate

MNIST_PICTURES = 10_000


class Labelled(NamedTuple):
    images: NDArray[np.uint8]
    labels: NDArray
    views: NDArray  # the camera, where there are several

    def subset(self, chosen: NDArray) -> "Labelled":
        return Labelled(*(part[chosen] for part in self))


class Layout(NamedTuple):
    """How a publisher names its files. `pattern` finds the label, and perhaps the view, at the end of a path."""

    pattern: str
    size: tuple[int, int]
    example: str


LAYOUTS = {
    "coil100": Layout(r"/obj(?P<label>\d+)__\d+\.(png|ppm)", (32, 32), "coil-100/obj1__0.png"),
    # Pictures 2 to 22 are those with a flash.
    "pie": Layout(
        r"/(?P<label>\d{5})/illum/(?P<view>\d\d)_(0[2-9]|1\d|2[0-2])\.(ppm|pgm|png|jpg)",
        (64, 64),
        "04000/illum/27_02.ppm",
    ),
    # The paper takes the first 300 objects.
    "aloi": Layout(r"/(?P<label>[12]?\d?\d|300)/(?P=label)_r\d+\.png", (36, 48), "grey4/1/1_r0.png"),
}


def read_grey(path: Path, size: tuple[int, int]) -> NDArray[np.uint8]:
    with reading(path), Image.open(path) as picture:
        if picture.mode not in ("L", "RGB", "RGBA", "P"):
            raise InputError(f"{path} is not an 8-bit picture, as its publisher's are. Download it again.")
        return np.asarray(picture.convert("L").resize(size[::-1], Image.Resampling.BOX))


def read_folder(folder: Path, layout: Layout) -> Labelled | None:
    matches = ((path, re.search(layout.pattern + "$", path.as_posix(), re.I)) for path in folder.absolute().rglob("*"))
    found = sorted(
        (int(match["label"]), int(match.groupdict().get("view", 0)), path) for path, match in matches if match
    )
    if not found:
        return None
    if len({(label, path.stem) for label, _, path in found}) < len(found):
        raise InputError(f"{folder} holds several copies of pictures like {layout.example}. Give a folder with one.")
    labels, views, paths = zip(*found, strict=True)
    return Labelled(np.stack([read_grey(path, layout.size) for path in paths]), np.array(labels), np.array(views))


def checked(path: Path, images: NDArray, labels: NDArray, views: NDArray | None = None) -> Labelled:
    if images.dtype != np.uint8 or images.ndim != 3 or labels.shape != images.shape[:1]:
        raise InputError(f"{path} must hold uint8 pictures as (n, height, width), and n labels. Save it again so.")
    return Labelled(images, labels, np.zeros(len(labels), int) if views is None else views)


def read_npz(path: Path) -> Labelled:
    with reading(path), np.load(path) as arrays:
        if {"x_train", "y_train"} <= set(arrays):
            return checked(path, arrays["x_train"][:MNIST_PICTURES], arrays["y_train"][:MNIST_PICTURES])
        if not {"x", "y"} <= set(arrays):
            raise InputError(f"{path} holds {', '.join(arrays)}. Save the pictures in it as x, and the labels as y.")
        return checked(path, arrays["x"], arrays["y"], arrays.get("view"))


def read_mat(path: Path) -> Labelled:
    """Deng Cai's form: square pictures in MATLAB's order as `fea`, and labels as `gnd`."""
    with reading(path):
        arrays = loadmat(path)
        rows, labels = arrays["fea"], arrays["gnd"].ravel()
        rows = rows if len(rows) == len(labels) else rows.T
        side = round(rows.shape[1] ** 0.5)
        return checked(path, rows.reshape(-1, side, side).transpose(0, 2, 1).copy(), labels)


def load_labelled(name: str, folder: Path) -> Labelled | None:
    """From `name`.npz, or else as its publisher lays it out, anywhere below `folder`."""
    readers: dict[str, Callable[[Path], Labelled]] = {f"{name}.npz": read_npz}
    readers |= {"PIE.mat": read_mat} if name == "pie-frontal" else {}
    for file, read in readers.items():
        if path := locate(folder, file):
            return read(path)
    return read_folder(folder, LAYOUTS[name]) if name in LAYOUTS else None


def where_to_put(name: str) -> str:
    other = f"files like {LAYOUTS[name].example}" if name in LAYOUTS else "PIE.mat" if name == "pie-frontal" else None
    return f"{name}.npz" + (f", or {other}" if other else "")
