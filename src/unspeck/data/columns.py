"""What each column of numbers is: a measurement and its units, or something that must pass through."""

import re
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

FEWEST_VALUES = 20
MOST_LEVELS = 8
MOST_DECIMALS = 10
MOST_LISTED = 32
MOST_LISTED_RATIO = 30  # to the usual values. Beyond it lie slips of units.
NINES = 10.0 ** np.arange(3, 10) - 1
FARTHEST = 1e12  # in deviations, so that squares stay finite
IDENTIFIER = re.compile(
    r"(^|[\W_])(id|key|code|zip|zipcode|postcode|phone|date|timestamp)$|^id[\W_]|(?-i:[a-z]I[dD]$)|^(index|year)$",
    re.IGNORECASE,
)


class Units(NamedTuple):
    """One number for each measured column."""

    centre: NDArray
    scale: NDArray
    step: NDArray  # the spacing of its values, in deviations, or 0 where they seldom repeat
    decimals: NDArray  # or -1 for full precision
    spike: NDArray  # a value that a large share of cells hold, such as no rain
    spike_share: NDArray  # 0 where there is none
    spared_low: NDArray  # a column of a few levels may be a code, so no value among them is judged
    spared_high: NDArray

    def is_spike(self, X: NDArray) -> NDArray:
        return (self.spike == X) & (self.spike_share > 0)

    def is_spared(self, X: NDArray) -> NDArray:
        return (self.spared_low <= X) & (self.spared_high >= X)

    def apply(self, X: NDArray) -> NDArray:
        """Deviations from the median. A spike says nothing of the spread of the other values, so it goes missing."""
        with np.errstate(over="ignore"):
            Z = ((X - self.centre) / self.scale).clip(-FARTHEST, FARTHEST)
        return np.where(np.isfinite(X) & ~self.is_spike(X), Z, np.nan)

    def undo(self, Z: NDArray, columns: NDArray) -> NDArray:
        """Values for cells of these columns, as exact as their neighbours and no more."""
        values, decimals = self.centre[columns] + self.scale[columns] * Z, self.decimals[columns]
        for places in np.unique(decimals[decimals >= 0]):
            values[decimals == places] = values[decimals == places].round(int(places)) + 0.0  # never minus zero
        return np.where(self.spike_share[columns] > 0.5, self.spike[columns], values)


def spike_of(values: NDArray) -> tuple[float, float]:
    """The commonest value and its share, if it stands out. A rare one far from the rest is a stuck reading instead."""
    levels, counts = np.unique(values, return_counts=True)
    (second, first), spike = np.sort(counts)[-2:], levels[counts.argmax()]
    low, high = np.quantile(values[values != spike], [0.05, 0.95], method="nearest")
    share, near = first / len(values), low - (high - low) / 2 <= spike <= high + (high - low) / 2
    stands_out = share >= 0.5 or (first >= max(3 * second, 5) and share >= (0.08 if near else 0.25))
    return (spike, share) if stands_out else (0.0, 0.0)


def decimals_of(values: NDArray) -> int:
    """The fewest decimal places that hold nearly all of `values` exactly."""
    moderate = values.clip(-1e15, 1e15)
    kind = np.float32 if (moderate.astype(np.float32) == moderate).all() else np.float64
    rounded = (moderate.round(places).astype(kind) for places in range(MOST_DECIMALS + 1))
    exact = (places for places, near in enumerate(rounded) if np.mean(near == moderate) >= 0.9)
    return next(exact, -1)


def listed_values(column: NDArray) -> NDArray:
    """The recurring values of a column that draws on a short list, such as one of prices or rooms.

    Counts and rounded readings are no list, since they take even steps. 999 and negative values stand for gaps.
    """
    values = column[np.isfinite(column)].clip(-1e300, 1e300)
    levels, counts = np.unique(values, return_counts=True)
    listed = levels[counts > 1]
    if len(listed) > MOST_LISTED or counts[counts > 2].sum() < 0.9 * len(values):
        return listed[:0]
    low, high = np.quantile(values, [0.05, 0.95], method="nearest")
    gaps = np.diff(listed[(listed >= low) & (listed <= high)])
    is_list = len(gaps) > 1 and gaps.max() > 1.4 * gaps.min() and np.sum(gaps < 1.01 * gaps.min()) < MOST_LEVELS
    return listed[is_list & (listed >= 0) & (listed / MOST_LISTED_RATIO <= high) & ~np.isin(listed, NINES)]


