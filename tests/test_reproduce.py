"""The data loaders, on small files in each official layout, and the verb that runs the tables."""

import gzip
import hashlib
import json
import os
import pickle
import tarfile
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from skimage import data

from unspeck import InputError
from unspeck.cli import main, reproduce
from unspeck.papers import datasets, rae_protocol, rae_tables
from unspeck.papers.datasets import load_images
from unspeck.papers.downloads import Download

DIGITS = np.random.default_rng(0).integers(0, 256, (7, 28, 28), np.uint8)
COLOUR = np.random.default_rng(0).integers(0, 256, (12, 32, 32, 3), np.uint8)


@pytest.fixture(autouse=True)
def no_downloads(monkeypatch):
    """A loader that goes astray must fail here, and not reach for the network."""
    monkeypatch.setattr(datasets, "DOWNLOADS", {})


def write_mnist(folder, ending):
    folder.mkdir(parents=True)
    for name, pictures in (("train", DIGITS[:5]), ("t10k", DIGITS[5:])):
        content = np.array([2051, *pictures.shape], ">u4").tobytes() + pictures.tobytes()
        (folder / f"{name}-images-idx3-ubyte{ending}").write_bytes(gzip.compress(content) if ending else content)


def write_cifar(folder, parts, label_bytes):
    folder.mkdir(parents=True)
    for name, pictures in parts.items():
        rows = np.stack([np.concatenate([picture[..., c].ravel() for c in range(3)]) for picture in pictures])
        if label_bytes:
            (folder / f"{name}.bin").write_bytes(b"".join(b"\3" * label_bytes + row.tobytes() for row in rows))
        else:
            (folder / name).write_bytes(pickle.dumps({b"data": rows, b"labels": [3] * len(rows)}, protocol=3))


@pytest.mark.parametrize("ending", ["", ".gz"])
def test_mnist_in_its_official_format(tmp_path, ending):
    write_mnist(tmp_path / "MNIST" / "raw", ending)
    np.testing.assert_array_equal(np.concatenate(load_images("mnist", tmp_path, tmp_path / "none")), DIGITS)


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("name", "folder", "archive", "label_bytes"),
    [
        ("cifar10", "cifar-10-batches-bin", "cifar-10-binary", 1),
        ("cifar10", "cifar-10-batches-py", "cifar-10-python", 0),
        ("cifar100", "cifar-100-binary", "cifar-100-binary", 2),
        ("cifar100", "cifar-100-python", "cifar-100-python", 0),
    ],
)
def test_cifar_in_its_official_formats(tmp_path, name, folder, archive, label_bytes, packed):
    ten = {f"data_batch_{n + 1}": COLOUR[2 * n : 2 * n + 2] for n in range(5)} | {"test_batch": COLOUR[10:]}
    root = tmp_path / "unpacked"
    write_cifar(root / folder, ten if name == "cifar10" else {"train": COLOUR[:10], "test": COLOUR[10:]}, label_bytes)
    if packed:
        (root := tmp_path / "packed").mkdir()
        with tarfile.open(root / f"{archive}.tar.gz", "w:gz") as stream:
            stream.add(tmp_path / "unpacked" / folder, folder)
    train, test = load_images(name, root, tmp_path / "none")
    np.testing.assert_array_equal(train, COLOUR[:10])
    np.testing.assert_array_equal(test, COLOUR[10:])


def test_a_pickle_runs_no_code(tmp_path):
    class Folder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "cifar-100-python").mkdir()
    (tmp_path / "cifar-100-python" / "train").write_bytes(pickle.dumps(Folder()))
    with pytest.raises(InputError, match="mkdir"):
        load_images("cifar100", tmp_path, tmp_path)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("arrays", "message"),
    [({"x": DIGITS}, "as x_train and x_test"), ({"x_train": DIGITS / 255, "x_test": DIGITS}, "Give uint8")],
)
def test_an_unlike_npz_is_explained(tmp_path, arrays, message):
    np.savez(tmp_path / "mnist.npz", **arrays)
    with pytest.raises(InputError, match=message):
        load_images("mnist", tmp_path, tmp_path)


