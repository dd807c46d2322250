"""Files in, cleaned files out, a block at a time."""

import logging
import os
from collections import defaultdict
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from importlib.metadata import version
from itertools import chain
from pathlib import Path
from typing import Any

from tqdm import tqdm

from unspeck.data.errors import InputError
from unspeck.data.source import Kind, Source
from unspeck.estimators.cleaner import Cleaner
from unspeck.estimators.model import Model, configured
from unspeck.io.discovery import Collection, find_images, split_parts
from unspeck.io.formats import is_store
from unspeck.io.image_file import spooled
from unspeck.io.masks import read_defects
from unspeck.workflow.arrays import chosen_cleaner
from unspeck.workflow.destinations import check_targets, identity, place_masks, place_outputs, real
from unspeck.workflow.findings import Summary
from unspeck.workflow.gallery import Gallery
from unspeck.workflow.journal import REPORT, Journal
from unspeck.workflow.protection import Protection
from unspeck.workflow.stamps import digest, stamp
from unspeck.workflow.streaming import Stream, Task, sort_of
from unspeck.workflow.workers import workers_at
from unspeck.workflow.writing import Writer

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
    scheduler: str | None = None,
    **options: Any,
) -> Summary:
    """Clean a picture file, or a folder of them, keeping names, formats, dtypes, axes and metadata.

    JPEG becomes PNG and video becomes FFV1 in Matroska, so that good values do not change.

    Without a fitted `model`, one is fitted for each kind of picture (channel count and dtype). An unfitted
    one chooses the method.
    A file that cannot be read is logged and listed in `Summary.failures`, and the rest go on.
    If a run is stopped or killed, the same call goes on from there.

    Parameters
    ----------
    source, output : a file and a file, or a folder and a folder. `scan.h5:/data` names the array to clean.
    masks : a folder for a mask of each file.
    report : where to write an HTML report.
    protect : a mask of values that are never touched, as an array or a file: one frame for all, or one for each.
    axes : a letter for each axis of a stack, such as "TZCYX", in place of the file's own.
    overwrite : whether existing results may be replaced. Inputs never are.
    scheduler : the address of a Dask scheduler, whose workers then do the cleaning.
    options : any parameter of the model, such as `threshold` or `polarity`. `defects` may be a picture file.
    """
    defects = options["defects"] if isinstance(options.get("defects"), str | os.PathLike) else None
    model = chosen_cleaner(model, options if defects is None else options | {"defects": read_defects(defects)})
    return clean_collection(source, output, model, masks, report, protect, axes, overwrite, scheduler, defects)


def clean_collection(
    source: PathLike,
    output: PathLike,
    model: Model,
    masks: PathLike | None,
    report: PathLike | None,
    protect: Any,
    axes: str | None,
    overwrite: bool,
    scheduler: str | None,
    defects: PathLike | None,
) -> Summary:
    """`clean_files` for a model that has its options. `defects` is the file that its map came from."""
    cleaner, given = (
        chosen_cleaner(model, {}),
        [mask for mask in (protect, defects) if isinstance(mask, str | os.PathLike)],
    )
    protection = None if protect is None else Protection.of(protect)
    found = set_aside(find_images(source, axes), given)
    outputs = place_outputs(found, Path(output))
    places = [outputs, *([] if masks is None else [place_masks(found, Path(masks))])]
    tasks = [Task(number, file, [place[file.path] for place in places]) for number, file in enumerate(found.files)]
    by_number = {task.number: task.targets for task in tasks} | {REPORT: [] if report is None else [Path(report)]}
    targets = list(chain.from_iterable(by_number.values()))

    settings = os.fspath(source), axes, protection and vars(protection), by_number[REPORT], *settings_of(cleaner)
    inputs = ((str(task.file.path), stamp(task.file.path, given=True), *map(str, task.targets)) for task in tasks)
    journal = Journal(journal_folder(source, Path(output), targets[0]), digest(chain(settings, inputs)))
    with workers_at(scheduler) as workers, journal, ExitStack() as at_last:
        at_last.callback(spooled.cache_clear)
        journal.review(by_number)
        spared = replace(found, skipped=found.skipped + [split_parts(mask)[0] for mask in given])
        check_targets(targets, spared, overwrite, journal.written)
        if protection:
            protection.check(found.files)
        journal.begin(targets)

        summary = Summary(failures=found.failures, skipped=found.skipped)
        choose_models(found, cleaner, summary, journal)
        tasks = [task for task in tasks if task.file.path not in found.failures]
        tasks.sort(key=lambda task: sort_of(task.file.sources[0]))  # like kinds side by side can share a batch
        frames = sum(len(stack) for task in tasks for stack in task.file.sources)
        stream = Stream(summary.models, summary.failures, protection, journal, workers, (masks, report) != (None, None))
        with tqdm(total=frames, desc="cleaning", unit="frame", disable=None if cleaner.verbose else True) as bar:
            writer = Writer(stream, None if report is None else Gallery(), overwrite, bar.update)
            summary.files = writer.write(tasks)
        for reason in summary.failures.values():
            logger.warning("%s", reason)
        if report is not None:
            from unspeck.workflow.report import report_page  # matplotlib is slow to import

            page = report_page(
                found.root.parent if is_store(found.root) else found.root, summary, writer.examples(tasks)
            )
            with journal.new_path(Path(report), overwrite, "report") as partial:
                partial.write_bytes(page)
                journal.finish(REPORT, [partial])
    return summary


