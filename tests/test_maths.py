"""Plain functions, against closed forms, naive versions and optimality conditions."""

import numpy as np
import pytest
from scipy import stats
from skimage import data
from skimage.metrics import structural_similarity

from unspeck import InputError
from unspeck.corruption import salt_and_pepper
from unspeck.maths.curvature import curvatures
from unspeck.maths.proximal import shrink_groups, singular_value_gains, soft_threshold
from unspeck.maths.residuals import ResidualLaw, evidence
from unspeck.maths.robust import column_quantiles, fences, rank_above_noise
from unspeck.maths.spectra import noise_edge, spectrum
from unspeck.metrics import ssim


def shrink_singular_values(A, threshold):
    values, V = spectrum(A.T @ A)
    return A @ (V * singular_value_gains(values, threshold)) @ V.T


PROXES = {
    "l1": (soft_threshold, lambda A: np.abs(A).sum(), lambda A: np.abs(A).max()),
    "l2,1": (
        lambda A, threshold: shrink_groups(A, threshold, 1),
        lambda A: np.linalg.norm(A, axis=1).sum(),
        lambda A: np.linalg.norm(A, axis=1).max(),
    ),
    "nuclear": (shrink_singular_values, lambda A: np.linalg.norm(A, "nuc"), lambda A: np.linalg.norm(A, 2)),
}


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("name", PROXES)
def test_a_prox_meets_its_optimality_condition(name, seed):
    prox, norm, dual_norm = PROXES[name]
    rng = np.random.default_rng(seed)
    A = rng.normal(size=(12, 7)) * (np.arange(12) > 0)[:, None]
    threshold = rng.uniform(0.3, 0.9) * dual_norm(A)
    B = prox(A, threshold)
    assert dual_norm(A - B) == pytest.approx(threshold)
    assert np.vdot(A - B, B) == pytest.approx(threshold * norm(B))


def test_the_noise_edge_of_a_square_matrix_is_four_over_root_three():
    assert noise_edge(100, 100) == pytest.approx(10 * 4 / np.sqrt(3))


@pytest.mark.parametrize("dark", [4, 6])
def test_fences_spare_what_rarely_lit_columns_show(dark):
    X = np.random.default_rng(0).random((100, 10)) * ([0] * dark + [0.001] * 2 + [1] * (8 - dark))
    X[0] = 1
    lower, _, upper = fences(X, 20)
    np.testing.assert_array_equal(X.clip(lower, upper), X)


@pytest.mark.parametrize("shape", [(300, 40), (40, 300), (100, 100)])
def test_the_rank_above_noise(shape):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(shape[0], 4)) @ rng.normal(size=(4, shape[1])) + rng.normal(size=shape)
    assert rank_above_noise(np.linalg.svdvals(X), shape) == 4


def test_column_quantiles_skip_missing_values():
    rng = np.random.default_rng(0)
    X = np.where(rng.random((41, 9)) < 0.3, np.nan, rng.normal(size=(41, 9)))
    expected = np.nanquantile(X, [0.25, 0.5, 1], axis=0, method="nearest")
    np.testing.assert_array_equal(column_quantiles(X, [0.25, 0.5, 1]), expected)


def test_mostly_constant_columns_are_not_fenced_in():
    X = np.zeros((50, 4))
    X[:5] = 7
    lower, _, upper = fences(X, 20)
    np.testing.assert_array_equal(X.clip(lower, upper), X)


@pytest.mark.parametrize("radius", [0.5, 3])
def test_the_curvature_of_a_circle_is_one_over_its_radius(radius):
    angles = np.linspace(0, 2 * np.pi, 3000, endpoint=False)
    circle = radius * np.column_stack([np.cos(angles), np.sin(angles)])
    assert np.median(curvatures(circle, np.random.default_rng(0))) == pytest.approx(1 / radius, rel=0.05)
    assert curvatures(np.outer(angles[:500], [1, 2]), np.random.default_rng(0)).max() < 0.01


def test_evidence_is_a_flat_density_over_a_half_student():
    sizes = np.linspace(0, 30, 7)
    np.testing.assert_allclose(evidence(sizes, 2.0, 100), 1 / 100 / (2 * stats.t.pdf(sizes, 4, scale=2)))


@pytest.mark.parametrize("rate", [0, 0.01, 0.4])
def test_the_residual_law_finds_outliers_in_features_of_any_scale(rate):
    rng = np.random.default_rng(0)
    shape, units = (2000, 1, 6, 1), np.logspace(0, 2, 6)[:, None]
    struck = rng.random(shape) < rate
    given = units * np.where(struck, rng.choice([-1, 1], shape) * rng.uniform(30, 60, shape), rng.normal(size=shape))
    law = ResidualLaw.fit(given, np.zeros(shape), rows=True)
    flagged = law.score(given, np.zeros(shape), 0) > 0.5
    assert flagged[struck].all()
    assert flagged[~struck].mean() <= rate / 100
    assert law.corruption.rate == pytest.approx(flagged.mean())


@pytest.mark.parametrize("name", ["camera", "chelsea"])
def test_ssim_is_scikit_images(name):
    clean = np.stack([getattr(data, name)()[top : top + 31, 200:240] for top in range(0, 240, 8)])
    dirty = salt_and_pepper(clean, 0.05, random_state=0)
    options = {"data_range": 255, "channel_axis": -1 if clean.ndim == 4 else None}
    expected = np.mean([structural_similarity(a, b, **options) for a, b in zip(dirty, clean, strict=True)])
    assert ssim(dirty, clean, data_range=255) == pytest.approx(expected, abs=1e-9)
    with pytest.raises(InputError, match="at least 7 x 7"):
        ssim(dirty[:, :6], clean[:, :6], data_range=255)
