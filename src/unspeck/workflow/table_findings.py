"""What cleaning a table found, gathered in bounded memory, as lines for people and facts for programs."""

import heapq
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from unspeck.data.table import Block, labels_for
from unspeck.estimators.table_mixture import TableMixture, Verdict
from unspeck.io.tables.table_file import TableFile
from unspeck.workflow.tables import Change, Judge, by_reason, some

MOST_LISTED = 500


def understood(table: TableFile) -> str:
    facts = dict(table.facts)
    parts = [facts.pop("format")]
    if (row := facts.pop("header_row", None)) is not None:
        parts.append(f"header in row {row}" if row else "no header")
    return f"Read as {', '.join(parts + [f'{name} {value!r}' for name, value in facts.items()])}."


def describe_table_model(model: TableMixture) -> tuple[list[str], dict[str, Any]]:
    labels = labels_for(model.names_, model.n_features_in_)
    judged = [labels[place] for place in model.measured_]
    passed = {label: reason for label, reason in zip(labels, model.passed_, strict=True) if reason}
    lines = [
        f"TableMixture that judges {len(judged):,} of {len(labels):,} columns: {some(judged)}.",
        *[f"Passed through: {by_reason(passed)}."] * bool(passed),
        f"Found: about {100 * model.rate_:.2g}% of cells corrupt.",
    ]
    facts = {"method": "TableMixture", "steps": model.n_iter_, "parameters": model.get_params()}
    return lines, facts | {"judged": judged, "passed": passed, "rate": model.rate_}


@dataclass
class TableSummary:
    """Counts for the whole table. `changes` and `unusual` hold only the highest scores, highest first."""

    judge: Judge = field(repr=False)
    table: TableFile = field(repr=False)
    rows: int = 0
    filled: int = 0
    unusual_rows: int = 0
    written: list[Path] = field(default_factory=list)
    changes: list[Change] = field(default_factory=list, repr=False)
    unusual: list[tuple[int, float]] = field(default_factory=list, repr=False)

    def __post_init__(self) -> None:
        self.model: TableMixture = self.judge.model
        self.numbers, self.words, self.edited = np.zeros((3, self.table.width), int)  # for each column

    def count(self, block: Block) -> None:
        self.rows += len(block.rows)
        self.numbers += np.isfinite(block.values).sum(axis=0)
        self.words += np.isinf(block.values).sum(axis=0)

    def add(self, block: Block, verdict: Verdict, changes: list[Change], unusual: list[tuple[int, float]]) -> None:
        self.count(block)
        self.edited += np.bincount(verdict.edits.columns, minlength=self.table.width)
        replaced = [change for change in changes if not np.isnan(change.found)]
        self.filled += len(changes) - len(replaced)
        self.unusual_rows += len(unusual)
        self.changes = heapq.nlargest(MOST_LISTED, self.changes + replaced, key=lambda change: change.score)
        self.unusual = heapq.nlargest(MOST_LISTED, self.unusual + unusual, key=lambda pair: pair[1])

    @property
    def cells(self) -> int:
        return int(self.numbers[self.judge.judged].sum())

    @property
    def replaced(self) -> int:
        return int(self.edited.sum()) - self.filled

    @property
    def notes(self) -> list[str]:
        labels, places = self.table.labels, [place for place in self.judge.judged if self.words[place]]
        counts = some([f"{self.words[place]:,} in {labels[place]}" for place in places])
        return self.table.notes + [f"Cells left alone because they are not numbers: {counts}."] * bool(places)

    def layout_lines(self) -> list[str]:
        passed = self.judge.passed
        return [
            understood(self.table),
            f"Rows: {self.rows:,}. Columns judged: {len(self.judge.judged):,} of {self.table.width:,}.",
            *[f"Passed through: {by_reason(passed)}."] * bool(passed),
            *self.notes,
        ]

    def lines(self) -> list[str]:
        share = 100 * self.replaced / max(self.cells, 1)
        worst = some([str(row) for row, _ in self.unusual[:5]])
        return [
            *self.layout_lines(),
            f"Replaced {self.replaced:,} of {self.cells:,} cells ({share:.3g}%).",
            *[f"Empty cells filled: {self.filled:,}."] * bool(self.filled),
            *[f"Unusual rows, not rewritten: {self.unusual_rows:,}. The strangest: {worst}."] * bool(self.unusual),
        ]

    def layout_json(self) -> dict[str, Any]:
        labels = self.table.labels
        judged = [labels[place] for place in self.judge.judged]
        return self.table.facts | {
            "rows": self.rows,
            "judged": judged,
            "passed": self.judge.passed,
            "notes": self.notes,
        }

    def as_json(self) -> dict[str, Any]:
        counts = {name: getattr(self, name) for name in ("cells", "replaced", "filled", "unusual_rows")}
        return self.layout_json() | counts | {"unusual": [{"row": row, "score": score} for row, score in self.unusual]}