def journal_folder(source: PathLike, output: Path, first_target: Path) -> Path:
    """Among the results, and named after both ends, since runs on other inputs may share the output folder."""
    name = digest([str(real(Path(source))), str(real(output))])[:12]
    return (output.parent if first_target == output else output) / f".unspeck-{name}.resume"


def settings_of(cleaner: Cleaner) -> list[Any]:
    """All that decides what a cleaner gives."""
    state = cleaner.get_state() if cleaner.__sklearn_is_fitted__() else None
    return [version("unspeck"), type(cleaner).__qualname__, cleaner.get_params() | {"verbose": None}, state]


def set_aside(found: Collection, masks: Sequence[PathLike]) -> Collection:
    """A mask may lie among the pictures, but is not one to clean."""
    places = {identity(path) for path, part in map(split_parts, masks) if part is None}
    found.files = [file for file in found.files if identity(file.path) not in places]
    if not found.files:
        raise InputError(f"{masks[0]} is the mask, and there is no other picture. Give the pictures to clean.")
    return found


def choose_models(found: Collection, cleaner: Cleaner, summary: Summary, journal: Journal | None = None) -> None:
    """A model for each kind of picture. Files that are left without one join the failures."""
    kinds: dict[Kind, list[Source]] = defaultdict(list)
    for source in found.stacks:
        kinds[source.kind].append(source)
    fitted = cleaner.__sklearn_is_fitted__()
    for kind, sources in kinds.items():
        try:
            model = cleaner if fitted else fitted_on(sources, found, configured(cleaner, {}), journal)
        except InputError as error:
            for source in sources:
                # What was said of the first holds for those that are like it.
                named = source if source.shape == sources[0].shape else sources[0]
                found.failures.setdefault(Path(source.name), str(error).replace(sources[0].name, named.name, 1))
            continue
        if served := served_by(model, sources, found):
            summary.models[kind] = model
            if fitted and (warning := model.warn_if_unfamiliar(served)):
                summary.warnings.append(warning)


def fitted_on(sources: list[Source], found: Collection, cleaner: Cleaner, journal: Journal | None) -> Cleaner:
    """A stopped run's model is taken up again, with the files that its fit could not read."""
    name = f"model {sources[0].kind}"
    if journal and (earlier := journal.recall(name)):
        found.failures |= {Path(path): reason for path, reason in earlier["failures"].items()}
        return cleaner.set_state(earlier["facts"], journal.arrays_of(name))
    known = set(found.failures)
    cleaner.fit_sources(sources, found.note_failure)
    if journal:
        facts, arrays = cleaner.get_state()
        failures = {str(path): reason for path, reason in found.failures.items() if path not in known}
        journal.keep_model(name, {"facts": facts, "failures": failures}, arrays)
    return cleaner


def served_by(model: Cleaner, sources: list[Source], found: Collection) -> list[Source]:
    """They are checked one by one only if some fail."""
    try:
        model.check_sources(sources)
    except InputError as error:
        if len(sources) > 1:
            return [source for source in sources if served_by(model, [source], found)]
        found.note_failure(sources[0], error)
        return []
    return sources
