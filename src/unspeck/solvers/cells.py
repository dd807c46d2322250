"""Which cells of a row are corrupt, by Bayes' rule on

    p(z | rest of the row) = (1 - rate) * clean(z | trusted rest) + rate * corrupt(z).

`Z` is in each column's own deviations from its median, and NaN is missing. Rows are judged one by one.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import betaln, expit, softmax

from unspeck.maths.chunks import chunks, in_parallel
from unspeck.maths.warps import Warp
from unspeck.solvers.factors import Clusters, forecast, log_student, patterns_of

TAILS = (4.0, 12.0)  # degrees of freedom: each view forecasts a cell once with heavy tails, and once with light
SHELLS = ((5.0, 0.4), (12.0, 0.5), (100.0, 3.0))  # a stray value's distance from the median, and the spread of its log
KINDS = 1 + len(SHELLS)
SWEEPS = 12
MOST_CONTESTED = 4
BLOCK = 2**15


class View(NamedTuple):
    """One account of the sound rows: clusters of the warped columns."""

    warp: Warp
    clusters: Clusters


class CellModel(NamedTuple):
    """For each column, `trust` weighs the forecasts, and `rates` is the share of cells that each kind spoils.

    Every view but the first has the same warp.
    """

    views: list[View]
    trust: NDArray
    rates: NDArray

    @property
    def rate(self) -> float:
        return float(self.rates.sum(axis=0).mean())

    @property
    def warp(self) -> Warp:
        return self.views[-1].warp


class Evidence(NamedTuple):
    clean: NDArray  # (forecasts, rows, columns) log densities
    corrupt: NDArray  # (kinds, rows, columns) log densities


def log_sum(logs: NDArray, weights: NDArray) -> NDArray:
    """log sum(weights * exp(logs)) over the first axis. SciPy's takes several times as long."""
    top = logs.max(axis=0)
    return top + np.log((weights * np.exp(logs - top)).sum(axis=0) + 1e-300)


def log_student_mixture(distance: NDArray, heights: NDArray, freedom: float) -> NDArray:
    """log sum(heights * t(sqrt(distance))) over the first axis. Tails this heavy do not underflow."""
    total = np.einsum("k...,k...->...", heights, (freedom + distance) ** (-(freedom + 1) / 2))
    return np.log(total + 1e-300) + freedom / 2 * np.log(freedom) - betaln(0.5, freedom / 2)


def corrupt_densities(Z: NDArray, warp: Warp) -> NDArray:
    """First a value that would suit another row of its column, then values at log-normal distances from the median."""
    misplaced = log_student(warp.apply(Z) ** 2, -2 * warp.log_slope(Z), 1, TAILS[-1])
    size = np.log(np.abs(Z) + 1e-9)
    strays = [
        log_student(((size - np.log(centre)) / spread) ** 2, 2 * (size + np.log(2 * spread)), 1, TAILS[-1])
        - 2 * np.log1p(np.exp(-2 * size))  # none lies at the median itself
        for centre, spread in SHELLS
    ]
    return np.array([misplaced, *strays])


def weigh(Z: NDArray, seen: NDArray, views: list[View]) -> Evidence:
    """Each cell's density as a sound value, given the other `seen` cells of its row, and as a corrupt one."""
    Z, patterns, clean = np.nan_to_num(Z), patterns_of(seen), []
    for warp, clusters in views:
        U, slope = warp.apply(Z), warp.log_slope(Z)
        shares, errors, variances = forecast(U, patterns, clusters)
        distance, heights = errors**2 / variances, shares / np.sqrt(variances)
        clean += [slope + log_student_mixture(distance, heights, freedom) for freedom in TAILS]
    return Evidence(np.array(clean), corrupt_densities(Z, views[-1].warp))


def log_odds(evidence: Evidence, model: CellModel) -> NDArray:
    corrupt = log_sum(evidence.corrupt, model.rates[:, None])
    return corrupt - log_sum(evidence.clean, model.trust[:, None]) - np.log1p(-model.rates.sum(axis=0))


