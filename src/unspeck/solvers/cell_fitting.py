"""Fit the model of sound rows and the rates of corruption together, from the corrupted table alone."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import softmax
from tqdm import trange

from unspeck.maths.warps import fit_warp, straight
from unspeck.solvers.cells import KINDS, TAILS, CellModel, View, far_out, in_blocks, settle, weigh
from unspeck.solvers.factors import first_clusters, first_rank, improve, pruned

MOST_CLUSTERS = 8
ROWS_PER_CLUSTER_AND_COLUMN = 4
STEPS_PER_ROUND = 4
RECOUNTS = 40
FIRST_RATE = 0.005
MOST_RATE = 0.3
PRIOR_CELLS = 0.2  # of each kind, so that a table's only bad cell can be found
PRIOR_TRUST = 2.0
MISPLACED_DISCOUNT = 0.85
POOLING = 200  # a column's own rates count as much as the table's once it has this many cells
RIDGE = 1e-5
FIRST_FENCE = 2.5


def recount(Z: NDArray, seen: NDArray, views: list[View], trust: NDArray, rates: NDArray) -> CellModel:
    """EM for the weights alone: of the forecasts, and of the kinds of corruption, in each column."""
    present = ~np.isnan(Z)
    densities = np.empty((Z.shape[1], len(Z), len(views) * len(TAILS) + KINDS))
    for rows in in_blocks(Z, views):
        densities[:, rows] = softmax(np.concatenate(weigh(Z[rows], seen[rows], views)), axis=0).T
    for _ in range(RECOUNTS):
        weights = np.vstack([trust * (1 - rates.sum(axis=0)), rates])
        totals = densities @ weights.T[:, :, None]
        counts = weights * ((present.T[:, :, None] / totals).transpose(0, 2, 1) @ densities)[:, 0].T
        # Among unrelated columns a misplaced value looks just like a sound one. Unchecked, that kind would claim the
        # ordinary cells, and leave the heavy tails to claim the corruption.
        counts[-KINDS] *= MISPLACED_DISCOUNT
        trust = counts[:-KINDS] + PRIOR_TRUST
        trust /= trust.sum(axis=0)
        pooled = (counts[-KINDS:].sum(axis=1, keepdims=True) + PRIOR_CELLS) / max(present.sum(), 1)
        rates = (counts[-KINDS:] + POOLING * pooled) / (present.sum(axis=0) + POOLING)
        rates *= np.minimum(1, MOST_RATE / rates.sum(axis=0))
    return CellModel(views, trust, rates)


def fit_cells(Z: NDArray, steps: NDArray, rounds: int, rng: np.random.Generator, verbose: bool = False) -> CellModel:
    """Each round refits the views to the trusted cells, recounts the weights, and picks new suspects.

    `steps` is the spacing of each column's values. No forecast is much sharper than that.
    """
    (rows, columns), present = Z.shape, ~np.isnan(Z)
    # From a cold start a warp would take the corruption for a heavy tail. Real tails come back round by round.
    hidden = np.abs(Z) > FIRST_FENCE + 2 * steps
    spread = Z + steps * rng.uniform(-0.5, 0.5, Z.shape)  # ties would hide the skew of counts from the warp
    warp = fit_warp(np.where(hidden, np.nan, spread), steps)
    hidden |= far_out(Z, warp)
    most = MOST_CLUSTERS if columns <= 48 else MOST_CLUSTERS // 2  # each costs more in a wide table
    many = min(most, rows // (ROWS_PER_CLUSTER_AND_COLUMN * max(columns, 10)))
    # Plain columns keep sums and other linear laws exact, and warped ones suit skew.
    rank = first_rank(rows, columns)
    views = [View(warp, first_clusters(warp.apply(Z), present & ~hidden, 1, rank, rng)) for _ in range(2)]
    trust, rates = np.full((2 * len(TAILS), columns), 0.5 / len(TAILS)), np.full((KINDS, columns), FIRST_RATE)
    for number in trange(rounds, desc="fitting", unit="round", leave=False, disable=None if verbose else True):
        seen = present & ~hidden
        if 0 < number <= rounds // 2:
            warp = fit_warp(np.where(seen, spread, np.nan), steps)
        # Clusters suit groups and curves. They join late, or one of them would form around the corruption.
        if many > 1 and number == rounds // 3:
            rank = views[-1].clusters.loadings.shape[2]
            views.append(View(warp, first_clusters(warp.apply(Z), seen, many, rank, rng)))
            trust = np.vstack([trust, np.full((len(TAILS), columns), 1 / len(TAILS))]) / 2
        for index, (_, clusters) in enumerate(views):
            own = warp if index else straight(columns)
            floor = RIDGE + (steps * np.exp(own.log_slope(np.zeros(columns)))) ** 2 / 6
            U = own.apply(np.nan_to_num(Z))
            for _ in range(STEPS_PER_ROUND):
                clusters = improve(U, seen, clusters, floor, rng)
            views[index] = View(own, pruned(clusters, rows))
        model = recount(Z, seen, views, trust, rates)
        hidden, trust, rates = settle(Z, hidden, model, sweeps=3)[0], model.trust, model.rates
    return model
