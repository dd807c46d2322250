"""Exported graphs, run by onnxruntime beside the models that they came from."""

import copy
import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import torch
from click.testing import CliRunner
from skimage import data

import unspeck
from unspeck.baselines import RDA
from unspeck.cli.main import unspeck as command
from unspeck.corruption import random_values, salt_and_pepper, spots
from unspeck.learning.flow import spans, while_any
from unspeck.learning.marks import marks_of
from unspeck.models.export.recording import record

STORED = Path(__file__).parent / "stored"
SIZES = [(37, 23), (1, 45), (19, 1), (1, 1), (2, 2)]
TINY = {"max_iter": 30, "batch_size": 128, "width": 16, "depth": 1}


def stored(name):
    return unspeck.load(STORED / f"format-1-{name}.safetensors")


def runner(content):
    onnx.checker.check_model(content, full_check=True)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(content, options)
    names = [output.name for output in session.get_outputs()]
    return lambda images, **more: dict(zip(names, session.run(None, {"images": images, **more}), strict=True))


@pytest.fixture
def exported(tmp_path):
    def export(model):
        unspeck.export_onnx(model, tmp_path / "m.onnx", overwrite=True)
        return runner((tmp_path / "m.onnx").read_bytes())

    return export


def compare(run, model, images, **more):
    """Return the mask, once the graph is seen to clean as the model does."""
    got, wanted = run(images, **more), model.repair([images])[0]
    assert (got["cleaned"].dtype, got["cleaned"].shape) == (images.dtype, images.shape)
    assert got["cleaned"][~got["mask"]].tobytes() == images[~got["mask"]].tobytes()
    # Rounding can tip a verdict that is on the edge, and so move its neighbours.
    assert np.mean(~np.isclose(got["score"], wanted.score, rtol=0, atol=1e-3)) < 0.002
    assert np.sum(got["mask"] != wanted.mask) <= wanted.mask.sum() // 200
    close = np.isclose(got["cleaned"], wanted.data, rtol=1e-3, atol=1e-4, equal_nan=True)
    assert np.sum(~close) <= wanted.mask.sum() // 100
    return got["mask"]


def at_every_size(run, model, images):
    assert compare(run, model, images).any()
    for height, width in SIZES:
        compare(run, model, images[-1:, :height, :width])


def test_the_default_cleaner_on_grey_pictures(exported, grey, grey_model):
    run = exported(grey_model)
    at_every_size(run, grey_model, grey[1][..., None])
    assert not compare(run, grey_model, np.full((2, 9, 8, 1), 100, np.uint8)).any()
    # Enough doubtful pixels for several batches in each turn.
    compare(run, grey_model, salt_and_pepper(data.camera()[None, :401, :299, None], 0.2, random_state=1))


def test_the_default_cleaner_on_colour_pictures(exported, colour, colour_model):
    at_every_size(exported(colour_model), colour_model, colour[1])


@pytest.mark.parametrize("haloed", [False, True])
def test_clustered_hits_among_stars_and_lines(exported, haloed):
    rng, (rows, columns) = np.random.default_rng(0), np.indices((45, 70))
    stars = sum(3000 * np.exp(-((rows - y) ** 2 + (columns - x) ** 2) / 2.5) for y, x in rng.uniform(0, 45, (6, 2)))
    clean = rng.normal(2000 + stars, 20, (4, 45, 70))
    clean[:, 30, 10:40] += 900
    clean[:, 36, 50:60] += 900
    hits = spots(np.zeros(clean.shape), 0.01, heights=(300, 9000), random_state=0)
    images = (clean + hits + 0.4 * np.roll(hits, 1, 2)).astype(np.uint16)[..., None]
    model = unspeck.MixtureAutoencoder(**TINY, temporal=False).fit(images)
    model.mixture_.law.set_crowding(torch.tensor([0, 0.3, 0.3, 0.3]))
    model.mixture_.law.haloed = haloed
    at_every_size(exported(model), model, images)


@pytest.mark.parametrize("settings", [{}, {"fill_missing": True, "threshold": 0.9, "polarity": "bright"}])
def test_floats_with_missing_values(exported, grey, settings):
    images = (random_values(grey[0][:, :40, :50, None], 0.1, random_state=0) / 255 - 7).astype(np.float32)
    images[0, 5:15, 8:20], images[0, 9, 12], images[1, 3, 3], images[2] = np.nan, -6.5, np.inf, np.nan
    model = unspeck.MixtureAutoencoder(**TINY, **settings).fit(images)
    run = exported(model)
    at_every_size(run, model, images)
    assert np.isfinite(run(images)["cleaned"]).all() == model.fill_missing


