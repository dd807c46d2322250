"""Files in, cleaned files out, a block at a time."""

import logging
import os
from collections import defaultdict
from itertools import groupby
from pathlib import Path
from typing import Any

from tqdm import tqdm

from unspeck.data.errors import InputError
from unspeck.data.source import Kind, Source
from unspeck.estimators.cleaner import Cleaner
from unspeck.estimators.model import Model
from unspeck.io.discovery import Collection, find_images
from unspeck.workflow.arrays import chosen_cleaner, configured
from unspeck.workflow.destinations import check_targets, mirror, place_outputs
from unspeck.workflow.findings import FileResult, Summary
from unspeck.workflow.gallery import Gallery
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
    overwrite: bool = False,
    **options: Any,
) -> Summary:
    """Clean a PNG, TIFF or NPY file, or a folder of them, keeping names, formats, dtypes and axes.

    Without a fitted `model`, one is fitted for each kind of picture (channel count and dtype). An unfitted
    one chooses the method.
    A file that cannot be read is logged and listed in `Summary.failures`, and the rest go on.

    Parameters
    ----------
    source, output : a file and a file, or a folder and a folder.
    masks : a folder for a mask of each file.
    report : where to write an HTML report.
    overwrite : whether existing results may be replaced. Inputs never are.
    options : any parameter of the model, such as `threshold` or `fill_missing`.
    """
    cleaner, root = chosen_cleaner(model, options), Path(source)
    found = find_images(root)
    paths = [file.path for file in found.files]
    outputs = place_outputs(root, Path(output), paths)
    mask_paths = mirror(root, Path(masks), paths) if masks is not None else {}
    check_targets(
        [*outputs.values(), *mask_paths.values(), *([] if report is None else [Path(report)])], found, overwrite
    )

    summary = Summary(failures=found.failures, skipped=found.skipped, models=choose_models(found, cleaner))
    files = [file for file in found.files if file.path not in found.failures]
    gallery = Gallery() if report is not None else None
    frames = sum(len(stack) for file in files for stack in file.sources)
    with tqdm(total=frames, desc="cleaning", unit="frame", disable=None if cleaner.verbose else True) as bar:
        for file, pieces in groupby(repair_files(files, summary, bar.update), key=lambda pair: pair[0].file):
            result = FileResult(file.path, outputs[file.path])
            try:
                write_file(file, pieces, result, mask_paths.get(file.path), gallery, overwrite)
                summary.files.append(result)
            except InputError as error:
                summary.failures.setdefault(file.path, str(error))
    for reason in summary.failures.values():
        logger.warning("%s", reason)
    if report is not None and gallery is not None:
        from unspeck.workflow.report import write_report  # matplotlib is slow to import

        write_report(Path(report), root, summary, gallery, overwrite)
    return summary


def choose_models(found: Collection, cleaner: Cleaner) -> dict[Kind, Cleaner]:
    """A model for each kind of picture. Files that are left without one join the failures."""
    kinds: dict[Kind, list[Source]] = defaultdict(list)
    for file in found.files:
        for source in file.sources:
            kinds[source.kind].append(source)
    models = {}
    for kind, sources in kinds.items():
        try:
            fitted = cleaner.__sklearn_is_fitted__()
            model = cleaner if fitted else configured(cleaner, {}).fit_sources(sources, found.note_failure)
            model.check_sources(sources)
            models[kind] = model
        except InputError as error:
            for source in sources:
                found.failures.setdefault(Path(source.name), str(error).replace(sources[0].name, source.name, 1))
    return models
