import tracemalloc

import numpy as np
import pytest
from sklearn.exceptions import ConvergenceWarning

from unspeck import InputError, RobustPCA
from unspeck.data.source import ArraySource


def problem(rows, columns, rank=3, rate=0.08, seed=0):
    rng = np.random.default_rng(seed)
    L = rng.normal(size=(rows, rank)) @ rng.normal(size=(rank, columns))
    struck = rng.random(L.shape) < rate
    return L, L + struck * rng.choice([-1, 1], L.shape) * rng.uniform(5, 30, L.shape), struck


def naive_pursuit(X, weight, steps=3000):
    """ADMM with a fixed penalty and a full SVD: slow, and sure to reach the optimum."""
    S, Y, mu = np.zeros_like(X), np.zeros_like(X), X.size / (4 * np.abs(X).sum())
    for _ in range(steps):
        U, s, V = np.linalg.svd(X - S + Y / mu, full_matrices=False)
        L = U * np.maximum(s - 1 / mu, 0) @ V
        S = np.sign(X - L + Y / mu) * np.maximum(np.abs(X - L + Y / mu) - weight / mu, 0)
        Y += mu * (X - L - S)
    return L


@pytest.mark.parametrize("shape", [(400, 250), (250, 400), (600, 80), (80, 600)])
def test_exact_recovery_with_no_rank_given(shape):
    L, X, struck = problem(*shape)
    model = RobustPCA().fit(X)
    np.testing.assert_allclose(model.low_rank_, L, atol=1e-3)
    np.testing.assert_allclose(model.low_rank_ + model.sparse_, X, atol=1e-12)
    assert model.n_components_ == 3
    np.testing.assert_allclose(model.components_ @ model.components_.T, np.eye(3), atol=1e-9)
    np.testing.assert_allclose(model.singular_values_, np.linalg.svd(L, compute_uv=False)[:3], rtol=1e-5)
    np.testing.assert_array_equal(model.detect(X), struck)


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_penalty_reaches_the_optimum_where_recovery_is_not_exact(seed):
    X = problem(30, 20, seed=seed)[1] + np.random.default_rng(seed).normal(size=(30, 20))
    model = RobustPCA(sparsity_weight=0.2, penalty_growth=1.02).fit(X)
    np.testing.assert_allclose(model.low_rank_, naive_pursuit(X, 0.2), atol=5e-3)


def naive_inexact_alm(X, weight):
    """Lin, Chen and Ma's algorithm 5 in float64, with a full SVD."""
    norm = np.linalg.norm(X, 2)
    S, Y, mu = np.zeros_like(X), X / max(norm, np.abs(X).sum(axis=int(len(X) > X.shape[1])).max() / weight), 1.25 / norm
    while True:
        U, s, V = np.linalg.svd(X - S + Y / mu, full_matrices=False)
        L = U * np.maximum(s - 1 / mu, 0) @ V
        S = np.sign(X - L + Y / mu) * np.maximum(np.abs(X - L + Y / mu) - weight / mu, 0)
        if np.linalg.norm(X - L - S) < 1e-7 * np.linalg.norm(X):
            return L
        Y, mu = Y + mu * (X - L - S), 1.5 * mu


@pytest.mark.parametrize("shape", [(1500, 100), (100, 1500)])
@pytest.mark.parametrize(("offset", "noise"), [(0, 0.1), (1000, 0.1), (0, 1e-4)])
def test_under_dense_noise_the_answer_is_that_of_the_plain_algorithm(shape, offset, noise):
    X = problem(*shape)[1] + offset + noise * np.random.default_rng(1).normal(size=shape)
    found, expected = RobustPCA().fit(X).low_rank_, naive_inexact_alm(X, 1500**-0.5)
    assert np.std(found - expected) < 0.1 * noise
    costs = [np.linalg.norm(L, "nuc") + np.abs(X - L).sum() / 1500**0.5 for L in (found, expected)]
    assert costs[0] < 1.0001 * costs[1]


