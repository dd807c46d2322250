"""The verbs that map a detector's defects, and that try a cleaner on users' own data."""

from pathlib import Path
from typing import Any

import click

from unspeck.cli import options
from unspeck.cli.options import PATH
from unspeck.cli.verbs import failures_of, finish


@click.command()
@click.argument("source", metavar="INPUT", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The map, a .png or .tif file.")
@click.option("--dark", is_flag=True, help="INPUT is dark frames or flat fields, in which any speck is a defect.")
@options.axes
@options.bayer
@options.overwrite
@options.as_json
def defects(
    source: Path, output: Path, dark: bool, axes: str | None, bayer: bool | None, overwrite: bool, as_json: bool
) -> None:
    """Map the pixels that are bad in many frames, for `clean --defects`."""
    from unspeck.data.defects import count_defects
    from unspeck.io.discovery import find_images
    from unspeck.io.masks import check_map_name, write_defects
    from unspeck.workflow.defects import defects_of, stacks_in
    from unspeck.workflow.destinations import check_targets
    from unspeck.workflow.findings import counted

    found = find_images(source, axes)
    check_targets([output], found, overwrite)
    check_map_name(output)
    mapped = defects_of(stacks_in(found), dark, bool(bayer), found.note_failure)
    write_defects(output, mapped, overwrite)
    always, at_times = count_defects(mapped)
    line = f"Wrote {output}: {counted(always, 'pixel')} always bad, and {at_times:,} at times."
    finish([line], {"always": always, "at_times": at_times} | failures_of(found), as_json)


@click.command()
@click.argument("source", metavar="INPUT", type=PATH)
@click.option("--model", "model_path", type=PATH, help="Try a model from `unspeck fit`, in place of a new fit.")
@options.axes
@options.detector_options
@options.method(options.CLEANERS)
@options.model_options
@options.as_json
def check(source: Path, model_path: Path | None, axes: str | None, as_json: bool, **given: Any) -> None:
    """Plant known corruption in a copy of your data, and report recall, damage and error."""
    from unspeck.estimators.cleaner import InductiveCleaner
    from unspeck.io.discovery import find_images
    from unspeck.workflow.arrays import chosen_cleaner
    from unspeck.workflow.check import run_trial
    from unspeck.workflow.defects import stacks_in
    from unspeck.workflow.files import choose_models, set_aside
    from unspeck.workflow.findings import Summary

    cleaner = chosen_cleaner(options.chosen_model(model_path, **given), {})
    if not isinstance(cleaner, InductiveCleaner):
        raise click.UsageError(f"{type(cleaner).__name__} cannot clean new data, as a trial needs. Try another method.")
    found = set_aside(find_images(source, axes), [given["defects"]] if given["defects"] else [])
    every, summary, lines, trials = stacks_in(found), Summary(), [], {}
    choose_models(found, cleaner, summary)
    for kind, model in summary.models.items():
        if stacks := [stack for stack in every if stack.kind == kind and Path(stack.name) not in found.failures]:
            trial = run_trial(model, stacks, given["random_state"] or 0, found.note_failure)
            lines += [f"{kind} pictures", *trial.lines()]
            outcomes = {name: outcome._asdict() for name, outcome in trial.outcomes.items()}
            trials[str(kind)] = trial._asdict() | {"outcomes": outcomes}
    finish(lines, {"trials": trials, "warnings": summary.warnings} | failures_of(found), as_json)
