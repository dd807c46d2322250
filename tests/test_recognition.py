"""The Deep Robust Encoder paper's protocol, on small folders in each publisher's layout."""

import json

import numpy as np
import pytest
from click.testing import CliRunner
from PIL import Image
from scipy.io import savemat

from unspeck import InputError
from unspeck.cli import main, reproduce
from unspeck.papers import dre_presentation, dre_tables
from unspeck.papers.labelled_sets import Labelled, load_labelled
from unspeck.papers.recognisers import COLUMNS


def write(root, levels, size=(128, 128)):
    for name, level in levels.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", size, (level,) * 3).save(root / name)


def test_coil_as_published(tmp_path):
    write(tmp_path / "coil-100", {"obj10__5.png": 30, "obj2__355.png": 20, "obj1__0.ppm": 10, "other.png": 0})
    data = load_labelled("coil100", tmp_path)
    np.testing.assert_array_equal(data.images, np.full((32, 32, 3), [10, 20, 30]).T)
    assert list(data.labels) == [1, 2, 10]
    write(tmp_path / "copy", {"obj10__5.png": 30})
    with pytest.raises(InputError, match="several copies"):
        load_labelled("coil100", tmp_path)


def test_aloi_as_published(tmp_path):
    write(
        tmp_path / "grey4",
        {f"{n}/{n}_{view}.png": 9 for n in (7, 300, 301) for view in ("r0", "r355", "l1c1")},
        (192, 144),
    )
    data = load_labelled("aloi", tmp_path)
    assert (data.images.shape, list(data.labels)) == ((4, 36, 48), [7, 7, 300, 300])


def test_pie_as_published(tmp_path):
    names = [
        f"0400{who}/illum/{camera:02}_{flash:02}.ppm" for who in (0, 1) for camera in (2, 14, 27) for flash in range(24)
    ]
    write(tmp_path, dict.fromkeys([*names, "04000/lights/27_05.ppm"], 9), (64, 48))
    whole = load_labelled("pie", tmp_path)
    data = dre_tables.select(whole, dre_tables.PIE[0], None)
    assert (data.images.shape, set(data.views)) == ((2 * 2 * 21, 64, 64), {2, 14})
    train = data.subset(dre_tables.training_mask(data, 15, np.random.default_rng(0)))
    assert list(np.unique(100 * train.labels + train.views, return_counts=True)[1]) == [15] * 4
    with pytest.raises(InputError, match="needs camera 5"):
        dre_tables.select(whole, dre_tables.PIE[3], None)


def test_frontal_pie_in_matlab_order(tmp_path):
    faces = np.random.default_rng(0).integers(0, 256, (3, 4, 4), np.uint8)
    savemat(tmp_path / "PIE.mat", {"fea": [face.ravel("F") for face in faces], "gnd": [[1], [1], [2]]})
    np.testing.assert_array_equal(load_labelled("pie-frontal", tmp_path).images, faces)


def test_corruption_whitens_an_exact_number_of_pixels():
    noisy = dre_tables.whiten_pixels(np.zeros((20, 32, 32), np.uint8), 10, np.random.default_rng(0))
    np.testing.assert_array_equal((noisy == 255).sum(axis=(1, 2)), 102)
    assert noisy.dtype == np.uint8
    assert noisy.any(axis=0).mean() > 0.8


@pytest.fixture(scope="module")
def objects():
    rng, y = np.random.default_rng(0), np.arange(3).repeat(14)
    looks = rng.integers(20, 200, (3, 3, 3)).repeat(4, axis=1).repeat(4, axis=2)
    return Labelled((looks[y] + rng.integers(0, 20, (42, 12, 12))).astype(np.uint8), y, np.zeros(42, int))


@pytest.mark.parametrize("column", sorted(COLUMNS.keys() - {"dre-literal", "contrastive-u"}))
def test_every_method_recognises_plainly_different_objects(column, objects, monkeypatch):
    monkeypatch.setattr(dre_tables, "QUICK_SETTINGS", dict.fromkeys(dre_tables.QUICK_SETTINGS, 20))
    assert dre_tables.measure(dre_tables.Cell(dre_tables.COIL[0], 10, column), objects, 0, 0, True)["accuracy"] > 90


@pytest.fixture
def run(objects, tmp_path):
    np.savez(tmp_path / "coil100.npz", x=objects.images, y=objects.labels)
    common = ["--data", str(tmp_path), "-o", str(tmp_path / "out")]
    return lambda *given: CliRunner().invoke(main.unspeck, ["reproduce", *given, *common], catch_exceptions=False)


def test_a_plot_has_mean_and_spread_and_more_splits_reuse_the_first(run, tmp_path):
    def cell(splits):
        chosen = ("--column", "pca", "--percent", "50", "--splits", splits, "--json")
        return json.loads(run("dre-corruption", *chosen).stdout)["cells"][0]

    first, more = cell("1"), cell("3")
    assert more["accuracies"][:1] == first["accuracies"]
    assert len(list((tmp_path / "out" / "cells").iterdir())) == 3
    assert more["deviation"] == pytest.approx(np.std(more["accuracies"], ddof=1))
    assert np.std(Image.open(tmp_path / "out" / "dre-corruption.png")) > 10


def test_missing_data_is_named_and_the_rest_goes_on(run):
    assert "04000/illum/27_02.ppm" in run("dre-table3").stderr
    assert "| Median filter, then PCA | 100.0 |" in run("dre-table1", "--column", "median-pca", "--quick").stdout


def test_the_command_offers_every_table_and_each_has_the_median_filter():
    assert set(dre_tables.TABLES) == {*reproduce.DRE_TABLES, *reproduce.DRE_PLOTS}
    assert set(dre_presentation.PLOTS) == set(reproduce.DRE_PLOTS)
    assert all("median-pca" in {cell.column for cell in cells} for cells in dre_tables.TABLES.values())
