"""A folder of tables in, and a cleaned one out. Each table has its own fit, unless a fitted model is given."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from unspeck.data.errors import InputError, OutputError
from unspeck.estimators.model import Model
from unspeck.workflow.destinations import refuse_inside
from unspeck.workflow.table_files import Targets, sole_writer, survey, write_results


@dataclass
class FolderSummary:
    lines: list[str] = field(default_factory=list)
    tables: dict[str, Any] = field(default_factory=dict)  # each one's facts
    failures: dict[Path, str] = field(default_factory=dict)


def place_tables(
    root: Path, tables: list[Path], output: Path, changes: Path | None, unusual: Path | None, report: Path | None
) -> dict[Path, Targets]:
    """The same names under each folder. Tables that differ only in their endings keep them: a.xlsx.changes.csv."""
    names = {path: path.relative_to(root) for path in tables}
    for folder in filter(None, (output, changes, unusual, report)):
        refuse_inside(root, folder, names.values())
        if folder.suffix.lower() in (".csv", ".html") and not folder.is_dir():
            raise OutputError(f"Each table of a folder has its own results. Name a folder in place of {folder}.")
    uses = Counter(str(name.with_suffix("")).lower() for name in names.values())
    places = {}
    for path, name in names.items():
        stem = name if uses[str(name.with_suffix("")).lower()] > 1 else name.with_suffix("")
        places[path] = Targets(
            output / name,
            (changes or output) / f"{stem}.changes.csv",
            unusual and unusual / f"{stem}.unusual.csv",
            report and report / f"{stem}.html",
        )
    return places


def clean_tables(places: dict[Path, Targets], model: Model | None, overwrite: bool, **options: Any) -> FolderSummary:
    """A table that cannot be read stops no other. Results get their names last, so a killed run can be repeated."""
    found = FolderSummary()
    with sole_writer(list(places.values())) as journal, ExitStack() as results:
        for source, targets in places.items():
            try:
                summary = survey(source, model, **options)
                results.enter_context(write_results(summary, targets, overwrite, journal))
            except InputError as error:
                found.failures[source] = str(error)
            else:
                found.lines += [f"{source}:", *(f"  {line}" for line in summary.lines())]
                found.tables[str(source)] = summary.as_json() | {"written": list(map(str, summary.written))}
    return found
