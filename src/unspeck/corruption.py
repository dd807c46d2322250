"""Known corruption, for demonstrations, tests and benchmarks. Each function returns a corrupted copy."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.scaling import cast

Seed = int | np.random.Generator | None
Draw = Callable[[np.random.Generator, NDArray], NDArray]


def salt_and_pepper(
    images: NDArray,
    rate: float,
    *,
    levels: tuple[float, float] = (0, 255),
    whole_pixels: bool = False,
    random_state: Seed = None,
) -> NDArray:
    """Set a share `rate` of values to one of two `levels`. With `whole_pixels`, the last axis is struck together."""
    return _strike(images, rate, whole_pixels, random_state, lambda rng, old: rng.choice(levels, old.shape))


def random_values(
    images: NDArray,
    rate: float,
    *,
    levels: tuple[float, float] = (0, 255),
    whole_pixels: bool = False,
    random_state: Seed = None,
) -> NDArray:
    """Replace a share `rate` of values by uniform draws between two `levels`, both included."""

    def draw(rng: np.random.Generator, old: NDArray) -> NDArray:
        if images.dtype.kind == "f":
            return rng.uniform(*levels, old.shape)
        return rng.integers(int(levels[0]), int(levels[1]), old.shape, endpoint=True)

    return _strike(images, rate, whole_pixels, random_state, draw)


def spots(
    images: NDArray, rate: float, *, heights: tuple[float, float], whole_pixels: bool = False, random_state: Seed = None
) -> NDArray:
    """Add to a share `rate` of values a hit drawn log-uniformly between two `heights`."""
    low, high = np.log(heights)
    return _strike(
        images,
        rate,
        whole_pixels,
        random_state,
        lambda rng, old: old + np.exp(rng.uniform(low, high, old.shape)),
    )


def _strike(images: NDArray, rate: float, whole_pixels: bool, random_state: Seed, draw: Draw) -> NDArray:
    if not 0 <= rate <= 1:
        raise InputError(f"rate is {rate}. Give a share between 0 and 1.")
    rng = np.random.default_rng(random_state)
    struck = rng.random(images.shape[:-1] if whole_pixels else images.shape) < rate
    corrupted = images.copy()
    corrupted[struck] = cast(draw(rng, images[struck]), images.dtype)
    return corrupted
