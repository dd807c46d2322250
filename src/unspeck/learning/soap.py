"""SOAP: Adam in the eigenbasis of each weight matrix's gradients (Vyas et al. 2024, arXiv:2409.11321).

Neighbouring pixels are so alike that their covariance is badly conditioned. Rotating it away
costs little on matrices this small.
"""

from collections.abc import Iterable

import torch
from torch import Tensor

WEIGHT_DECAY = 0.05
MOMENTUM = 0.9
VARIANCE_DECAY = 0.99
COVARIANCE_DECAY = 0.95
STEPS_PER_COVARIANCE = 2
STEPS_PER_BASIS = 40


def eigenbasis(covariance: Tensor) -> Tensor:
    """Orthonormal eigenvectors as columns. The ridge keeps LAPACK away from exact zeros."""
    unit = covariance.double() / covariance.trace().clamp_min(1e-30)
    ridge = 1e-9 * torch.eye(len(unit), dtype=unit.dtype, device=unit.device)
    return torch.linalg.eigh(unit + ridge).eigenvectors.float()


class Moments:
    """Adam's running moments for one parameter, held in the basis `left`, `right` if it is a matrix."""

    def __init__(self, parameter: Tensor) -> None:
        self.mean = torch.zeros_like(parameter)
        self.variance = torch.zeros_like(parameter)
        if parameter.ndim == 2:
            self.left, self.right = (torch.eye(size, device=parameter.device) for size in parameter.shape)
            self.rows, self.columns = torch.zeros_like(self.left), torch.zeros_like(self.right)

    def direction(self, gradient: Tensor, step: int) -> Tensor:
        if gradient.ndim != 2:
            return self._adam(gradient)
        if step % STEPS_PER_COVARIANCE == 0:
            self.rows.addmm_(gradient, gradient.T, beta=COVARIANCE_DECAY)
            self.columns.addmm_(gradient.T, gradient, beta=COVARIANCE_DECAY)
        if step % STEPS_PER_BASIS == 0 or step in (4, 10, 20):
            self._rebase()
        return self.left @ self._adam(self.left.T @ gradient @ self.right) @ self.right.T

    def _adam(self, gradient: Tensor) -> Tensor:
        self.mean.lerp_(gradient, 1 - MOMENTUM)
        self.variance.mul_(VARIANCE_DECAY).addcmul_(gradient, gradient, value=1 - VARIANCE_DECAY)
        return self.mean / self.variance.sqrt().add_(1e-12)

    def _rebase(self) -> None:
        left, right = eigenbasis(self.rows), eigenbasis(self.columns)
        turn_left, turn_right = left.T @ self.left, self.right.T @ right
        self.mean = turn_left @ self.mean @ turn_right
        self.variance = turn_left.square() @ self.variance @ turn_right.square()
        self.left, self.right = left, right


class Soap:
    """The optimiser. It is no `torch.optim.Optimizer`, whose first use imports the compiler for a second or more."""

    def __init__(self, parameters: Iterable[Tensor]) -> None:
        self.moments = {parameter: Moments(parameter) for parameter in parameters}
        self.steps = 0

    @torch.no_grad()
    def step(self, learning_rate: float) -> None:
        """Move every parameter that has a gradient, and clear that gradient."""
        self.steps += 1
        unbias = (1 - VARIANCE_DECAY**self.steps) ** 0.5 / (1 - MOMENTUM**self.steps)
        for parameter, moments in self.moments.items():
            if parameter.grad is not None:
                parameter.mul_(1 - learning_rate * WEIGHT_DECAY).sub_(
                    moments.direction(parameter.grad, self.steps), alpha=learning_rate * unbias
                )
                parameter.grad = None
