"""Which residuals of a reconstruction are corruption, and which only its own error.

Methods that reconstruct every value leave some error everywhere. The size of a residual r is modelled as

    p(r) = (1 - rate) * t(r / scale) / scale + rate / reach

where t is the half Student density with 4 degrees of freedom, and the second term is flat.
Rows have a scale for each feature. Pictures have one for each level of local contrast, as edges are harder to fit.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unspeck.data.census import Corruption, Histogram
from unspeck.maths.chunks import chunks, in_parallel
from unspeck.maths.robust import column_quantiles

MEDIAN_OF_T = 0.741
INLIER_SCALES = 5  # a scale is measured on the residuals within this many of itself
LEAST_REACH = 20  # in scales. A narrower flat term would compete for the inliers.
LEAST_RATE = 1e-6
CONTRAST_LEVELS = 16
POOLED_VALUES = 2**16


def contrast(pictures: NDArray) -> NDArray:
    """The sum of each value's absolute differences from its four neighbours, in (n, height, width, channels)."""
    total = np.zeros_like(pictures)
    down, across = np.abs(np.diff(pictures, axis=1)), np.abs(np.diff(pictures, axis=2))
    total[:, 1:] += down
    total[:, :-1] += down
    total[:, :, 1:] += across
    total[:, :, :-1] += across
    return total


def inlier_scales(sizes: NDArray, least: float) -> NDArray:
    """The scale of each column of absolute residuals. It starts from the lower quartile, so half may be corrupt."""
    ordered = np.sort(sizes, axis=0)
    scales = np.fmax(2 * column_quantiles(ordered, [0.25])[0] / MEDIAN_OF_T, least)
    for _ in range(4):
        middle = np.count_nonzero(ordered <= INLIER_SCALES * scales, axis=0) // 2
        scales = np.fmax(np.take_along_axis(ordered, middle[None], axis=0)[0] / MEDIAN_OF_T, least)
    return scales


def resolution(values: NDArray) -> float:
    """Half the step between the levels that the data takes, and no finer than a solver can be trusted."""
    levels = np.unique(values[~np.isnan(values)])
    if len(levels) < 2:
        return float(np.abs(levels).sum()) or 1.0
    return max(float(np.median(np.diff(levels))) / 2, 1e-5 * float(np.median(np.abs(levels))))


def evidence(sizes: NDArray, scales: NDArray, reach: float) -> NDArray:
    """The flat density over the inliers' density."""
    spread = 1 + np.square(np.minimum(sizes, 1e6 * scales) / scales) / 4
    return spread * spread * np.sqrt(spread) * np.minimum(scales / reach, 1 / LEAST_REACH) / 0.75


def posterior(evidence: NDArray, rate: float) -> NDArray:
    return evidence / (evidence + (1 - rate) / rate)


@dataclass(frozen=True)
class ResidualLaw:
    """`contrasts` is empty for rows. `found` holds bin edges, and the rates of bright and dark outliers in them."""

    contrasts: NDArray[np.float64]
    scales: NDArray[np.float64]
    reach: float
    rate: float
    found: NDArray[np.float64]

    @classmethod
    def fit(cls, given: NDArray, estimate: NDArray, *, rows: bool) -> Self:
        """From a sample of (n, height, width, channels) frames, in which NaN is missing."""
        residuals, present = given - estimate, ~np.isnan(given)
        pool = np.flatnonzero(present)
        pool = np.random.default_rng(0).choice(pool, min(len(pool), POOLED_VALUES), replace=False)
        least = resolution(given.flat[pool])
        if rows:
            contrasts, table = np.empty(0), residuals.reshape(len(given), -1)
            runs = chunks(table.shape[1], len(table))
            scales = np.concatenate(in_parallel(lambda run: inlier_scales(np.abs(table[:, run]), least), runs))
            pooled_scales = scales[pool % len(scales)]
        else:
            levels = contrast(estimate).flat[pool]
            groups = np.argsort(levels)[len(pool) % min(len(pool), CONTRAST_LEVELS) :]
            groups = groups.reshape(min(len(pool), CONTRAST_LEVELS), -1).T
            contrasts = np.median(levels[groups], axis=0)
            scales = np.maximum.accumulate(inlier_scales(np.abs(residuals.flat[pool[groups]]), least))
            pooled_scales = np.interp(levels, contrasts, scales)

        pooled = residuals.flat[pool]
        sizes = np.abs(pooled)
        far = sizes[sizes > INLIER_SCALES * pooled_scales]
        reach, rate = 2 * float(np.median(far)) if far.size else least, 0.1
        ratios = evidence(sizes, pooled_scales, reach)
        for _ in range(30):  # EM
            rate = float(np.clip(posterior(ratios, rate).mean(), LEAST_RATE, 0.9))
        flagged = pooled[posterior(ratios, rate) > 0.5]
        edges = np.geomspace(least, max(float(np.abs(flagged).max(initial=0)), 2 * least) * 1.001, 33)
        counts = [np.append(np.histogram(sign * flagged, edges)[0] / len(pool), 0) for sign in (1, -1)]
        return cls(contrasts, scales, reach, rate, np.array([edges, *counts]))

    def score(self, given: NDArray, estimate: NDArray, missing: float) -> NDArray[np.float32]:
        """Each value's chance of being corrupt. NaN and infinity score `missing`."""
        scores = np.empty(given.shape, np.float32)

        def fill(frames: slice) -> None:
            scores[frames] = self.chances(given[frames], estimate[frames], missing)

        in_parallel(fill, chunks(len(given), given[0].size))
        return scores

    def chances(self, given: NDArray, estimate: NDArray, missing: float) -> NDArray:
        """The same, all at once."""
        if self.contrasts.size:
            scales = np.interp(contrast(estimate), self.contrasts, self.scales)
        else:
            scales = self.scales.reshape(given.shape[1:])
        chances = posterior(evidence(np.abs(given - estimate), scales, self.reach), self.rate)
        return np.where(np.isfinite(given), chances, missing)

    @property
    def corruption(self) -> Corruption:
        edges, bright, dark = self.found[:, None]
        kinds = {"bright": bright, "dark": dark}
        return Corruption({kind: Histogram(edges[:, :-1], edges[:, 1:], kinds[kind][:, :-1]) for kind in kinds}, 0.0)

    def as_arrays(self) -> dict[str, NDArray]:
        return {f"residuals.{name}": np.atleast_1d(value) for name, value in vars(self).items()}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray]) -> Self:
        contrasts, scales, reach, rate, found = (arrays[f"residuals.{name}"] for name in cls.__dataclass_fields__)
        return cls(contrasts, scales, reach.item(), rate.item(), found.reshape(3, -1))
