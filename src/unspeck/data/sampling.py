"""A bounded random sample of a collection, so that a fit costs the same for any amount of data."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.scaling import Scaling
from unspeck.data.source import Source
from unspeck.data.tiles import Region, tiles

READ_VALUES = 2**26  # most frames are decoded whole, so only about this much is read for a smaller sample
FEWEST_FRAMES = 16

OnError = Callable[[Source, InputError], None]


class Budget(NamedTuple):
    """The most that a sample holds."""

    pixels: int = 2**21
    values: int = 2**22
    frames: int = 2**15
    whole_frames: bool = False


GLANCE = Budget(2**17, 2**18, FEWEST_FRAMES)  # enough to tell what kind of data it is


def read_or_report(source: Source, frames: slice, on_error: OnError | None, *rows: slice) -> NDArray | None:
    """These frames without alpha. If they cannot be read, that goes to `on_error` where it is given."""
    try:
        return source.read(frames, *rows)[..., : source.kind.channels]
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


class LargeFrame:
    """Stands in for a frame, and reads only the rows of the regions that are asked for. Unreadable ones are NaN."""

    def __init__(self, source: Source, index: int, on_error: OnError | None) -> None:
        self.source, self.frames, self.on_error = source, slice(index, index + 1), on_error
        self.top, self.held = 0, np.empty((0, 0, 0))

    def __getitem__(self, region: Region) -> NDArray:
        (rows, columns), (height, width) = region, self.source.shape[1:3]
        if not self.top <= rows.start < rows.stop <= self.top + len(self.held):
            # Regions come from the top down, so the rest of the last chunk is worth keeping.
            self.top, stop = rows.start, min(rows.stop + -rows.stop % self.source.rows_at_once, height)
            block = read_or_report(self.source, self.frames, self.on_error, slice(self.top, stop))
            lost = np.broadcast_to(np.nan, (stop - self.top, width, self.source.kind.channels))
            self.held = lost if block is None else block[0]
        return self.held[rows.start - self.top : rows.stop - self.top, columns]


class Frames:
    """A collection as one numbered run of frames. Unreadable ones go to `on_error`, if that is given."""

    def __init__(self, sources: Sequence[Source], on_error: OnError | None = None) -> None:
        self.sources, self.on_error = sources, on_error
        self.ends = np.cumsum([len(source) for source in sources])
        self.shapes = np.array([source.shape[1:] for source in sources])

    def __len__(self) -> int:
        return int(self.ends[-1])

    def owner(self, numbers: Any) -> Any:
        """Which source holds each of these frames."""
        return self.ends.searchsorted(numbers, "right")

    def shape(self, numbers: NDArray | int) -> NDArray:
        """The height, width and channels of these frames."""
        return self.shapes[self.owner(numbers)]

    def locate(self, number: int) -> tuple[Source, int]:
        at = self.owner(number)
        return self.sources[at], int(number - self.ends[at] + len(self.sources[at]))

    def whole(self, number: int) -> NDArray | None:
        source, index = self.locate(number)
        block = read_or_report(source, slice(index, index + 1), self.on_error)
        return None if block is None else block[0]

    def read(self, number: int) -> NDArray | LargeFrame | None:
        """A frame to cut regions from."""
        source, index = self.locate(number)
        return LargeFrame(source, index, self.on_error) if source.is_large else self.whole(number)

    def neighbour(self, number: int, shift: int) -> NDArray | LargeFrame | None:
        """The frame `shift` places on, if there is one and it is of the same size."""
        alike = 0 <= number + shift < len(self) and np.array_equal(
            self.shape(number)[:2], self.shape(number + shift)[:2]
        )
        return self.read(number + shift) if alike else None

    def spread(self, fewest: int, most: int, values: int) -> NDArray | None:
        """Evenly spaced frames of the commonest size that hold about `values`, or None if there are too few."""
        sizes, owners = np.unique(self.shapes[:, :2], axis=0, return_inverse=True)
        owners = np.repeat(owners.ravel(), np.diff(self.ends, prepend=0))
        commonest = np.bincount(owners).argmax()
        alike = np.flatnonzero(owners == commonest)
        if len(alike) < fewest:
            return None
        count = min(max(values // (sizes[commonest].prod() * self.sources[0].kind.channels), fewest), most, len(alike))
        chosen = alike[np.linspace(0, len(alike) - 1, count).round().astype(int)]
        # Filled one by one, since stacking them would take twice the memory. A frame with gaps comes as floats.
        frames, filled = np.empty(0), 0
        for frame in (frame for frame in map(self.whole, chosen) if frame is not None):
            if not filled:
                frames = np.empty((count, *frame.shape), frame.dtype)
            frames = frames.astype(np.result_type(frames, frame), copy=False)
            frames[filled], filled = frame, filled + 1
        return frames[:filled] if filled >= fewest else None


class Crops(NamedTuple):
    """Where a sample's crops lie. `regions` are by frame number, and `shape` is that of all the crops together."""

    regions: dict[int, list[Region]]
    shape: tuple[int, ...]

    def cut(self, read: Callable[[int], NDArray | LargeFrame | None], scaling: Scaling | None = None) -> NDArray:
        """The crops of the frames that `read` gives, padded with NaN. They are float64, or float32 once scaled."""
        crops, first = np.full(self.shape, np.nan, np.float64 if scaling is None else np.float32), 0
        for number, regions in self.regions.items():
            if (frame := read(number)) is not None:
                for slot, crop in enumerate((frame[region] for region in regions), first):
                    crops[slot, : crop.shape[0], : crop.shape[1]] = crop if scaling is None else scaling.apply(crop)
            first += len(regions)
        return crops


