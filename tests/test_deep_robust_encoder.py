"""The Deep Robust Encoder against its paper's equations."""

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array, random_array
from scipy.spatial.distance import cdist
from scipy.special import expit
from sklearn.datasets import load_digits
from sklearn.decomposition import PCA
from sklearn.neighbors import KNeighborsClassifier

from unspeck import DeepRobustEncoder
from unspeck.estimators import deep_robust_encoder
from unspeck.learning.stack import Stack, cut_batch, encoder_loss
from unspeck.maths.graphs import locality, neighbours, similarities
from unspeck.solvers.dictionary import fit_dictionary
from unspeck.solvers.loop import Stopping
from unspeck.solvers.refilling import fit_subspace


@pytest.mark.parametrize("labels", [[-1] * 12, [0, 1, 2] * 4, [0, 1, -1] * 4, [0] + [1] * 11], ids=str)
def test_graphs_follow_equations_4_and_6(labels):
    X, labels = np.random.default_rng(0).normal(size=(12, 5)), np.array(labels)
    distances, expected = cdist(X, X), np.zeros((12, 12))
    for i, label in enumerate(labels):
        nearest = [j for j in np.argsort(distances[i]) if j != i and label in (-1, labels[j])][:2]
        expected[i, nearest] = np.exp(-(distances[i, nearest] ** 2) / (2 * 5**2))
    S = similarities(neighbours(X, labels, 2), 5)
    np.testing.assert_allclose(S.toarray(), expected)
    np.testing.assert_allclose(locality(S, averaged=False).toarray(), expected + np.eye(12))
    np.testing.assert_allclose(locality(S, averaged=True).sum(axis=1), 1)


def test_duplicates_are_neighbours_of_each_other_and_not_of_themselves():
    S = similarities(neighbours(np.zeros((8, 3)), np.full(8, -1), 2)).toarray()
    np.testing.assert_array_equal(S.sum(axis=1), 2)
    assert not S.diagonal().any()


@pytest.fixture
def problem():
    rng = np.random.default_rng(0)
    network = Stack([6, 5, 4, 3], literal=True).double()
    network.initialise(torch.empty(0), torch.Generator().manual_seed(0))
    return network, rng.random((9, 6)), rng.random((9, 6)), csr_array(random_array((9, 9), density=0.3, rng=rng))


def test_gradients_are_those_of_section_3_4(problem):
    network, X, targets, S = problem
    alpha, W = 0.7, [layer.weight.detach().numpy() for layer in network.layers]
    f = [X]
    for weight in W:
        f.append(expit(f[-1] @ weight.T))
    for_weights, for_biases = [np.zeros_like(weight) for weight in W], [np.zeros(len(weight)) for weight in W]

    def propagate(error, sample, top):
        """The paper's recursion for F and G, from layer `top` down."""
        for layer in range(top, 0, -1):
            error = error * f[layer][sample] * (1 - f[layer][sample])
            for_weights[layer - 1] += np.outer(error, f[layer - 1][sample])
            for_biases[layer - 1] += error
            error = W[layer - 1].T @ error

    for i in range(len(X)):
        propagate(2 * (f[6][i] - targets[i]), i, 6)
    for (j, k), s in S.todok().items():
        for p in (1, 2, 3):
            propagate(2 * alpha * s * (f[p][j] - f[p][k]), j, p)
            propagate(2 * alpha * s * (f[p][k] - f[p][j]), k, p)

    (len(X) * encoder_loss(network, cut_batch(torch.tensor(X), torch.tensor(targets), S), alpha, 0)).backward()
    for layer, weight, bias in zip(network.layers, for_weights, for_biases, strict=True):
        np.testing.assert_allclose(layer.weight.grad, weight, atol=1e-12)
        np.testing.assert_allclose(layer.bias.grad, bias, atol=1e-12)


def test_batches_of_neighbours_average_to_the_whole_loss(problem):
    network, X, targets, S = problem

    def loss(chosen):
        return encoder_loss(network, cut_batch(torch.tensor(X), torch.tensor(targets), S, chosen), 0.7, 0.1).item()

    assert np.mean([loss(chosen) for chosen in torch.tensor([[7, 2, 4], [0, 8, 3], [5, 1, 6]])]) == pytest.approx(
        loss(None)
    )


@pytest.mark.parametrize("anchor", [0, 1])
def test_the_dictionary_meets_its_optimality_condition(anchor):
    rng, weight = np.random.default_rng(0), 4
    X = rng.normal(size=(30, 3)) @ rng.normal(size=(3, 12)) + 0.2 * rng.normal(size=(30, 12))
    Z, Xbar = (
        locality(similarities(neighbours(X, np.full(30, -1), 3)), averaged=False),
        X + 0.1 * rng.normal(size=X.shape),
    )
    D = fit_dictionary(Xbar, Z, X, X, weight, anchor, Stopping(5000, 1e-9))
    # The smooth terms' downhill direction over lam must be a subgradient of the nuclear norm.
    G = 2 * (Z.T @ (Xbar - Z @ D) + anchor * (X - D)) / weight
    assert 0 < np.linalg.matrix_rank(D, 1e-6) < 12
    assert np.linalg.norm(G, 2) == pytest.approx(1, abs=1e-5)
    assert np.vdot(G, D) == pytest.approx(np.linalg.norm(D, "nuc"), rel=1e-5)