def in_blocks(Z: NDArray, views: list[View]) -> list[slice]:
    """Small enough for the cache, but with enough rows to repay each block's work on the loadings."""
    rank = max(view.clusters.loadings.shape[2] for view in views)
    return chunks(len(Z), min(Z.shape[1] + rank**2 // 8, BLOCK // 16), BLOCK)


def odds_given(Z: NDArray, seen: NDArray, model: CellModel) -> NDArray:
    odds = np.empty(Z.shape)

    def fill(rows: slice) -> None:
        odds[rows] = log_odds(weigh(Z[rows], seen[rows], model.views), model)

    in_parallel(fill, in_blocks(Z, model.views))
    return np.where(np.isnan(Z), -np.inf, odds)


def far_out(Z: NDArray, warp: Warp) -> NDArray:
    """The first suspects. Several bad cells in a row would otherwise pass as one unusual row."""
    return np.abs(warp.apply(Z)) > 3


def settle(Z: NDArray, hidden: NDArray, model: CellModel, sweeps: int = SWEEPS) -> tuple[NDArray, NDArray]:
    """Hide the suspects until each row's verdict holds. Return what is hidden, and every cell's log odds.

    A bad cell makes its sound neighbours look bad, so a sweep hides only a row's worst new suspects.
    """
    hidden, odds, active = hidden.copy(), np.empty(Z.shape), np.arange(len(Z))
    at_once = 1 + Z.shape[1] // 40
    for sweep in range(sweeps + 1):
        before = hidden[active]
        odds[active] = now = odds_given(Z[active], ~np.isnan(Z[active]) & ~before, model)
        fresh = np.where(before, -np.inf, now)
        worst = fresh >= np.partition(fresh, -at_once, axis=1)[:, [-at_once]]
        after = (now > 0) & (before | worst)
        changed = (after != before).any(axis=1)
        if sweep == sweeps or not changed.any():
            break
        active = active[changed]
        hidden[active] = after[changed]
    return hidden, odds


def share_blame(Z: NDArray, hidden: NDArray, odds: NDArray, model: CellModel) -> NDArray:
    """Each cell's chance of being corrupt. Where two cells disagree and either could be wrong, they share it.

    A suspect is shown again, and then it, any one other cell, or none is corrupt: p_j = odds_j / (1 + sum of odds).
    """
    chance = expit(odds)
    rows, columns = np.nonzero(hidden & (hidden.sum(axis=1, keepdims=True) <= MOST_CONTESTED))
    for part in chunks(len(rows), Z.shape[1], 16 * BLOCK):
        row, suspect = rows[part], (np.arange(len(rows[part])), columns[part])
        seen = ~np.isnan(Z[row]) & ~hidden[row]
        seen[suspect] = True
        rivals = np.where(seen, odds_given(Z[row], seen, model), -np.inf)
        shares = softmax(np.pad(rivals, ((0, 0), (0, 1))), axis=1)[:, :-1]
        chance[row, columns[part]] = shares[suspect]
        np.maximum.at(chance, row, shares)
    return chance


def chances(Z: NDArray, model: CellModel) -> NDArray:
    """Each cell's chance of being corrupt. That of a missing one is 0."""
    return share_blame(Z, *settle(Z, far_out(Z, model.warp), model), model)


def estimate(Z: NDArray, seen: NDArray, model: CellModel) -> NDArray:
    """Each cell as the other `seen` cells of its row foretell it: the views' forecasts, weighed by their trust."""
    weights, result = model.trust.reshape(len(model.views), len(TAILS), -1).sum(axis=1), np.zeros(Z.shape)
    for rows in in_blocks(Z, model.views):
        patterns = patterns_of(seen[rows])
        for weight, (warp, clusters) in zip(weights, model.views, strict=True):
            U = warp.apply(np.where(seen[rows], Z[rows], 0))
            shares, errors, _ = forecast(U, patterns, clusters)
            result[rows] += weight * warp.undo(U - (shares * errors).sum(axis=0))
    return result
