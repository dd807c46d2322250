"""The units of work. Arrays, files and clusters all take the same ones, so that they give the same result."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.data.bands import EVERY_ROW, Band, bands_of
from unspeck.data.source import Source

Beyond = tuple[NDArray | None, NDArray | None]  # the frame before some blocks and the frame after, each as a block


class Span(NamedTuple):
    """Some whole frames of a source, or a band of one."""

    source: Any
    start: int
    stop: int
    band: Band | None = None

    @property
    def frames(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def rows(self) -> slice:
        return EVERY_ROW if self.band is None else slice(self.band.start, self.band.stop)

    @property
    def inner(self) -> slice:
        """Where its own rows lie in what `read` gives."""
        return EVERY_ROW if self.band is None else self.band.inner

    @property
    def shape(self) -> tuple[int, ...]:
        height = self.source.shape[1] if self.band is None else self.band.stop - self.band.start
        return self.stop - self.start, height, *self.source.shape[2:]

    @property
    def completes(self) -> int:
        """How many frames end within it."""
        return self.stop - self.start if self.band is None else int(self.band.stop == self.band.height)

    def read(self, reader: Callable[..., NDArray] | None = None) -> NDArray:
        """Its values, with what a band needs around it. `reader` stands in for the source's own `read`."""
        read = reader or self.source.read
        if self.band is None:
            return read(self.frames)
        return np.concatenate([read(self.frames, run) for run in self.band.runs], axis=1)


class Unit(NamedTuple):
    """What one call of a cleaner takes. `before` and `after` hold the frames on either side."""

    spans: list[Span]
    before: Span | None
    after: Span | None

    @property
    def band(self) -> Band | None:
        return self.spans[0].band

    def beyond(self, read: Callable[[Span], NDArray | None]) -> Beyond:
        before, after = (None if span is None else read(span) for span in (self.before, self.after))
        return None if before is None else before[-1:], None if after is None else after[:1]


def whole_spans(source: Source) -> Iterator[Span]:
    return (Span(source, frames.start, frames.stop) for frames in source.blocks())


def units_of(before: Span | None, spans: list[Span], after: Span | None, banded: bool) -> Iterator[Unit]:
    """One unit, or one for each band if the spans are a single large frame."""
    first, last = spans[0], spans[-1]

    def beside(other: Span | None, own: Span, band: Band | None) -> Span | None:
        return other._replace(band=band) if other and other.source.shape[1:3] == own.source.shape[1:3] else None

    if not (banded and first.source.is_large):
        yield Unit(spans, beside(before, first, None), beside(after, last, None))
        return
    height, width = first.source.shape[1:3]
    for band in bands_of(height, width, first.source.kind.channels):
        yield Unit([first._replace(band=band)], beside(before, first, band), beside(after, last, band))
