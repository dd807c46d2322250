"""The maths, each part against a closed form, a simulation or a naive version."""

from itertools import product

import numpy as np
import pytest
import torch
from scipy import integrate, stats

from unspeck.learning import posterior
from unspeck.learning.canvas import NEIGHBOURS, Canvas
from unspeck.learning.fitting import plan
from unspeck.learning.law import CorruptionLaw, Evidence
from unspeck.learning.predictor import Forecast
from unspeck.learning.screen import local_median
from unspeck.learning.soap import ADAM, Soap, Tuning
from unspeck.learning.tally import Tally
from unspeck.learning.training import COOL_DOWN, STEPS_PER_CHECK, Schedule, train

ALL = slice(None)


def uniform(seed, *shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed), dtype=torch.float64)


def random_forecast(seed, channels, batch, middle):
    parts = uniform(seed, 4, channels, 2, 1).expand(-1, -1, -1, batch)
    log_weight = torch.tensor([[0.3], [0.7]], dtype=torch.float64).log().expand(-1, batch)
    return Forecast(log_weight, middle + 8 * parts[0], 3 * parts[1], 0.5 + parts[2], 4 * parts[3] - 2)


@pytest.mark.parametrize(("residual", "scale"), [*product([-3000.0, -2.0, 0.0, 0.7, 40.0], [0.05, 1.0, 500.0])])
def test_cell_mass_is_the_logistic_integral(residual, scale):
    near, far = (stats.logistic.logsf(abs(residual) + side, scale=scale) for side in (-0.5, 0.5))
    found = posterior.log_cell_mass(torch.tensor(residual), torch.tensor(1 / scale))
    assert found.item() == pytest.approx(near + np.log(-np.expm1(far - near)), rel=1e-4, abs=1e-4)


@pytest.mark.parametrize("mean", [-20.0, 1.0, 9.0])
def test_clipped_mean_is_the_integral(mean):
    expected = integrate.quad(lambda x: np.clip(x, 0, 10) * stats.logistic.pdf(x, mean, 3), -200, 200, points=[0, 10])[
        0
    ]
    assert posterior.clipped_mean(*torch.tensor([mean, 3, 0, 10])).item() == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("middle", [-6, 20, 44])
def test_the_clean_distribution_sums_to_one_even_when_saturated(middle):
    values = torch.cartesian_prod(*3 * [torch.arange(49.0, dtype=torch.float64)]).T
    forecast = random_forecast(middle + 6, 3, values.shape[1], middle)
    fit = posterior.fit_clean(forecast, values, torch.ones_like(values, dtype=bool), torch.tensor([[0.0, 48]] * 3))
    # A corrupt channel is free, so each one multiplies the sum by its 49 values.
    totals = fit.log_mass.exp().sum((1, 2)) / 49 ** posterior.pattern_bits(3, "cpu").sum(0)
    np.testing.assert_allclose(totals, 1, atol=2e-3)


def test_conditioning_matches_the_gaussian_formula():
    forecast, values = random_forecast(0, 3, 1, 100), 100 + 8 * uniform(1, 3, 1)
    limits = torch.tensor([[-1e4, 1e4]] * 3, dtype=torch.float64)
    fit = posterior.fit_clean(forecast, values, torch.ones(3, 1, dtype=bool), limits)
    found = posterior.expected_values(forecast, fit.factor_mean, fit.factor_variance, limits.T[..., None])
    mean, loading, scale = (part[:, 0, 0] for part in (forecast.mean, forecast.loading, forecast.scale))
    covariance, sound = loading.outer(loading) + scale.square().diag(), [0, 2]
    expected = mean[1] + covariance[1, sound] @ torch.linalg.solve(
        covariance[sound][:, sound], (values[:, 0] - mean)[sound]
    )
    assert found[1, 0b010, 0, 0].item() == pytest.approx(expected.item())


def test_pattern_chances_sum_to_one_and_keep_each_rate():
    rate = torch.tensor([[0.1], [0.3], [0.2]])
    masses, _ = posterior.pattern_masses(torch.ones(3, 1), rate, torch.tensor([0.5, 0.3, 0.2]), torch.zeros(1))
    assert masses.exp().sum().item() == pytest.approx(1)
    torch.testing.assert_close(posterior.pattern_bits(3, "cpu") @ masses.exp(), rate)


