"""The verb that writes a model as an ONNX file."""

from pathlib import Path
from typing import Any

import click

from unspeck.cli import options
from unspeck.cli.learn import refuse_as_output
from unspeck.cli.options import PATH
from unspeck.cli.verbs import finish


@click.command()
@click.argument("model_path", metavar="MODEL", type=PATH)
@click.option("-o", "--output", type=PATH, required=True, help="The file to write, such as model.onnx.")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=options.parse_settings,
    help="A setting to build in, such as threshold=0.9.",
)
@options.overwrite
@options.as_json
def export(model_path: Path, output: Path, settings: dict[str, Any], overwrite: bool, as_json: bool) -> None:
    """Write a model as one ONNX file, which runs without unspeck."""
    from unspeck.models.export import write_graph

    refuse_as_output(output, model_path)
    facts = write_graph(options.chosen_model(model_path, None, settings, quiet=True), output, overwrite)
    lines = [
        f"{role} {name}: {port['dtype']} ({', '.join(map(str, port['shape']))}){', optional' * port['optional']}"
        for role, key in (("Input", "inputs"), ("Output", "outputs"))
        for name, port in facts[key].items()
    ]
    finish([*lines, *facts["limits"], f"Wrote {output}"], facts, as_json)
