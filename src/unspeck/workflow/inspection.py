"""How a path is understood, as lines for people and facts for programs."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unspeck.io.discovery import SUPPORTED, find_images, format_of
from unspeck.io.image_file import reading

if TYPE_CHECKING:
    from unspeck.estimators.model import Model

Description = tuple[list[str], dict[str, Any]]
MOST_LINES = 20


def describe(path: Path) -> Description:
    if path.is_file() and format_of(path) is None and is_safetensors(path):
        from unspeck.models.storage import load  # pictures need no torch, which is slow to import

        return describe_model(load(path))
    return describe_images(path)


def is_safetensors(path: Path) -> bool:
    """Its JSON header follows an 8-byte length."""
    with reading(path), path.open("rb") as stream:
        return stream.read(10)[8:] == b'{"'


def describe_images(path: Path) -> Description:
    """From headers alone."""
    found = find_images(path)
    stacks: list[dict[str, Any]] = []
    layouts: Counter[str] = Counter()
    for file in found.files:
        for source in file.sources:
            frames, height, width, _ = source.shape
            facts = {"path": str(file.path), "format": file.format, "frames": frames, "height": height, "width": width}
            stacks.append(facts | source.kind._asdict() | {"alpha": bool(source.alpha)})
            layouts[
                f"{file.format}, {height} rows x {width} columns, {source.kind}{' and alpha' * bool(source.alpha)}"
            ] += frames
    kinds = {source.kind for file in found.files for source in file.sources}
    lines = [f"Files: {len(found.files):,}. Frames: {layouts.total():,}. Models that `clean` would fit: {len(kinds)}."]
    lines += [f"{frames:>9,}  {layout}" for layout, frames in layouts.most_common(MOST_LINES)]
    if len(layouts) > MOST_LINES:
        lines.append(f"and {len(layouts) - MOST_LINES:,} more layouts, which --json lists")
    if found.skipped:
        lines.append(f"Skipped as not {SUPPORTED}: {len(found.skipped):,}, such as {found.skipped[0].name}")
    failures = {str(file): reason for file, reason in found.failures.items()}
    return [*lines, *failures.values()], {
        "stacks": stacks,
        "skipped": list(map(str, found.skipped)),
        "failures": failures,
    }


def describe_model(model: "Model") -> Description:
    name, steps = type(model).__name__, model.n_iter_
    lines = [f"{name} for {model.kind_} pictures, trained for {steps:,} steps."]
    facts = {"method": name, "steps": steps, "parameters": model.get_params()} | model.kind_._asdict()
    if corruption := getattr(model, "corruption_", None):
        return [*lines, f"Found: {corruption}."], facts | {"corruption": corruption.rates}
    return lines, facts
