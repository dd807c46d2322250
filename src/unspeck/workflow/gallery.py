"""Choosing the frames and places that a report shows, and turning them into pictures. No frame is held whole."""

from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from unspeck.data.scaling import cast

EXAMPLES = 5
OVERVIEW = 760
ZOOM = 40
ZOOMS = 4
FIXED = (1, 0.55, 0)  # orange


class Choice(NamedTuple):
    rate: float
    file: int
    frame: int


class Gallery:
    """Chooses the few frames in which the greatest share of values was replaced."""

    def __init__(self) -> None:
        self.chosen: list[Choice] = []

    def offer(self, file: int, rates: Iterable[tuple[int, float]]) -> set[int]:
        """Consider these frames of a file, and return the files that are no longer in the running."""
        offered = self.chosen + [Choice(rate, file, frame) for frame, rate in rates]
        self.chosen = sorted(offered, key=lambda choice: (-choice.rate, choice.file, choice.frame))[:EXAMPLES]
        return {choice.file for choice in offered} - {choice.file for choice in self.chosen}


class Part(NamedTuple):
    """Some rows of a frame, from `top` down."""

    top: int
    before: NDArray
    after: NDArray
    changed: tuple[NDArray, ...]  # the row in the frame, the column and the channel of each value that was replaced
    fixed: NDArray[np.bool_]  # which of those lie on the defect map


Parts = Callable[[slice], Iterator[Part]]  # those that hold any of these rows


class Views(NamedTuple):
    """8-bit grey or RGB pictures."""

    before: NDArray[np.uint8]
    after: NDArray[np.uint8]
    removed: NDArray[np.uint8]


class Example(NamedTuple):
    path: Path
    frame: int
    rate: float
    overview: Views
    zooms: dict[tuple[int, int], Views]  # the places that changed most, by the row and column at their centre


class Sketch:
    """A region in cells of `shrink` x `shrink` pixels. A cell has its greatest change, so no speck is lost."""

    def __init__(self, parts: Parts, rows: slice, columns: slice, shown: list[int], shrink: int = 1) -> None:
        self.rows, self.columns, self.shown, self.shrink = rows, columns, shown, shrink
        size = [-(-(run.stop - run.start) // shrink) for run in (rows, columns)]
        self.before, self.after, self.change = np.zeros((3, *size, len(shown)))
        self.fixed, self.total, self.peaks = np.zeros((*size, 1), bool), np.zeros(size), np.zeros((*size, 2), int)
        for part in parts(rows):
            self._add(part)

    def _add(self, part: Part) -> None:
        own = np.arange(self.rows.start, self.rows.stop, self.shrink) - part.top
        here = (own >= 0) & (own < len(part.before))
        for sketch, frame in ((self.before, part.before), (self.after, part.after)):
            sketch[here] = as_floats(frame[own[here], self.columns][:, :: self.shrink, self.shown])
        runs = zip(part.changed, (self.rows, self.columns, slice(self.shown[0], self.shown[-1] + 1)), strict=True)
        inside = np.all([(run.start <= index) & (index < run.stop) for index, run in runs], axis=0)
        row, column, channel = (index[inside] for index in part.changed)
        before, after = (as_floats(frame[row - part.top, column, channel]) for frame in (part.before, part.after))
        change = np.nan_to_num(np.abs(before - after))
        cell = (row - self.rows.start) // self.shrink, (column - self.columns.start) // self.shrink
        np.maximum.at(self.change, (*cell, channel - self.shown[0]), change)
        np.add.at(self.total, cell, change)
        np.logical_or.at(self.fixed[..., 0], cell, part.fixed[inside])
        peak = change == self.change[cell].max(axis=-1)
        self.peaks[cell[0][peak], cell[1][peak]] = np.column_stack([row[peak], column[peak]])

    def busiest(self) -> Iterator[tuple[int, int]]:
        """The pixels around which most changed, well apart."""
        change, apart = ndimage.gaussian_filter(self.total, 1 / self.shrink) * (self.total > 0), -(-ZOOM // self.shrink)
        for _ in range(ZOOMS):
            row, column = divmod(int(change.argmax()), change.shape[1])
            if change[row, column] > 0:
                yield tuple(self.peaks[row, column].tolist())
            change[max(row - apart, 0) : row + apart, max(column - apart, 0) : column + apart] = 0

    def views(self) -> Views:
        """Both frames on the grey scale of the cleaned one."""
        change, finite = self.change, self.after[np.isfinite(self.after)]
        low, high = np.quantile(finite, [0.002, 0.998]) if finite.size else (0, 0)
        spread = high - low or change.max() or 1
        typical = np.median(change[change > 0]) if change.any() else 1
        removed = np.sqrt(change / (2 * typical)).clip(0, 1)
        if self.fixed.any():
            removed = removed.max(axis=-1, keepdims=True) * np.where(self.fixed, FIXED, 1)
        shades = ((self.before - low) / spread, (self.after - low) / spread, removed)
        pictures = (cast(np.nan_to_num(255 * shade), np.uint8) for shade in shades)
        return Views(*(picture[..., 0] if picture.shape[-1] == 1 else picture for picture in pictures))


def example_of(path: Path, frame: int, rate: float, shape: tuple[Any, ...], parts: Parts) -> Example:
    height, width, channels = shape
    every_row, shown = slice(0, height), list(range(channels))
    if channels not in (1, 3):
        shown = [int(np.argmax(sum(np.bincount(part.changed[2], minlength=channels) for part in parts(every_row))))]
    whole = Sketch(parts, every_row, slice(0, width), shown, -(-max(height, width) // OVERVIEW))

    def around(centre: int, length: int) -> slice:
        start = max(min(centre - ZOOM // 2, length - ZOOM), 0)
        return slice(start, min(start + ZOOM, length))

    centres = whole.busiest() if max(height, width) > 2 * ZOOM else ()
    zooms = {(y, x): Sketch(parts, around(y, height), around(x, width), shown).views() for y, x in centres}
    return Example(path, frame, rate, whole.views(), zooms)


def as_floats(values: NDArray) -> NDArray[np.float64]:
    return np.nan_to_num(values.astype(np.float64), nan=np.nan, posinf=np.nan, neginf=np.nan).clip(-1e30, 1e30)
