"""Options that verbs share, and their meaning for a model."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from unspeck.data.errors import InputError

PATH = click.Path(path_type=Path, readable=False)

as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
overwrite = click.option("--overwrite", is_flag=True, help="Replace earlier results. Inputs are never replaced.")


def parse_settings(_context: click.Context, _parameter: click.Parameter, settings: tuple[str, ...]) -> dict[str, Any]:
    parsed = {}
    for setting in settings:
        name, equals, text = setting.partition("=")
        if not equals:
            raise click.BadParameter(f"{setting!r} has no '='. Write it as NAME=VALUE.")
        try:
            parsed[name] = json.loads({"true": "true", "false": "false", "none": "null"}.get(text.lower(), text))
        except ValueError:
            parsed[name] = text
    return parsed


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("-q", "--quiet", is_flag=True, help="Show no progress bars."),
        click.option(
            "--set",
            "settings",
            multiple=True,
            metavar="NAME=VALUE",
            callback=parse_settings,
            help="Any other option of the model.",
        ),
        click.option("--device", metavar="NAME", help="auto, cpu, cuda or cuda:N.  [default: auto]"),
        click.option("--max-seconds", type=click.FloatRange(0.001), help="A cap on each fit's training time."),
        click.option(
            "--seed",
            "random_state",
            type=click.IntRange(0, 2**32 - 1),
            metavar="N",
            help="The fit's seed.  [default: 0]",
        ),
    ):
        command = option(command)
    return command


def for_model(settings: dict[str, Any], quiet: bool, **named: Any) -> dict[str, Any]:
    """Only what the user gave, so that a saved model keeps its other settings."""
    from unspeck.workflow.arrays import configured

    chosen = {"verbose": not quiet} | settings | {name: value for name, value in named.items() if value is not None}
    try:
        configured(None, chosen)
    except InputError as error:
        raise click.UsageError(str(error)) from error
    return chosen