def test_downloads_are_checked_and_kept(tmp_path, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    write_mnist(tmp_path / "site", ".gz")
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path / "site")) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        site, files = f"http://127.0.0.1:{server.server_port}", sorted((tmp_path / "site").iterdir())
        for name, message in ((files[0].name, "wrong checksum"), ("absent.gz", "Cannot download")):
            datasets.DOWNLOADS["mnist"] = [Download(f"{site}/{name}", "0" * 64)]
            with pytest.raises(InputError, match=message):
                load_images("mnist", None, tmp_path / "kept")
            assert not list((tmp_path / "kept").iterdir())
        datasets.DOWNLOADS["mnist"] = [
            Download(f"{site}/{file.name}", hashlib.sha256(file.read_bytes()).hexdigest()) for file in files
        ]
        np.testing.assert_array_equal(load_images("mnist", None, tmp_path / "kept").test, DIGITS[5:])
        server.shutdown()
    np.testing.assert_array_equal(load_images("mnist", None, tmp_path / "kept").train, DIGITS[:5])


@pytest.fixture
def run(tmp_path):
    pictures = data.camera()[:280, :280].reshape(10, 28, 10, 28).swapaxes(1, 2).reshape(-1, 28, 28)
    np.savez(tmp_path / "mnist.npz", x_train=pictures[:80], x_test=pictures[80:])

    def invoke(*arguments):
        common = ["--data", str(tmp_path), "-o", str(tmp_path / "out"), "--dataset", "mnist"]
        return CliRunner().invoke(main.unspeck, ["reproduce", *arguments, *common], catch_exceptions=False)

    return invoke


def test_a_table_is_printed_beside_the_papers_with_a_grid(run, tmp_path, monkeypatch):
    monkeypatch.setattr(rae_protocol, "QUICK_STEPS", 8)
    result = run("rae-table1", "--quick")
    header, _, row = result.stdout.splitlines()[:3]
    assert header.count("|") == row.count("|") == 10
    assert all(figure in row for figure in ("MNIST, 10%", "(13.23)", "(18.55)", "(17.42)", "(21.57)", "(24.46)"))
    assert "NRPCA was given 80 pictures" in result.stdout
    assert np.std(Image.open(tmp_path / "out" / "rae-table1-quick.png")) > 10


def test_the_noisy_column_has_its_closed_form(run, tmp_path):
    clean = np.load(tmp_path / "mnist.npz")["x_test"] / 255
    expected = np.mean(-10 * np.log10(0.3 * (clean**2 + (1 - clean) ** 2).mean(axis=(1, 2)) / 2))
    (cell,) = json.loads(run("rae-table2", "--percent", "30", "--column", "noisy", "--json").stdout)["cells"]
    assert cell["psnr"] == pytest.approx(expected, abs=0.2)


def test_a_run_resumes_and_other_settings_are_other_cells(run, monkeypatch):
    measured = []

    def counting(column, images, **options):
        measured.append(options["percent"])
        return rae_protocol.measure(column, images, **options)

    monkeypatch.setattr(rae_tables, "measure", counting)
    run("rae-table1", "--column", "noisy", "--percent", "20")
    run("rae-table1", "--column", "noisy")
    run("rae-table2", "--column", "noisy")
    run("rae-table2", "--column", "noisy", "--percent", "40", "--seed", "1")
    assert measured == [20, 10, 30, 40, 40]


def test_choices_are_checked(run):
    assert set(reproduce.RAE_TABLES) == set(rae_tables.TABLES)
    assert "Choose from: cifar10" in run("rae-table3").stderr
    assert "has no column 'pca'" in run("rae-table1", "--column", "pca").stderr