def test_a_mosaic_with_guides_and_a_learnt_map(exported):
    model, images = stored("detector"), np.load(STORED / "format-1-detector.npz")["given"][..., None]
    run = exported(model.set_params(occlusions=False))
    assert model.bayer_
    assert model.temporal_
    at_every_size(run, model, images)
    assert run(images)["score"][:, model.defects_ > 0].min() == 1
    # Where its defects do not show, the map is only doubted.
    assert not compare(run, model, np.full_like(images, 90)).any()


def test_a_given_map_is_applied_and_fixes_the_size(exported, grey, grey_model):
    defects = np.zeros((96, 120), np.uint8)
    defects[10:13, 20:24], defects[50, 60] = 1, 128
    model = copy.copy(grey_model).set_params(defects=defects)
    run = exported(model)
    assert compare(run, model, grey[1][..., None])[:, 10:13, 20:24].all()
    with pytest.raises(Exception, match="invalid dimensions"):
        run(grey[1][:, :50, :, None])


def test_dead_lines_go_once_they_are_marked(exported, grey, grey_model):
    images = grey[0][..., None].copy()
    images[:, :, 40:42] = 3
    marks = marks_of(images, None, False, None)
    assert marks[:, :, 40:42].any()
    run = exported(grey_model)
    assert compare(run, grey_model, images, marks=marks)[marks == 255].all()
    assert run(images, marks=np.uint8(images[:1] == 3))["mask"][:, :, 40:42].all()


@pytest.mark.parametrize("name", ["rae", "rae-16", "rda", "rae-cha"])
def test_autoencoders(exported, name):
    model, images = stored(name), np.load(STORED / "format-1-methods.npz")["given"][..., None]
    run = exported(model)
    larger = [np.tile(images, (1, 7, 9, 1))[:2, :height, :width] for height, width in SIZES]
    for batch in [images, images[:1], *(larger if model.frame_shape_ is None else [])]:
        compare(run, model, batch)
        np.testing.assert_allclose(run(batch)["reconstruction"], model.reconstruct(batch), atol=1e-3)


def test_a_convolutional_autoencoder_on_colour_floats(exported, colour):
    images = colour[1].astype(np.float32)
    images[0, 4, 5] = np.nan
    model = RDA(network="convolutional", sparsity="l2,1", width=4, n_rounds=2, max_iter=20, fill_missing=True)
    at_every_size(exported(model.fit(images)), model, images)


def test_rows(exported):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 2)) @ rng.normal(size=(2, 9)) + 30 * (rng.random((200, 9)) < 0.03)
    model = unspeck.RobustAutoencoder(max_iter=30, polarity="bright").fit(rows)
    assert compare(exported(model), model, rows[:, None, :, None]).any()


@pytest.mark.parametrize("name", ["dre", "dae", "latlrr", "lrcs", "srrs"])
def test_encoders(exported, name):
    model, images = stored(name), np.load(STORED / "format-1-methods.npz")["given"][..., None]
    run = exported(model)
    for batch in (images, images[:1]):
        np.testing.assert_allclose(run(batch)["features"], model.transform(batch), atol=1e-5)


def test_the_deep_robust_encoder_refills_its_inputs(exported):
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 40)) + rng.normal(0, 0.1, (200, 40))
    rows += 20 * (rng.random(rows.shape) < 0.05)
    rows[0, 0] = np.nan
    model = unspeck.DeepRobustEncoder(n_components=4, max_iter=1, tol=1, n_steps=2).fit(rows)
    assert model.subspace_
    features = exported(model)(rows[:, None, :, None])["features"]
    np.testing.assert_allclose(features, model.transform(rows), atol=1e-4)


@pytest.mark.parametrize("both", [False, True])
def test_the_contrastive_encoder_takes_any_size(exported, grey, both):
    fresh = unspeck.ContrastiveEncoder(max_iter=2, cleaning_steps=2, width=2, n_components=3, resolution=8)
    model = fresh.fit(grey[1]) if both else stored("contrastive")
    model.flip_ = model.even_lighting_ = both
    run = exported(model)
    for height, width in [(6, 5), (37, 23), (1, 45)]:
        batch = grey[1][:, :height, :width, None]
        np.testing.assert_allclose(run(batch)["features"], model.transform(batch), atol=1e-3)


