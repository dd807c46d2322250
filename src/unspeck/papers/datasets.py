"""MNIST (LeCun, Cortes and Burges), CIFAR-10 and CIFAR-100 (Krizhevsky), in their official formats or as npz."""

import gzip
import io
import logging
import pickle
import tarfile
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.io.image_file import reading
from unspeck.papers.downloads import Download, fetch

logger = logging.getLogger(__name__)

DOWNLOADS = {
    "mnist": [
        Download(
            "https://storage.googleapis.com/cvdf-datasets/mnist/train-images-idx3-ubyte.gz",
            "440fcabf73cc546fa21475e81ea370265605f56be210a4024d2ca8f203523609",
        ),
        Download(
            "https://storage.googleapis.com/cvdf-datasets/mnist/t10k-images-idx3-ubyte.gz",
            "8d422c7b0a1c1c79245a5bcf07fe86e33eeafee792b84584aec276f5a2dbc4e6",
        ),
    ],
    "cifar10": [
        Download(
            "https://www.cs.toronto.edu/~kriz/cifar-10-binary.tar.gz",
            "c4a38c50a1bc5f3a1c5537f2155ab9d68f9f25eb1ed8d9ddda3db29a59bca1dd",
        )
    ],
    "cifar100": [
        Download(
            "https://www.cs.toronto.edu/~kriz/cifar-100-binary.tar.gz",
            "58a81ae192c23a4be8b1804d68e518ed807d710a4eb253b1f2a199162a40d8ec",
        )
    ],
}
CIFAR_VALUES = 3 * 32 * 32


class Images(NamedTuple):
    train: NDArray[np.uint8]
    test: NDArray[np.uint8]


class CifarLayout(NamedTuple):
    archives: str
    folders: str
    label_bytes: int
    train: tuple[str, ...]
    test: str


CIFAR = {
    "cifar10": CifarLayout(
        "cifar-10-*.tar*", "cifar-10-batches-*", 1, tuple(f"data_batch_{n}" for n in range(1, 6)), "test_batch"
    ),
    "cifar100": CifarLayout("cifar-100-*.tar*", "cifar-100-*", 2, ("train",), "test"),
}


def locate(folder: Path, pattern: str, *, folders: bool = False) -> Path | None:
    """The folder itself, or something in it or up to two levels below, as other tools leave their downloads."""
    below = (path for depth in range(3) for path in sorted(folder.glob("*/" * depth + pattern)))
    own = [folder] if folder.resolve().match(pattern) else []
    return next((path for path in (*own, *below) if path.is_dir() == folders and path.exists()), None)


def read_npz(path: Path) -> Images:
    with reading(path), np.load(path) as arrays:
        if not {"x_train", "x_test"} <= set(arrays):
            raise InputError(f"{path} holds {', '.join(arrays)}. Save the pictures in it as x_train and x_test.")
        return Images(arrays["x_train"], arrays["x_test"])


def read_idx(path: Path) -> NDArray[np.uint8]:
    with reading(path):
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        magic, *shape = np.frombuffer(content, ">u4", 4)
        if magic != 2051:
            raise ValueError("it is not an IDX file of images")
        return np.frombuffer(content, np.uint8, offset=16).reshape(shape)


class ArrayUnpickler(pickle.Unpickler):
    """CIFAR's Python version is a pickle, which could run any code. This one builds arrays and nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if module.partition(".")[0] != "numpy" or name not in ("_reconstruct", "ndarray", "dtype"):
            raise pickle.UnpicklingError(f"it asks for {module}.{name}")
        return np.empty(0).__reduce__()[0] if name == "_reconstruct" else getattr(np, name)


def decode_cifar(name: str, content: bytes, label_bytes: int) -> NDArray[np.uint8]:
    if name.endswith(".bin"):
        rows = np.frombuffer(content, np.uint8).reshape(-1, label_bytes + CIFAR_VALUES)[:, label_bytes:]
    else:
        rows = ArrayUnpickler(io.BytesIO(content), encoding="bytes").load()[b"data"]
    return rows.reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1)


def read_cifar(path: Path, layout: CifarLayout) -> Images:
    """From an archive or its unpacked folder, in the binary or the Python version."""
    wanted = {f"{part}{ending}" for part in (*layout.train, layout.test) for ending in ("", ".bin")}
    with reading(path):
        if path.is_dir():
            files = {file.name: file.read_bytes() for file in path.iterdir() if file.name in wanted}
        else:
            with tarfile.open(path) as archive:
                members = ((PurePosixPath(member.name).name, archive.extractfile(member)) for member in archive)
                files = {name: stream.read() for name, stream in members if stream and name in wanted}
        parts = {name.removesuffix(".bin"): decode_cifar(name, files[name], layout.label_bytes) for name in files}
    if missing := [part for part in (*layout.train, layout.test) if part not in parts]:
        raise InputError(f"{path} lacks {missing[0]}. Download or unpack it again.")
    return Images(np.concatenate([parts[part] for part in layout.train]), parts[layout.test])


def find(name: str, folder: Path) -> Images | None:
    if path := locate(folder, f"{name}.npz"):
        return read_npz(path)
    if name == "mnist":
        train, test = (locate(folder, f"{part}-images?idx3-ubyte*") for part in ("train", "t10k"))
        return Images(read_idx(train), read_idx(test)) if train and test else None
    layout = CIFAR[name]
    path = locate(folder, layout.folders, folders=True) or locate(folder, layout.archives)
    return read_cifar(path, layout) if path else None


def load_images(name: str, data: Path | None, downloads: Path) -> Images:
    """From `data` if it is there, and otherwise from `downloads`, into which it is fetched once."""
    if data is not None and not data.is_dir():
        raise InputError(f"There is no folder {data}. Give --data the folder that holds the data sets.")
    images = (data and find(name, data)) or find(name, downloads)
    if not images:
        for download in DOWNLOADS[name]:
            if not (downloads / download.url.rpartition("/")[2]).exists():
                logger.warning("Found no %s in %s. Downloading %s", name, data or downloads, download.url)
                fetch(download, downloads)
        return load_images(name, None, downloads)
    shape = (28, 28) if name == "mnist" else (32, 32, 3)
    for part in images:
        if part.dtype != np.uint8 or part.shape[1:] != shape or not len(part):
            raise InputError(
                f"The {name} pictures in {data or downloads} are {part.dtype} of shape {part.shape}. "
                f"Give uint8 of shape (n, {', '.join(map(str, shape))})."
            )
    return Images(*map(np.ascontiguousarray, images))
