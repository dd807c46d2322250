"""Results kept on disk one table cell at a time, so that a run that was stopped goes on where it was."""

import hashlib
import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from unspeck.io.atomic import new_file
from unspeck.io.image_file import reading


def remembered(folder: Path, name: str, recipe: dict[str, Any], measure: Callable[[], dict]) -> dict[str, Any]:
    """What `measure` returns, or returned before for the same `recipe`. That must hold all on which it depends."""
    digest = hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:12]
    path = folder / f"{name}-{digest}.json"
    if not path.exists():
        text = json.dumps({"recipe": recipe, "result": measure()})
        with new_file(path, overwrite=True) as stream:
            stream.write(text.encode())
    with reading(path):
        return json.loads(path.read_bytes())["result"]
