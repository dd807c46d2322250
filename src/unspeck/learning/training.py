"""The one training loop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

import torch
from torch import Tensor, nn
from tqdm import tqdm

from unspeck.data.errors import InputError
from unspeck.learning import ranks
from unspeck.learning.checkpoints import Given, digest, resume
from unspeck.learning.soap import Soap, Tuning

WARM_UP = 30
STEPS_PER_CHECK = 200
COOL_DOWN = 300


@dataclass(frozen=True)
class Schedule:
    max_steps: int
    learning_rate: float
    tol: float
    max_seconds: float | None = None
    verbose: bool = False
    tuning: Tuning = field(default_factory=Tuning)
    given: Given = field(default_factory=dict)  # by which a checkpoint knows its run. With nothing, there is none.


def has_converged(history: list[float], tol: float) -> bool:
    """Whether the last three checks gained less than `tol` on the three before."""
    return len(history) >= 6 and (sum(history[-6:-3]) - sum(history[-3:])) / 3 < tol


class Run:
    """All that changes as a network trains."""

    def __init__(self, network: nn.Module, objective: Callable[[int], Tensor], schedule: Schedule) -> None:
        self.network, self.objective = network, objective
        self.optimiser = Soap(network.parameters(), schedule.tuning)
        self.steps, self.last_step = 0, schedule.max_steps
        self.left, self.seconds = 1.0, 0.0  # the share of the learning rate, and the time spent
        self.history: list[float] = []
        self.losses: list[Tensor] = []

    def descend(self, loss: Tensor, schedule: Schedule) -> None:
        loss.backward()
        nn.utils.clip_grad_norm_(self.network.parameters(), 1.0)
        self.steps += 1
        self.optimiser.step(schedule.learning_rate * self.left * min(1, self.steps / WARM_UP))
        self.losses.append(loss.detach())
        if len(self.losses) == STEPS_PER_CHECK:
            self.history.append(ranks.agreed(torch.stack(self.losses).mean().item()))
            self.losses.clear()
            if has_converged(self.history, schedule.tol):
                self.last_step = min(self.last_step, self.steps + COOL_DOWN)
        self.left -= self.left / (self.last_step - self.steps + 1)


def train(network: nn.Module, objective: Callable[[int], Tensor], schedule: Schedule) -> tuple[int, list[float]]:
    """Minimise `objective(step)`. Return the steps taken, and the mean loss between checks.

    The learning rate falls in a line to zero. Convergence steepens that line, and so does the
    clock if there is a cap, so a shortened run still ends on a settled model.
    An objective keeps what it changes in attributes, where a checkpoint finds it: see `state`.
    """
    if not ranks.is_alone() and not ranks.all_have(digest(list(schedule.given.values()))):
        raise InputError("The ranks differ in their data or settings. Give all the same files, options and seed.")
    run = Run(network, objective, schedule)
    save_if_due = resume(run, schedule.given, next(network.parameters()).device)
    loss_at, started = ranks.in_parallel(network, objective), monotonic() - run.seconds
    hidden = None if schedule.verbose else True
    with tqdm(total=run.last_step, initial=run.steps, desc="learning", unit="step", disable=hidden) as bar:
        while run.left > 0 and run.steps < run.last_step:
            run.descend(loss_at(run.steps), schedule)
            if schedule.max_seconds is not None:
                run.seconds = ranks.agreed(monotonic() - started)
                run.left = min(run.left, 1 - run.seconds / schedule.max_seconds)
            save_if_due()
            bar.total = run.last_step
            bar.update()
    del run.objective, run.optimiser  # a later stage's checkpoints need only this one's result
    return run.steps, run.history
