"""A table file in, and a cleaned one out with its list of changes, a block at a time."""

import csv
import io
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np
from tqdm import tqdm

from unspeck.data.errors import InputError, OutputError
from unspeck.data.table import Block, Edits
from unspeck.estimators.model import Model
from unspeck.io.discovery import Collection
from unspeck.io.tables.opening import open_table
from unspeck.io.tables.table_file import Dialect
from unspeck.io.tables.text import FORMULA_STARTS
from unspeck.workflow.destinations import check_targets
from unspeck.workflow.journal import Journal
from unspeck.workflow.pages import render_page
from unspeck.workflow.stamps import digest
from unspeck.workflow.table_findings import TableSummary, understood
from unspeck.workflow.tables import Change, Judge, changes_in, table_model

PathLike = str | os.PathLike[str]


class Targets(NamedTuple):
    output: Path
    changes: Path
    unusual: Path | None
    report: Path | None


def check_table_targets(targets: list[Path | None], inputs: list[Path | None], overwrite: bool) -> None:
    protected = Collection(failures=dict.fromkeys(filter(None, inputs), ""))
    check_targets(list(filter(None, targets)), protected, overwrite)


def place_output(source: Path, output: Path) -> Path:
    if os.path.isdir(output) or not output.suffix:
        return output / source.name
    if output.suffix.lower() != source.suffix.lower():
        raise OutputError(
            f"{output} is not named like {source}, whose format it keeps. End its name in {source.suffix}."
        )
    return output


def place_results(source: Path, output: Path, *others: PathLike | None) -> Targets:
    output = place_output(source, output)
    changes, unusual, report = (None if path is None else Path(path) for path in others)
    return Targets(output, changes or output.with_name(f"{output.stem}.changes.csv"), unusual, report)


def survey(source: Path, model: Model | None, columns: Any = None, skip: Any = (), **options: Any) -> TableSummary:
    """Open a table, and fit a model to it unless one is given. `options` are the dialect's and the model's."""
    dialect = {name: options.pop(name, None) for name in Dialect._fields}
    chosen, table = table_model(model, options), open_table(source, **dialect)
    judge = Judge(table, chosen, columns, skip)
    if judge.complaint:
        raise InputError(" ".join([judge.complaint, understood(table), *table.notes, "Check how it was read."]))
    return TableSummary(judge, table)


def describe_table(source: Path, **options: Any) -> tuple[list[str], dict[str, Any]]:
    """How a table is understood. The briefest fit tells which columns are measurements."""
    summary = survey(source, None, max_iter=1, **options)
    for block in summary.table.blocks():
        summary.count(block)
    return summary.layout_lines(), summary.layout_json()


def plain(number: float) -> str:
    return "" if np.isnan(number) else repr(number).removesuffix(".0")


def as_text(name: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return "'" * name.startswith(FORMULA_STARTS) + name


def judged_blocks(summary: TableSummary, changes_list: Any, unusual_list: Any) -> Iterator[tuple[Block, Edits]]:
    """Each block with its edits, which are listed and counted on the way."""
    names = list(map(as_text, summary.table.labels))
    with tqdm(desc="cleaning", unit="row", leave=False, disable=None if summary.model.verbose else True) as bar:
        for block, verdict in summary.judge:
            changes, odd = list(changes_in(block, verdict)), verdict.unusual
            unusual = list(zip(block.rows[odd].tolist(), verdict.row_score[odd].round(2).tolist(), strict=True))
            summary.add(block, verdict, changes, unusual)
            changes_list.writerows(
                (row, names[column], plain(found), plain(suggested), f"{score:.4f}")
                for row, column, found, suggested, score in changes
            )
            if unusual_list:
                unusual_list.writerows(unusual)
            bar.update(len(block.rows))
            yield block, verdict.edits


def report_page(summary: TableSummary) -> bytes:
    worst = sorted(np.flatnonzero(summary.edited), key=lambda place: -summary.edited[place])
    return render_page(
        "table.html",
        {"plain": plain},
        title=summary.table.path.name,
        summary=summary,
        labels=summary.table.labels,
        worst=worst,
    )


@contextmanager
def sole_writer(places: list[Targets]) -> Iterator[Journal]:
    """Keep out a second run on these results, and clear away the hidden files of a killed one."""
    first = places[0].output
    with Journal(first.with_name(f".unspeck-{digest([first.name])[:12]}.lock"), "tables") as journal:
        journal.begin(path for targets in places for path in targets if path)
        yield journal


def write_results(summary: TableSummary, targets: Targets, overwrite: bool, journal: Journal) -> ExitStack:
    """Write everything under hidden names. Leaving the returned context gives the files their own, the table last."""

    def opened(path: Path) -> BinaryIO:
        hidden = names.enter_context(journal.new_path(path, overwrite, digest([path.name])[:12]))
        return files.enter_context(hidden.open("xb"))

    def listing(path: Path, heading: tuple[str, ...]) -> Any:
        writer = csv.writer(files.enter_context(io.TextIOWrapper(opened(path), "utf-8", "replace", newline="")))
        writer.writerow(heading)
        return writer

    with ExitStack() as names:
        with ExitStack() as files:
            stream, changes = opened(targets.output), listing(targets.changes, Change._fields)
            unusual = targets.unusual and listing(targets.unusual, ("row", "score"))
            summary.table.write(stream, judged_blocks(summary, changes, unusual))
            if targets.report:
                opened(targets.report).write(report_page(summary))
        summary.written = list(filter(None, targets))
        return names.pop_all()


def clean_table_file(
    source: PathLike,
    output: PathLike,
    model: Model | None = None,
    *,
    changes: PathLike | None = None,
    unusual: PathLike | None = None,
    report: PathLike | None = None,
    overwrite: bool = False,
    **options: Any,
) -> TableSummary:
    """Clean a CSV, TSV, xlsx or Parquet file. Whatever is not replaced is written back as it was.

    Parameters
    ----------
    output : a file of the same format, or a folder for it.
    model : a fitted `TableMixture` to use in place of a new fit.
    changes : where to list the changed cells. By default beside the output, as NAME.changes.csv.
    unusual : where to list the unusual rows.
    report : where to write an HTML report.
    overwrite : whether existing results may be replaced. The input never is.
    options : those of `clean_table`, and `delimiter`, `decimal`, `encoding`, `header_row` and `sheet`.
    """
    source = Path(source)
    targets = place_results(source, Path(output), changes, unusual, report)
    check_table_targets([*targets], [source], overwrite)
    summary = survey(source, model, **options)
    with sole_writer([targets]) as journal, write_results(summary, targets, overwrite, journal):
        return summary
