"""The verb that runs a paper's tables."""

from pathlib import Path
from typing import Any

import click

from unspeck.cli import options
from unspeck.cli.options import PATH
from unspeck.cli.verbs import finish

TABLES = ("rae-table1", "rae-table2", "rae-table3", "rae-backbone")


@click.command()
@click.argument("table", type=click.Choice(TABLES))
@click.option("--data", type=PATH, help="A folder with the data sets. Those that it lacks are downloaded.")
@click.option(
    "-o",
    "--output",
    type=PATH,
    default="unspeck-results",
    show_default=True,
    help="A folder for results and downloads.",
)
@click.option("--quick", is_flag=True, help="A few minutes' trial: one rate, few pictures and short fits.")
@click.option("--dataset", "datasets", multiple=True, metavar="NAME", help="Only mnist, cifar10 or cifar100.")
@click.option("--percent", "percents", multiple=True, type=int, help="Only this percentage of corruption.")
@click.option("--column", "columns", multiple=True, metavar="NAME", help="Only this method, such as l1/l2 or rda.")
@click.option("--whole-pixels", is_flag=True, help="Corrupt a pixel's colours together, and not one by one.")
@click.option("--seed", type=options.SEED, default=0, show_default=True, metavar="N", help="For corruption and fits.")
@options.quiet
@options.as_json
def reproduce(table: str, output: Path, quiet: bool, as_json: bool, **chosen: Any) -> None:
    """Run a paper's table, beside its printed figures.

    Finished cells are kept in the output folder, so the same command resumes a run that was stopped.
    """
    from unspeck.papers.presentation import tables, write_grid
    from unspeck.papers.rae_tables import Run, run_table

    run = Run(output, verbose=not quiet, **chosen)
    records = run_table(table, run)
    grid = output / f"{table}{'-quick' * run.quick}.png"
    write_grid(grid, records)
    cells = [{name: record[name] for name in record if name not in ("examples", "clean")} for record in records]
    caution = ["A quick run falls short of a full one."] * run.quick
    finish([*tables(records), *caution, f"Wrote {grid}"], {"table": table, "cells": cells, "grid": str(grid)}, as_json)
