"""The low-rank baselines: feasibility, optimality, and data with a known answer."""

import tracemalloc

import numpy as np
import pytest
from scipy.linalg import orth, subspace_angles
from scipy.optimize import linprog

from unspeck import InputError
from unspeck.baselines import DAE, DLRD, LRCS, LRR, SRRS, LatLRR
from unspeck.maths.graphs import unit_rows
from unspeck.solvers import class_dictionaries, supervised_subspace
from unspeck.solvers.common_subspace import unite
from unspeck.solvers.loop import Penalty, Stopping
from unspeck.solvers.representation import represent, represent_latently

SLOW = Penalty(0.5, 1.02), Stopping(3000, 1e-8)


def subspaces(count=3, each=20, rank=2, size=40, noise=0.0):
    rng = np.random.default_rng(0)
    X = np.vstack([rng.normal(size=(each, rank)) @ rng.normal(size=(rank, size)) for _ in range(count)])
    return unit_rows(X) + noise * rng.normal(size=X.shape), np.arange(count).repeat(each)


def nuclear(A):
    return np.linalg.norm(A, "nuc")


def l21(A):
    return np.linalg.norm(A, axis=1).sum()


@pytest.mark.parametrize("sparsity", ["l2,1", "l1"])
def test_lrr_of_clean_data_is_the_shape_interaction_matrix(sparsity):
    X = subspaces()[0]
    model = LRR(sparsity=sparsity, sparsity_weight=100)
    np.testing.assert_allclose(model.fit_transform(X), X, atol=1e-4)
    np.testing.assert_allclose(model.representation_, orth(X, 1e-6) @ orth(X, 1e-6).T, atol=1e-3)


def test_lrr_finds_strange_samples_and_refuses_new_ones():
    X = subspaces()[0]
    X[[4, 33]] = unit_rows(np.random.default_rng(1).normal(size=(2, 40)))
    model = LRR(sparsity_weight=0.6).fit(X)
    np.testing.assert_array_equal(np.flatnonzero(np.linalg.norm(model.sparse_, axis=1) > 0.1), [4, 33])
    np.testing.assert_allclose(model.recovered_ + model.sparse_, X, atol=1e-3)
    with pytest.raises(InputError, match="no map for new data"):
        model.features(X[:1] + 1)


def test_lrr_meets_its_optimality_condition():
    X, weight = subspaces(noise=0.03)[0], 0.5
    found = represent(X, weight, True, *SLOW)
    Z = found.W @ found.U.T
    # With no row of E at 0, the multiplier is known. Times X' it must be a subgradient of |Z|_*.
    G = weight * unit_rows(found.E) @ X.T
    np.testing.assert_allclose(Z @ X + found.E, X, atol=1e-6)
    assert np.linalg.norm(G, 2) == pytest.approx(1, abs=1e-3)
    assert np.vdot(G, Z) == pytest.approx(nuclear(Z), rel=1e-3)


def test_latlrr_of_clean_data_reaches_the_rank():
    """Zhang, Lin and Zhang 2013: the least value is the rank of X, though many Z and L reach it."""
    X = subspaces()[0]
    found = represent_latently(X, 100, *SLOW)
    np.testing.assert_allclose(found.W @ found.U.T @ X + X @ found.V @ found.M, X, atol=1e-6)
    assert nuclear(found.W) + nuclear(found.M) == pytest.approx(6, rel=1e-3)


def test_latlrr_separates_corrupt_values():
    X = subspaces(each=40, size=80)[0]
    E = (np.random.default_rng(1).random(X.shape) < 0.02) * 1.0
    found = represent_latently(X + E, 0.05, *SLOW)
    np.testing.assert_allclose(
        (found.W @ found.U.T @ (X + E)) + (X + E) @ found.V @ found.M + found.E, X + E, atol=1e-6
    )
    np.testing.assert_array_equal(found.E > 0.5, E > 0)
    assert LatLRR().fit_transform(X + E).shape == X.shape


@pytest.mark.parametrize("count", [1, 3])
def test_lrcs_is_feasible_and_below_its_start(count):
    X, weights = subspaces(noise=0.02)[0], (0.1, 0.01)
    views = np.arange(len(X)) % count
    found = unite(X, views, 8, weights, Penalty(0.5, 1.1), Stopping(1000, 1e-7))
    own, Z = np.einsum("nd,ndp->np", X, found.specific[views]), found.W @ found.U.T
    np.testing.assert_allclose(own, Z @ X @ found.shared.mean(axis=0) + found.E, atol=1e-5)
    np.testing.assert_allclose(found.specific, found.shared + found.F, atol=1e-5)
    np.testing.assert_allclose(np.vstack(found.shared).T @ np.vstack(found.shared), count * np.eye(8), atol=1e-9)
    start = weights[0] * l21(X @ np.linalg.svd(X).Vh[:8].T)
    assert nuclear(Z) + weights[0] * l21(found.E) + weights[1] * np.abs(found.F).sum() < start


