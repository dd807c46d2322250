"""Which rows are unusual as a whole, and so are reported and not rewritten."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from unspeck.maths.robust import deviation
from unspeck.solvers.cells import CellModel, in_blocks
from unspeck.solvers.factors import memberships

RARE = 1e-4
FEWEST_SUSPECTS = 3
LEAST_SHARE = 0.25
FENCE = 3.5
LEAST_FENCE = 2.0


def crowded(suspects: NDArray, present: NDArray, rate: float) -> NDArray:
    """Rows with many more suspects than corruption that strikes cells one by one would give: the binomial tail."""
    count, cells = suspects.sum(axis=1), present.sum(axis=1)
    many = count >= np.maximum(cells.clip(2, FEWEST_SUSPECTS), LEAST_SHARE * cells)
    return many & ((count == cells) | (bdtrc(count - 1, cells, rate) < RARE))


def distances(Z: NDArray, seen: NDArray, model: CellModel) -> NDArray:
    """sqrt(squared Mahalanobis distance / cells) of each row's seen cells, as a geometric mean over the views.

    It is about 1 for an ordinary row. One ordinary cell is added, so that a nearly empty row is not extreme.
    """
    logs = np.zeros(len(Z))
    for rows in in_blocks(Z, model):
        for warp, clusters in model.views:
            fits, members = memberships(warp.apply(np.nan_to_num(Z[rows])), seen[rows], clusters)
            squares = (np.array([fit.distance for fit in fits]) + 1) / (seen[rows].sum(axis=1) + 1)
            logs[rows] += (members * np.log(squares)).sum(axis=0)
    return np.exp(logs / (2 * len(model.views)))


def judge_rows(Z: NDArray, chance: NDArray, model: CellModel) -> tuple[NDArray, NDArray]:
    """Which rows are crowded with suspects, and each row's distance. A lone bad cell does not count toward it."""
    present, suspects = ~np.isnan(Z), chance > 0.5
    spoilt = crowded(suspects, present, float(model.rates.sum(axis=0).mean()))
    return spoilt, distances(Z, present & (~suspects | spoilt[:, None]), model)


def row_fence(scores: NDArray) -> float:
    """The distance beyond which a row is unusual: `FENCE` robust deviations above the median, in logarithms."""
    logs = np.log(scores)
    return max(float(np.exp(np.median(logs) + FENCE * deviation(logs - np.median(logs)))), LEAST_FENCE)
