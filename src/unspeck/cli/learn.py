"""The verbs that make a model file, and that write features with one."""

from pathlib import Path
from typing import Any

import click

from unspeck.cli import options, tables
from unspeck.cli.options import PATH
from unspeck.cli.training import across_ranks, checkpointed
from unspeck.cli.verbs import failures_of, finish


def refuse_as_output(output: Path, *inputs: Path | None) -> None:
    from unspeck.io.discovery import split_parts
    from unspeck.workflow.destinations import identity

    if identity(output) in {identity(split_parts(path)[0]) for path in inputs if path} - {None}:
        raise click.UsageError(f"{output} is one of the inputs, which are never changed. Choose another name.")


@click.command()
@click.argument("source", metavar="INPUT", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The model file, such as model.safetensors.")
@options.method(options.CLEANERS + options.LEARNERS)
@click.option("--supervised", is_flag=True, help="Learn from labels: the folders right under INPUT are the classes.")
@click.option("--labels", type=PATH, help="Learn from the labels in this CSV file of names and labels.")
@click.option("--views", type=PATH, help="For lrcs: a CSV file of names and views.")
@options.axes
@options.detector_options
@options.model_options
@click.option("--resume", is_flag=True, help="Go on from the checkpoint that a killed fit left beside the output.")
@options.overwrite
@options.as_json
@tables.fits
def fit(
    source: Path,
    output: Path,
    supervised: bool,
    labels: Path | None,
    views: Path | None,
    axes: str | None,
    resume: bool,
    overwrite: bool,
    as_json: bool,
    **given: Any,
) -> None:
    """Learn a model, to use later with `clean --model` or `encode`.

    Under `torchrun -m unspeck fit`, the processes train one network together.
    """
    from unspeck.estimators.encoder import Learner
    from unspeck.io.discovery import find_images
    from unspeck.models.storage import save
    from unspeck.workflow.defects import stacks_in
    from unspeck.workflow.destinations import check_targets
    from unspeck.workflow.features import fit_learner
    from unspeck.workflow.files import set_aside
    from unspeck.workflow.inspection import describe_model

    model: Any = options.chosen_model(None, **given)
    if (supervised or labels) and hasattr(model, "supervised"):
        model.supervised = True
    if (supervised or labels) and not getattr(model, "needs_labels", False):
        raise click.UsageError("This method uses no labels. Choose --method contrastive, dre, srrs or dlrd.")
    if views and given["method"] != "lrcs":
        raise click.UsageError("Only --method lrcs uses --views.")
    refuse_as_output(output, labels, views, given["defects"])
    found, on_labels = find_images(source, axes), []
    check_targets([output], found, overwrite)
    set_aside(found, [given["defects"]] * bool(given["defects"]))
    with across_ranks(model) as first, checkpointed(model, output, resume):
        try:
            if isinstance(model, Learner):
                on_labels = fit_learner(found, model, labels or views)
            else:
                model.fit_sources(stacks_in(found), found.note_failure)
        finally:
            failures = failures_of(found) if first else {}
        if not first:
            return
        save(model, output, overwrite=overwrite)
    lines, facts = describe_model(model)
    finish([*lines, *on_labels, f"Wrote {output}"], facts | failures, as_json)


@click.command()
@click.argument("source", metavar="INPUT", type=PATH)
@click.option("--model", "model_path", type=PATH, required=True, help="An encoder from `unspeck fit`.")
@click.option("-o", "--output", type=PATH, required=True, help="A .csv or .npz file.")
@options.axes
@options.device
@options.quiet
@options.overwrite
@options.as_json
def encode(
    source: Path, model_path: Path, output: Path, axes: str | None, overwrite: bool, as_json: bool, **given: Any
) -> None:
    """Write each sample's name and features."""
    from unspeck.io.discovery import find_images
    from unspeck.workflow.destinations import check_targets
    from unspeck.workflow.features import encode_files

    model, found = options.chosen_model(model_path, None, {}, **given), find_images(source, axes)
    refuse_as_output(output, model_path)
    check_targets([output], found, overwrite)
    samples, columns = encode_files(found, model, output, overwrite)
    line = f"Wrote {output}: {samples:,} samples, {columns:,} columns."
    finish([line], {"samples": samples, "columns": columns} | failures_of(found), as_json)
