"""Measures against a known clean version. Images are stacked along the first axis."""

import numpy as np
from numpy.typing import NDArray


def rmse(images: NDArray, clean: NDArray) -> float:
    """The root of the mean squared error over all values."""
    return float(np.sqrt(_squared_errors(images, clean).mean()))


def psnr(images: NDArray, clean: NDArray, *, data_range: float) -> float:
    """The mean over images of the peak signal-to-noise ratio in dB. A perfect image makes it infinite."""
    with np.errstate(divide="ignore"):
        return float(np.mean(10 * np.log10(data_range**2 / _squared_errors(images, clean))))


def damage(images: NDArray, corrupted: NDArray, clean: NDArray) -> float:
    """The share of the good values in `corrupted` that `images` has changed."""
    good = corrupted == clean
    return float(np.mean(images[good] != clean[good]))


def _squared_errors(images: NDArray, clean: NDArray) -> NDArray[np.float64]:
    return np.square(np.subtract(images, clean, dtype=np.float64)).reshape(len(clean), -1).mean(axis=1)
