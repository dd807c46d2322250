"""Outlying values are treated as missing, and filled from the principal subspace of the rows.

The estimate of a row is its posterior mean under probabilistic PCA (Tipping and Bishop 1999, section 3.4).
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.maths.robust import rank_above_noise
from unspeck.maths.spectra import principal_axes

MOST_AXES = 64
ROUNDS = 3
# In mean residuals, step by step. They start small, since the corruption swells the first residuals.
REACHES = (2, 3, 4, 6, 6)
LENIENCY = 1.3  # without it, a row that is fitted well would lose more of its sound values at each step


class Subspace(NamedTuple):
    mean: NDArray[np.float32]
    axes: NDArray[np.float32]  # columns, each shortened by its share of noise
    spreads: NDArray[np.float32]  # each feature's usual residual

    def estimate(self, X: NDArray) -> NDArray:
        return self.mean + (X - self.mean) @ self.axes @ self.axes.T

    def refill(self, X: NDArray, bounds: NDArray, leniency: float = LENIENCY) -> NDArray:
        """`X` within `bounds`, with the values that lie far from their estimates moved onto them."""
        filled = X.clip(*bounds)
        for reach in REACHES:
            estimate = self.estimate(filled)
            misfit = (abs(filled - estimate) / self.spreads).mean(axis=1, keepdims=True).clip(leniency, None)
            gap = X - estimate
            far = (gap / (reach * misfit * self.spreads)).clip(-1e6, 1e6)
            filled = (estimate + gap / (1 + np.square(np.square(far)))).clip(*bounds)
        return filled


def subspace_of(X: NDArray[np.float32]) -> Subspace:
    deviations, V = principal_axes(X)
    count = min(MOST_AXES, rank_above_noise(deviations, X.shape))
    noise = deviations[count : count + 1].sum()
    axes = (V[:, :count] * np.sqrt(1 - (noise / deviations[:count]) ** 2)).astype(np.float32)
    subspace = Subspace(X.mean(axis=0), axes, np.ones_like(X[0]))
    spreads = np.abs(X - subspace.estimate(X)).mean(axis=0)
    return subspace._replace(spreads=spreads + spreads.mean() / 2 + np.float32(1e-9))


def fit_subspace(X: NDArray[np.float32], bounds: NDArray[np.float32]) -> Subspace:
    """The subspace of rows that were themselves refilled, strictly, so that corruption does not set the spreads."""
    subspace = subspace_of(X.clip(*bounds))
    for _ in range(ROUNDS):
        subspace = subspace_of(subspace.refill(X, bounds, leniency=1e-3))
    return subspace
