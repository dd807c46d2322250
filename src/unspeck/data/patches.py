"""A repair as only the values that it changes, which is small enough to send between machines and to keep on disk."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from unspeck.data.repair import Repair
from unspeck.data.units import Span


class Patch(NamedTuple):
    """`places` count through a block in C order, and rise."""

    places: NDArray[np.intp]
    values: NDArray

    @classmethod
    def of(cls, repair: Repair) -> Self:
        places = np.flatnonzero(repair.mask)
        return cls(places, repair.data.take(places))

    def pick(self, array: NDArray, shape: tuple[int, ...]) -> NDArray:
        """What an array that broadcasts to the block's `shape` holds at these places."""
        return np.broadcast_to(array, shape)[np.unravel_index(self.places, shape)]

    def indices(self, span: Span) -> tuple[NDArray[np.intp], ...]:
        """Each place's frame in the span, its row in that whole frame, its column and its channel."""
        frames, rows, columns, channels = np.unravel_index(self.places, span.shape)
        return frames, rows + (span.rows.start or 0), columns, channels

    def of_colours(self, span: Span) -> "Patch":
        """Alpha changes only where a pixel takes another entry of a palette, and is never counted."""
        return self.without(self.places % span.shape[3] >= span.source.kind.channels) if span.source.alpha else self

    def without(self, spared: NDArray[np.bool_]) -> "Patch":
        return Patch(self.places[~spared], self.values[~spared])

    def apply(self, block: NDArray) -> NDArray:
        data = block.copy()
        data.put(self.places, self.values)
        return data

    def mask(self, shape: tuple[int, ...]) -> NDArray[np.bool_]:
        mask = np.zeros(shape, bool)
        mask.put(self.places, True)
        return mask

    def pack(self) -> tuple[str, bytes, str, bytes]:
        """The steps between places take fewer bytes than the places."""
        steps = self.places.copy()
        steps[1:] -= self.places[:-1]
        steps = steps.astype(np.min_scalar_type(steps.max(initial=0)))
        return steps.dtype.str, steps.tobytes(), self.values.dtype.str, self.values.tobytes()

    @classmethod
    def unpack(cls, step_type: str, steps: bytes, value_type: str, values: bytes) -> Self:
        return cls(np.frombuffer(steps, step_type).cumsum(dtype=np.intp), np.frombuffer(values, value_type))
