"""Where each result goes. Every refusal here comes before the fit, so it costs no time and touches no file."""

import os
from collections import Counter
from collections.abc import Callable, Container, Iterable
from functools import cache
from pathlib import Path

from unspeck.data.errors import OutputError
from unspeck.io.atomic import refuse_existing, writing
from unspeck.io.discovery import Collection
from unspeck.io.formats import format_of, is_folder, is_store
from unspeck.io.image_file import ImageFile

EARLIER_RESULTS = (".html", ".safetensors")  # reports and models may be kept beside the pictures


def real(path: Path) -> Path:
    """Unlike `Path.resolve`, this does not raise on a loop of links."""
    return Path(os.path.realpath(path))


def renamed(name: Path, suffix: str | None) -> Path:
    return name if suffix in (None, name.suffix.lower()) else name.with_suffix(suffix or "")


def refuse_inside(root: Path, folder: Path, names: Iterable[Path]) -> None:
    """No result goes into the input folder, as that of raw/raw/a.png would if the output were the folder above."""
    if not os.path.isdir(root):
        return
    for place in [folder, *(folder / parent for parent in sorted({name.parent for name in names}))]:
        if real(place).is_relative_to(real(root)):
            raise OutputError(
                f"{place} is the input folder, or inside it. Inputs are never changed: choose a folder elsewhere."
            )


def mirror(found: Collection, folder: Path, suffix_of: Callable[[ImageFile], str | None]) -> dict[Path, Path]:
    """The same names under `folder`. Where a new ending would make two alike, it is added to the old: a.jpg.png."""
    names = {file: (name := found.name_of(file.path), renamed(name, suffix_of(file))) for file in found.files}
    refuse_inside(found.root, folder, (old for old, _ in names.values()))
    uses = Counter(str(new).lower() for _, new in names.values())  # some file systems ignore case
    return {
        file.path: folder / (new if new == old or uses[str(new).lower()] == 1 else f"{old}{new.suffix}")
        for file, (old, new) in names.items()
    }


def place_masks(found: Collection, folder: Path) -> dict[Path, Path]:
    return mirror(found, folder, lambda file: file.mask_suffix)


def place_outputs(found: Collection, output: Path) -> dict[Path, Path]:
    """A file gives a file, and a folder a folder."""
    if is_folder(found.root) or is_folder(output) or not (output.suffix or is_store(output)):
        return mirror(found, output, lambda file: file.output_suffix)
    file = found.files[0]
    expected = format_of(renamed(file.path, file.output_suffix))
    if expected is not None and format_of(output) is not expected:
        ending = next((end for end in expected.endings if file.path.name.lower().endswith(end)), expected.endings[0])
        why = (
            f"is not the lossless format that is written for {file.path}"
            if file.output_suffix
            else f"is not named like {file.path}"
        )
        raise OutputError(f"{output} {why}. End its name in {ending}, or make the folder first.")
    return {file.path: output}


def identity(path: Path) -> tuple[int, int] | None:
    """What links to one file have in common."""
    try:
        status = path.stat()
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def check_targets(targets: Iterable[Path], found: Collection, overwrite: bool, own: Container[Path] = ()) -> None:
    """`own` are those that a stopped run of the same job wrote."""
    others = (path for path in found.skipped if path.suffix not in EARLIER_RESULTS)
    paths = [*(file.path for file in found.files), *found.failures, *others]
    inputs, stores = set(map(identity, paths)) - {None}, {real(path) for path in paths if is_store(path)}
    taken: set[Path] = set()
    real_folder = cache(real)
    for target in targets:
        with writing(target):
            if (exists := os.path.lexists(target)) and identity(target) in inputs:
                raise OutputError(f"{target} is one of the inputs, which are never changed. Choose another place.")
            place = real(target) if exists else real_folder(target.parent) / target.name
            replaces_store = exists and is_store(target)
            if (stores and stores.intersection(place.parents)) or (
                replaces_store and any(place in real(path).parents for path in paths)
            ):
                raise OutputError(f"{target} overlaps an input, which is never changed. Choose another place.")
            refuse_existing(target, overwrite or target in own, replaces_store)
            if place in taken:
                raise OutputError(
                    f"Two results would both be {target}. Give the output, masks and report separate places."
                )
            taken.add(place)
    for folder in {target.parent for target in taken}:
        with writing(folder):
            existing = next(parent for parent in (folder, *folder.parents) if parent.exists() or parent in taken)
        if existing in taken or not existing.is_dir():
            raise OutputError(f"{existing} is a file, but a folder is needed there. Choose another name.")
        if not os.access(existing, os.W_OK | os.X_OK):
            raise OutputError(f"You may not write in {existing}. Choose another place.")
