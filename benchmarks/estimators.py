"""Every estimator's time and memory, on some samples and on ten times as many. Run it on an idle Linux machine.

The samples are digits of 20 x 20 pixels with 5% salt and pepper. Networks take a fixed, small number of steps, so their
figures show what grows with the data, and not what a whole fit takes. Memory is the peak beyond imports and data.
"""

import argparse
import multiprocessing
import resource
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy import ndimage
from sklearn.datasets import load_digits

from unspeck.corruption import salt_and_pepper
from unspeck.estimators.trained import TrainedModel
from unspeck.models.methods import METHODS, class_of

SIDE, STEPS = 20, 30
OPTIONS: dict[str, dict[str, Any]] = {
    "contrastive": {"cleaning_steps": STEPS},
    "dre": {"max_iter": 2, "n_steps": STEPS // 2, "tol": 0},
}
CASES = [*((method, {}) for method in METHODS), ("mixture", {"occlusions": True})]


def digits(count: int) -> tuple[np.ndarray, np.ndarray]:
    """scikit-learn's digits, enlarged, moved about and made noisy so that no two are alike, and their labels."""
    rng, known = np.random.default_rng(0), load_digits()
    chosen = rng.integers(len(known.target), size=count)
    large = ndimage.zoom(known.images * 13 + 20, (1, SIDE / 8, SIDE / 8), order=1)
    moved = np.stack([np.roll(picture, rng.integers(-1, 2, 2), (0, 1)) for picture in large[chosen]])
    return salt_and_pepper(rng.normal(moved, 2).astype(np.uint8), 0.05, random_state=0), known.target[chosen]


def peak_mib() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**10


def measure(method: str, options: dict[str, Any], count: int, clock: Callable[[], float]) -> list[float | None]:
    """Seconds to fit, seconds to transform or predict where the method can, and MiB."""
    steps = {"max_iter": STEPS} if issubclass(class_of(method), TrainedModel) else {}
    model, (X, y) = class_of(method)(**steps, **OPTIONS.get(method, {}), **options), digits(count)
    if method == "table":
        X = X[:, 4::3, 4::3].reshape(count, -1).astype(float)
    before, started = peak_mib(), clock()
    model.fit(X, y)
    fitted, apply = clock(), getattr(model, "transform", getattr(model, "predict", None))
    if apply:
        apply(X)
    return [fitted - started, clock() - fitted if apply else None, peak_mib() - before]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("methods", nargs="*", default=list(METHODS), help="as --method names them")
    parser.add_argument("--samples", type=int, nargs=2, default=[500, 5000])
    parser.add_argument("--cpu", action="store_true", help="count processor time, for a busy machine")
    given = parser.parse_args()
    clock = time.process_time if given.cpu else time.perf_counter
    torch.optim.Adam([torch.zeros(1)])  # the first optimiser imports much of torch, which no fit should be charged
    titles = [f"{title}, {count:,}" for title in ("Fit, s", "Transform, s", "MiB") for count in given.samples]
    print(f"| Estimator | {' | '.join(titles)} |\n|---|{'--:|' * len(titles)}")
    # Each fit gets a process of its own, so that the peak is its own.
    with multiprocessing.get_context("fork").Pool(1, maxtasksperchild=1) as pool:
        for method, options in (case for case in CASES if case[0] in given.methods):
            runs = [pool.apply(measure, (method, options, count, clock)) for count in given.samples]
            pairs = zip((2, 2, 0), zip(*runs, strict=True), strict=True)
            cells = ["" if figure is None else f"{figure:,.{places}f}" for places, pair in pairs for figure in pair]
            print(f"| {', '.join([class_of(method).__name__, *options])} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
