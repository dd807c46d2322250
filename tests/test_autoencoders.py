"""The paper's losses and claims, and the two autoencoder baselines."""

import itertools

import numpy as np
import pytest
import torch
from scipy.linalg import subspace_angles
from skimage import data
from sklearn.decomposition import PCA
from sklearn.metrics import roc_auc_score
from torch.nn import functional

from unspeck import InputError, RobustAutoencoder, RobustPCA
from unspeck.baselines import RAECHA, RDA
from unspeck.corruption import salt_and_pepper
from unspeck.data import packing
from unspeck.learning import objectives
from unspeck.learning.autoencoders import Autoencoder, Design, Layer, initialise
from unspeck.learning.growth import Errors, Growth, Watch, estimate_errors
from unspeck.metrics import psnr


def random_network(name, inputs, code=5):
    network, generator = Autoencoder(Design(name, inputs, 8, code)), torch.Generator().manual_seed(0)
    with torch.no_grad():
        network.bounds[0], network.bounds[1] = -50, 50
        for weights in network.parameters():
            weights.normal_(generator=generator).div_(weights.shape[-1] ** 0.5)
    return network


def normal(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def low_rank(rows=2000, columns=30, rate=0.1):
    rng = np.random.default_rng(0)
    L = rng.normal(size=(rows, 3)) @ rng.normal(size=(3, columns))
    return L, L + (rng.random(L.shape) < rate) * rng.uniform(-15, 15, L.shape)


@pytest.fixture(scope="module")
def crops():
    """Small clean pictures, and the same with salt and pepper."""
    whole = np.stack([data.camera(), data.astronaut()[..., 1]])
    clean = whole.reshape(2, 32, 16, 32, 16).swapaxes(2, 3).reshape(-1, 16, 16)
    clean = np.random.default_rng(0).permutation(clean)
    return clean, salt_and_pepper(clean, 0.1, random_state=0)


@pytest.fixture(scope="module")
def fitted(crops):
    return {loss: RobustAutoencoder(loss=loss, max_iter=500, width=8).fit(crops[1][:1500]) for loss in ("l1", "l1/l2")}


def test_the_ratio_is_the_papers_and_ignores_scale():
    R = normal(1, 60)
    expected = R.abs().sum() / torch.linalg.norm(R) / 60**0.5
    for scale in (1, 1000):
        torch.testing.assert_close(objectives.l1_over_l2_loss(scale * R), expected)


def test_the_ratio_can_be_taken_for_each_sample():
    network, frames = random_network("dense", 9), normal(6, 1, 9, 1) * torch.arange(1, 7).view(6, 1, 1, 1)
    R = (frames - network(frames)).flatten(1)
    for per_sample, rows in ((True, R), (False, R.view(1, -1))):
        loss = objectives.RobustObjective(network, iter([frames]), "l1/l2", per_sample, 0)(0)
        torch.testing.assert_close(loss, (rows.norm(1, 1) / rows.norm(2, 1)).mean() / rows.shape[1] ** 0.5)


@pytest.mark.parametrize("loss", ["l1", "l1/l2"])
def test_corruption_goes_from_given_and_unseen_pictures_alike(fitted, crops, loss):
    clean, dirty = crops
    for part in (slice(0, 500), slice(1500, None)):
        assert psnr(fitted[loss].reconstruct(dirty[part]), clean[part], data_range=255) > 25
    mask, cleaned = fitted[loss].detect(dirty), fitted[loss].transform(dirty)
    assert mask[np.abs(dirty - clean.astype(int)) > 100].mean() > 0.9
    assert mask[dirty == clean].mean() < 0.02
    np.testing.assert_array_equal(cleaned[~mask], dirty[~mask])


@pytest.mark.parametrize("shape", [(1, 1), (7, 3), (33, 50)])
def test_any_size_goes_through(fitted, shape):
    model, pictures = fitted["l1"], np.full((2, *shape), 100, np.uint8)
    assert model.reconstruct(pictures).shape == pictures.shape
    assert model.encode(pictures).shape == (2, model.n_components_ * -(-shape[0] // 8) * -(-shape[1] // 8))


def test_tiles_leave_no_seam_and_company_changes_nothing(fitted, monkeypatch):
    model, picture = fitted["l1"], data.camera()[:203, :170]
    whole = model.reconstruct([picture])[0]
    monkeypatch.setattr(packing, "TILE", 60)
    np.testing.assert_allclose(model.reconstruct([picture[:199], picture])[1], whole, atol=0.01)


def test_mostly_empty_pictures_get_larger_blocks_which_leave_no_seam(monkeypatch):
    picture = salt_and_pepper(np.pad(data.camera()[100:180, 200:260], 60), 0.2, random_state=0)
    model = RobustAutoencoder(max_iter=40, width=4).fit([picture])
    assert model.encode([picture])[0].shape == (model.n_components_ * 13 * 12,)
    whole = model.reconstruct([picture])[0]
    monkeypatch.setattr(packing, "TILE", 60)
    np.testing.assert_allclose(model.reconstruct([picture])[0], whole, atol=0.01)


def test_squared_loss_on_the_linear_network_spans_the_principal_subspace():
    X = low_rank(rate=0)[1] + np.random.default_rng(1).normal(size=(2000, 30))
    X -= X.mean(axis=0)
    model = RobustAutoencoder(loss="l2", network="linear", n_components=3).fit(X)
    B = model.reconstruct(X[:3]).T
    assert subspace_angles(B, PCA(3).fit(X).components_.T).max() < 0.02


def test_l1_on_the_linear_network_does_not_solve_robust_pca_and_a_deep_one_comes_closer():
    L, X = low_rank(columns=60)
    errors = {
        network: np.std(RobustAutoencoder(loss="l1", network=network, n_components=3).fit(X).reconstruct(X) - L)
        for network in ("linear", "dense")
    }
    assert np.std(RobustPCA().fit(X).low_rank_ - L) < 0.02
    assert errors["linear"] > 0.5
    assert errors["dense"] < 0.8 * errors["linear"]


def test_a_long_fast_run_on_the_ratio_does_not_collapse():
    """With next to no corruption, ruining a few outputs is the surest way to a low ratio."""
    L = low_rank(500, 12)[0]
    X = L + 0.05 * np.random.default_rng(1).normal(size=L.shape)
    model = RobustAutoencoder(n_components=3, width=16, max_iter=3000, learning_rate=0.02).fit(X)
    assert np.std(model.reconstruct(X) - L) < 0.15
    assert model.detect(X).mean() < 0.01


@pytest.mark.parametrize("size", [(1, 1), (4, 1), (1, 4), (2, 2)])
def test_strided_gradients_are_right_in_bfloat16_on_the_narrowest_input(size):
    layer, x = Layer(96, 144, 3, 2), normal(40, 96, *size).contiguous(memory_format=torch.channels_last)
    initialise(layer, torch.Generator().manual_seed(0))
    with torch.autocast("cpu", torch.bfloat16):
        rough = layer(x).float()
    found, expected = (torch.autograd.grad(y.square().sum(), layer.weight)[0] for y in (rough, layer(x)))
    assert (found - expected).norm() < 0.02 * expected.norm()


def test_pruning_keeps_the_function():
    network, frames = random_network("convolutional", 2), normal(3, 9, 17, 2)
    network.open = 2.4
    assert network.pruned().design.code == 3
    torch.testing.assert_close(network.pruned()(frames), network(frames), atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize("copied", [0.0, 0.1])
def test_errors_are_estimated_without_clean_data(copied):
    frames = 4.0 * (normal(64, 32, 32, 1) > 1.65)  # the clean data is 0
    places = normal(32, 32, 1, seed=2).flatten().argsort().view(32, 32, 1) < copied * 1024
    errors = estimate_errors(lambda given: places * given, frames, normal(64, 32, 32, 1, seed=1).sigmoid())
    energy = frames.square().mean().item()
    assert errors.level == pytest.approx(copied * energy, rel=0.35, abs=1e-6)
    assert errors.risk - energy == pytest.approx(copied * energy, rel=0.35, abs=1e-6)


@pytest.mark.parametrize(
    ("cliff", "watch", "least", "most"),
    [
        (np.inf, Watch(), 40, 40),
        (20, Watch(), 12, 16),
        (20, Watch(retreat=0.45), 6, 9),
        (np.inf, Watch(until=0.5), 17, 22),
    ],
)
def test_the_code_grows_until_copying_sets_in_or_the_watch_ends(cliff, watch, least, most):
    network = random_network("convolutional", 1, code=40)
    growth = Growth(network, float, 2000, lambda: Errors(*[1 / network.open + (network.open > cliff)] * 2), watch)
    for step in range(2000):
        growth(step)
    assert least <= network.open <= most


def test_chalapathys_objective_is_a_huber_loss_with_weight_decay():
    network, frames = random_network("shallow", 9), normal(6, 1, 9, 1)
    decay = network.encoder[1].weight.square().sum() + network.decoder[0].weight.square().sum()
    expected = 2 * functional.huber_loss(network(frames), frames, delta=0.4) + 0.01 * decay
    found = objectives.ChalapathyObjective(network, itertools.repeat(frames), 0.8, 0.01)(0)
    torch.testing.assert_close(found, expected)
    for ours, theirs in zip(
        *(torch.autograd.grad(loss, network.parameters()) for loss in (found, expected)), strict=True
    ):
        torch.testing.assert_close(ours, theirs)


def test_zhous_frozen_solve_reaches_a_fixed_point():
    L, X = low_rank()
    model = RDA(n_rounds=40, sparsity_weight=0.2).fit(X[:1500])
    new, found = X[1500:], model.reconstruct(X[1500:])
    limit = 0.1 * model.scaling_.unit.item(0)
    once = model.set_params(n_rounds=1)
    assert np.median(np.abs(once.reconstruct(found + (new - found).clip(-limit, limit)) - found)) < 0.01
    assert np.std(found - L[1500:]) < 0.8 * np.std(once.reconstruct(new) - L[1500:])


@pytest.mark.parametrize(
    "model", [RDA(sparsity="l2,1"), RAECHA(), RobustAutoencoder(), RobustPCA()], ids=lambda model: type(model).__name__
)
def test_strange_rows_score_highest(model):
    X = low_rank(600, rate=0)[0]
    strange = np.arange(600) % 20 == 0
    X[strange] = np.random.default_rng(1).normal(scale=X.std(), size=(30, 30))
    assert roc_auc_score(strange, model.fit(X).anomaly_score(X)) > 0.99


def test_too_large_a_network_is_refused():
    with pytest.raises(InputError, match="choose the convolutional network"):
        RDA(network="tied", n_components=4096, width=4096).fit(np.zeros((2, 300, 300)))
