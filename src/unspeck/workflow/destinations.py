"""Where each result goes. Every refusal here comes before the fit, so it costs no time and touches no file."""

import os
from collections.abc import Iterable
from pathlib import Path

from unspeck.data.errors import OutputError
from unspeck.io.atomic import refuse_existing, writing
from unspeck.io.discovery import Collection, format_of

EARLIER_RESULTS = (".html", ".safetensors")  # reports and models may be kept beside the pictures


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def mirror(source: Path, folder: Path, paths: Iterable[Path]) -> dict[Path, Path]:
    """The same names under `folder`."""
    if not source.is_dir():
        return {source: folder / source.name}
    if real(folder).is_relative_to(real(source)):
        raise OutputError(
            f"{folder} is the input folder, or inside it. Inputs are never changed: choose a folder elsewhere."
        )
    return {path: folder / path.relative_to(source) for path in paths}


def place_outputs(source: Path, output: Path, paths: Iterable[Path]) -> dict[Path, Path]:
    """A file gives a file, and a folder a folder."""
    if source.is_dir() or os.path.isdir(output) or not output.suffix:
        return mirror(source, output, paths)
    if format_of(output) is not format_of(source):
        raise OutputError(
            f"{output} is not named like {source}. End its name in {source.suffix}, or make the folder first."
        )
    return {source: output}


def identity(path: Path) -> tuple[int, int] | None:
    """What links to one file have in common."""
    if not os.path.exists(path):
        return None
    status = path.stat()
    return status.st_dev, status.st_ino


def check_targets(targets: Iterable[Path], found: Collection, overwrite: bool) -> None:
    others = (path for path in found.skipped if path.suffix not in EARLIER_RESULTS)
    inputs = set(map(identity, (*(file.path for file in found.files), *found.failures, *others))) - {None}
    taken: set[Path] = set()
    for target in targets:
        with writing(target):
            if identity(target) in inputs:
                raise OutputError(f"{target} is one of the inputs, which are never changed. Choose another place.")
            refuse_existing(target, overwrite)
            if (place := real(target)) in taken:
                raise OutputError(
                    f"Two results would both be {target}. Give the output, masks and report separate places."
                )
            taken.add(place)
    for folder in {target.parent for target in taken}:
        with writing(folder):
            existing = next(parent for parent in (folder, *folder.parents) if parent.exists() or parent in taken)
        if not existing.is_dir():
            raise OutputError(f"{existing} is a file, but a folder is needed there. Choose another name.")
        if not os.access(existing, os.W_OK | os.X_OK):
            raise OutputError(f"You may not write in {existing}. Choose another place.")
