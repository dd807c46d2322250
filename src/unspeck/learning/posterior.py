"""Bayes' rule for one pixel: which of its channels are corrupt, and what they should be.

    p(y | neighbours) = sum over patterns S of  P(S) * clean(y outside S | neighbours) * corrupt(y inside S)

Pattern number s has channel c corrupt where bit c of s is set. A pixel has at most three channels
here, so the sum is exact. Values are in scaled units, in which a cell is one wide.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import logsigmoid, softplus

from unspeck.learning.predictor import Forecast

SPILL = 0.6  # each step short of a limit holds this share of the step before it
NEVER = -1e4  # a log probability that, unlike -inf, leaves gradients finite


def log_cell_mass(residual: Tensor, rate: Tensor) -> Tensor:
    """log P(|e - residual| < 1/2) for logistic e of scale 1 / rate, stable far into both tails."""
    return logsigmoid((residual + 0.5) * rate) + logsigmoid((0.5 - residual) * rate) + (-(-rate).expm1()).log()


def log_landing(room: Tensor, pinned: Tensor) -> Tensor:
    """log P(a value beyond a limit is stored `room` short of it).

    Resampling, compression and flat-fielding all scatter a saturated level over its last few steps.
    """
    short = (math.log(1 - SPILL) + math.log(SPILL) * (room - 1).clamp_min(0)).masked_fill_(room < 0, NEVER)
    return (short * (room != 0))[:, None] + logsigmoid(pinned * torch.where(room == 0, 1.0, -1.0)[:, None])


def clipped_mean(mean: Tensor, scale: Tensor, low: Tensor, high: Tensor) -> Tensor:
    """E[clip(x, low, high)] for logistic x."""
    under, over = (((beyond / scale).clamp_min(-30)) for beyond in (low - mean, mean - high))
    return mean + scale * (softplus(under) - softplus(over))


def pattern_bits(channels: int, device: torch.device) -> Tensor:
    """(channels, patterns): 1 where the pattern corrupts the channel."""
    patterns = torch.arange(2**channels, device=device)
    return ((patterns >> patterns[:channels, None]) & 1).float()


@dataclass
class CleanFit:
    """For each (pattern, component, pixel): how likely the sound channels are, and what they say of z."""

    log_mass: Tensor
    factor_mean: Tensor
    factor_variance: Tensor


def fit_clean(forecast: Forecast, values: Tensor, present: Tensor, limits: Tensor) -> CleanFit:
    """Apply the chain rule over channels, with a Kalman update of the factor after each sound one."""
    under, over = values - limits[:, :1], limits[:, 1:] - values
    rooms, sides = torch.minimum(under, over), torch.where(under < over, -1.0, 1.0)
    landings = log_landing(rooms, forecast.pinned)
    log_mass = forecast.log_weight[None]
    mean, variance = torch.zeros_like(log_mass), torch.ones_like(log_mass)
    rows = zip(forecast.mean, forecast.loading, forecast.scale.square(), landings, present.float(), strict=True)
    for channel, (location, loading, own, landing, seen) in enumerate(rows):
        residual = values[channel] - location - loading * mean
        covariance = loading * variance
        rate = (loading * covariance + own).rsqrt()
        cell = log_cell_mass(residual, rate)
        overflow = logsigmoid((-sides[channel] * residual - (rooms[channel] + 0.5)) * rate) + landing
        log_mass = torch.cat([log_mass + seen * (cell + softplus((overflow - cell).clamp_min(-30))), log_mass])
        if len(values) == 1:  # a lone channel has no common factor
            return CleanFit(log_mass, mean, variance)
        precision = seen * rate.square()
        mean = torch.cat([mean + precision * covariance * residual, mean])
        variance = torch.cat([variance * (precision * own + (1 - seen)), variance])
    return CleanFit(log_mass, mean, variance)


def pattern_masses(density: Tensor, rate: Tensor, together: Tensor, agreement: Tensor) -> tuple[Tensor, Tensor]:
    """log of P(S) * corrupt(y inside S), as (patterns, batch), and each cause's part in the last pattern.

    `together` shares the corruption out over three causes: channels struck singly, whole pixels
    struck with a draw for each channel, and whole pixels struck with one draw for all.
    """
    if len(density) == 1:  # the causes are then all one
        return torch.cat([1 - rate, rate * density]).log_(), together[:, None]
    bits = pattern_bits(len(density), density.device).T
    whole = rate.amin(0) * together[1:, None]
    spared = 1 - whole.sum(0)
    single = ((rate - whole.sum(0)) / spared).clamp_min(1e-12)
    log_density = density.log()
    masses = spared.log() + bits @ (single.log() + log_density) + (1 - bits) @ (-single).log1p()
    draws = torch.stack([log_density.sum(0), log_density.mean(0) + agreement])
    causes = torch.cat([masses[-1:], whole.log() + draws])
    masses[-1] = causes.logsumexp(0)
    return masses, causes.softmax(0)


def log_agreement(forecast: Forecast, residual: Tensor, present: Tensor) -> Tensor:
    """log chance that the later channels' residuals lie this near the first's, had one draw made them all."""
    if len(residual) == 1:
        return torch.zeros_like(residual[0])
    scale = (forecast.log_weight.exp() * forecast.scale).sum(1)
    return log_cell_mass(residual[1:] - residual[0], 1 / scale[1:]).sum(0).where(present.all(0), NEVER)


def log_total(joint: Tensor) -> Tensor:
    """The sum over patterns and components. The clamp keeps out denormal numbers, which are very slow."""
    top = joint.detach().amax((0, 1))
    return top + (joint - top).clamp_min(-30).exp().sum((0, 1)).log()


def expected_values(forecast: Forecast, factor_mean: Tensor, factor_variance: Tensor, limits: Tensor) -> Tensor:
    """(channels, patterns, components, batch): the mean of a channel that the pattern does not trust."""
    if len(forecast.mean) == 1:  # no other channel can tell of this one, so every pattern expects the same
        return clipped_mean(forecast.mean, forecast.scale, *limits[:, :, None])[:, None]
    loading = forecast.loading[:, None]
    mean = forecast.mean[:, None] + loading * factor_mean
    scale = (loading.square() * factor_variance + forecast.scale[:, None].square()).sqrt()
    return clipped_mean(mean, scale, limits[0, :, None, None], limits[1, :, None, None])
