"""The verbs. Results go to standard output, progress and errors to standard error."""

import json
import logging
import sys
from pathlib import Path
from typing import Any

import click

from unspeck.cli import options, tables
from unspeck.cli.options import PATH


def failures_of(found: Any) -> dict[str, Any]:
    """Print why each file of a collection failed, and return that as facts for `finish`."""
    for reason in found.failures.values():
        click.echo(reason, err=True)
    return {"failures": {str(path): reason for path, reason in found.failures.items()}}


def finish(lines: list[str], facts: dict[str, Any], as_json: bool) -> None:
    """Print the result, and exit with status 1 if any file failed."""
    # A name that is not valid UTF-8 must not stop the summary.
    click.echo(json.dumps(facts, indent=2) if as_json else "\n".join(lines).encode(errors="replace").decode())
    if facts.get("failures"):
        sys.exit(1)


@click.command()
@click.argument("source", metavar="INPUT", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="A file for a file, a folder for a folder.")
@click.option("--model", "model_path", type=PATH, help="Use a model from `unspeck fit`, in place of a new fit.")
@click.option("--masks", type=PATH, help="A folder for masks of the replaced values.")
@click.option("--report", type=PATH, help="Write an HTML report here.")
@click.option("--sensitivity", type=click.FloatRange(0.01, 0.99), help="Higher replaces more.  [default: 0.5]")
@click.option("--fill-missing/--keep-missing", default=None, help="What to do with NaN and infinity.  [default: keep]")
@click.option(
    "--polarity", type=click.Choice(["both", "bright", "dark"]), help="What may be replaced.  [default: both]"
)
@click.option("--protect", type=PATH, help="A mask of values that are never touched.")
@click.option("--scheduler", metavar="ADDRESS", help="Clean on the Dask cluster whose scheduler is here.")
@options.axes
@options.detector_options
@options.method(options.CLEANERS)
@options.model_options
@options.overwrite
@options.as_json
@tables.cleans
def clean(
    source: Path,
    output: Path,
    model_path: Path | None,
    masks: Path | None,
    report: Path | None,
    sensitivity: float | None,
    protect: Path | None,
    scheduler: str | None,
    axes: str | None,
    overwrite: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Clean a file, or a folder of them.

    Pictures may be PNG, TIFF, JPEG, BMP, PGM, PPM, WebP, NPY, NPZ, FITS, HDF5, zarr or video.
    A table may be CSV, TSV, xlsx or Parquet.
    To name the arrays to clean within a file, write INPUT as scan.h5:/exchange/data or night.fits:SCI.
    """
    from unspeck.workflow.destinations import identity
    from unspeck.workflow.files import clean_collection

    # On losing its scheduler, Dask logs a traceback of what is then reported in plain words.
    logging.getLogger("distributed.client").disabled = True
    threshold = None if sensitivity is None else round(1 - sensitivity, 9)
    model = options.chosen_model(model_path, threshold=threshold, **given)
    if model_path and report and identity(report) == identity(model_path):
        raise click.UsageError(f"{report} is the model, which is never changed. Give the report another name.")
    summary = clean_collection(
        source, output, model, masks, report, protect, axes, overwrite, scheduler, given["defects"]
    )
    written = [str(path) for path in (output, masks, report) if path] if summary.files else []
    finish(summary.lines() + [f"Wrote {', '.join(written)}"] * bool(written), summary.as_json(), as_json)


@click.command()
@click.argument("path", type=PATH)
@options.axes
@options.as_json
@tables.inspects
def inspect(path: Path, axes: str | None, as_json: bool) -> None:
    """Show how pictures, a table or a model file are understood."""
    from unspeck.workflow.inspection import describe

    finish(*describe(path, axes), as_json)


@click.command()
@click.option("-o", "--output", type=PATH, default="unspeck-demo", show_default=True, help="A folder for the results.")
@options.method(options.CLEANERS)
@options.model_options
@options.overwrite
@options.as_json
def demo(output: Path, overwrite: bool, as_json: bool, **given: Any) -> None:
    """Corrupt three bundled photographs, and clean them."""
    from unspeck.workflow.demo import run_demo

    summary, scores = run_demo(output, overwrite, options.chosen_model(None, **given))
    lines = [
        *summary.lines(),
        "PSNR against the originals: " + ", ".join(f"{name} {score:.1f} dB" for name, score in scores.items()) + ".",
        f"See {output / 'before-after.png'} and {output / 'report.html'}",
    ]
    finish(lines, summary.as_json() | {"psnr": scores}, as_json)