def choose_frames(frames: Frames, rng: np.random.Generator, budget: Budget) -> NDArray[np.intp]:
    """Random frames, in the order in which they are stored."""
    chosen = rng.choice(len(frames), min(len(frames), budget.frames), replace=False)
    readable = int(frames.shape(chosen).prod(axis=1).cumsum().searchsorted(max(READ_VALUES, budget.values)))
    return np.sort(chosen[: max(FEWEST_FRAMES, readable)])


def choose_crops(frames: Frames, rng: np.random.Generator, budget: Budget) -> Crops:
    """Disjoint crops. A small collection is taken whole."""
    channels = frames.sources[0].kind.channels
    pixels = min(budget.pixels, budget.values // channels)
    numbers = choose_frames(frames, rng, budget)
    shapes = [(height, width) for height, width, _ in frames.shape(numbers).tolist()]
    # Small crops make a varied sample. Large ones lose less context, where all the data fits anyway.
    size = 64 if sum(height * width for height, width in shapes) > pixels else 128
    size = max(map(max, shapes)) if budget.whole_frames else size
    cores = {shape: [tile.core for tile in tiles(*shape, size)] for shape in set(shapes)}
    height, width = (max(regions[0][axis].stop for regions in cores.values()) for axis in (0, 1))
    starts = np.cumsum([0] + [len(cores[shape]) for shape in shapes])
    chosen = np.sort(rng.choice(starts[-1], min(starts[-1], max(pixels // (height * width), 4)), replace=False))
    regions = defaultdict(list)
    for crop, at in zip(chosen, starts.searchsorted(chosen, "right") - 1, strict=True):
        regions[int(numbers[at])].append(cores[shapes[at]][crop - starts[at]])
    return Crops(regions, (len(chosen), height, width, channels))


def read_crops(frames: Frames, crops: Crops, scaling: Scaling | None = None) -> NDArray:
    values = crops.cut(frames.read, scaling)
    if not any(np.isfinite(crop).any() for crop in values):
        raise InputError(f"{frames.sources[0].name} has no finite, readable values to learn from. Check the data.")
    return values


def sample_crops(
    sources: list[Source],
    rng: np.random.Generator,
    budget: Budget,
    on_error: OnError | None = None,
    scaling: Scaling | None = None,
) -> NDArray:
    """Random crops, as (n, height, width, channels)."""
    frames = Frames(sources, on_error)
    return read_crops(frames, choose_crops(frames, rng, budget), scaling)