@pytest.mark.parametrize("method", [LRR, LatLRR, LRCS, SRRS])
def test_no_fit_holds_a_square_of_the_samples(method):
    X, y = subspaces(each=1000, size=10, noise=0.02)
    tracemalloc.start()
    method(max_iter=3, tol=0).fit(X, y)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2 * len(X) ** 2


def test_lrcs_keeps_the_subspace_that_views_share():
    X = subspaces()[0]
    model = LRCS(n_components=6).fit(X, views=np.tile(["left", "right"], 30))
    assert subspace_angles(model.components_.T, orth(X.T, 1e-6)).max() < 1e-2


def test_srrs_is_feasible_and_both_its_steps_are_optimal():
    (X, y), weights = subspaces(noise=0.03), supervised_subspace.Weights(0.5, 0.02, 1.5)
    P, found = supervised_subspace.discriminate(X, y, 3, weights, False, *SLOW)
    Z, within, overall = found.W @ found.U.T, (y[:, None] == y) / 20, np.full((60, 60), 1 / 60)
    M = (np.eye(60) - within) - (within - overall) + weights.ridge * np.eye(60)
    np.testing.assert_allclose(Z @ X + found.E, X, atol=1e-6)
    G = weights.sparsity * unit_rows(found.E) @ X.T - 2 * weights.scatter * M @ Z @ X @ P @ P.T @ X.T
    assert np.linalg.norm(G, 2) == pytest.approx(1, abs=5e-3)
    assert np.vdot(G, Z) == pytest.approx(nuclear(Z), rel=5e-3)
    recovered = Z @ X @ orth((Z @ X).T, 1e-3)
    lowest = np.linalg.eigvalsh(recovered.T @ M @ recovered)[:3]
    np.testing.assert_allclose(np.linalg.eigvalsh(P.T @ X.T @ Z.T @ M @ Z @ X @ P), lowest, rtol=1e-4)


@pytest.mark.parametrize("released", [False, True])
def test_srrs_recovers_clean_subspaces(released):
    X, y = subspaces()
    model = SRRS(released=released, sparsity_weight=10).fit(X, y)
    assert subspace_angles(model.components_.T, orth(X.T, 1e-6)).max() < 1e-3
    np.testing.assert_allclose(model.embedding_, model.transform(X), atol=1e-3)


def test_dlrd_codes_as_a_linear_programme_does():
    rng, weight = np.random.default_rng(0), 0.5
    D, X = unit_rows(rng.normal(size=(12, 20))), unit_rows(rng.normal(size=(3, 20)))
    atoms, costs = np.vstack([D, np.eye(20)]).T, np.r_[np.ones(12), np.full(20, weight)]
    for x, a, e in zip(X, *class_dictionaries.sparse_codes(X, D, weight, 150), strict=True):
        np.testing.assert_allclose(a @ D + e, x, atol=1e-4)
        best = linprog(np.r_[costs, costs], A_eq=np.hstack([atoms, -atoms]), b_eq=x).fun
        assert np.abs(a).sum() + weight * np.abs(e).sum() == pytest.approx(best, rel=0.01)


def test_dlrd_lowers_a_class_objective():
    X, weights = subspaces(count=1, noise=0.02)[0], class_dictionaries.Weights(1, 5, 1)
    D, B = unit_rows(X[:8]), 0.1 * np.random.default_rng(0).normal(size=(30, 8))
    A = class_dictionaries.sparse_codes(X, D, 0.5, 50)[0]

    def objective(D, A, E):
        return np.abs(A).sum() + nuclear(D) + weights.error * l21(E) + np.square(B @ D).sum()

    after = class_dictionaries.refine(X, D, A, B, weights, Stopping(300, 1e-6))
    np.testing.assert_allclose(after[1] @ after[0] + after[2], X, atol=1e-5)
    np.testing.assert_allclose(np.linalg.norm(after[0], axis=1), 1)
    assert objective(*after) < objective(D, A, X - A @ D)


def test_dlrd_names_the_subspace_of_corrupted_samples():
    X, y = subspaces(each=40)
    names, X = np.array(["ant", "bee", "cat"])[y], np.where(np.random.default_rng(1).random(X.shape) < 0.05, 0.8, X)
    assert DLRD().fit(X[::2], names[::2]).score(X[1::2], names[1::2]) == 1


def test_dae_learns_features_that_survive_masking():
    X = subspaces(each=100)[0]
    masked = X * (np.random.default_rng(1).random(X.shape) < 0.5) * 2

    def drift(model):
        return np.linalg.norm(model.transform(masked) - model.transform(X)) / np.linalg.norm(model.transform(X))

    assert drift(DAE(max_iter=600).fit(X)) < 0.95 * drift(DAE(max_iter=600, masking=0).fit(X))


def test_too_many_samples_are_refused():
    with pytest.raises(InputError, match="at most 8,192 samples"):
        LatLRR().fit(np.ones((9000, 2)))
