"""A table of any format, as blocks of numbers. NaN is an empty cell, and infinity one that holds something else."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError

MAX_COLUMNS = 2**15
BLOCK_CELLS = 2**18
SAMPLE_CELLS = 2**19
SAMPLE_ROWS = (128, 10_000)
OTHER = np.inf


class Block(NamedTuple):
    """Rows in order. `rows` numbers them as their owner would, and only the table's own writer reads `raw`."""

    rows: NDArray[np.int64]
    values: NDArray[np.float64]
    raw: Any = None


class Edits(NamedTuple):
    """New values for cells of one block, in reading order. `decimals` is -1 for a column of full precision."""

    rows: NDArray
    columns: NDArray
    values: NDArray
    decimals: NDArray

    def by_row(self, block: Block) -> dict[int, list[tuple[int, float, int]]]:
        """For each row's number, the column, value and decimals of its edits."""
        grouped = defaultdict(list)
        for row, column, value, decimals in zip(block.rows[self.rows].tolist(), *self[1:], strict=True):
            grouped[row].append((int(column), float(value), int(decimals)))
        return grouped


class Table(ABC):
    """`names` is None without a header. `passed` says why a column is known to hold no measurements."""

    def __init__(self, name: str, width: int, names: list[str] | None) -> None:
        check_width(name, width)
        self.name, self.width, self.names = name, width, names
        self.passed: dict[int, str] = {}

    @property
    def labels(self) -> list[str]:
        return labels_for(self.names, self.width)

    @abstractmethod
    def blocks(self) -> Iterator[Block]: ...


def labels_for(names: list[str] | None, width: int) -> list[str]:
    """A different name for each column. One with no heading, or a repeated one, goes by its place, counted from 1."""
    labels: dict[str, None] = {}
    for place, name in enumerate(names or [""] * width, 1):
        label = name or f"column {place}"
        while label in labels:
            label += f" (column {place})"
        labels[label] = None
    return list(labels)


def check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(
            f"{name} has {width:,} columns, over the limit of {MAX_COLUMNS:,}. Put one sample in each row, or split it."
        )


def block_rows(width: int) -> int:
    return BLOCK_CELLS // max(width, 1)


def sample_rows(blocks: Iterable[NDArray], width: int, rng: np.random.Generator) -> NDArray[np.float64]:
    """A bounded, even sample of the rows that hold a number, in order. It does not depend on the blocks' sizes."""
    most = int(np.clip(SAMPLE_CELLS // max(width, 1), *SAMPLE_ROWS))
    sample, lots = np.empty((0, width)), np.empty(0)
    for block in blocks:
        rows = block[np.isfinite(block).any(axis=1)]
        sample, lots = np.concatenate([sample, rows]), np.concatenate([lots, rng.random(len(rows))])
        if len(lots) > most:
            kept = np.sort(np.argpartition(lots, most)[:most])
            sample, lots = sample[kept], lots[kept]
    return sample
