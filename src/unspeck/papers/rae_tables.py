"""The robust-autoencoder paper's tables: which cells they have, and running them."""

import hashlib
from collections.abc import Iterator
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any, NamedTuple

from tqdm import tqdm

from unspeck.papers import rae_printed as printed
from unspeck.papers.cells import Run, chosen_cells, remembered
from unspeck.papers.datasets import Images, load_images
from unspeck.papers.rae_protocol import COLUMNS, EXAMPLES, measure, quickened

QUICK_SHARE = 0.04
QUICK_PERCENTS = (10,)
FULL_SIZES = {"mnist": 60_000, "cifar10": 50_000, "cifar100": 50_000}
FURTHER = ("mixture", "filter")


class Cell(NamedTuple):
    dataset: str
    percent: int
    given: int  # how many pictures the fit is given
    column: str
    part: str  # which pictures are scored: "given" or "unseen"
    printed: tuple[float, float] | None


def by_dataset(figures: dict, methods: tuple[str, ...], columns: tuple[str, ...], part: str) -> Iterator[Cell]:
    for (dataset, percent), row in figures.items():
        known = dict(zip(methods, row, strict=True))
        yield from (Cell(dataset, percent, FULL_SIZES[dataset], name, part, known.get(name)) for name in columns)


def by_sample_size() -> Iterator[Cell]:
    for (percent, given), row in printed.TABLE_3.items():
        known = dict(zip(printed.TABLE_3_COLUMNS, row, strict=True))
        for column in ("l1", "l1/l2", *FURTHER):
            for part in ("given", "unseen"):
                yield Cell("cifar10", percent, given, column, part, known.get((column, part)))


METHODS_1, METHODS_2 = printed.TABLE_1_METHODS, printed.TABLE_2_METHODS
TABLES = {
    "rae-table1": list(by_dataset(printed.TABLE_1, METHODS_1, (*METHODS_1, *FURTHER), "given")),
    "rae-table2": list(by_dataset(printed.TABLE_2, METHODS_2, (*METHODS_2, *FURTHER), "unseen")),
    "rae-table3": list(by_sample_size()),
    "rae-backbone": [
        cell
        for cell in by_dataset(printed.TABLE_1, METHODS_1, ("rda-conv", "rae-cha-conv", "l1", "l1/l2"), "given")
        if cell.dataset != "cifar100" and cell.percent in (10, 30)
    ],
}


def run_table(table: str, run: Run) -> list[dict[str, Any]]:
    """One record for each cell. Tables share their cells, which are kept in the output folder."""
    cells = chosen_cells(table, TABLES[table], replace(run, percents=run.percents or QUICK_PERCENTS * run.quick))
    # All the data is found before the first fit, so that a run does not fail hours in.
    names = dict.fromkeys(cell.dataset for cell in cells)
    datasets = {name: load_images(name, run.data, run.output / "data") for name in names}

    @lru_cache(maxsize=1)
    def pictures(dataset: str, given: int) -> tuple[Images, str]:
        share, (train, test) = QUICK_SHARE if run.quick else 1, datasets[dataset]
        images = Images(train[: round(share * given)], test[: round(share * 10_000)])
        return images, "-".join(hashlib.sha256(part.data).hexdigest()[:16] for part in images)

    records = []
    for cell in tqdm(cells, desc=table, unit="cell", disable=None if run.verbose else True):
        column = quickened(COLUMNS[cell.column]) if run.quick else COLUMNS[cell.column]
        images, digest = pictures(cell.dataset, cell.given)
        options = {"percent": cell.percent, "whole_pixels": run.whole_pixels, "seed": run.seed}
        recipe = options | {"column": column[1:], "pictures": digest}
        name = f"{cell.dataset}-{cell.percent}-{cell.column.replace('/', '')}"
        result = remembered(run, name, recipe, partial(measure, column, images, **options, verbose=run.verbose))
        costs = {key: value for key, value in result.items() if key not in ("given", "unseen")}
        clean = (images.train if cell.part == "given" else images.test)[:EXAMPLES]
        records.append(cell._asdict() | costs | result[cell.part] | {"title": column.title, "clean": clean})
    return records
