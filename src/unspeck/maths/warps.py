"""Johnson's S_U family of maps (1949), which makes skewed and heavy-tailed columns look normal."""

from itertools import product
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import ndtri

from unspeck.maths.robust import column_quantiles

TRIM = 0.02
STRAIGHT = 1e6  # a knee so wide that the map is linear over any sound value


class Warp(NamedTuple):
    """u = (asinh((z - origin) / knee) - shift) / unit: linear within a knee of the origin, and a logarithm beyond."""

    origin: NDArray
    knee: NDArray
    shift: NDArray
    unit: NDArray

    def apply(self, Z: NDArray) -> NDArray:
        return (np.arcsinh((Z - self.origin) / self.knee) - self.shift) / self.unit

    def undo(self, U: NDArray) -> NDArray:
        return self.origin + self.knee * np.sinh((U * self.unit + self.shift).clip(-100, 100))

    def log_slope(self, Z: NDArray) -> NDArray:
        """log du/dz, which turns a density of u into one of z."""
        return -0.5 * np.log(((Z - self.origin) ** 2 + self.knee**2) * self.unit**2)


def straight(columns: int) -> Warp:
    zero, one = np.zeros(columns), np.ones(columns)
    return Warp(zero, STRAIGHT * one, zero, one / STRAIGHT)


def fit_warp(Z: NDArray, steps: NDArray) -> Warp:
    """For each column, the warp on a grid that brings its quantiles closest to a normal law's.

    `Z` is about 0 +- 1, and NaN is missing. The outermost values have no say. No knee is sharper than the
    column's step, since that would tear its lowest counts apart.
    """
    shares = np.linspace(TRIM, 1 - TRIM, 25)
    quantiles, normal = np.nan_to_num(column_quantiles(Z, list(shares))), ndtri(shares)
    low, middle, high = quantiles[[0, 12, -1]]
    below, above = (middle - low).clip(1e-3), (high - middle).clip(1e-3)
    candidates = [(middle, np.full_like(middle, knee)) for knee in (0.25, 0.5, 1, 2)]
    for gap, knee in product((0.01, 0.03, 0.1, 0.3, 1, 3), (0.02, 0.3, 1)):
        candidates += [(low - gap * below, knee * below), (high + gap * above, knee * above)]

    def misfit(U: NDArray) -> NDArray:
        return 1 - normal @ U / (np.linalg.norm(normal) * np.linalg.norm(U - U.mean(axis=0), axis=0)).clip(1e-12)

    best, least = np.array(straight(Z.shape[1])), 0.7 * misfit(quantiles)  # a bend must be a clear gain
    for origin, knee in candidates:
        knee = np.maximum(knee, steps)
        U = np.arcsinh((quantiles - origin) / knee)
        error, unit = misfit(U), normal @ U / (normal @ normal)
        better = (error < least - 1e-9) & (unit > 1e-9)
        best, least = np.where(better, [origin, knee, U.mean(axis=0), unit], best), np.where(better, error, least)
    return Warp(*best)