@pytest.mark.parametrize("shape", [(700, 300), (300, 700), (900, 90)])
@pytest.mark.parametrize("growth", [1, 1.5])
def test_a_tolerance_far_beyond_float32_is_truly_reached(shape, growth):
    L, X, _ = problem(*shape, rank=2, rate=0.02)
    X[np.random.default_rng(1).random(shape) < 0.01] = np.nan
    found = RobustPCA(tol=1e-12, penalty_growth=growth).fit(X).low_rank_
    assert np.linalg.norm(found - L) < 1e-10 * np.linalg.norm(L)


def test_missing_values_are_completed():
    L, X, _ = problem(300, 200)
    gaps = np.random.default_rng(1).random(X.shape) < 0.2
    X[gaps] = np.nan
    model = RobustPCA().fit(X)
    np.testing.assert_allclose(model.low_rank_, L, atol=1e-3)
    assert not model.sparse_[gaps].any()
    np.testing.assert_array_equal(np.isnan(model.transform(X)), gaps)
    np.testing.assert_allclose(model.set_params(fill_missing=True).transform(X), L, atol=1e-3)


@pytest.mark.parametrize("rate", [0, 0.08])
def test_the_mask_stays_sparse_under_dense_noise(rate):
    L, X, struck = problem(400, 120, rate=rate)
    X += 0.2 * np.random.default_rng(1).normal(size=X.shape)
    model = RobustPCA().fit(X)
    assert (np.abs(model.sparse_) > 1e-3).mean() > 0.3
    assert model.n_components_ == 3
    assert (model.detect(X) != struck).mean() < 1e-4
    assert np.std(model.reconstruct(X) - L) < 0.1


def test_new_rows_are_cleaned_whatever_their_batch():
    L, X, _ = problem(500, 150)
    model = RobustPCA().fit(X[:300])
    together = model.transform(X[300:])
    np.testing.assert_allclose(together, L[300:], atol=1e-3)
    np.testing.assert_allclose(model.transform(X[317:318]), together[17:18], atol=1e-10)
    np.testing.assert_allclose(model.transform(np.vstack([1e6 * X[:9], X[317]]))[-1], together[17], atol=1e-10)


@pytest.mark.parametrize("unit", [1e-100, 1e100])
def test_units_and_wild_outliers_do_not_matter(unit):
    L, X, struck = problem(200, 100)
    X[struck] *= np.random.default_rng(0).choice([1, 1e30], struck.sum())
    np.testing.assert_allclose(RobustPCA().fit(X * unit).low_rank_ / unit, L, atol=1e-2)


def test_pictures_are_rows():
    L, X, _ = problem(100, 8 * 9 * 2)
    np.testing.assert_allclose(RobustPCA().fit(X.reshape(-1, 8, 9, 2)).low_rank_, L.reshape(-1, 8, 9, 2), atol=1e-3)


@pytest.mark.parametrize("shape", [(20_000, 12), (12, 20_000)])
def test_memory_follows_the_matrix_and_not_its_longer_side_squared(shape):
    X = problem(*shape, rank=1, rate=0.01)[1]
    tracemalloc.start()
    RobustPCA().fit(X).transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20 * X.nbytes


def test_running_out_of_steps_warns():
    with pytest.warns(ConvergenceWarning, match="Raise max_iter"):
        assert RobustPCA(max_iter=2).fit(problem(40, 30)[1]).n_iter_ == 2


@pytest.mark.parametrize(("shape", "message"), [((5000, 2048, 2048), "GiB"), ((20_000, 200, 100), "at most 16,384")])
def test_too_large_a_matrix_is_refused_unread(shape, message):
    with pytest.raises(InputError, match=message):
        RobustPCA().fit_sources([ArraySource(np.broadcast_to(np.uint8(0), shape), None)])