def test_writes_through_views_and_in_loops_are_recorded():
    def scramble(x):
        x = x.clone()
        row, corner, before = x[-1], x.T[1:, ::2], x * 1
        row += 100
        corner *= row.sum()
        x[x > 3000] = -1
        x[-2:, [0, 2]] = before[:2, 1:]
        flags = x > 50
        for _ in while_any(flags):
            for span in spans(x.shape[0], 2):
                x[span] -= 40 * flags[span]
            flags &= x > 50
        return {"x": x + row}

    run = runner(record(scramble, "test", "float32", ("batch", 3)).SerializeToString())
    for count in (2, 7, 30):
        x = np.random.default_rng(count).integers(20, size=(count, 3)).astype(np.float32)
        np.testing.assert_array_equal(run(x)["x"], scramble(torch.from_numpy(x))["x"])


@pytest.mark.parametrize("function", [lambda x: x if x.any() else -x, lambda x: x[: len(x) // 2], lambda x: x.svd()])
def test_what_depends_on_the_data_is_never_frozen(function):
    with pytest.raises((TypeError, NotImplementedError), match="record"):
        record(lambda x: {"y": function(x)}, "test", "float32", ("batch", 3))


def test_the_command_writes_one_quiet_file(model_file, grey, grey_model, tmp_path):
    path = tmp_path / "out" / "m.onnx"
    arguments = ["export", model_file, "-o", path, "--json", "--set", "threshold=0.99"]
    done = subprocess.run([sys.executable, "-m", "unspeck", *arguments], capture_output=True, check=True)
    facts = json.loads(done.stdout)
    assert not done.stderr
    assert facts["inputs"]["images"] == {"dtype": "uint8", "shape": ["batch", "height", "width", 1], "optional": False}
    assert list(facts["outputs"]) == ["cleaned", "mask", "score"]
    assert "dead lines" in facts["limits"][0]
    assert list(path.parent.iterdir()) == [path]
    assert b".py" not in path.read_bytes()
    compare(runner(path.read_bytes()), copy.copy(grey_model).set_params(threshold=0.99), grey[1][..., None])


def test_the_command_loses_nothing(tmp_path):
    def export(output, *more):
        return CliRunner().invoke(command, ["export", str(model), "-o", str(output), *more], catch_exceptions=False)

    model, output = Path(shutil.copy(STORED / "format-1-dae.safetensors", tmp_path / "model.onnx")), tmp_path / "m.onnx"
    output.write_text("mine")
    assert "already exists" in export(output).stderr
    assert output.read_text() == "mine"
    assert "one of the inputs" in export(model, "--overwrite").stderr
    assert "End its name in .onnx" in export(tmp_path / "other.safetensors").stderr
    assert "Output features: float64 (batch, 3)" in export(output, "--overwrite").stdout
    assert model.read_bytes() == (STORED / "format-1-dae.safetensors").read_bytes()


@pytest.mark.parametrize("name", ["rpca", "nrpca", "lrr", "dlrd", "table", "detector"])
def test_what_has_no_graph_is_refused(name, tmp_path):
    with pytest.raises(unspeck.InputError, match="cannot be exported"):
        unspeck.export_onnx(stored(name), tmp_path / "m.onnx")
    assert not list(tmp_path.iterdir())


def test_other_mistakes_are_explained(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="not fitted"):
        unspeck.export_onnx(unspeck.MixtureAutoencoder(), tmp_path / "m.onnx")
    with pytest.raises(unspeck.InputError, match="fitted with bayer"):
        unspeck.export_onnx(stored("detector").set_params(bayer=False, occlusions=False), tmp_path / "m.onnx")
    monkeypatch.setattr("unspeck.models.export.graph.LARGEST_WEIGHTS", 100)
    with pytest.raises(unspeck.InputError, match="limit of an ONNX file"):
        unspeck.export_onnx(stored("dae"), tmp_path / "m.onnx")
    monkeypatch.setitem(sys.modules, "onnx", None)
    with pytest.raises(unspeck.InputError, match=r"pip install 'unspeck\[onnx\]'"):
        unspeck.export_onnx(stored("dae"), tmp_path / "m.onnx")
