"""Choosing the frames and places that a report shows, and turning them into pictures."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage.measure import block_reduce

from unspeck.data.repair import Repair
from unspeck.data.scaling import cast

EXAMPLES = 5
OVERVIEW = 760
ZOOM = 40
ZOOMS = 4
FIXED = (1, 0.55, 0)  # orange


@dataclass
class Views:
    """8-bit grey or RGB pictures."""

    before: NDArray[np.uint8]
    after: NDArray[np.uint8]
    removed: NDArray[np.uint8]


@dataclass
class Example:
    path: Path
    frame: int
    rate: float
    before: NDArray
    after: NDArray
    fixed: NDArray[np.bool_]  # (height, width, 1): where the detector has a fixed defect

    def overview(self) -> Views:
        return render(self.before, self.after, self.fixed, -(-max(self.before.shape[:2]) // OVERVIEW))

    def zooms(self) -> dict[tuple[int, int], Views]:
        """The places that changed most, by the row and column at their centre."""
        height, width = self.before.shape[:2]
        if max(height, width) <= 2 * ZOOM:
            return {}
        change = ndimage.gaussian_filter(difference(self.before, self.after).max(axis=-1), 1, output=np.float32)
        zooms: dict[tuple[int, int], Views] = {}
        while len(zooms) < ZOOMS and change.max() > 0:
            row, column = divmod(int(change.argmax()), width)
            top, left = max(min(row - ZOOM // 2, height - ZOOM), 0), max(min(column - ZOOM // 2, width - ZOOM), 0)
            region = slice(top, top + ZOOM), slice(left, left + ZOOM)
            zooms[row, column] = render(self.before[region], self.after[region], self.fixed[region])
            change[max(row - ZOOM, 0) : row + ZOOM, max(column - ZOOM, 0) : column + ZOOM] = 0
        return zooms


class Gallery:
    """Keeps the few frames in which the greatest share of values was replaced."""

    def __init__(self) -> None:
        self.examples: list[Example] = []

    def offer(self, path: Path, first: int, repair: Repair, channels: int, defects: NDArray | None) -> None:
        rates = repair.mask[..., :channels].mean(axis=(1, 2, 3))
        for index in np.argsort(-rates, kind="stable")[:EXAMPLES]:
            if len(self.examples) == EXAMPLES and rates[index] <= self.examples[-1].rate:
                break
            shown = slice(3) if channels == 3 else [int(repair.mask[index].sum(axis=(0, 1)).argmax())]
            before, after = (frames[index][..., shown].copy() for frames in (repair.given, repair.data))
            fixed = np.zeros((*before.shape[:2], 1), bool) if defects is None else defects.max(-1, keepdims=True) > 0
            self.examples.append(Example(path, first + int(index), float(rates[index]), before, after, fixed))
            self.examples = sorted(self.examples, key=lambda example: -example.rate)[:EXAMPLES]


def as_floats(frame: NDArray) -> NDArray[np.float64]:
    return np.nan_to_num(frame.astype(np.float64), nan=np.nan, posinf=np.nan, neginf=np.nan).clip(-1e30, 1e30)


def difference(before: NDArray, after: NDArray) -> NDArray[np.float64]:
    return np.nan_to_num(np.abs(as_floats(before) - as_floats(after)))


def render(before: NDArray, after: NDArray, fixed: NDArray[np.bool_], shrink: int = 1) -> Views:
    """Both frames on the grey scale of the cleaned one. In a shrunk view of what was removed, no speck is lost."""
    change = difference(before, after)
    before, after = as_floats(before[::shrink, ::shrink]), as_floats(after[::shrink, ::shrink])
    change = block_reduce(change, (shrink, shrink, 1), np.max)
    finite = after[np.isfinite(after)]
    low, high = np.quantile(finite, [0.002, 0.998]) if finite.size else (0, 0)
    spread = high - low or change.max() or 1
    typical = np.median(change[change > 0]) if change.any() else 1
    removed = np.sqrt(change / (2 * typical)).clip(0, 1)
    if fixed.any():
        removed = removed.max(axis=-1, keepdims=True) * np.where(
            block_reduce(fixed, (shrink, shrink, 1), np.max), FIXED, 1
        )
    shades = ((before - low) / spread, (after - low) / spread, removed)
    pictures = (cast(np.nan_to_num(255 * shade), np.uint8) for shade in shades)
    return Views(*(picture[..., 0] if picture.shape[-1] == 1 else picture for picture in pictures))
