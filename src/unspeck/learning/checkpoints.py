"""Going on from where a fit was killed.

A resumed fit reads and prepares its data again, which gives what it gave before. Then each of its stages of training
starts from its saved state. A stage that had ended has nothing left to do.
"""

import hashlib
import json
from collections.abc import Callable
from contextvars import ContextVar
from importlib.metadata import version
from time import monotonic
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from unspeck.data.errors import InputError
from unspeck.learning.state import record, restore

Given = dict[str, Any]  # the settings and data that decide a stage's result, by name
SLOW_WRITE = 1.5  # seconds. A state that takes longer is written that much less often.


class Saved(NamedTuple):
    stages: list[dict[str, Any]]
    tensors: list[Tensor]


def digest(thing: Any) -> str:
    """A fingerprint of a setting, an array, or a list of those."""
    if isinstance(thing, list | tuple):
        thing = [digest(part) for part in thing]
    elif isinstance(thing, Tensor | np.ndarray):
        array = np.ascontiguousarray(thing.numpy(force=True) if isinstance(thing, Tensor) else thing)
        thing = [array.shape, array.dtype.name, hashlib.sha256(array.data).hexdigest()]
    return hashlib.sha256(json.dumps(thing, default=str).encode()).hexdigest()


class Stage:
    def __init__(self, progress: object, given: Given) -> None:
        self.progress, self.given = progress, given
        self.digests: dict[str, str] = {}

    def identity(self) -> dict[str, str]:
        """Worked out at the first need, which a short fit never has."""
        if not self.digests:
            given = self.given | {"unspeck version": version("unspeck")}
            self.digests = {name: digest(value) for name, value in given.items()}
        return self.digests


class Checkpoint:
    """Hands the state of every stage so far to `write`, every so many `seconds`."""

    def __init__(self, name: str, saved: Saved, write: Callable[[Saved], None], seconds: float) -> None:
        self.name, self.saved, self.write, self.seconds = name, saved, write, seconds
        self.stages: list[Stage] = []
        self.due = monotonic() + seconds

    def begin(self, stage: Stage, device: torch.device) -> None:
        if len(self.stages) < len(self.saved.stages):
            saved, ours = self.saved.stages[len(self.stages)], stage.identity()
            if other := sorted({name for name, _ in saved["identity"].items() ^ ours.items()}):
                what = "method" if "method" in other else ", ".join(other)
                raise InputError(
                    f"{self.name} is the checkpoint of another fit, which differs in: {what}. "
                    "Give the same data and settings as before, or delete it to start afresh."
                )
            restore(stage.progress, saved["state"], self.saved.tensors, device)
        self.stages.append(stage)

    def save_if_due(self) -> None:
        if (started := monotonic()) >= self.due:
            tensors: list[Tensor] = []
            stages = [{"identity": stage.identity(), "state": record(stage.progress, tensors)} for stage in self.stages]
            self.write(Saved(stages, tensors))
            self.due = monotonic() + self.seconds * max(1, (monotonic() - started) / SLOW_WRITE)


CHECKPOINT: ContextVar[Checkpoint | None] = ContextVar("checkpoint", default=None)


def resume(progress: object, given: Given, device: torch.device) -> Callable[[], None]:
    """Bring `progress` up to its checkpoint, if there is one. Return what to call whenever it may be saved."""
    checkpoint = CHECKPOINT.get()
    if checkpoint is None or not given:
        return lambda: None
    checkpoint.begin(Stage(progress, given), device)
    return checkpoint.save_if_due
