import numpy as np
import pytest
from scipy.spatial.distance import cdist
from sklearn.datasets import make_swiss_roll

import unspeck
from unspeck import InputError
from unspeck.baselines import NRPCA
from unspeck.solvers.patches import Patches, patch_weights


def curve(samples, features, rate=0.05, seed=0):
    """A smooth curve in [0, 1]^features, and the same with salt and pepper."""
    rng = np.random.default_rng(seed)
    phases = rng.uniform(0, 6, (samples, 1)) * rng.uniform(0.5, 2, features) + rng.uniform(0, 6, features)
    clean = 0.5 + 0.4 * np.sin(phases)
    return clean, unspeck.corruption.salt_and_pepper(clean, rate, levels=(0, 1), random_state=rng)


def members_of(X, neighbours):
    return np.argsort(cdist(X, X), axis=1)[:, : neighbours + 1]


def patch_gradient(Y, members, lam):
    """Of the smooth part, with respect to Y = X - S, by one SVD for each patch."""
    gradient = np.zeros_like(Y)
    for patch, weight in zip(members, lam, strict=True):
        U, s, V = np.linalg.svd(Y[patch] - Y[patch].mean(axis=0), full_matrices=False)
        keep = s > 1e-9
        gradient[patch] += U[:, keep] * np.minimum(2 * weight * s[keep], 1) @ V[keep]
    return gradient


@pytest.mark.parametrize("features", [4, 30])
def test_batched_patches_give_what_a_loop_of_svds_gives(features):
    X = curve(60, features)[1] + 1e-3 * np.random.default_rng(0).random((60, features))
    X = (X - X.min()) / np.ptp(X)
    S = np.zeros_like(X)
    for _ in range(2):
        members = members_of(X - S, 6)
        limit = 0.005 * np.bincount(members.ravel())[:, None] / np.sqrt(max(6, features))
        S, ahead, q = np.zeros_like(X), np.zeros_like(X), 1
        for _ in range(8):
            moved = ahead + 0.005 * patch_gradient(X - ahead, members, np.full(60, np.inf))
            new, q_new = np.sign(moved) * np.maximum(np.abs(moved) - limit, 0), (1 + np.sqrt(1 + 4 * q * q)) / 2
            S, ahead, q = new, new + (q - 1) / q_new * (new - S), q_new
    model = NRPCA(n_neighbors=6, curvature=False, n_rounds=2, max_iter=8).fit(X)
    np.testing.assert_allclose(model.sparse_, S, atol=1e-7)


def test_with_curvature_the_answer_is_a_minimum():
    X = curve(80, 20)[1]
    model = NRPCA(n_neighbors=7, n_rounds=1, max_iter=3000, tol=1e-9).fit(X)
    members = members_of(X, 7)
    lam = np.sqrt(7 / (model.curvatures_**2 / 4 * (np.take_along_axis(cdist(X, X), members, 1) ** 4).sum(axis=1)))
    pull = patch_gradient(X - model.sparse_, members, lam) * np.sqrt(20) / np.bincount(members.ravel())[:, None]
    moved = model.sparse_ != 0
    assert 0.02 < moved.mean() < 0.9
    np.testing.assert_allclose(pull[moved], np.sign(model.sparse_[moved]), atol=1e-3)
    assert np.abs(pull).max() < 1.001


def test_noise_lowers_a_flat_patchs_weight_to_its_closed_form():
    patches = Patches(curve(30, 16)[1], 8)
    np.testing.assert_allclose(patch_weights(patches, np.zeros(30), 16, 0.5), np.sqrt(8 / (9 * 16 * 0.25)))


@pytest.mark.parametrize("curvature", [True, False])
def test_it_cleans_a_curve_that_no_subspace_holds(curvature):
    clean, dirty = curve(300, 60)
    dirty[0, :3] = np.nan
    cleaned = NRPCA(curvature=curvature, max_iter=60, fill_missing=True).fit_transform(dirty)
    assert np.std(cleaned - clean) < 0.35 * np.nanstd(dirty - clean)
    assert np.abs(cleaned - clean)[0, :3].max() < 0.15


def test_the_last_stage_removes_gaussian_noise():
    rng = np.random.default_rng(0)
    clean = make_swiss_roll(600, random_state=0)[0] @ np.linalg.qr(rng.normal(size=(20, 3))).Q.T
    dirty = clean + 0.4 * rng.normal(size=clean.shape)
    model = NRPCA(n_neighbors=15, noise_level=0.4, n_rounds=1, max_iter=20).fit(dirty)
    assert np.std(model.reconstruction_ - clean) < 0.25


def test_duplicates_are_no_trouble():
    X = np.repeat(curve(4, 10)[0], 30, axis=0)
    np.testing.assert_array_equal(NRPCA(max_iter=5).fit_transform(X), X)


def test_a_saved_model_serves_its_own_samples_and_refuses_others(tmp_path):
    pictures = curve(50, 36)[1].reshape(50, 6, 6)
    model = NRPCA(max_iter=20)
    expected = model.fit_transform(pictures)
    assert not hasattr(model, "transform")
    unspeck.save(model, tmp_path / "model")
    loaded = unspeck.load(tmp_path / "model")
    np.testing.assert_array_equal(unspeck.clean_images(pictures[::-2], model=loaded).data, expected[::-2])
    with pytest.raises(InputError, match="no map for new data"):
        unspeck.clean_images(pictures / 2, model=loaded)