@pytest.fixture(scope="module")
def digits():
    X, y = load_digits(return_X_y=True)
    return np.where(np.random.default_rng(0).random(X.shape) < 0.15, 16, X), y


def accuracy(features, y):
    return KNeighborsClassifier(1).fit(features[:500], y[:500]).score(features[500:], y[500:])


def test_labels_help_and_so_do_some_labels(digits):
    X, y = digits
    some = np.where(np.arange(500) % 4 == 0, -1, y[:500])
    model = DeepRobustEncoder(n_components=20)
    none = accuracy(model.fit(X[:500], y[:500]).transform(X), y)
    part, full = (accuracy(model.set_params(supervised=True).fit(X[:500], z).transform(X), y) for z in (some, y[:500]))
    assert min(part, full) > none > accuracy(PCA(20).fit(X[:500]).transform(X), y)


def test_training_on_batches_does_as_well(digits, monkeypatch):
    X, y = digits
    model = DeepRobustEncoder(supervised=True, n_components=20, n_steps=15)
    whole = accuracy(model.fit(X[:500], y[:500]).transform(X), y)
    monkeypatch.setattr(deep_robust_encoder, "LARGEST_WHOLE_BATCH", 100)
    assert accuracy(model.fit(X[:500], y[:500]).transform(X), y) > whole - 0.02


def test_units_do_not_matter(digits):
    X = digits[0][:200]
    first, second = (DeepRobustEncoder(n_steps=5).fit_transform(given) for given in (X, 4096 * X - 2**20))
    np.testing.assert_allclose(first, second, atol=1e-3)


def test_the_ablations_differ_in_their_dictionary(digits):
    X, plain = digits[0][:200], {"graph_weight": 0, "locality_neighbors": 0, "cutoff": None}
    np.testing.assert_allclose(DeepRobustEncoder(**plain, rank_weight=None).fit(X).dictionary_, X, atol=1e-4)
    D = DeepRobustEncoder(**plain, rank_weight=10).fit(X).dictionary_
    assert 0 < np.linalg.matrix_rank(D - D.mean(axis=0), 1e-3) < 30


def test_the_literal_settings_are_the_papers(digits):
    model = DeepRobustEncoder(literal=True, max_iter=2, tol=0, n_steps=3, depth=3, n_components=8, width=32)
    features = model.fit_transform(digits[0][:50])
    assert model.settings_ == (5, 5, 5, 100, 0.01, 0, 0)
    assert model.stack_.sizes == [64, 32, 16, 8]
    assert 0 <= features.min() < features.max() <= 1


def test_corrupt_values_within_the_fences_are_refilled_and_sound_ones_stay():
    rng = np.random.default_rng(0)
    clean = (rng.normal(size=(600, 4)) @ rng.normal(size=(4, 80)) + 0.1 * rng.normal(size=(600, 80))).astype("f")
    struck = rng.random(clean.shape) < 0.1
    X, bounds = np.where(struck, np.float32(3), clean), np.outer([-20, 20], np.ones(80)).astype("f")
    errors = fit_subspace(X[:400], bounds).refill(X[400:], bounds) - clean[400:]
    assert errors[struck[400:]].std() < 0.1 * (X - clean)[struck].std()
    assert errors[~struck[400:]].std() < 0.05


def test_corruption_moves_the_features_of_new_samples_far_less():
    rng = np.random.default_rng(0)
    clean = rng.uniform(-1, 1, (400, 4)) @ rng.normal(size=(4, 80))
    X = np.where(rng.random(clean.shape) < 0.1, 2, clean)
    models = (DeepRobustEncoder(n_components=4, n_steps=5, cutoff=cutoff).fit(X[:300]) for cutoff in (1, None))
    refilled, raw = (np.linalg.norm(model.transform(X[300:]) - model.transform(clean[300:])) for model in models)
    assert refilled < 0.4 * raw


def test_sparse_counts_keep_their_rare_values():
    rng, y = np.random.default_rng(0), np.arange(700) % 10
    X = rng.poisson(20 * rng.dirichlet(np.full(300, 0.3), 10)[y])
    assert accuracy(DeepRobustEncoder(n_steps=5).fit(X[:500]).transform(X), y) > 0.95


def test_the_graph_weighs_more_with_more_known_classes(digits):
    model, y = DeepRobustEncoder(supervised=True, max_iter=1, tol=0, n_steps=1), np.arange(200)
    labels = y % 2, y % 20, y % 100, np.where(y < 100, y % 40, -1)
    assert [model.fit(digits[0][:200], each).settings_.graph_weight for each in labels] == [0.5, 1, 2, 1]
