"""Files in, cleaned files out, a block at a time."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from pathlib import Path
from typing import Any

from tqdm import tqdm

from unspeck.data.errors import InputError
from unspeck.data.source import Kind, Source
from unspeck.estimators.cleaner import Cleaner
from unspeck.estimators.model import Model
from unspeck.io.discovery import Collection, find_images, split_parts
from unspeck.io.formats import is_store
from unspeck.io.masks import read_defects
from unspeck.workflow.arrays import chosen_cleaner, configured
from unspeck.workflow.destinations import check_targets, identity, place_masks, place_outputs
from unspeck.workflow.findings import FileResult, Summary
from unspeck.workflow.gallery import Gallery
from unspeck.workflow.protection import Protection
from unspeck.workflow.streaming import repair_files, write_file

logger = logging.getLogger(__name__)
PathLike = str | os.PathLike[str]


def clean_files(
    source: PathLike,
    output: PathLike,
    model: Model | None = None,
    *,
    masks: PathLike | None = None,
    report: PathLike | None = None,
    protect: Any = None,
    axes: str | None = None,
    overwrite: bool = False,
    **options: Any,
) -> Summary:
    """Clean a picture file, or a folder of them, keeping names, formats, dtypes, axes and metadata.

    JPEG becomes PNG and video becomes FFV1 in Matroska, so that good values do not change.

    Without a fitted `model`, one is fitted for each kind of picture (channel count and dtype). An unfitted
    one chooses the method.
    A file that cannot be read is logged and listed in `Summary.failures`, and the rest go on.

    Parameters
    ----------
    source, output : a file and a file, or a folder and a folder. `scan.h5:/data` names the array to clean.
    masks : a folder for a mask of each file.
    report : where to write an HTML report.
    protect : a mask of values that are never touched, as an array or a file: one frame for all, or one for each.
    axes : a letter for each axis of a stack, such as "TZCYX", in place of the file's own.
    overwrite : whether existing results may be replaced. Inputs never are.
    options : any parameter of the model, such as `threshold` or `polarity`. `defects` may be a picture file.
    """
    given = [mask for mask in (protect, options.get("defects")) if isinstance(mask, str | os.PathLike)]
    if isinstance(options.get("defects"), str | os.PathLike):
        options["defects"] = read_defects(options["defects"])
    cleaner = chosen_cleaner(model, options)
    protection = None if protect is None else Protection.of(protect)
    found = set_aside(find_images(source, axes), given)
    outputs = place_outputs(found, Path(output))
    mask_paths = place_masks(found, Path(masks)) if masks is not None else {}
    targets = [*outputs.values(), *mask_paths.values(), *([] if report is None else [Path(report)])]
    check_targets(targets, replace(found, skipped=found.skipped + [split_parts(mask)[0] for mask in given]), overwrite)

    if protection:
        protection.check(found.files)

    summary = Summary(failures=found.failures, skipped=found.skipped)
    choose_models(found, cleaner, summary)
    files = [file for file in found.files if file.path not in found.failures]
    gallery = Gallery() if report is not None else None
    frames = sum(len(stack) for file in files for stack in file.sources)
    with tqdm(total=frames, desc="cleaning", unit="frame", disable=None if cleaner.verbose else True) as bar:
        for file, pieces in groupby(
            repair_files(files, summary, protection, bar.update), key=lambda pair: pair[0].file
        ):
            result = FileResult(
                file.path, outputs[file.path], lossy_input=file.lossy, kept=file.kept, dropped=file.dropped
            )
            try:
                write_file(file, pieces, result, mask_paths.get(file.path), gallery, overwrite)
                summary.files.append(result)
            except InputError as error:
                summary.failures.setdefault(file.path, str(error))
    for reason in summary.failures.values():
        logger.warning("%s", reason)
    if report is not None and gallery is not None:
        from unspeck.workflow.report import write_report  # matplotlib is slow to import

        root = found.root.parent if is_store(found.root) else found.root
        write_report(Path(report), root, summary, gallery, overwrite)
    return summary


def set_aside(found: Collection, masks: Sequence[PathLike]) -> Collection:
    """A mask may lie among the pictures, but is not one to clean."""
    places = {identity(path) for path, part in map(split_parts, masks) if part is None}
    found.files = [file for file in found.files if identity(file.path) not in places]
    if not found.files:
        raise InputError(f"{masks[0]} is the mask, and there is no other picture. Give the pictures to clean.")
    return found


def choose_models(found: Collection, cleaner: Cleaner, summary: Summary) -> None:
    """A model for each kind of picture. Files that are left without one join the failures."""
    kinds: dict[Kind, list[Source]] = defaultdict(list)
    for source in found.stacks:
        kinds[source.kind].append(source)
    fitted = cleaner.__sklearn_is_fitted__()
    for kind, sources in kinds.items():
        try:
            model = cleaner if fitted else configured(cleaner, {}).fit_sources(sources, found.note_failure)
        except InputError as error:
            for source in sources:
                # What was said of the first holds for those that are like it.
                named = source if source.shape == sources[0].shape else sources[0]
                found.failures.setdefault(Path(source.name), str(error).replace(sources[0].name, named.name, 1))
            continue
        if served := [source for source in sources if serves(model, source, found)]:
            summary.models[kind] = model
            if fitted and (warning := model.warn_if_unfamiliar(served)):
                summary.warnings.append(warning)


def serves(model: Cleaner, source: Source, found: Collection) -> bool:
    try:
        model.check_sources([source])
    except InputError as error:
        found.note_failure(source, error)
        return False
    return True
