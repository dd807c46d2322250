"""How a path is understood, as lines for people and facts for programs."""

from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Any

from unspeck.io.discovery import find_images, format_of
from unspeck.io.image_file import FileSource, ImageFile, reading
from unspeck.io.parts import lines_on_parts

if TYPE_CHECKING:
    from unspeck.estimators.model import Model

Description = tuple[list[str], dict[str, Any]]
MOST_LINES = 20


def describe(path: Path, axes: str | None = None) -> Description:
    if path.is_file() and format_of(path) is None and is_safetensors(path):
        from unspeck.models.storage import load  # pictures need no torch, which is slow to import

        return describe_model(load(path))
    return describe_images(path, axes)


def is_safetensors(path: Path) -> bool:
    """Its JSON header follows an 8-byte length."""
    with reading(path), path.open("rb") as stream:
        return stream.read(10)[8:] == b'{"'


def describe_stack(file: ImageFile, source: FileSource) -> tuple[str, dict[str, Any]]:
    frames, height, width, _ = source.shape
    facts = {"path": str(file.path), "format": file.format, "frames": frames, "height": height, "width": width}
    facts |= {"part": source.part, "axes": source.layout.axes, "shape": source.layout.shape, "lossy": file.lossy}
    line = f"{file.format} {source.part}".strip() + f", {height} rows x {width} columns, {source.kind}"
    notes = {
        " and alpha": source.alpha,
        f", axes {source.layout}": source.layout.axes not in ("YX", "YXS"),
        ", from a palette": source.palette,
        ", 1 bit a value, left unchanged": source.bilevel,
        ", lossy": file.lossy,
        f", written as {file.output_suffix}": file.output_suffix,
    }
    line += "".join(note for note, holds in notes.items() if holds)
    return line, facts | source.kind._asdict() | {"alpha": bool(source.alpha)}


def describe_images(path: Path, axes: str | None) -> Description:
    """From headers alone, but for video, whose frames have to be counted."""
    found = find_images(path, axes)
    stacks: list[dict[str, Any]] = []
    layouts: Counter[str] = Counter()
    for file in found.files:
        for source in file.sources:
            layout, facts = describe_stack(file, source)
            stacks.append(facts)
            layouts[layout] += len(source)
    kinds = {source.kind for source in found.stacks}
    lines = [f"Files: {len(found.files):,}. Frames: {layouts.total():,}. Models that `clean` would fit: {len(kinds)}."]
    lines += [f"{frames:>9,}  {layout}" for layout, frames in layouts.most_common(MOST_LINES)]
    if len(layouts) > MOST_LINES:
        lines.append(f"and {len(layouts) - MOST_LINES:,} more layouts, which --json lists")
    lines += lines_on_parts(found.files)
    if any(file.kept and file.sources[0].part for file in found.files):
        lines.append(f"To choose the arrays to clean, give {found.root}:NAME,NAME")
    if found.skipped:
        lines.append(f"Skipped as not pictures: {len(found.skipped):,}, such as {found.skipped[0].name}")
    failures = {str(file): reason for file, reason in found.failures.items()}
    return [*lines, *failures.values()], {
        "stacks": stacks,
        "kept": {str(file.path): file.kept for file in found.files if file.kept},
        "skipped": list(map(str, found.skipped)),
        "failures": failures,
    }


def describe_model(model: "Model") -> Description:
    from unspeck.estimators.table_mixture import TableMixture
    from unspeck.workflow.table_findings import describe_table_model

    if isinstance(model, TableMixture):
        return describe_table_model(model)
    name, steps = type(model).__name__, model.n_iter_
    lines = [f"{name} for {model.kind_} pictures, trained for {steps:,} steps."]
    facts = {"method": name, "steps": steps, "parameters": model.get_params()} | model.kind_._asdict()
    if corruption := getattr(model, "corruption_", None):
        return [*lines, f"Found: {corruption}."], facts | {"corruption": corruption.rates}
    return lines, facts
