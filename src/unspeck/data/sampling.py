"""A bounded random sample of a collection, so that a fit costs the same for any amount of data."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.scaling import Scaling
from unspeck.data.source import Source
from unspeck.data.tiles import tiles

READ_VALUES = 2**26  # frames are decoded whole, so only about this much is read for a smaller sample
FEWEST_FRAMES = 16

OnError = Callable[[Source, InputError], None]


class Budget(NamedTuple):
    """The most that a sample holds."""

    pixels: int = 2**21
    values: int = 2**22
    frames: int = 2**15
    whole_frames: bool = False


def read_or_report(source: Source, frames: slice, on_error: OnError | None) -> NDArray | None:
    """These frames without alpha. If they cannot be read, that goes to `on_error` where it is given."""
    try:
        return source.read(frames)[..., : source.kind.channels]
    except InputError as error:
        if on_error is None:
            raise
        on_error(source, error)
        return None


def every_block(sources: list[Source], on_error: OnError | None) -> Iterator[tuple[range, NDArray]]:
    """Each readable block, with its frames' places in the whole collection."""
    first = 0
    for source in sources:
        for frames in source.blocks():
            if (block := read_or_report(source, frames, on_error)) is not None:
                yield range(first + frames.start, first + frames.stop), block
        first += len(source)


def choose_frames(sources: list[Source], rng: np.random.Generator, budget: Budget) -> list[tuple[Source, int]]:
    """Random frames, in the order in which they are stored."""
    ends = np.cumsum([len(source) for source in sources])
    chosen = rng.choice(ends[-1], min(ends[-1], budget.frames), replace=False)
    sizes = np.array([np.prod(source.shape[1:]) for source in sources])[ends.searchsorted(chosen, "right")]
    readable = int(sizes.cumsum().searchsorted(max(READ_VALUES, budget.values)))
    chosen = np.sort(chosen[: max(FEWEST_FRAMES, readable)])
    owners = ends.searchsorted(chosen, "right")
    return [(sources[at], int(index - ends[at] + len(sources[at]))) for index, at in zip(chosen, owners, strict=True)]


def sample_crops(
    sources: list[Source],
    rng: np.random.Generator,
    budget: Budget,
    on_error: OnError | None = None,
    scaling: Scaling | None = None,
) -> NDArray:
    """Disjoint crops, (n, height, width, channels), padded with NaN to one size. A small collection is taken whole.

    They are float64, or float32 if there is a `scaling` to apply.
    """
    channels = sources[0].kind.channels
    pixels = min(budget.pixels, budget.values // channels)
    frames = choose_frames(sources, rng, budget)
    shapes = {source.shape[1:3] for source, _ in frames}
    # Small crops make a varied sample. Large ones lose less context, where all the data fits anyway.
    size = 64 if sum(source.shape[1] * source.shape[2] for source, _ in frames) > pixels else 128
    size = max(map(max, shapes)) if budget.whole_frames else size
    regions = {shape: [tile.core for tile in tiles(shape[0], shape[1], size)] for shape in shapes}
    height, width = (max(cores[0][axis].stop for cores in regions.values()) for axis in (0, 1))
    starts = np.cumsum([0] + [len(regions[source.shape[1:3]]) for source, _ in frames])
    chosen = np.sort(rng.choice(starts[-1], min(starts[-1], max(pixels // (height * width), 4)), replace=False))

    crops = np.full((len(chosen), height, width, channels), np.nan, np.float64 if scaling is None else np.float32)
    bounds = chosen.searchsorted(starts)
    for number in np.flatnonzero(np.diff(bounds)):
        source, index = frames[number]
        if (block := read_or_report(source, slice(index, index + 1), on_error)) is not None:
            for slot in range(bounds[number], bounds[number + 1]):
                crop = block[0, *regions[source.shape[1:3]][chosen[slot] - starts[number]]]
                crops[slot, : crop.shape[0], : crop.shape[1]] = crop if scaling is None else scaling.apply(crop)
    if not any(np.isfinite(crop).any() for crop in crops):
        raise InputError(f"{sources[0].name} has no finite, readable values to learn from. Check the data.")
    return crops
