"""The Deep Robust Encoder paper's experiments (Ding, Shao and Fu 2016, section 4), one split of one cell at a time."""

import hashlib
import logging
import time
from collections.abc import Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from unspeck.data.errors import InputError
from unspeck.papers.cells import Run, chosen_cells, remembered
from unspeck.papers.labelled_sets import Labelled, load_labelled, where_to_put
from unspeck.papers.recognisers import COLUMNS

logger = logging.getLogger(__name__)

SPLITS = 20
QUICK_CLASSES = 10
QUICK_SETTINGS = {"contrastiveencoder__max_iter": 100, "contrastiveencoder__cleaning_steps": 100}
# For each class and view. The paper gives no number for ALOI, and has neither Yale B nor MNIST.
TRAINING_PICTURES = {"coil100": 10, "aloi": 10, "pie": 15, "pie-frontal": 15, "yaleb32": 15, "mnist": 500}
POSES = ((2, 14), (2, 27), (14, 27), (5, 7, 29), (5, 14, 29, 34), (2, 5, 14, 29, 31))

COMPARED = ("pca", "lda", "rpca-lda", "latlrr", "dlrd", "lrcs", "srrs", "dae", "dre-u", "dre-s")
FURTHER = ("cutoff-pca", "median-pca", "contrastive-u", "contrastive-s")
ABLATED = ("ae", "lae", "l2ae-u", "l2ae-s", "dre-u", "dre-s", "dre-uncut", "dre-literal", "median-pca")


class Case(NamedTuple):
    title: str
    dataset: str
    classes: int | None = None
    poses: tuple[int, ...] = ()


class Cell(NamedTuple):
    case: Case
    percent: int
    column: str
    settings: tuple[tuple[str, Any], ...] = ()

    @property
    def dataset(self) -> str:
        return self.case.dataset


def cross(cases: Iterable[Case], percents: Iterable[int], columns: Iterable[str]) -> list[Cell]:
    return [Cell(case, percent, column) for percent in percents for case in cases for column in columns]


def varied(percent: int, **settings: Any) -> Cell:
    return Cell(COIL[-1], percent, "dre-s", tuple(settings.items()))


COIL = [Case(f"COIL-{count}", "coil100", count) for count in (20, 40, 60, 80, 100)]
PIE = [Case(f"PIE P{number}", "pie", poses=poses) for number, poses in enumerate(POSES, 1)]
ALOI = [Case("ALOI-300", "aloi")]
OTHERS = [Case("Frontal PIE", "pie-frontal"), Case("Yale B", "yaleb32"), Case("MNIST", "mnist")]
TABLES = {
    "dre-table1": cross([COIL[-1], *PIE[:2], *ALOI, *OTHERS[:2]], [10], ABLATED) + cross(PIE[:2], [0], ABLATED),
    "dre-table2": cross(COIL, (0, 10), COMPARED + FURTHER),
    "dre-table3": cross(PIE, (0, 10), COMPARED + FURTHER),
    "dre-aloi": cross(ALOI, (0, 10), COMPARED + FURTHER),
    "dre-faces": cross(OTHERS[:2], (0, 10), COMPARED + FURTHER),
    "dre-mnist": cross(OTHERS[2:], [10], ("pca", "lda", "dae", "dre-u", "dre-s", *FURTHER)),
    "dre-corruption": cross(COIL[:1], range(0, 60, 10), COMPARED + FURTHER),
    "dre-weights": [
        *(varied(10, rank_weight=lam, graph_weight=alpha) for lam in (0.05, 0.5, 5) for alpha in (0.005, 0.05, 0.5, 5)),
        *cross(COIL[-1:], [10], ["median-pca"]),
    ],
    "dre-depth": [
        *(varied(percent, depth=depth) for percent in (10, 20, 30) for depth in (1, 2, 3, 4, 6)),
        *cross(COIL[-1:], (10, 20, 30), ["median-pca"]),
    ],
}


