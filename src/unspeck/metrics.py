"""Measures against a known clean version. Images are stacked along the first axis."""

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.maths.chunks import chunks, in_parallel

WINDOW = 7


def rmse(images: NDArray, clean: NDArray) -> float:
    """The root of the mean squared error over all values."""
    return float(np.sqrt(_squared_errors(images, clean).mean()))


def psnr(images: NDArray, clean: NDArray, *, data_range: float) -> float:
    """The mean over images of the peak signal-to-noise ratio in dB. A perfect image makes it infinite."""
    return float(psnr_of_each(images, clean, data_range=data_range).mean())


def psnr_of_each(images: NDArray, clean: NDArray, *, data_range: float) -> NDArray[np.float64]:
    with np.errstate(divide="ignore"):
        return 10 * np.log10(data_range**2 / _squared_errors(images, clean))


def ssim(images: NDArray, clean: NDArray, *, data_range: float) -> float:
    """The mean over images of the structural similarity (Wang et al. 2004, eq. 13), in 7 x 7 uniform windows.

    It equals scikit-image's default, which takes one image at a time and is too slow for 50,000 small ones.
    """

    def total(run: slice) -> float:
        x, y = (np.divide(side[run], data_range, dtype=np.float64) for side in (images, clean))
        mean_x, mean_y, squares, products = map(_window_means, (x, y, x * x + y * y, x * y))
        level, joint, unbias = mean_x**2 + mean_y**2, mean_x * mean_y, WINDOW**2 / (WINDOW**2 - 1)
        structure = (2 * unbias * (products - joint) + 0.03**2) / (unbias * (squares - level) + 0.03**2)
        return float(np.mean((2 * joint + 0.01**2) / (level + 0.01**2) * structure)) * len(x)

    if images.shape != clean.shape or clean.ndim < 3 or min(clean.shape[1:3]) < WINDOW:
        raise InputError(
            f"The shapes are {images.shape} and {clean.shape}. Give two like stacks, (n, height, width[, channels]), "
            f"of at least {WINDOW} x {WINDOW} pixels."
        )
    return sum(in_parallel(total, chunks(len(clean), clean[0].size, 2**15))) / len(clean)


def damage(images: NDArray, corrupted: NDArray, clean: NDArray) -> float:
    """The share of the good values in `corrupted` that `images` has changed."""
    good = corrupted == clean
    return float(np.mean(images[good] != clean[good]))


def _squared_errors(images: NDArray, clean: NDArray) -> NDArray[np.float64]:
    return np.square(np.subtract(images, clean, dtype=np.float64)).reshape(len(clean), -1).mean(axis=1)


def _window_means(images: NDArray) -> NDArray:
    """The mean of every square window that lies wholly inside its image."""
    for axis in (1, 2):
        lines = np.moveaxis(images, axis, 0)
        total = lines[: 1 - WINDOW] + lines[WINDOW - 1 :]
        for start in range(1, WINDOW - 1):
            total += lines[start : start + len(total)]
        images = np.moveaxis(total, 0, axis)
    return images / WINDOW**2
