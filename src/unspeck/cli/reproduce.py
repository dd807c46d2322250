"""The verb that runs a paper's tables."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from unspeck.cli import options
from unspeck.cli.options import PATH
from unspeck.cli.verbs import finish

RAE_TABLES = ("rae-table1", "rae-table2", "rae-table3", "rae-backbone")
DRE_TABLES = ("dre-table1", "dre-table2", "dre-table3", "dre-aloi", "dre-faces", "dre-mnist")
DRE_PLOTS = ("dre-corruption", "dre-weights", "dre-depth")


@click.command()
@click.argument("table", type=click.Choice(RAE_TABLES + DRE_TABLES + DRE_PLOTS), metavar="TABLE")
@click.option("--data", type=PATH, help="A folder with the data sets. The rae tables download what it lacks.")
@click.option(
    "-o",
    "--output",
    type=PATH,
    default="unspeck-results",
    show_default=True,
    help="A folder for results and downloads.",
)
@click.option("--quick", is_flag=True, help="A few minutes' trial: few pictures and short fits.")
@click.option("--dataset", "datasets", multiple=True, metavar="NAME", help="Only this data set, such as cifar10.")
@click.option("--percent", "percents", multiple=True, type=int, help="Only this percentage of corruption.")
@click.option("--column", "columns", multiple=True, metavar="NAME", help="Only this method, such as l1/l2 or rda.")
@click.option("--whole-pixels", is_flag=True, help="For rae: corrupt a pixel's colours together.")
@click.option("--splits", type=click.IntRange(1), metavar="N", help="For dre: the random splits.  [default: 20]")
@click.option("--seed", type=options.SEED, default=0, show_default=True, metavar="N", help="For corruption and fits.")
@options.quiet
@options.as_json
def reproduce(table: str, output: Path, quiet: bool, as_json: bool, **chosen: Any) -> None:
    """Run one of the papers' experiments.

    TABLE is rae-table1, rae-table2, rae-table3 or rae-backbone for the robust autoencoder. For the Deep Robust
    Encoder it is dre-table1, dre-table2, dre-table3, dre-aloi, dre-faces, dre-mnist, or one of the plots
    dre-corruption, dre-weights and dre-depth.

    Finished cells are kept in the output folder, so the same command resumes a run that was stopped.
    """
    from unspeck.papers import dre_presentation, dre_tables, presentation, rae_tables
    from unspeck.papers.cells import Run

    run, picture = Run(output, verbose=not quiet, **chosen), None
    if table not in DRE_TABLES:
        picture = output / f"{table}{'-quick' * run.quick}.png"
    if table in RAE_TABLES:
        records = rae_tables.run_table(table, run)
        lines, draw = presentation.tables(records), partial(presentation.write_grid, records)
    else:
        records = dre_tables.run_table(table, run)
        lines, draw = dre_presentation.tables(records), partial(dre_presentation.write_plot, table, records)
    lines += ["A quick run falls short of a full one."] * run.quick
    if picture:
        draw(picture)
        lines.append(f"Wrote {picture}")
    cells = [{name: record[name] for name in record if name not in ("examples", "clean")} for record in records]
    finish(lines, {"table": table, "cells": cells, "picture": picture and str(picture)}, as_json)