def whiten_pixels(images: NDArray[np.uint8], percent: int, rng: np.random.Generator) -> NDArray[np.uint8]:
    """Set exactly that share of each picture's pixels to 255, as in the released data of the protocol that is cited."""
    size = images[0].size
    struck = rng.permuted(np.tile(np.arange(size) < size * percent // 100, (len(images), 1)), axis=1)
    return np.where(struck.reshape(images.shape), 255, images)


def select(whole: Labelled, case: Case, classes: int | None) -> Labelled:
    if missing := sorted(set(case.poses) - set(whole.views)):
        raise InputError(f"{case.title} needs camera {missing[0]}, which the data lacks. Add its pictures.")
    kept = np.isin(whole.labels, np.unique(whole.labels)[:classes])
    return whole.subset(kept & np.isin(whole.views, case.poses or whole.views))


def training_mask(data: Labelled, count: int, rng: np.random.Generator) -> NDArray[np.bool_]:
    """`count` random pictures of each class in each view."""
    groups, mask = (
        np.unique(np.c_[data.labels, data.views], axis=0, return_inverse=True)[1],
        np.zeros(len(data[0]), bool),
    )
    for group in range(groups.max() + 1):
        mask[rng.permutation(np.flatnonzero(groups == group))[:count]] = True
    if mask.all():
        raise InputError(f"No class has more than the {count} pictures that training takes. Give the whole data set.")
    return mask


def measure(cell: Cell, data: Labelled, seed: int, split: int, quick: bool) -> dict[str, float]:
    """Every method meets the same corruption and the same split. Test pictures are corrupted too."""
    noisy = data._replace(images=whiten_pixels(data.images, cell.percent, np.random.default_rng([seed, split, 0])))
    mask = training_mask(data, TRAINING_PICTURES[cell.dataset], np.random.default_rng([seed, split, 1]))
    train, test, model = noisy.subset(mask), noisy.subset(~mask), COLUMNS[cell.column].make(**dict(cell.settings))
    seeds = {name: seed + split for name in model.get_params() if name.endswith("encoder__random_state")}
    model.set_params(**seeds, **QUICK_SETTINGS if quick and cell.column.startswith("contrastive") else {})
    started = time.process_time()
    model.fit(train.images, train.labels, **{"lrcs__views": train.views} if cell.column == "lrcs" else {})
    seconds = time.process_time() - started
    return {"accuracy": 100 * model.score(test.images, test.labels), "fit_seconds": seconds}


def available(cells: list[Cell], run: Run) -> dict[str, Labelled]:
    """The data sets that are there. A table goes on without the others, and says so."""
    names = dict.fromkeys(cell.dataset for cell in cells)
    found = {name: data for name in names if run.data and (data := load_labelled(name, run.data))}
    lacking = [
        f"Found no {name}. Give --data a folder with {where_to_put(name)}." for name in names if name not in found
    ]
    if not found:
        raise InputError("\n".join(lacking))
    for line in lacking:
        logger.warning("%s", line)
    return found


def records(cells: list[Cell], datasets: dict[str, Labelled], run: Run) -> Iterator[dict[str, Any]]:
    splits = run.splits or (1 if run.quick else SPLITS)
    for cell in cells:
        data = select(datasets[cell.dataset], cell.case, QUICK_CLASSES if run.quick else cell.case.classes)
        digest = hashlib.sha256(b"".join(np.ascontiguousarray(part).tobytes() for part in data)).hexdigest()[:16]
        name, results = f"{cell.dataset}-{cell.percent}-{cell.column}", []
        for split in range(splits):
            recipe = {"cell": cell[1:], "pictures": digest, "seed": run.seed, "split": split, "quick": run.quick}
            results.append(remembered(run, name, recipe, partial(measure, cell, data, run.seed, split, run.quick)))
        accuracies = [result["accuracy"] for result in results]
        yield cell._asdict() | {
            "case": cell.case.title,
            "settings": dict(cell.settings),
            "title": COLUMNS[cell.column].title,
            "accuracies": accuracies,
            "mean": float(np.mean(accuracies)),
            "deviation": float(np.std(accuracies, ddof=splits > 1)),
            "fit_seconds": float(np.mean([result["fit_seconds"] for result in results])),
        }


def run_table(table: str, run: Run) -> list[dict[str, Any]]:
    """One record for each cell. Tables share their cells, which are kept in the output folder."""
    cells = chosen_cells(table, TABLES[table], run)
    datasets = available(cells, run)
    cells = [cell for cell in cells if cell.dataset in datasets]
    bar = {"total": len(cells), "desc": table, "unit": "cell", "disable": None if run.verbose else True}
    return list(tqdm(records(cells, datasets, run), **bar))
