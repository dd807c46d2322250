"""Results kept on disk one table cell at a time, so that a run that was stopped goes on where it was."""

import hashlib
import json
from collections.abc import Callable
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from unspeck.data.errors import InputError
from unspeck.io.atomic import new_file
from unspeck.io.image_file import reading

Cell = TypeVar("Cell")


@dataclass(frozen=True)
class Run:
    """What a user asked for. An empty choice of data sets, percents or columns means all."""

    output: Path
    data: Path | None = None
    quick: bool = False
    datasets: tuple[str, ...] = ()
    percents: tuple[int, ...] = ()
    columns: tuple[str, ...] = ()
    whole_pixels: bool = False
    splits: int | None = None
    seed: int = 0
    verbose: bool = False


def chosen_cells(table: str, cells: list[Cell], run: Run) -> list[Cell]:
    for field, wanted in (("dataset", run.datasets), ("percent", run.percents), ("column", run.columns)):
        known = list(dict.fromkeys(getattr(cell, field) for cell in cells))
        if unknown := [value for value in wanted if value not in known]:
            raise InputError(f"{table} has no {field} {unknown[0]!r}. Choose from: {', '.join(map(str, known))}.")
        cells = [cell for cell in cells if not wanted or getattr(cell, field) in wanted]
    return cells


def remembered(run: Run, name: str, recipe: dict[str, Any], measure: Callable[[], dict]) -> dict[str, Any]:
    """What `measure` returns, or returned before for the same `recipe`. That must hold all on which it depends."""
    recipe = recipe | {"version": version("unspeck")}
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:12]
    path = run.output / "cells" / f"{name}-{digest}.json"
    if not path.exists():
        text = json.dumps({"recipe": recipe, "result": measure()})
        with new_file(path, overwrite=True) as stream:
            stream.write(text.encode())
    with reading(path):
        return json.loads(path.read_bytes())["result"]
