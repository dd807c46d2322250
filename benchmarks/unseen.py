"""Pictures and corruption that the defaults were not developed on, beside the best median filter.

The filter, plain or switching, is tuned against the clean picture, which the cleaner never sees.
"""

import argparse
from collections.abc import Callable
from itertools import product

import numpy as np
from scipy import ndimage
from skimage import data

import unspeck
from unspeck.corruption import random_values, salt_and_pepper, spots
from unspeck.metrics import damage, rmse
from unspeck.papers.filters import switching_median

SIDE = 256
Rng = np.random.Generator


def middle(picture: np.ndarray) -> np.ndarray:
    top, left = (max(0, (length - SIDE) // 2) for length in picture.shape[:2])
    return picture[top : top + SIDE, left : left + SIDE]


def terrain() -> np.ndarray:
    return 900 * ndimage.gaussian_filter(np.random.default_rng(0).normal(size=(SIDE, SIDE)), 6).astype(np.float32)


def photons() -> np.ndarray:
    return np.random.default_rng(0).poisson(middle(data.camera()) / 60).astype(np.uint8)


def chart() -> np.ndarray:
    rows, columns = np.mgrid[:SIDE, :SIDE]
    picture = np.where((rows % 32 == 5) | (columns % 32 == 5), 200, 255)
    picture[np.abs(rows - 128 - 80 * np.sin(columns / 20)) < 2] = 0
    picture[180:230, 30:90] = 90
    return picture.astype(np.uint8)


PICTURES: dict[str, Callable[[], np.ndarray]] = {
    "gravel": data.gravel,
    "scanned page": data.page,
    "stained tissue": data.immunohistochemistry,
    "galaxies": data.hubble_deep_field,
    "phantom": lambda: data.shepp_logan_phantom().astype(np.float32),
    "silhouette": lambda: data.horse() * np.uint8(255),
    "chart": chart,
    "terrain": terrain,
    "photon counts": photons,
}


def extremes(clean: np.ndarray) -> tuple[float, float]:
    return float(clean.min()), float(clean.max())


def flip_bits(clean: np.ndarray, rng: Rng) -> np.ndarray:
    """As a noisy link would, in 8 bits of resolution."""
    if clean.dtype != np.uint8:
        steps = np.ptp(clean) / 2.0 ** rng.integers(1, 9, clean.shape) * rng.choice([-1, 1], clean.shape)
        return np.where(rng.random(clean.shape) < 0.05, clean + steps, clean).astype(clean.dtype)
    return clean ^ ((rng.random(clean.shape) < 0.05) << rng.integers(0, 8, clean.shape)).astype(np.uint8)


def drop_runs(clean: np.ndarray, rng: Rng) -> np.ndarray:
    """Short runs along a row are lost, as on a tape."""
    lost = ndimage.binary_dilation(rng.random(clean.shape[:2]) < 0.004, np.ones((1, 5)))
    dirty = clean.copy()
    dirty[lost] = clean.min()
    return dirty


def dust(clean: np.ndarray, rng: Rng) -> np.ndarray:
    """Specks of 2 x 2 pixels, each of its own level."""
    dirty = clean.copy()
    for row, column in rng.integers(0, clean.shape[:2], (clean.shape[0] * clean.shape[1] // 300, 2)):
        dirty[row : row + 2, column : column + 2] = rng.uniform(*extremes(clean))
    return dirty


def blots(clean: np.ndarray, rng: Rng) -> np.ndarray:
    """Hits that each add one height to 2 x 2 pixels, with no single ones among them."""
    heights = (rng.random(clean.shape[:2]) < 1 / 300) * rng.uniform(0.3, 1, clean.shape[:2]) * np.ptp(clean)
    total = (clean.T + ndimage.maximum_filter(heights, 2).T).T
    return (total.clip(0, 255) if clean.dtype == np.uint8 else total).astype(clean.dtype)


CORRUPTIONS: dict[str, Callable[[np.ndarray, Rng], np.ndarray]] = {
    "none": lambda clean, _: clean,
    "salt and pepper, 5%": lambda clean, rng: salt_and_pepper(clean, 0.05, levels=extremes(clean), random_state=rng),
    "random values, 5%": lambda clean, rng: random_values(clean, 0.05, levels=extremes(clean), random_state=rng),
    "spots, 1%": lambda clean, rng: spots(clean, 0.01, heights=np.ptp(clean) * np.array([0.2, 3]), random_state=rng),
    "flipped bits, 5%": flip_bits,
    "dropped runs": drop_runs,
    "dust": dust,
    "blots": blots,
}


def best_median(dirty: np.ndarray, clean: np.ndarray) -> float:
    settings = product((3, 5), float(np.ptp(clean)) * np.r_[0, np.geomspace(0.02, 0.9, 12)], (False, True))
    return min(rmse(switching_median(dirty, size, bar, bright_only=bright), clean) for size, bar, bright in settings)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("words", nargs="*", help="run only the cases whose names hold all of these")
    words = parser.parse_args().words
    print(
        "| Picture | Corruption | RMSE given | unspeck | Best median | Good values changed |\n|---|---|--:|--:|--:|--:|"
    )
    for (name, load), (kind, corrupt) in product(PICTURES.items(), CORRUPTIONS.items()):
        if all(word in f"{name} {kind}" for word in words):
            clean = middle(load())[None]
            dirty = corrupt(clean[0], np.random.default_rng(0))[None]
            output = unspeck.clean_images(dirty).data
            errors = rmse(dirty, clean), rmse(output, clean), best_median(dirty, clean)
            cells = name, kind, *(f"{error:.3g}" for error in errors), f"{100 * damage(output, dirty, clean):.3f}%"
            print(f"| {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