def counts_rows(values: NDArray) -> bool:
    """Whether a column is an index or a clock: it rises steadily, or holds evenly spaced values once each."""
    gaps = np.diff(np.sort(values))
    if gaps.min() == 0:
        return False
    steady = np.abs(values - np.linspace(values[0], values[-1], len(values))).max() < 0.1 * np.ptp(values)
    in_order = abs(np.sign(np.diff(values)).sum()) == len(gaps)
    return bool((in_order and steady) or np.mean(gaps < 1.001 * gaps.min()) > 0.9)


def are_dates(values: NDArray) -> bool:
    """Such as 20240131."""
    year, month, day = values // 10_000, values // 100 % 100, values % 100
    return bool(np.mean((abs(year - 2000) <= 150) & (abs(month - 6.5) < 6) & (abs(day - 16) < 16)) > 0.95)


def why_passed(column: NDArray, name: str, chosen: bool) -> str:
    """Why a column is not judged, or "" if it is. One that the user has `chosen` is never taken for an identifier."""
    values = column[np.isfinite(column)].clip(-1e150, 1e150)
    if len(values) < np.isinf(column).sum():
        return "text"
    levels = len(np.unique(values))
    if len(values) < FEWEST_VALUES or levels < 3:
        few = f"fewer than {FEWEST_VALUES} numbers" if len(values) else "no numbers"
        return few if len(values) < FEWEST_VALUES else "constant" if levels == 1 else "yes/no"
    spike, share = spike_of(values)
    if share and np.sum(values != spike) < FEWEST_VALUES / 2:
        return "nearly constant"
    if chosen:
        return ""
    whole = decimals_of(values) == 0
    if whole and are_dates(values):
        return "dates"
    return "identifier" if counts_rows(values) or (whole and IDENTIFIER.search(name)) else ""


def measure(column: NDArray) -> tuple[float, ...]:
    """One column's `Units`."""
    values = column[np.isfinite(column)].clip(-1e300, 1e300)
    spike, share = spike_of(values)
    values = values[values != spike] if share else values
    lowest, low, centre, high, highest = np.quantile(values, [0.02, 0.25, 0.5, 0.75, 0.98], method="nearest")
    levels, counts = np.unique(values, return_counts=True)
    repeated = levels[counts > 1]
    step = np.median(np.diff(repeated)) if len(repeated) > 1 and counts[counts > 1].sum() > len(values) / 2 else 0
    scale = max((high - low) / 1.349, step) or np.abs(levels - centre).mean()  # the quartiles of a normal law
    coded = np.sum((levels >= lowest) & (levels <= highest)) <= MOST_LEVELS
    spared = (lowest - 1.5 * step, highest + 1.5 * step) if coded else (1, 0)
    decimals = decimals_of(values[abs(values - centre) <= 2 * scale])
    return centre, scale, step / scale, decimals, spike, share, *spared


def list_all(X: NDArray) -> NDArray:
    """Every column's `listed_values`, as rows of (column, value)."""
    return np.reshape([(place, value) for place, column in enumerate(X.T) for value in listed_values(column)], (-1, 2))


def is_listed(X: NDArray, listed: NDArray) -> NDArray:
    found = np.zeros(X.shape, bool)
    for place in np.unique(listed[:, 0]).astype(int):
        found[:, place] = np.isin(X[:, place], listed[listed[:, 0] == place, 1])
    return found


def measure_all(X: NDArray) -> Units:
    return Units(*np.array([measure(column) for column in X.T], float).reshape(-1, len(Units._fields)).T)
