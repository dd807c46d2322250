"""One cell of the robust-autoencoder paper's experiments (Li et al. 2023, section 4).

The paper's methods and the default cleaner run at their defaults, and never see a clean picture. Their rivals
may: each takes whichever of its candidate settings scores best against the clean pictures in a short trial.
"""

import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.corruption import salt_and_pepper
from unspeck.maths.chunks import chunks
from unspeck.metrics import psnr_of_each, ssim
from unspeck.models.methods import new_model
from unspeck.papers.datasets import CIFAR_VALUES, Images
from unspeck.papers.filters import fill_extremes, switching_median

EXAMPLES = 3
TRIAL_PICTURES = 200
TRIAL_STEPS = 400  # on CIFAR. Smaller pictures get as many more as they are cheaper.
QUICK_STEPS = 400
RUN_VALUES = 2**23
MOST_SCORED = {"mixture": 10_000}  # of the given pictures. Cleaning them all would take several times the fit.

Settings = dict[str, Any]
Restore = Callable[[NDArray], NDArray]


class Column(NamedTuple):
    title: str
    method: str
    settings: Settings
    # The search goes through one setting at a time, and keeps the best value of each.
    candidates: tuple[tuple[str, tuple], ...] = ()
    serves_unseen: bool = False
    most_pictures: int | None = None


WEIGHTS = ("sparsity_weight", (0.03, 0.1, 0.5, 1.5))
CODES = ("n_components", (50, 100, 200))
PATCHES = (("sparsity_weight", (1, 1.4, 2, 3)), ("n_neighbors", (5, 10, 20)), ("curvature", (True, False)))
BACKBONE = {"network": "convolutional"}
FILTERS = (
    *(("median", size, bar) for size in (3, 5, 7) for bar in range(0, 200, 20)),
    *(("extremes", sigma) for sigma in (0.3, 0.4, 0.5, 0.7)),
)
COLUMNS = {
    "noisy": Column("Noisy input", "noisy", {}, serves_unseen=True),
    "rda": Column("RDA", "rda", {}, (CODES, WEIGHTS)),
    "nrpca": Column("NRPCA", "nrpca", {}, PATCHES, most_pictures=3000),
    "rae-cha": Column("RAE-CHA", "rae-cha", {}, (CODES, WEIGHTS)),
    "l1": Column("l1-RAE", "rae", {"loss": "l1"}, serves_unseen=True),
    "l1/l2": Column("l1/l2-RAE", "rae", {"loss": "l1/l2"}, serves_unseen=True),
    "mixture": Column("Default cleaner", "mixture", {}, serves_unseen=True),
    "filter": Column("Tuned filter", "filter", {}, (("filter", FILTERS),), serves_unseen=True),
    "rda-conv": Column("RDA, convolutional", "rda", BACKBONE, (WEIGHTS,), most_pictures=10_000),
    "rae-cha-conv": Column("RAE-CHA, convolutional", "rae-cha", BACKBONE, (WEIGHTS,), most_pictures=10_000),
}


def quickened(column: Column) -> Column:
    """No search but the filter's, and short fits."""
    if column.method in ("noisy", "filter"):
        return column
    short = {"n_rounds": 1, "max_iter": 50} if column.method == "nrpca" else {"max_iter": QUICK_STEPS}
    most = 300 if column.method == "nrpca" else None
    return column._replace(settings=column.settings | short, candidates=(), most_pictures=most)


def prepare(method: str, settings: Settings, noisy: NDArray) -> Restore:
    """Fit on noisy pictures alone. What is scored is a paper's reconstruction, and the default cleaner's output."""
    if method == "noisy":
        return np.asarray
    if method == "filter":
        name, *values = settings["filter"]
        return lambda frames: switching_median(frames, *values) if name == "median" else fill_extremes(frames, *values)
    model: Any = new_model(method).set_params(**settings).fit(noisy)
    if method == "nrpca":
        return lambda frames: model.reconstruction_[: len(frames)]
    return model.transform if method == "mixture" else model.reconstruct


def search(column: Column, noisy: NDArray, clean: NDArray) -> list[Settings]:
    """The finalists. A short trial favours settings that learn fast, so a network's defaults also get a full fit."""
    trains = column.method not in ("nrpca", "filter")
    steps = TRIAL_STEPS if column.settings == BACKBONE else max(TRIAL_STEPS * CIFAR_VALUES // clean[0].size, 1)

    @cache
    def trial(settings: frozenset) -> float:
        short = dict(settings) | ({"max_iter": steps} if trains else {})
        return trial_psnr(prepare(column.method, short, noisy if trains else noisy[:TRIAL_PICTURES]), noisy, clean)

    best = column.settings
    for name, values in column.candidates:
        best = max((best | {name: value} for value in values), key=lambda settings: trial(frozenset(settings.items())))
    return [best, column.settings] if trains and column.candidates else [best]


def trial_psnr(restore: Restore, noisy: NDArray, clean: NDArray) -> float:
    return finite_psnr(restore(noisy[:TRIAL_PICTURES]).clip(0, 255), clean[:TRIAL_PICTURES], data_range=255)


def finite_psnr(output: NDArray, clean: NDArray, *, data_range: float) -> float:
    """A picture that comes back perfect counts as if one value were one level off, so that the mean is finite."""
    most = 10 * np.log10(data_range**2 * clean[0].size)
    return float(np.minimum(psnr_of_each(output, clean, data_range=data_range), most).mean())


def score(restore: Restore, noisy: NDArray, clean: NDArray, whole: bool) -> dict[str, Any]:
    """Mean PSNR and SSIM over pictures, taken a run at a time to spare memory, and the first few pictures."""
    sums, examples = np.zeros(2), []
    for run in [slice(None)] if whole else chunks(len(noisy), noisy[0].size, RUN_VALUES):
        output = restore(noisy[run]).clip(0, 255)
        sums += [len(output) * measure(output, clean[run], data_range=255) for measure in (finite_psnr, ssim)]
        examples.append(output[:EXAMPLES].round().astype(int))
    return {"psnr": sums[0] / len(noisy), "ssim": sums[1] / len(noisy), "examples": examples[0].tolist()}


def measure(column: Column, images: Images, percent: int, whole_pixels: bool, seed: int, verbose: bool) -> dict:
    """Corrupt the pictures once, fit on the given ones, and score those and the unseen."""
    clean = images.train[: column.most_pictures]
    corrupt = partial(salt_and_pepper, rate=percent / 100, whole_pixels=whole_pixels and clean.ndim == 4)
    noisy = corrupt(images.train, random_state=np.random.default_rng([seed, 0]))[: len(clean)]
    started = time.process_time()

    def fit(settings: Settings) -> tuple[Restore, dict[str, Any]]:
        before = time.process_time()
        restore = prepare(column.method, settings | {"verbose": verbose, "random_state": seed}, noisy)
        return restore, {"settings": settings, "pictures": len(clean), "fit_seconds": time.process_time() - before}

    restore, result = max(map(fit, search(column, noisy, clean)), key=lambda pair: trial_psnr(pair[0], noisy, clean))
    scored = slice(MOST_SCORED.get(column.method))
    result["scored"] = len(clean[scored])
    result["given"] = score(restore, noisy[scored], clean[scored], whole=column.method == "nrpca")
    if column.serves_unseen:
        unseen = corrupt(images.test, random_state=np.random.default_rng([seed, 1]))
        result["unseen"] = score(restore, unseen, images.test, whole=False)
    return result | {"seconds": time.process_time() - started}
