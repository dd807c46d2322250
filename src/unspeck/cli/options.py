"""Options that verbs share, and their meaning for a model."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from unspeck.data.errors import InputError

if TYPE_CHECKING:
    from unspeck.estimators.model import Model

PATH = click.Path(path_type=Path, readable=False)
SEED = click.IntRange(0, 2**32 - 1)
# Listed here too, so that --help need not load them.
CLEANERS = ("mixture", "rae", "rpca", "rda", "rae-cha", "nrpca")
LEARNERS = ("contrastive", "dre", "dae", "lrr", "latlrr", "lrcs", "srrs", "dlrd")

quiet = click.option("-q", "--quiet", is_flag=True, help="Show no progress bars.")
device = click.option("--device", metavar="NAME", help="auto, cpu, cuda or cuda:N.  [default: auto]")
as_json = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
bayer = click.option("--bayer", is_flag=True, default=None, help="The pictures are raw colour mosaics.")
axes = click.option(
    "--axes", metavar="LETTERS", help="The axes of stacks, such as TZCYX, in place of the files' own. C is channels."
)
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


def method(choices: tuple[str, ...]) -> Callable:
    return click.option("--method", type=click.Choice(choices), help="What to fit.  [default: mixture]")


def model_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        quiet,
        click.option(
            "--set",
            "settings",
            multiple=True,
            metavar="NAME=VALUE",
            callback=parse_settings,
            help="Any other option of the model.",
        ),
        device,
        click.option("--max-seconds", type=click.FloatRange(0.001), help="A cap on each fit's training time."),
        click.option(
            "--seed",
            "random_state",
            type=SEED,
            metavar="N",
            help="The fit's seed.  [default: 0]",
        ),
    ):
        command = option(command)
    return command


def detector_options(command: Callable[..., None]) -> Callable[..., None]:
    """Options of the default cleaner. None is set unless given, so other methods refuse them by name."""
    for option in (
        click.option("--occlusions", is_flag=True, default=None, help="Remove large patches too, from like pictures."),
        bayer,
        click.option("--defects", type=PATH, help="A map from `unspeck defects`, or any mask of bad pixels."),
    ):
        command = option(command)
    return command


def chosen_model(
    saved: Path | None, method: str | None, settings: dict[str, Any], quiet: bool, **named: Any
) -> "Model":
    """A new model or a saved one. Only what the user gave is set, so that a saved model keeps its other settings."""
    from unspeck.estimators.model import configured
    from unspeck.io.masks import read_defects
    from unspeck.models.methods import new_model
    from unspeck.models.storage import load

    if saved and method:
        raise click.UsageError("A saved model has its own method. Give --model or --method, and not both.")
    if named.get("defects"):
        named["defects"] = read_defects(named["defects"])
    model = load(saved) if saved else new_model(method or "mixture")
    chosen = {"verbose": not quiet} | settings | {name: value for name, value in named.items() if value is not None}
    try:
        return configured(model, chosen)
    except InputError as error:
        raise click.UsageError(str(error)) from error
