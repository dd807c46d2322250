"""A bounded random sample of a collection, so that a fit costs the same for any amount of data."""

from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.source import Source
from unspeck.data.tiles import tiles

SAMPLE_PIXELS = 2**21
SAMPLE_VALUES = 2**22
READ_VALUES = 2**26  # frames are decoded whole, so only about this much is read
FEWEST_FRAMES = 16

OnError = Callable[[Source, InputError], None]


def choose_frames(sources: list[Source], rng: np.random.Generator) -> list[tuple[Source, int]]:
    """Random frames, in the order in which they are stored."""
    ends = np.cumsum([len(source) for source in sources])
    chosen = rng.choice(ends[-1], min(ends[-1], 2**15), replace=False)
    sizes = np.array([np.prod(source.shape[1:]) for source in sources])[ends.searchsorted(chosen, "right")]
    chosen = np.sort(chosen[: max(FEWEST_FRAMES, int(sizes.cumsum().searchsorted(READ_VALUES)))])
    owners = ends.searchsorted(chosen, "right")
    return [(sources[at], int(index - ends[at] + len(sources[at]))) for index, at in zip(chosen, owners, strict=True)]


def sample_crops(
    sources: list[Source], rng: np.random.Generator, on_error: OnError | None = None
) -> NDArray[np.float64]:
    """Disjoint crops, (n, height, width, channels), padded with NaN to one size. A small collection is taken whole.

    A frame that cannot be read goes to `on_error`, if that is given.
    """
    channels = sources[0].kind.channels
    budget = min(SAMPLE_PIXELS, SAMPLE_VALUES // channels)
    frames = choose_frames(sources, rng)
    # Small crops make a varied sample. Large ones lose less context, where all the data fits anyway.
    size = 64 if sum(source.shape[1] * source.shape[2] for source, _ in frames) > budget else 128
    shapes = {source.shape[1:3] for source, _ in frames}
    regions = {shape: [tile.core for tile in tiles(shape[0], shape[1], size)] for shape in shapes}
    height, width = (max(cores[0][axis].stop for cores in regions.values()) for axis in (0, 1))
    starts = np.cumsum([0] + [len(regions[source.shape[1:3]]) for source, _ in frames])
    chosen = np.sort(rng.choice(starts[-1], min(starts[-1], max(budget // (height * width), 4)), replace=False))

    crops = np.full((len(chosen), height, width, channels), np.nan)
    bounds = chosen.searchsorted(starts)
    for number in np.flatnonzero(np.diff(bounds)):
        source, index = frames[number]
        try:
            frame = source.read(slice(index, index + 1))[0, ..., :channels]
        except InputError as error:
            if on_error is None:
                raise
            on_error(source, error)
            continue
        for slot in range(bounds[number], bounds[number + 1]):
            crop = frame[regions[source.shape[1:3]][chosen[slot] - starts[number]]]
            crops[slot, : crop.shape[0], : crop.shape[1]] = crop
    return crops
