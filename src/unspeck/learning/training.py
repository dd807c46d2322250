"""The one training loop."""

from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic

import torch
from torch import Tensor, nn
from tqdm import tqdm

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


def has_converged(history: list[float], tol: float) -> bool:
    """Whether the last three checks gained less than `tol` on the three before."""
    return len(history) >= 6 and (sum(history[-6:-3]) - sum(history[-3:])) / 3 < tol


def train(network: nn.Module, objective: Callable[[int], Tensor], schedule: Schedule) -> tuple[int, list[float]]:
    """Minimise `objective(step)`. Return the steps taken, and the mean loss between checks.

    The learning rate falls in a line to zero. Convergence steepens that line, and so does the
    clock if there is a cap, so a shortened run still ends on a settled model.
    """
    optimiser = Soap(network.parameters(), schedule.tuning)
    history: list[float] = []
    losses: list[Tensor] = []
    left, last_step, started = 1.0, schedule.max_steps, monotonic()
    with tqdm(total=last_step, desc="learning", unit="step", disable=None if schedule.verbose else True) as bar:
        while left > 0 and optimiser.steps < last_step:
            loss = objective(optimiser.steps)
            loss.backward()
            nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step(schedule.learning_rate * left * min(1, (optimiser.steps + 1) / WARM_UP))
            losses.append(loss.detach())
            if len(losses) == STEPS_PER_CHECK:
                history.append(torch.stack(losses).mean().item())
                losses.clear()
                if has_converged(history, schedule.tol):
                    bar.total = last_step = min(last_step, optimiser.steps + COOL_DOWN)
            left -= left / (last_step - optimiser.steps + 1)
            if schedule.max_seconds is not None:
                left = min(left, 1 - (monotonic() - started) / schedule.max_seconds)
            bar.update()
    return optimiser.steps, history
