"""The encoders' time and memory as the samples grow. Run it on an idle Linux machine."""

import argparse
import resource
import time

import numpy as np
from scipy import ndimage
from sklearn.datasets import load_digits

import unspeck

FITS = [("DeepRobustEncoder", 500), ("DeepRobustEncoder", 5000), ("DeepRobustEncoder", 50_000)]
FITS += [("ContrastiveEncoder", 500), ("ContrastiveEncoder", 5000)]


def digits(count: int) -> np.ndarray:
    """scikit-learn's digits, enlarged to 28 x 28 and moved about."""
    rng, large = np.random.default_rng(0), ndimage.zoom(load_digits().images * 15, (1, 3.5, 3.5), order=1)
    chosen = large[rng.integers(len(large), size=count)].astype(np.uint8)
    return np.stack([np.roll(picture, rng.integers(-2, 3, 2), (0, 1)) for picture in chosen])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mnist", help="an NPZ file with x_train, to use in place of the enlarged digits")
    parser.add_argument("--only", default="", help="the start of an encoder's name")
    options = parser.parse_args()
    pictures = np.load(options.mnist)["x_train"] if options.mnist else digits(50_000)
    X = unspeck.corruption.salt_and_pepper(pictures[:50_000], 0.1, levels=(255, 255), random_state=0)
    print("| Encoder | Samples | Seconds to fit | Encoded a second | Peak GiB so far |\n|---|--:|--:|--:|--:|")
    for name, count in (fit for fit in FITS if fit[0].startswith(options.only)):
        model, started = getattr(unspeck, name)(), time.perf_counter()
        model.fit(X[:count])
        fitted = time.perf_counter()
        model.transform(X[:5000])
        rate, peak = 5000 / (time.perf_counter() - fitted), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        print(f"| {name} | {count:,} | {fitted - started:.0f} | {rate:,.0f} | {peak:.1f} |", flush=True)


if __name__ == "__main__":
    main()
