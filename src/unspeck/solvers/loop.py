"""The one iteration loop, and the augmented Lagrangian method (ALM) on top of it."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from sklearn.exceptions import ConvergenceWarning
from tqdm import tqdm


@dataclass(frozen=True)
class Stopping:
    """With `tol` 0 a solver takes all its steps, as some authors prescribe, and that earns no warning."""

    max_iter: int
    tol: float
    verbose: bool = False


def iterate(step: Callable[[], float], stopping: Stopping) -> list[float]:
    """Call `step` until the residual that it returns is under the tolerance. Return every residual."""
    residuals: list[float] = []
    with tqdm(desc="solving", unit="step", leave=False, disable=None if stopping.verbose else True) as bar:
        while len(residuals) < stopping.max_iter:
            residuals.append(step())
            bar.update()
            if residuals[-1] < stopping.tol:
                return residuals
    if stopping.tol > 0:
        warnings.warn(
            f"After {stopping.max_iter} iterations the residual is {residuals[-1]:.2g}, above tol={stopping.tol:g}. "
            "Raise max_iter or tol.",
            ConvergenceWarning,
            stacklevel=2,
        )
    return residuals


def augmented_lagrangian(
    update: Callable[[float, float], float], start: float, growth: float, cap: float, stopping: Stopping
) -> list[float]:
    """Iterate `update(mu, next mu)` as the penalty mu grows to its cap.

    An update is told the next penalty too, so that it can keep its multipliers divided by mu.
    """
    penalty = start

    def step() -> float:
        nonlocal penalty
        current, penalty = penalty, min(penalty * growth, cap)
        return update(current, penalty)

    return iterate(step, stopping)


class Penalty(NamedTuple):
    """The ALM penalty mu starts here, and grows by this factor in each step."""

    start: float
    growth: float


def satisfy(
    update: Callable[[float, list[Any]], list[NDArray]], constraints: int, penalty: Penalty, stopping: Stopping
) -> list[float]:
    """ALM for a method that supplies only its block updates.

    `update(mu, U)` takes each constraint's multiplier over mu, and returns each constraint's residual.
    The residual that stops the run is the largest root mean square length of a constraint's rows.
    """
    U: list[Any] = [0.0] * constraints

    def step(mu: float, next_mu: float) -> float:
        residuals = update(mu, U)
        U[:] = [(multiplier + residual) * (mu / next_mu) for multiplier, residual in zip(U, residuals, strict=True)]
        return max(float(np.linalg.norm(residual)) / len(residual) ** 0.5 for residual in residuals)

    return augmented_lagrangian(step, *penalty, 1e10 * penalty.start, stopping)
