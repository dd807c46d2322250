"""The stream of units from readers, through workers, to writers.

One thread reads and writes, a bounded way ahead of the cleaning. So no file's library meets threads, and an error or
Ctrl-C unwinds the writers in the ordinary way.
"""

from collections import deque
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.patches import Patch
from unspeck.data.repair import ALONE, plan
from unspeck.data.source import Kind
from unspeck.data.units import Span, Unit
from unspeck.estimators.cleaner import Cleaner
from unspeck.io.image_file import FileSource, ImageFile
from unspeck.workflow.journal import Journal
from unspeck.workflow.protection import Protection
from unspeck.workflow.workers import Work, Workers

AHEAD_BYTES = 2**28


class Task(NamedTuple):
    """A file, its `number` in the collection, and where its output and any mask go."""

    number: int
    file: ImageFile
    targets: Sequence[Path]


class Place(NamedTuple):
    task: Task
    span: Span
    number: int  # among the file's spans
    first: int  # the number of its first frame in the file


class Piece(NamedTuple):
    place: Place
    block: NDArray  # as the file has it
    patch: Patch


class Pending(NamedTuple):
    """The wanted places of a unit, each with its position in the unit's work and its values."""

    wanted: list[tuple[Place, int, NDArray]]
    future: Future | None  # None where there is nothing to clean, or the journal has the answer


class Halt(BaseException):
    """Carries an error past the writers, which would take it for a fault of their own file."""


def sort_of(source: FileSource) -> tuple[Kind, bool]:
    return source.kind, source.bilevel


def read_as_is(span: Span) -> NDArray:
    return span.read(span.source.read_as_is)


@dataclass
class Stream:
    models: dict[Kind, Cleaner]
    failures: dict[Path, str]
    protection: Protection | None
    journal: Journal
    workers: Workers
    replays: bool  # whether patches are wanted again, for masks or a report

    def cleaner_of(self, source: FileSource) -> Cleaner | None:
        return None if source.bilevel else self.models[source.kind]

    def units(self, tasks: Sequence[Task]) -> Iterator[tuple[Unit, list[Place]]]:
        """The same, whichever files are finished, since a result's last bits may depend on its company."""
        owners = {source: task for task in tasks for source in task.file.sources}
        task, number, first = None, 0, 0
        for _, group in groupby(owners, key=sort_of):
            cleaner = self.cleaner_of((sources := list(group))[0])
            for unit in plan(sources, cleaner is None or cleaner.takes_bands):
                places = []
                for span in unit.spans:
                    if owners[span.source] is not task:
                        task, number, first = owners[span.source], 0, 0
                    places.append(Place(owners[span.source], span, number, first))
                    number += 1
                    first += span.completes
                yield unit, places

    def places(self, task: Task) -> Iterator[Place]:
        return (place for _, places in self.units([task]) for place in places)

    def pieces(self, tasks: Sequence[Task]) -> Iterator[Piece]:
        """Those of each unfinished file, in order. A file that cannot be read is noted, and its pieces simply end."""
        ahead: deque[Pending] = deque()
        spare: dict[Span, NDArray | None] = {}
        try:
            for unit, places in self.units(tasks):
                if any(map(self._is_wanted, places)):
                    ahead.append(self._start(unit, places, spare))
                    size = sum(block.nbytes for pending in ahead for *_, block in pending.wanted)
                    room = 1 if size > AHEAD_BYTES else self.workers.room()
                    if len(ahead) > room:
                        yield from self._finish(ahead.popleft())
            while ahead:
                yield from self._finish(ahead.popleft())
        except Exception as error:
            raise Halt(error) from None

    def _is_wanted(self, place: Place) -> bool:
        return place.task.number not in self.journal.finished and place.task.file.path not in self.failures

    def _read(self, span: Span) -> NDArray | None:
        try:
            return read_as_is(span)
        except InputError:
            return None

    def _start(self, unit: Unit, places: list[Place], spare: dict[Span, NDArray | None]) -> Pending:
        """`spare` holds what the unit before has read that this one needs."""
        cleaner, chosen = self.cleaner_of(unit.spans[0].source), list(filter(self._is_wanted, places))
        done = cleaner is None or all(self.journal.has_patch(place.task.number, place.number) for place in chosen)
        read = {}
        for place in chosen if done else places:
            try:
                read[place.span] = read_as_is(place.span) if (held := spare.get(place.span)) is None else held
            except InputError as error:
                self.failures.setdefault(place.task.file.path, str(error))
        positions = {span: at for at, span in enumerate(read)}
        wanted = [(place, positions[place.span], read[place.span]) for place in chosen if place.span in read]
        if cleaner is None or done or not wanted:
            return Pending(wanted, None)
        work = Work([span.source.without_blanks(block) for span, block in read.items()], ALONE, unit.band)
        if cleaner.looks_beyond:
            sides = filter(None, (unit.before, unit.after))
            ends = {span: spare[span] if span in spare else self._read(span) for span in sides}
            work.beyond = unit.beyond(lambda s: None if (end := ends[s]) is None else s.source.without_blanks(end))
            spare.clear()
            if unit.band is None:
                spare.update((span, (read | ends).get(span)) for span in (unit.spans[-1], unit.after) if span)
        return Pending(wanted, self.workers.submit(cleaner, work))

    def _finish(self, pending: Pending) -> Iterator[Piece]:
        patches = None if pending.future is None else self.workers.result(pending.future)
        for place, position, values in pending.wanted:
            span, block, numbers = place.span, values[:, place.span.inner], (place.task.number, place.number)
            if patches is None and not span.source.bilevel:
                yield Piece(place, block, self.journal.patch(*numbers))
                continue
            patch = Patch(np.empty(0, np.intp), np.empty(0, block.dtype)) if patches is None else patches[position]
            if self.protection:
                patch = patch.without(self.protection.covers(place.first, *patch.indices(span)[:3]))
            patch = span.source.settle(patch, block)
            # A file's last patch would go to disk only with the record that it is finished.
            last = span.source is place.task.file.sources[-1] and span.stop == len(span.source) and not span.band
            if self.replays or not last:
                self.journal.keep_patch(*numbers, patch, commit=not last)
            yield Piece(place, block, patch)

    def replay(self, place: Place) -> Piece:
        """A piece that has passed, from its file and the journal."""
        block = place.span.source.read_as_is(place.span.frames, place.span.rows)
        return Piece(place, block, self.journal.patch(place.task.number, place.number))
