"""A trial on users' own data: plant corruption like that which was found, and see how much of it goes."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from unspeck import metrics
from unspeck.corruption import spots
from unspeck.data.bands import GRID, Band
from unspeck.data.census import Corruption
from unspeck.data.errors import InputError
from unspeck.data.mosaic import to_mosaic, to_planes
from unspeck.data.sampling import Frames, OnError
from unspeck.data.scaling import cast
from unspeck.data.source import Source
from unspeck.estimators.cleaner import Cleaner
from unspeck.maths.robust import deviation

TRIAL_VALUES = 2**21
MOST_FRAMES = 2048
FEWEST_PLANTED = 2000
LEAST_FOUND = 1e-4  # below this rate there is nothing to imitate


class Outcome(NamedTuple):
    recall: float  # the share of planted values that changed
    damage: float  # the share of the others that did
    error: float  # the root mean square, over all values


class Trial(NamedTuple):
    values: int
    planted: int
    kind: str
    outcomes: dict[str, Outcome]

    def lines(self) -> list[str]:
        rows = (
            f"{name:28}{100 * o.recall:8.1f}%{100 * o.damage:9.3f}%{o.error:12.4g}" for name, o in self.outcomes.items()
        )
        title = f"Planted {self.planted:,} corrupt values among {self.values:,}: {self.kind}."
        return [title, f"{'':28}{'recall':>9}{'damage':>10}{'error':>12}", *rows]


def plant_like(truth: NDArray, corruption: Corruption, rng: np.random.Generator) -> NDArray:
    """Draw from the learnt histograms. Rare corruption is planted more densely, to be measurable."""
    planted, kinds = truth.astype(float), corruption.kinds
    rate = max(corruption.rate, min(FEWEST_PLANTED / truth.size, 0.01))
    whole = rng.random((*truth.shape[:3], 1)) < rate * corruption.whole_pixels
    struck = whole | (rng.random(truth.shape) < rate * (1 - corruption.whole_pixels))
    added = np.concatenate([np.full(kinds[kind].rates.shape[1], kind in ("bright", "dark")) for kind in kinds])
    tables = [np.hstack([getattr(kind, name) for kind in kinds.values()]) for name in ("lower", "upper", "rates")]
    for channel in range(truth.shape[3]):
        lower, upper, rates = (table[channel % len(table)] for table in tables)
        plane, hit = planted[..., channel], struck[..., channel]
        bins = rng.choice(len(rates), hit.sum(), p=rates / rates.sum())
        plane[hit] = rng.uniform(lower[bins], upper[bins]) + added[bins] * plane[hit]
    return np.where(struck, cast(planted, truth.dtype), truth)


def plant_spots(truth: NDArray, noise: float, rng: np.random.Generator) -> NDArray:
    return spots(truth, min(FEWEST_PLANTED / truth.size, 0.01), heights=(10 * noise, 100 * noise), random_state=rng)


def by_colour(model: Cleaner, function: Callable[..., NDArray], frames: NDArray, *others: Any) -> NDArray:
    """A mosaic's corruption was learnt plane by plane, and a median across its colours would be no fair rival."""
    if not getattr(model, "bayer", False):
        return function(frames, *others)
    return to_mosaic(function(to_planes(frames), *others), frames.shape[1:3])


def median_of(frames: NDArray, size: int) -> NDArray:
    return ndimage.median_filter(frames.astype(float), size, axes=(1, 2))


def trial_frames(model: Cleaner, sources: list[Source], on_error: OnError | None) -> tuple[Cleaner, NDArray]:
    """A run of frames of one size from the middle of the collection, so that neighbours stay neighbours.

    Of large frames it is one band, and comes with the cleaner for that.
    """
    frames = Frames(sources, on_error)
    middle = len(frames) // 2
    count = int(np.clip(TRIAL_VALUES // frames.shape(middle).prod(), 3, MOST_FRAMES))
    source, shifts = frames.locate(middle)[0], range(-(count // 2), count - count // 2)
    read: list[Any] = [frame for shift in shifts if (frame := frames.neighbour(middle, shift)) is not None]
    if source.is_large:
        height, width = source.shape[1:3]
        top, rows = height // 2 // GRID * GRID, GRID * -(-TRIAL_VALUES // (GRID * width * source.kind.channels))
        band = Band(height, width, top, min(top + rows, height))
        model, runs = (model.for_band(band), band.runs) if model.takes_bands else (model, [slice(0, height)])
        read = [np.concatenate([frame[run, slice(0, width)] for run in runs]) for frame in read]
    if not read:
        raise InputError(f"{sources[0].name} cannot be read. Copy or export it again.")
    return model, np.stack(read)


def run_trial(model: Cleaner, sources: list[Source], seed: int, on_error: OnError | None = None) -> Trial:
    """The truth is the cleaned data, so damage that the first cleaning did is not counted."""
    model, frames = trial_frames(model, sources, on_error)
    truth, rng = model.repair([frames])[0].data, np.random.default_rng(seed)
    present = np.isfinite(truth)
    if not present.any():
        raise InputError(f"The frames in the middle of {sources[0].name} have no finite values. Give other frames.")
    truth = np.where(present, truth, np.median(truth[present]).astype(truth.dtype))
    if model.corruption_.rate >= LEAST_FOUND:
        dirty = by_colour(model, plant_like, truth, model.corruption_, rng)
        kind = f"like the {model.corruption_} that it found"
    else:
        detail = truth - by_colour(model, median_of, truth, 3)
        noise = deviation(detail[detail != 0]) or 1.0
        dirty, kind = plant_spots(truth, noise, rng), "bright spots, since it found next to no corruption"
    planted = (dirty != truth) & present
    if not planted.any():
        raise InputError(f"{sources[0].name} is too small or too flat for a trial. Give more data.")

    def outcome(output: NDArray) -> Outcome:
        changed = output != dirty
        error = metrics.rmse(output[present][None], truth[present][None])
        return Outcome(float(changed[planted].mean()), float(changed[present & ~planted].mean()), error)

    medians = [by_colour(model, median_of, dirty, size) for size in (3, 5)]
    bars = np.quantile(np.abs(dirty[planted] - truth[planted].astype(float)), 0.5) * np.geomspace(0.03, 2, 10)
    switched = (np.where(np.abs(dirty - median) > bar, median, dirty) for median in medians for bar in bars)
    outcomes = {
        "Left as it is": outcome(dirty),
        "unspeck": outcome(model.repair([dirty])[0].data),
        "3 x 3 median": outcome(medians[0]),
        "Best switching median": min(map(outcome, switched), key=lambda result: result.error),
    }
    return Trial(int(present.sum()), int(planted.sum()), kind, outcomes)
