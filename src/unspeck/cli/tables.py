"""What `clean`, `fit` and `inspect` do when they are given a table."""

from collections.abc import Callable
from functools import wraps
from pathlib import Path
from typing import Any

import click

from unspeck.cli import options
from unspeck.cli.options import PATH
from unspeck.cli.training import refuse_torchrun

Outcome = tuple[list[str], dict[str, Any]]

READING = {
    "columns": click.option("--column", "columns", multiple=True, metavar="NAME", help="Tables: judge only these."),
    "skip": click.option("--skip", multiple=True, metavar="NAME", help="Tables: leave these columns alone."),
    "delimiter": click.option("--delimiter", metavar="CHAR", help="Tables: between cells. Also tab or space."),
    "decimal": click.option("--decimal", type=click.Choice([".", ","]), help="Tables: the decimal mark."),
    "encoding": click.option("--encoding", metavar="NAME", help="Tables: the text's encoding, such as cp1250."),
    "header_row": click.option(
        "--header-row", type=click.IntRange(0), metavar="N", help="Tables: the row with the names, or 0 for none."
    ),
    "sheet": click.option("--sheet", metavar="NAME", help="Tables: the sheet of a workbook."),
}
LISTS = {
    "changes": click.option("--changes", type=PATH, help="Tables: the list of changes.  [default: OUTPUT.changes.csv]"),
    "unusual": click.option("--unusual", type=PATH, help="Tables: list the unusual rows in this CSV file."),
}
OF_THE_MODEL = ("settings", "quiet", "random_state", "fill_missing")


def refuse(names: set[str], reason: str) -> None:
    for parameter in click.get_current_context().command.params:
        if parameter.name in names:
            raise click.UsageError(f"{parameter.opts[-1]} {reason}. Leave it out.")


def also_for_tables(job: Callable[..., Outcome], takes: tuple[str, ...], own: dict[str, Callable]) -> Callable:
    """A decorator that adds the options in `own` to a verb, and hands a table to `job` with those and `takes`."""

    def decorate(verb: Callable[..., None]) -> Callable[..., None]:
        @wraps(verb)
        def either(**given: Any) -> None:
            from unspeck.cli.verbs import finish
            from unspeck.io.tables.folders import tables_in
            from unspeck.io.tables.opening import is_table

            source = click.get_current_context().get_parameter_source
            typed = {name for name in given if source(name) is click.core.ParameterSource.COMMANDLINE}
            path = "source" if "source" in given else "path"
            if not (is_table(given[path]) or (job is clean and tables_in(given[path]))):
                refuse(typed & own.keys(), "is only for a table: a CSV, TSV, xlsx or Parquet file")
                return verb(**{name: value for name, value in given.items() if name not in own})
            refuse(typed - {path, "as_json", *takes, *own}, "is not for tables")
            chosen = {name: given[name] for name in (*takes, *(typed & own.keys())) if name in given}
            return finish(*job(given[path], **chosen), given["as_json"])

        for option in reversed(own.values()):
            either = option(either)
        return either

    return decorate


def model_from(given: dict[str, Any], saved: Path | None = None, **more: Any) -> Any:
    """Take the model's options out of `given`."""
    from unspeck.models.storage import load
    from unspeck.workflow.tables import table_model

    if saved:
        table_model(load(saved), {})
    named = {name: given.pop(name) for name in OF_THE_MODEL if name in given}
    return options.chosen_model(saved, None if saved else "table", **named, **more)


def clean(source: Path, output: Path, model_path: Path | None, sensitivity: float | None, **given: Any) -> Outcome:
    from unspeck.cli.verbs import failures_of
    from unspeck.io.tables.folders import tables_in
    from unspeck.workflow.table_files import check_table_targets, clean_table_file, place_results
    from unspeck.workflow.table_folders import clean_tables, place_tables

    model = model_from(given, model_path, threshold=None if sensitivity is None else round(1 - sensitivity, 9))
    others = {name: given.pop(name, None) for name in ("changes", "unusual", "report")}
    if tables := tables_in(source):
        places = place_tables(source, tables, output, **others)
        check_table_targets(
            [path for own in places.values() for path in own], [*tables, model_path], given["overwrite"]
        )
        found = clean_tables(places, model, **given)
        wrote = f"Wrote {len(found.tables):,} of {len(tables):,} tables to {output}"
        return [*found.lines, wrote], {"tables": found.tables} | failures_of(found)
    check_table_targets([*place_results(source, output, *others.values())], [model_path], overwrite=True)
    summary = clean_table_file(source, output, model, **others, **given)
    written = list(map(str, summary.written))
    return [*summary.lines(), f"Wrote {', '.join(written)}"], summary.as_json() | {"written": written}


def fit(source: Path, output: Path, overwrite: bool, **given: Any) -> Outcome:
    from unspeck.models.storage import save
    from unspeck.workflow.table_files import check_table_targets, survey
    from unspeck.workflow.table_findings import describe_table_model, understood

    refuse_torchrun("A table's fit")
    model = model_from(given)
    check_table_targets([output], [source], overwrite)
    summary = survey(source, model, **given)
    save(summary.model, output, overwrite=overwrite)
    lines, facts = describe_table_model(summary.model)
    return [understood(summary.table), *summary.table.notes, *lines, f"Wrote {output}"], facts


def inspect(source: Path, **given: Any) -> Outcome:
    from unspeck.workflow.table_files import describe_table

    return describe_table(source, **given)


cleans = also_for_tables(
    clean, ("output", "model_path", "sensitivity", "report", "overwrite", *OF_THE_MODEL), LISTS | READING
)
fits = also_for_tables(fit, ("output", "overwrite", *OF_THE_MODEL), READING)
inspects = also_for_tables(inspect, (), READING)
