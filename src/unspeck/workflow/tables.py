"""A table in memory in, and a cleaned one out. Files share the fit and the judging."""

import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.table import OTHER, Block, Edits, Table, labels_for
from unspeck.estimators.model import Model, configured
from unspeck.estimators.table_mixture import TableMixture, Verdict
from unspeck.io.tables.memory import as_table
from unspeck.io.tables.table_file import TableFile

logger = logging.getLogger(__name__)
MOST_NAMES = 6


class Change(NamedTuple):
    row: Any
    column: Any
    found: float
    suggested: float
    score: float


@dataclass(frozen=True)
class TableResult:
    """`data`, `mask` and `score` have the input's shape, and a DataFrame's labels. `data[~mask]` is the input.

    `score` is each cell's chance of being corrupt, and `changes` lists the cells in `mask`. `row_score` is about 1
    for an ordinary row. No value is replaced in an `unusual` row. `passed` says why a column was not judged.
    """

    data: Any
    mask: Any
    score: Any
    changes: list[Change]
    row_score: Any
    unusual: Any
    passed: dict[str, str]
    model: TableMixture


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:MOST_NAMES]) + f" and {len(names) - MOST_NAMES:,} more" * (len(names) > MOST_NAMES)


def by_reason(passed: dict[str, str]) -> str:
    groups = defaultdict(list)
    for name, reason in passed.items():
        groups[reason].append(name)
    return "; ".join(f"{some(names)} ({reason})" for reason, names in groups.items())


def table_model(model: Model | None, options: dict[str, Any]) -> TableMixture:
    """A copy of `model`, or a new one, with these options."""
    if not isinstance(model, TableMixture | None):
        raise InputError(f"The model is a {type(model).__name__}, which is not for tables. Fit one on a table.")
    return configured(TableMixture() if model is None else model, options)


def places_of(table: Table, wanted: Any) -> set[int]:
    """Columns by name, or for an array by index."""
    places = {label: place for place, label in enumerate(table.labels)}
    if table.names is None and not isinstance(table, TableFile):
        places = {str(place): place for place in range(table.width)}
    names = list(map(str, [wanted] if np.isscalar(wanted) else wanted))
    if unknown := [name for name in names if name not in places]:
        raise InputError(f"{table.name} has no column {unknown[0]!r}. Its columns are: {some(list(places))}.")
    return {places[name] for name in names}


def match_columns(table: Table, model: TableMixture) -> NDArray:
    """Where the model's measured columns lie in `table`: by name if both have names, and otherwise by place."""
    if table.names is None or model.names_ is None:
        if table.width != model.n_features_in_:
            raise InputError(
                f"{table.name} has {table.width} columns, but the model was fitted on {model.n_features_in_}. "
                "Fit a model on data like it."
            )
        return model.measured_
    places = {key: place for place, key in enumerate(table.labels)}
    known = labels_for(model.names_, model.n_features_in_)
    keys = [known[place] for place in model.measured_]
    if absent := [key for key in keys if key not in places]:
        raise InputError(f"{table.name} lacks columns that the model needs: {some(absent)}. Fit a model on it.")
    return np.array([places[key] for key in keys], int)


class Judge:
    """A model, fitted if need be, and its columns' `places` in one table."""

    def __init__(self, table: Table, model: TableMixture, columns: Any = None, skip: Any = ()) -> None:
        chosen = set() if columns is None else places_of(table, columns)
        unwanted = places_of(table, () if skip is None else skip) | (
            set() if columns is None else set(range(table.width)) - chosen
        )
        known = {place: why for place, why in table.passed.items() if place not in chosen}
        known |= dict.fromkeys(unwanted, "as asked")
        reasons = ["not judged by the model"] * table.width
        if not model.__sklearn_is_fitted__():
            model.fit_blocks((block.values for block in table.blocks()), table.width, table.names, known, chosen)
            reasons = model.passed_
        self.table, self.model, self.places = table, model, match_columns(table, model)
        self.ignored = np.isin(self.places, list(known))
        self.judged = self.places[~self.ignored]
        passing = sorted(set(range(table.width)) - set(self.judged.tolist()))
        labels = table.labels
        self.passed = {labels[place]: known.get(place, reasons[place]) for place in passing}

    @property
    def complaint(self) -> str | None:
        if len(self.judged):
            return None
        return f"{self.table.name} has no column of measurements to judge: {by_reason(self.passed)}."

    def __iter__(self) -> Iterator[tuple[Block, Verdict]]:
        """Each block with its verdict, in the table's own columns."""
        for block in self.table.blocks():
            verdict = self.model.judge(np.where(self.ignored, OTHER, block.values[:, self.places]))
            score = np.zeros(block.values.shape, np.float32)
            score[:, self.places] = verdict.score
            edits = verdict.edits._replace(columns=self.places[verdict.edits.columns])
            order = np.lexsort((edits.columns, edits.rows))
            yield block, verdict._replace(score=score, edits=Edits(*(part[order] for part in edits)))


def changes_in(block: Block, verdict: Verdict) -> Iterator[Change]:
    """With columns by place."""
    rows, columns, values, _ = verdict.edits
    parts = (block.rows[rows], columns, block.values[rows, columns], values, verdict.score[rows, columns])
    return map(Change, *(part.tolist() for part in parts))


def clean_table(
    table: Any, *, model: Model | None = None, columns: Any = None, skip: Any = (), **options: Any
) -> TableResult:
    """Replace the cells that are wrong given the rest of their row, learning from this table alone.

    Parameters
    ----------
    table : a pandas DataFrame or a 2-D array, one sample a row. It is not changed.
    model : a fitted `TableMixture` to use in place of a new fit. It is not changed.
    columns : the only columns to judge, even if they look like identifiers.
    skip : columns to leave alone.
    options : any parameter of the model, such as `threshold` or `fill_missing`.
    """
    source = as_table(table)
    shape = source.data.shape
    if 0 in shape:
        raise InputError(f"The table is empty: its shape is {shape}. Give one with rows and columns.")
    judge = Judge(source, table_model(model, options), columns, skip)
    if judge.complaint:
        logger.warning("%s", judge.complaint)
    mask, score = np.zeros(shape, bool), np.zeros(shape, np.float32)
    row_score, unusual = np.zeros(shape[0]), np.zeros(shape[0], bool)
    changes: list[Change] = []
    for block, verdict in judge:
        mask[block.rows[verdict.edits.rows], verdict.edits.columns] = True
        score[block.rows], row_score[block.rows], unusual[block.rows] = (
            verdict.score,
            verdict.row_score,
            verdict.unusual,
        )
        changes += changes_in(block, verdict)
    rows, places = np.nonzero(mask)
    data = source.edited(rows, places, np.array([change.suggested for change in changes]))
    changes = [Change(*source.place(change.row, change.column), *change[2:]) for change in changes]
    mask, score, row_score, unusual = map(source.labelled, (mask, score, row_score, unusual))
    return TableResult(data, mask, score, changes, row_score, unusual, judge.passed, judge.model)
