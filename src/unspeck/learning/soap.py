"""SOAP: Adam in the eigenbasis of each weight matrix's gradients (Vyas et al. 2024, arXiv:2409.11321).

Neighbouring pixels are so alike that their covariance is badly conditioned. Rotating it away
costs little on matrices this small.
"""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

MOMENTUM = 0.9
COVARIANCE_DECAY = 0.95


class Tuning(NamedTuple):
    weight_decay: float = 0.05
    variance_decay: float = 0.99
    steps_per_covariance: int = 2
    steps_per_basis: int = 40
    most_work: float = math.inf  # multiplications a step, over which a side of a matrix is not rotated


# With nothing rotated, SOAP is Adam.
ADAM = Tuning(weight_decay=0, variance_decay=0.999, most_work=0)
# Convolutions have large matrices, which are rotated less often, and the largest not at all.
SPARING = Tuning(steps_per_covariance=4, steps_per_basis=100, most_work=2**25)


def eigenbasis(covariance: Tensor) -> Tensor:
    """Orthonormal eigenvectors as columns. The ridge keeps LAPACK away from exact zeros."""
    unit = covariance.double() / covariance.trace().clamp_min(1e-30)
    ridge = 1e-9 * torch.eye(len(unit), dtype=unit.dtype, device=unit.device)
    return torch.linalg.eigh(unit + ridge).eigenvectors.float()


class Moments:
    """Adam's running moments for one parameter, held in the bases of its rows (axis 0) and columns (axis 1)."""

    def __init__(self, parameter: Tensor, tuning: Tuning) -> None:
        self.tuning = tuning
        self.mean = torch.zeros_like(parameter)
        self.variance = torch.zeros_like(parameter)
        sides = enumerate(parameter.shape if parameter.ndim == 2 else ())
        self.bases = {
            axis: torch.eye(size, device=parameter.device)
            for axis, size in sides
            if size * max(parameter.numel(), size**2 / 16) <= tuning.most_work  # to rotate, or to find the basis
        }
        self.covariances = {axis: torch.zeros_like(basis) for axis, basis in self.bases.items()}

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        if step % self.tuning.steps_per_covariance == 0:
            for axis, covariance in self.covariances.items():
                lines = gradient.T if axis else gradient
                covariance.addmm_(lines, lines.T, beta=COVARIANCE_DECAY)
        if step % self.tuning.steps_per_basis == 0 or step in (4, 10, 20):
            self._rebase()
        for axis, basis in self.bases.items():
            gradient = gradient @ basis if axis else basis.T @ gradient
        decay = self.tuning.variance_decay
        self.mean.lerp_(gradient, 1 - MOMENTUM)
        self.variance.mul_(decay).addcmul_(gradient, gradient, value=1 - decay)
        direction = self.mean / self.variance.sqrt().add_(1e-12)
        for axis, basis in self.bases.items():
            direction = direction @ basis.T if axis else basis @ direction
        return direction

    def _rebase(self) -> None:
        for axis, old in self.bases.items():
            new = self.bases[axis] = eigenbasis(self.covariances[axis])
            turn = old.T @ new if axis else new.T @ old
            self.mean = self.mean @ turn if axis else turn @ self.mean
            self.variance = self.variance @ turn.square() if axis else turn.square() @ self.variance


class Soap:
    """The optimiser. It is no `torch.optim.Optimizer`, whose first use imports the compiler for a second or more."""

    FIXED = ("parameters",)

    def __init__(self, parameters: Iterable[Tensor], tuning: Tuning) -> None:
        self.tuning, self.parameters = tuning, list(parameters)
        self.moments = [Moments(parameter, tuning) for parameter in self.parameters]
        self.steps = 0

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Move every parameter that has a gradient, and clear that gradient."""
        self.steps += 1
        unbias = (1 - self.tuning.variance_decay**self.steps) ** 0.5 / (1 - MOMENTUM**self.steps)
        for parameter, moments in zip(self.parameters, self.moments, strict=True):
            if parameter.grad is not None:
                if self.tuning.weight_decay:
                    parameter.mul_(1 - learning_rate * self.tuning.weight_decay)
                parameter.sub_(moments.direction(parameter.grad, self.steps), alpha=learning_rate * unbias)
                parameter.grad = None
