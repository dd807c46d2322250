"""Statistics that gross outliers cannot move. NaN is missing."""

import numpy as np
from numpy.typing import NDArray

from unspeck.maths.spectra import noise_edge

MEDIAN_OF_NORMAL = 0.6745  # of its absolute value


def spaced(rows: NDArray, values: int, fewest: int = 1) -> NDArray:
    """Evenly spaced rows that hold about `values` values."""
    return rows[spacing(rows.shape, values, fewest)]


def spacing(shape: tuple[int, ...], values: int, fewest: int = 1) -> slice:
    return slice(None, None, max(1, shape[0] // max(fewest, values // int(np.prod(shape[1:])), 1)))


def column_quantiles(X: NDArray, shares: list[float]) -> NDArray:
    """One row for each share, and NaN for an empty column. `np.nanquantile` would loop over the columns."""
    counts = len(X) - np.isnan(X).sum(axis=0)
    places = np.rint(np.outer(shares, (counts - 1).clip(0))).astype(int)
    return np.take_along_axis(np.sort(X, axis=0), places, axis=0)


def fences(X: NDArray, reach: float, fewest_rows: int = 64) -> tuple[NDArray, NDArray, NDArray]:
    """Each column's lower fence, median and upper fence, `reach` interquartile ranges apart.

    A column that hardly varies borrows the mean range, and where most columns are like that there are no fences.
    The median range would be too small where many columns are mostly dark, and would cut off what they do show.
    """
    low, centre, high = np.nan_to_num(column_quantiles(spaced(X, 2**17, fewest_rows), [0.25, 0.5, 0.75]))
    spread = np.maximum(high - low, np.mean(high - low) if np.median(high - low) > 0 else np.inf)
    return centre - reach * spread, centre, centre + reach * spread


def deviation(residuals: NDArray) -> float:
    """The standard deviation of normal noise, from the median absolute residual."""
    present = np.abs(residuals[~np.isnan(residuals)])
    return float(np.median(present)) / MEDIAN_OF_NORMAL if present.size else 0.0


def rank_above_noise(values: NDArray, shape: tuple[int, ...]) -> int:
    """How many of a matrix's singular values stand out, when the median one is taken for noise.

    Gavish and Donoho 2014, eq. 5, fits the median of the Marchenko-Pastur law with this cubic.
    """
    values = np.pad(values, (0, min(shape) - len(values)))
    aspect = min(shape) / max(shape)
    return int(np.sum(values > np.polyval([0.56, -0.95, 1.82, 1.43], aspect) * np.median(values)))


def signal_rank(X: NDArray, L: NDArray, values: NDArray, components: NDArray, shape: tuple[int, ...]) -> int:
    """How many of the components of `L` stand above the dense noise in `X`. Both are rows of a matrix of `shape`.

    The noise is what the components kept so far leave, so the rank grows until that no longer admits more.
    """
    scores, rank = L @ components.T, 0
    while True:
        noise = deviation(X - scores[:, :rank] @ components[:rank])
        more = max(int(np.sum(values > noise * noise_edge(*shape))), min(1, len(values)))
        if more <= rank:
            return rank
        rank = more
