"""Which rows are unusual as a whole, and so are reported and not rewritten."""

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtrc

from unspeck.maths.robust import MEDIAN_OF_NORMAL
from unspeck.solvers.cells import CellModel, in_blocks
from unspeck.solvers.factors import memberships, patterns_of

RARE = 1e-4
FEWEST_SUSPECTS = 3
LEAST_SHARE = 0.25
FENCE = 3.5
LEAST_FENCE = 2.0


def crowded(suspects: NDArray, present: NDArray, rate: float) -> NDArray:
    """Rows that are half suspects, or have many more than corruption that strikes cells one by one would give."""
    count, cells = suspects.sum(axis=1), present.sum(axis=1)
    improbable = (count >= np.maximum(FEWEST_SUSPECTS, LEAST_SHARE * cells)) & (bdtrc(count - 1, cells, rate) < RARE)
    return improbable | (count >= np.maximum(2, cells / 2))


def distances(Z: NDArray, seen: NDArray, model: CellModel) -> NDArray:
    """sqrt(squared Mahalanobis distance / cells) of each row's seen cells, as a geometric mean over the views.

    It is about 1 for an ordinary row. One ordinary cell is added, so that a nearly empty row is not extreme.
    """
    logs = np.zeros(len(Z))
    for rows in in_blocks(Z, model.views):
        patterns, cells = patterns_of(seen[rows]), seen[rows].sum(axis=1)
        for warp, clusters in model.views:
            fits, members = memberships(warp.apply(np.nan_to_num(Z[rows])), patterns, clusters)
            squares = (np.array([fit.distance for fit in fits]) + 1) / (cells + 1)
            logs[rows] += (members * np.log(squares)).sum(axis=0)
    return np.exp(logs / (2 * len(model.views)))


def judge_rows(Z: NDArray, chance: NDArray, model: CellModel) -> tuple[NDArray, NDArray]:
    """Which rows are crowded with suspects, and each row's distance. A lone bad cell does not count toward it."""
    present, suspects = ~np.isnan(Z), chance > 0.5
    spoilt = crowded(suspects, present, model.rate)
    return spoilt, distances(Z, present & (~suspects | spoilt[:, None]), model)


def row_fence(scores: NDArray) -> float:
    """The distance beyond which a row is unusual: `FENCE` robust deviations above the median, in logarithms."""
    median, quartile = np.quantile(np.log(scores), [0.5, 0.75])
    return max(float(np.exp(median + FENCE * (quartile - median) / MEDIAN_OF_NORMAL)), LEAST_FENCE)
