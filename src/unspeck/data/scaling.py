"""The one map between users' units and the units that models work in."""

from dataclasses import dataclass
from types import EllipsisType
from typing import Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

# float32 counts whole units exactly up to here. Anything further out is corrupt whatever its size.
REACH = 2.0**23
STEP_QUANTILE = 0.01


def measure(planes: NDArray[np.float64]) -> tuple[float, float]:
    """The centre and the unit of one channel."""
    present = planes[np.isfinite(planes)]
    with np.errstate(invalid="ignore", over="ignore"):
        steps = np.abs(np.concatenate([np.diff(planes, axis=axis).ravel() for axis in (1, 2)]))
    steps = steps[(steps > 0) & np.isfinite(steps)]
    centre = np.quantile(present, 0.5, method="lower") if present.size else 0.0
    return centre, np.quantile(steps, STEP_QUANTILE, method="lower") if steps.size else 1.0


@dataclass(frozen=True)
class Scaling:
    """Per channel, `scaled = (value - centre) / unit`.

    As `of` measures it, the unit is the finest step that the data resolves: one grey level in a photograph, a
    fraction of the noise in a radiograph. It ignores the dtype and the extremes, which are
    the corruption, so a picture gives the same scaled values in any units.
    """

    centre: NDArray[np.float64]
    unit: NDArray[np.float64]

    @classmethod
    def of(cls, crops: NDArray[np.float64]) -> Self:
        """Measure crops of shape (n, height, width, channels), in which NaN is missing."""
        centres, units = zip(*map(measure, np.moveaxis(crops, -1, 0)), strict=True)
        return cls(np.array(centres), np.array(units))

    def apply(self, values: NDArray) -> NDArray[np.float32]:
        """Scale channels-last values. NaN and infinity both become NaN."""
        with np.errstate(invalid="ignore", over="ignore"):
            scaled = np.subtract(values, self.centre, dtype=np.float64)
            scaled /= self.unit
        scaled = scaled.clip(-REACH, REACH, out=scaled).astype(np.float32)
        if values.dtype.kind == "f":
            scaled[~np.isfinite(values)] = np.nan
        return scaled

    def undo(self, scaled: NDArray, channel: NDArray[np.intp] | int | EllipsisType = ...) -> NDArray[np.float64]:
        """Return to users' units."""
        return scaled.astype(np.float64) * self.unit[channel] + self.centre[channel]

    def as_arrays(self) -> dict[str, NDArray]:
        return {"scaling.centre": self.centre, "scaling.unit": self.unit}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray], shape: tuple[int, ...]) -> Self:
        return cls(arrays["scaling.centre"].reshape(shape), arrays["scaling.unit"].reshape(shape))


def cast(values: NDArray, dtype: DTypeLike) -> NDArray:
    """Round and clip to `dtype`, where a plain cast would truncate and wrap."""
    kind: np.dtype = np.dtype(dtype)
    if kind.kind == "f":
        return values.astype(np.float64).clip(np.finfo(kind).min, np.finfo(kind).max).astype(kind)
    # As a float64, a 64-bit maximum rounds up and would wrap.
    top = np.nextafter(float(np.iinfo(kind).max + 1), 0)
    return values.round().clip(np.iinfo(kind).min, top).astype(kind)
