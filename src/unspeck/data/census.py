"""The corruption that a model found, in users' units and words."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

WORDS = {"stuck": "stuck values", "random": "random values", "bright": "bright spots", "dark": "dark spots"}
NOTABLE = 1e-5


@dataclass(frozen=True)
class Histogram:
    """The share of all values that is corrupted into each bin. Arrays are (channels, bins)."""

    lower: NDArray[np.float64]
    upper: NDArray[np.float64]
    rates: NDArray[np.float64]

    @property
    def rate(self) -> float:
        return float(self.rates.sum(axis=1).mean())


@dataclass(frozen=True)
class Corruption:
    """What a model learnt. "stuck" and "random" bin the corrupt value, "bright" and "dark" what was added."""

    kinds: dict[str, Histogram]
    whole_pixels: float  # the share that strikes a pixel's channels together

    @property
    def rates(self) -> dict[str, float]:
        return {kind: histogram.rate for kind, histogram in self.kinds.items()}

    @property
    def rate(self) -> float:
        return sum(self.rates.values())

    def __str__(self) -> str:
        least = max(NOTABLE, self.rate / 50)
        phrases = []
        for kind, histogram in sorted(self.kinds.items(), key=lambda item: -item[1].rate):
            if histogram.rate >= least:
                levels = sorted({float(f"{level:.5g}") for level in histogram.lower[histogram.rates >= least]})
                named = kind == "stuck" and 0 < len(levels) <= 4
                where = f" at {' and '.join(f'{level:g}' for level in levels)}" if named else ""
                phrases.append(f"{WORDS[kind]}{where} ({100 * histogram.rate:.3g}%)")
        if not phrases:
            return "next to no corruption"
        return ", ".join(phrases) + (", mostly in whole pixels" if self.whole_pixels > 0.5 else "")