def test_windows_hold_the_neighbours_and_see_no_other_frame():
    frames = uniform(0, 3, 5, 2, 2).float()
    canvas = Canvas(frames)
    positions = canvas.as_frames(torch.arange(canvas.values.shape[1])).flatten()
    padded = np.pad(frames, ((0, 0), (3, 3), (3, 3), (0, 0)), constant_values=np.nan)
    for view, sign in ((0, 1), (3, -1)):
        windows, _ = canvas.windows(ALL, positions, torch.full_like(positions, view))
        expected = [padded[:, 3 + sign * row :, 3 + sign * column :][:, :5, :2] for row, column in NEIGHBOURS]
        np.testing.assert_array_equal(windows.permute(2, 1, 0), np.reshape(expected, (len(NEIGHBOURS), -1, 2)))


@pytest.mark.parametrize("spacing", [1, 2])
def test_local_median_is_the_median_of_row_medians(spacing):
    frame = uniform(0, 1, 20, 21, 1).float()
    canvas = Canvas(frame)
    found = canvas.as_frames(local_median(canvas.values, canvas.stride, spacing))[0, 0]
    windows = np.lib.stride_tricks.sliding_window_view(frame[0, ..., 0], (4 * spacing + 1,) * 2)
    expected = np.median(np.median(windows[..., ::spacing, ::spacing], axis=-1), axis=-1)
    np.testing.assert_array_equal(found[2 * spacing : -2 * spacing, 2 * spacing : -2 * spacing], expected)
    assert found.isfinite().all()


def test_the_tally_recovers_known_rates():
    rng = np.random.default_rng(0)
    level = rng.uniform(-100, 100, 40_000)
    values, draw = (level + rng.normal(0, 2, level.shape)).round(), rng.random(level.shape)
    values[draw < 0.1] = 127
    values[draw > 0.95] += 300
    values, level = (torch.tensor(array, dtype=torch.float32)[None] for array in (values, level))
    corrupt = torch.tensor((draw < 0.1) | (draw > 0.95))[None]
    law = CorruptionLaw(1)
    law.lay_out(values, corrupt)
    tally = Tally(law)
    for _ in range(30):
        match = law.match(ALL, values, level)
        tally.count_bins(
            ALL, Evidence(match, corrupt.float(), values == values, level, torch.full_like(level, 2)), 0 * level, 0
        )
    stuck = law.match(ALL, torch.tensor([[127.0]]), torch.zeros(1, 1)).masses[0, 0].item()
    assert stuck == pytest.approx(0.1, rel=0.08)
    assert law.rate(ALL).item() == pytest.approx(0.15, rel=0.08)


def test_soap_beats_adam_on_ill_conditioned_regression():
    mixing = torch.logspace(0, -1.5, 12)[:, None] * torch.linalg.qr(uniform(0, 12, 12)).Q.float()
    target = uniform(1, 4, 12).float() - 0.5
    ours, theirs = (torch.zeros(4, 12, requires_grad=True) for _ in range(2))
    soap, adam = Soap([ours], Tuning()), torch.optim.Adam([theirs])
    for step in range(800):
        inputs = (uniform(step, 32, 12).float() - 0.5) @ mixing
        adam.zero_grad()
        for weights in (ours, theirs):
            ((weights - target) @ inputs.T).square().sum().backward()
        adam.param_groups[0]["lr"] = rate = 0.005 * (1 - step / 800)
        soap.step(rate)
        adam.step()
    assert (ours - target).norm() < 0.8 * (theirs - target).norm()


def test_soap_without_rotation_is_adam():
    ours, theirs = (uniform(0, 4, 12).float().requires_grad_() for _ in range(2))
    soap, adam = Soap([ours], ADAM), torch.optim.Adam([theirs], lr=0.01)
    for _ in range(30):
        adam.zero_grad()
        for weights in (ours, theirs):
            (weights.sum(0) - 1).pow(4).sum().backward()
        soap.step(0.01)
        adam.step()
    torch.testing.assert_close(ours, theirs)


def run_on_losses(losses, **schedule):
    layer = torch.nn.Linear(1, 1)
    return train(layer, lambda step: layer.bias.sum() * 0 + losses(step), Schedule(3000, 0.01, 0.003, **schedule))[0]


def test_training_ends_by_convergence_or_by_plan():
    assert run_on_losses(lambda step: 1.0) == 6 * STEPS_PER_CHECK + COOL_DOWN
    assert run_on_losses(lambda step: -step / 1000) == 3000


def test_max_seconds_caps_training(monkeypatch):
    clock = iter(range(10**6))
    monkeypatch.setattr("unspeck.learning.training.monotonic", lambda: next(clock))
    assert run_on_losses(lambda step: 1.0, max_seconds=50) == 50


def test_more_data_is_planned_more_training_up_to_a_bound():
    draws = [np.prod(plan(pixels, 1)) for pixels in (10**3, 10**5, 10**6, 10**7, 10**9)]
    assert draws[0] < draws[1] < draws[2] < draws[3] == draws[4]
