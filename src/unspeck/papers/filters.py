"""Classical filters for impulse noise, on (n, height, width[, channels]). They are peers, and need tuning."""

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage


def switching_median(frames: NDArray, size: int, bar: float, bright_only: bool = False) -> NDArray:
    """Replace a value by the local median where the two differ by more than `bar`."""
    median = ndimage.median_filter(frames, size, axes=(1, 2))
    excess = frames.astype(np.float32) - median
    return np.where((excess if bright_only else np.abs(excess)) > bar, median, frames)


def fill_extremes(frames: NDArray[np.uint8], sigma: float) -> NDArray[np.float32]:
    """Replace every 0 and 255 by a Gaussian-weighted mean of the other values near it."""
    sound = (frames > 0) & (frames < 255)
    totals, weights = (
        ndimage.gaussian_filter(plane, sigma, output=np.float32, mode="constant", radius=3, axes=(1, 2))
        for plane in (frames * sound, sound.view(np.uint8))
    )
    return np.divide(totals, weights, out=frames.astype(np.float32), where=~sound & (weights > 0))
