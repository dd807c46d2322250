"""Writing the stream's pieces as files and masks, and counting what changed."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from functools import lru_cache
from itertools import groupby

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.workflow.findings import FileResult
from unspeck.workflow.gallery import EXAMPLES, Example, Gallery, Part, example_of
from unspeck.workflow.streaming import Halt, Piece, Place, Stream, Task


class Writer:
    """`advance` is told of each run of frames that is done. A `gallery` is offered each file's most changed frames."""

    def __init__(self, stream: Stream, gallery: Gallery | None, overwrite: bool, advance: Callable[[int], object]):
        self.stream, self.journal, self.gallery = stream, stream.journal, gallery
        self.overwrite, self.advance = overwrite, advance
        self.defects_for = lru_cache(1)(lambda cleaner, size: cleaner and cleaner.defects_for(size))

    def write(self, tasks: Sequence[Task]) -> list[FileResult]:
        """The results of all that are finished, now or earlier. The others are among the stream's failures."""
        counts: dict[int, list[int]] = {}
        for task in tasks:
            if facts := self.journal.finished.get(task.number):
                counts[task.number] = facts["counts"]
                self.advance(sum(map(len, task.file.sources)))
                self._offer(task, facts["best"])
        try:
            for task, pieces in groupby(self.stream.pieces(tasks), key=lambda piece: piece.place.task):
                try:
                    counts[task.number] = self._write_file(task, pieces)
                except InputError as error:
                    self.stream.failures.setdefault(task.file.path, str(error))
        except Halt as halt:
            raise halt.args[0] from halt.args[0].__cause__
        return [result_of(task, *counts[task.number]) for task in tasks if task.number in counts]

    def _write_file(self, task: Task, pieces: Iterator[Piece]) -> list[int]:
        counts, rates, places = np.zeros(4, np.int64), Counter[int](), list[Place]()

        def frames() -> Iterator[NDArray]:
            for piece in pieces:
                if (place := piece.place).number != len(places):
                    break
                places.append(place)
                counts[:] += self._count(piece)
                if self.gallery is not None:
                    rates.update(rates_of(piece))
                self.advance(place.span.completes)
                yield piece.patch.apply(piece.block)
            raise InputError(f"{task.file.path} could not be read to its end. Copy or export it again.")

        def masks() -> Iterator[NDArray]:
            for place in places:
                mask = self.journal.patch(task.number, place.number).mask(place.span.shape)
                yield mask[..., : place.span.source.kind.channels]

        with ExitStack() as named_at_last:
            partials = []
            jobs = (("output", task.file.write, frames), ("mask", task.file.write_mask, masks))
            for target, (role, write, content) in zip(task.targets, jobs, strict=False):
                partials.append(named_at_last.enter_context(self.journal.new_path(target, self.overwrite, role)))
                write(partials[-1], content())
            best = rates.most_common(EXAMPLES)
            self.journal.finish(task.number, partials, {"counts": counts.tolist(), "best": best})
        if self.stream.replays or places[1:] or places[0].span.band:
            self._offer(task, best)
        return counts.tolist()

    def _count(self, piece: Piece) -> tuple[int, int, int, int]:
        """The values, and those that are replaced, fixed and missing."""
        span, defects = piece.place.span, self._defects(piece.place)
        colours = piece.block[..., : span.source.kind.channels]
        patch = piece.patch.of_colours(span)
        fixed = 0 if defects is None else np.count_nonzero(at_defects(patch.indices(span), defects))
        missing = colours.size - np.count_nonzero(np.isfinite(colours)) if colours.dtype.kind == "f" else 0
        return colours.size, len(patch.places), int(fixed), int(missing)

    def _defects(self, place: Place) -> NDArray[np.uint8] | None:
        return self.defects_for(self.stream.cleaner_of(place.span.source), place.span.source.shape[1:3])

    def _offer(self, task: Task, best: Sequence[tuple[int, float]]) -> None:
        """Patches are kept for as long as the report may show them."""
        for number in [task.number] if self.gallery is None else self.gallery.offer(task.number, best):
            self.journal.drop_patches(number)

    def examples(self, tasks: Sequence[Task]) -> Iterator[Example]:
        by_number = {task.number: task for task in tasks}
        for choice in self.gallery.chosen if self.gallery else ():
            yield self._example(by_number[choice.file], choice.frame, choice.rate)

    def _example(self, task: Task, frame: int, rate: float) -> Example:
        places = [place for place in self.stream.places(task) if 0 <= frame - place.first < place.span.shape[0]]

        def parts(rows: slice) -> Iterator[Part]:
            for place in places:
                span, top = place.span, place.span.rows.start or 0
                if top < rows.stop and rows.start < top + span.shape[1]:
                    _, block, patch = self.stream.replay(place)
                    at, indices = frame - place.first, patch.of_colours(span).indices(span)
                    changed = tuple(index[indices[0] == at] for index in indices)
                    fixed = at_defects(changed, self._defects(place))
                    yield Part(top, block[at], patch.apply(block)[at], changed[1:], fixed)

        source = places[0].span.source
        return example_of(task.file.path, frame, rate, (*source.shape[1:3], source.kind.channels), parts)


def result_of(task: Task, values: int, replaced: int, fixed: int, missing: int) -> FileResult:
    file = task.file
    return FileResult(file.path, task.targets[0], values, replaced, fixed, missing, file.lossy, file.kept, file.dropped)


def at_defects(indices: Sequence[NDArray], defects: NDArray[np.uint8] | None) -> NDArray[np.bool_]:
    _, rows, columns, channels = indices
    return np.zeros(len(rows), bool) if defects is None else defects[rows, columns, channels % defects.shape[2]] > 0


def rates_of(piece: Piece) -> dict[int, float]:
    """Each frame's share of values that the piece replaces, by the frame's number in its file."""
    span = piece.place.span
    (_, height, width, _), count = span.source.shape, span.stop - span.start
    replaced = np.bincount(piece.patch.of_colours(span).places // (piece.block.size // count), minlength=count)
    return dict(enumerate((replaced / (height * width * span.source.kind.channels)).tolist(), piece.place.first))
