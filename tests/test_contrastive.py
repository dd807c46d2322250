"""Our own encoder: its loss, its views, and what it learns."""

import numpy as np
import pytest
import torch
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.neighbors import KNeighborsClassifier

from unspeck import ContrastiveEncoder
from unspeck.corruption import salt_and_pepper
from unspeck.learning.contrast import Augmentation, contrastive_loss, mutual_neighbours, resemble_mirror_images, warp
from unspeck.learning.lighting import even_out, is_unevenly_lit
from unspeck.maths.readout import readout

STILL = Augmentation(rotation=0, zoom=0, shift=0, flip=False)


def test_the_loss_is_khoslas_equation_2():
    z = torch.nn.functional.normalize(torch.randn(8, 4, generator=torch.Generator().manual_seed(0))).numpy()
    groups, terms = np.array([0, 1, 1, 2] * 2), []
    for i in range(8):
        total = sum(np.exp(z[i] @ z[a] / 0.2) for a in range(8) if a != i)
        positives = [p for p in range(8) if p != i and groups[p] == groups[i]]
        terms.append(-np.mean([np.log(np.exp(z[i] @ z[p] / 0.2) / total) for p in positives]))
    assert contrastive_loss(torch.tensor(z), torch.tensor(groups), 0.2).item() == pytest.approx(np.mean(terms), 1e-5)


def test_views_change_only_as_allowed():
    generator = torch.Generator().manual_seed(0)
    pictures = torch.rand(40, 2, 6, 10, generator=generator)
    torch.testing.assert_close(warp(pictures, STILL, generator), pictures, atol=1e-5, rtol=0)
    views = warp(pictures, STILL._replace(flip=True), generator)
    same, mirrored = ((views - other).abs().amax((1, 2, 3)) < 1e-5 for other in (pictures, pictures.flip(3)))
    assert (same ^ mirrored).all()
    assert 10 < mirrored.sum() < 30


def test_rotation_keeps_a_disc_round_in_an_oblong_picture():
    disc = torch.from_numpy(np.hypot(*np.ogrid[-15.5:16, -31.5:32]) < 10).float().expand(8, 1, 32, 64)
    views = warp(disc, STILL._replace(rotation=180), torch.Generator().manual_seed(0))
    assert (views - disc).abs().mean() < 0.015


@pytest.mark.parametrize("known", [0, 0.3, 1])
def test_it_tells_corrupted_gratings_apart_wherever_they_lie(known):
    rng = np.random.default_rng(0)
    y, (rows, columns) = np.arange(240) % 4, np.mgrid[:16, :16]
    waves = np.stack([rows * 0.5, columns * 0.5, rows * 1.3, columns * 1.3])[y] + rng.uniform(0, 7, (240, 1, 1))
    X = salt_and_pepper((128 + 40 * np.sin(waves)).astype(np.uint8), 0.15, random_state=0)
    model = ContrastiveEncoder(supervised=known > 0, max_iter=60, cleaning_steps=40, width=8, batch_size=32)
    features = model.fit(X[:120], np.where(rng.random(120) < known, y[:120], -1)).transform(X)

    def accuracy(rows):
        return KNeighborsClassifier(1).fit(rows[:12], y[:12]).score(rows[120:], y[120:])

    np.testing.assert_allclose(np.linalg.norm(features, axis=1), 1, atol=1e-5)
    assert accuracy(features) > (0.95 if known else 0.8) > 0.7 > accuracy(X.reshape(240, -1))


def test_pictures_may_differ_in_size():
    pictures = [np.random.default_rng(size).random((size, 2 * size, 3)) for size in (9, 12, 40)]
    model = ContrastiveEncoder(max_iter=2, cleaning_steps=2, width=4, n_components=5).fit(pictures)
    assert model.working_size_ == (12, 24)
    assert model.transform(pictures).shape == (3, 5)


def test_uneven_lighting_is_noticed_and_divided_out():
    rng, across = np.random.default_rng(0), np.linspace(-1, 1, 16)
    things, y = rng.uniform(0.5, 1, (5, 16, 16)), np.arange(60) % 5
    lit = things[y] * np.exp(rng.uniform(-2.5, 2.5, (60, 1, 1)) * across)
    dots = (np.abs(across - rng.uniform(-1, 1, (60, 1, 1))) < 0.1) * things[y]
    uneven = [is_unevenly_lit(torch.tensor(X[:, None], dtype=torch.float32)) for X in (lit, things[y], dots)]
    assert uneven == [True, False, False]
    assert (y[mutual_neighbours(even_out(torch.tensor(lit[:, None])))] == y[:, None]).all()


def test_flips_are_chosen_for_nearly_symmetric_things_and_not_for_digits():
    digits = torch.tensor(load_digits().images[:600, None])
    assert not resemble_mirror_images(digits)
    assert resemble_mirror_images(digits + 0.5 * digits.flip(3))


def test_mirror_images_get_the_same_features_if_flips_are_allowed():
    X = np.random.default_rng(0).integers(100, 110, (8, 8, 8)).astype(np.uint8)
    model = ContrastiveEncoder(flip=True, max_iter=2, cleaning_steps=2, width=4).fit(X)
    pictures = torch.from_numpy(X[:, None] - np.float32(105))
    np.testing.assert_allclose(*(model.embedder_.embed(p, True) for p in (pictures, pictures.flip(3))), atol=1e-5)


def test_a_view_is_blanked_in_one_square():
    views = warp(torch.ones(50, 1, 20, 20), STILL._replace(erase=0.4), torch.Generator().manual_seed(0))[:, 0] == 0
    heights, widths = views.any(2).sum(1), views.any(1).sum(1)
    assert torch.equal(views.sum((1, 2)), heights * widths)
    assert heights.max() == widths.max() == 8


def test_shear_tilts_rows_and_leaves_columns():
    generator, ramp = torch.Generator().manual_seed(0), torch.arange(12.0).expand(20, 1, 12, 12)
    torch.testing.assert_close(warp(ramp, STILL._replace(shear=0.3), generator), ramp)
    rises = warp(ramp.mT, STILL._replace(shear=0.3), generator)[:, 0, 6].diff().abs()
    assert 0.2 < rises.max() <= 0.3


@pytest.fixture
def measurements():
    rng, y = np.random.default_rng(0), np.arange(200) % 5
    H = rng.normal(size=(200, 8)) @ rng.normal(size=(8, 8)) + rng.normal(size=(5, 8))[y]
    return H - H.mean(axis=0), y


@pytest.mark.parametrize("labels", [np.full(200, -1), np.arange(200)], ids=["no labels", "no classmates"])
def test_the_readout_without_classes_is_partly_whitened_pca(measurements, labels):
    H = measurements[0]
    scores = PCA().fit_transform(H)
    expected = (scores / np.sqrt(scores.var(axis=0) + scores[:, 200 // 32].var()))[:, :4]
    np.testing.assert_allclose(np.abs(H @ readout(H, labels, 4)), np.abs(expected), atol=1e-6)


def test_the_readout_with_labels_is_fishers(measurements, monkeypatch):
    monkeypatch.setattr("unspeck.maths.readout.RIDGE", 0)
    H, y = measurements
    expected = LinearDiscriminantAnalysis(solver="eigen").fit_transform(H, y)
    np.testing.assert_allclose(np.abs(H @ readout(H, y, 4)), np.abs(expected), atol=0.01)


def test_the_readout_leaves_spare_features_at_zero(measurements):
    H = measurements[0][:4] - measurements[0][:4].mean(axis=0)
    assert readout(H, np.full(4, -1), 10).any(axis=0).tolist() == [True] * 3 + [False] * 7
