"""What a run over files has done so far, kept on disk so that the same command can go on after a kill.

It holds the models that were fitted, the patches of unfinished files, and a record of each finished one. SQLite
makes each step whole or absent, and its lock keeps two runs of one command apart.
"""

import json
import logging
import secrets
import shutil
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, Self
from zipfile import BadZipFile

import numpy as np

from unspeck.data.errors import OutputError
from unspeck.data.patches import Patch
from unspeck.estimators.model import Arrays
from unspeck.io.atomic import new_file, new_path, remove, writing
from unspeck.workflow.stamps import plain, stamp

logger = logging.getLogger(__name__)
SPANS = 2**32  # more than any file has
REPORT = -1  # its number among the files
SET_UP = """
    PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = OFF; PRAGMA page_size = 1024; PRAGMA journal_mode = WAL;
    BEGIN EXCLUSIVE;
    CREATE TABLE IF NOT EXISTS facts (name PRIMARY KEY, facts) WITHOUT ROWID;
    CREATE TABLE IF NOT EXISTS files (number INTEGER PRIMARY KEY, stamps, facts);
    CREATE TABLE IF NOT EXISTS patches (number INTEGER PRIMARY KEY, step_type, steps, value_type, new_values);
"""


class Journal:
    """`job` is a digest of the inputs and settings. The `folder` is made once there is something to keep in it."""

    def __init__(self, folder: Path, job: str) -> None:
        self.folder, self.job, self.tag = folder, job, secrets.token_hex(6)
        self.database: sqlite3.Connection | None = None
        self.finished: dict[int, Any] = {}  # the facts on each file that an earlier run finished
        self.written: set[Path] = set()  # the results that are still as an earlier run left them
        self.unfinished: list[Path] = []  # those among them that must be written again
        self.begun = False

    def __enter__(self) -> Self:
        if self.folder.is_dir():
            self._connect()
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if self.database is None:
            return
        keep = kind is not None
        with suppress(sqlite3.Error):
            self.database.rollback()
            tables = ("files", "patches", "facts WHERE name != 'run'")
            filled = any(self.database.execute(f"SELECT 1 FROM {table}").fetchone() for table in tables)
            keep = keep and (filled or not self.begun)
        self.database.close()
        if not keep:
            shutil.rmtree(self.folder, ignore_errors=True)
        elif self.begun:
            logger.warning("To go on from here, run the same command again. To give up, delete %s.", self.folder)

    def review(self, targets: Mapping[int, Sequence[Path]]) -> None:
        """Find what an earlier run of this very job left. This changes nothing."""
        earlier = self.recall("run")
        if earlier is not None and earlier["job"] != self.job:
            logger.warning("The inputs or settings have changed since the run that was stopped, so it cannot go on.")
        elif earlier is not None:
            for number, stamps, facts in self._run("SELECT * FROM files"):
                pairs = zip(targets[number], json.loads(stamps), strict=True)
                self.written.update(intact := [path for path, then in pairs if stamp(path) == then])
                if len(intact) == len(targets[number]) and number != REPORT:
                    self.finished[number] = json.loads(facts)
                else:
                    self.unfinished += intact

    def begin(self, targets: Iterable[Path]) -> None:
        """Clear away what an earlier run left that is of no use."""
        self.begun = True
        if (earlier := self.recall("run")) is None:
            return
        for folder in {target.parent for target in targets} | {self.folder}:
            self.unfinished += folder.glob(f".unspeck-{earlier['tag']}*.partial")
        for path in self.unfinished:
            remove(path)
        if earlier["job"] != self.job:
            for table in ("files", "patches", "facts"):
                self._run(f"DELETE FROM {table}")
        self.note("run", {"job": self.job, "tag": self.tag})

    def recall(self, name: str) -> Any:
        found = self._run("SELECT facts FROM facts WHERE name = ?", name) if self.database else []
        return json.loads(found[0][0]) if found else None

    def note(self, name: str, facts: Any) -> None:
        self._run("REPLACE INTO facts VALUES (?, ?)", name, json.dumps(facts, default=plain), commit=True)

    def keep_model(self, name: str, facts: Any, arrays: Arrays) -> None:
        self._connect()
        with new_file(self.folder / f"{name}.npz", overwrite=True) as stream:
            np.savez(stream, allow_pickle=False, **arrays)
        self.note(name, facts)

    def arrays_of(self, name: str) -> Arrays:
        with self._in_use(), np.load(self.folder / f"{name}.npz") as archive:
            return dict(archive)

    def has_patch(self, file: int, span: int) -> bool:
        return bool(self.database and self._run("SELECT 1 FROM patches WHERE number = ?", file * SPANS + span))

    def patch(self, file: int, span: int) -> Patch:
        return Patch.unpack(*self._run("SELECT * FROM patches WHERE number = ?", file * SPANS + span)[0][1:])

    def keep_patch(self, file: int, span: int, patch: Patch, commit: bool) -> None:
        self._run("REPLACE INTO patches VALUES (?, ?, ?, ?, ?)", file * SPANS + span, *patch.pack(), commit=commit)

    def drop_patches(self, file: int) -> None:
        self._run("DELETE FROM patches WHERE number >= ? AND number < ?", file * SPANS, (file + 1) * SPANS)

    def new_path(self, path: Path, overwrite: bool, role: str) -> Any:
        """`new_path`, under a hidden name that the next run can find."""
        self._connect()
        return new_path(path, overwrite, f"{self.tag}-{role}")

    def finish(self, number: int, partials: Sequence[Path], facts: Any = None) -> None:
        """Call this before the results get their names. A kill in between then leaves none that seems a stranger's."""
        stamps = json.dumps(list(map(stamp, partials)))
        self._run("REPLACE INTO files VALUES (?, ?, ?)", number, stamps, json.dumps(facts), commit=True)

    def _connect(self) -> sqlite3.Connection:
        if self.database is None:
            with writing(self.folder.parent):
                self.folder.mkdir(parents=True, exist_ok=True)
            with self._in_use():
                # SQLite would take a relative name that starts with "file:" for a URI.
                database = sqlite3.connect(self.folder.absolute() / "journal.sqlite", timeout=0)
                try:
                    database.executescript(SET_UP)
                except sqlite3.Error:
                    database.close()
                    raise
            self.database = database
            if (earlier := self.recall("run")) is None:
                self.note("run", {"job": self.job, "tag": self.tag})
            elif self.begun and earlier["job"] != self.job:  # another run came and went meanwhile
                self.begin([])
        return self.database

    def _run(self, statement: str, *values: Any, commit: bool = False) -> list[Any]:
        database = self._connect()
        with self._in_use():
            rows = database.execute(statement, values).fetchall()
            if commit:
                database.commit()
        return rows

    @contextmanager
    def _in_use(self) -> Iterator[None]:
        try:
            yield
        except (sqlite3.Error, OSError, BadZipFile) as error:
            if getattr(error, "sqlite_errorname", "") == "SQLITE_BUSY":
                raise OutputError(f"Another run is writing these results ({self.folder}). Let it finish.") from error
            raise OutputError(
                f"Cannot use {self.folder}: {error}. Check that the disk has room and is writable, or delete it."
            ) from error
