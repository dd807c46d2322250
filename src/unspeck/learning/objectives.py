"""What the autoencoder methods minimise. Equation numbers are those of Li et al. 2023.

A residual R is data less reconstruction, with one sample along its first axis, and 0 where the data is missing.
Norms are divided by the number of values, which moves no minimum.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

import torch
from torch import Tensor

from unspeck.learning.autoencoders import Autoencoder
from unspeck.learning.devices import has_bfloat16
from unspeck.learning.ranks import shared_out
from unspeck.maths.proximal import shrink_groups, soft_threshold

# By block. In mostly empty pictures, the ratio takes for corruption whatever a small code cannot yet draw.
WARM_UP_SHARE = {8: 0.05, 16: 0.5}
SHORTEST_WARM_UP = 200
CEILING = 1.5
STEPS_PER_CEILING = 25
FEWEST_FOR_BFLOAT16 = 512  # inputs of a dense network. With fewer it gains no time.


def squared_loss(R: Tensor) -> Tensor:
    """Eqs. 5 and 6."""
    return R.square().mean()


def l1_loss(R: Tensor) -> Tensor:
    """Eqs. 8 and 9."""
    return R.abs().mean()


def l1_over_l2_loss(R: Tensor, ceiling: Tensor | float = torch.inf) -> Tensor:
    """Eq. 10, with one ratio for each row of a 2-D `R`, averaged. A denominator counts only up to `ceiling`."""
    return (R.abs().mean(1) / (R.square().mean(1).clamp_max(ceiling**2) + 1e-12).sqrt()).mean()


def shrink(R: Tensor, weight: float, by_sample: bool) -> Tensor:
    """The S that minimises |R - S|_F^2 + weight |S|_1, or the same with sqrt(d) |S|_21 for samples of d values."""
    if by_sample:
        return shrink_groups(R, weight / 2 * R[0].numel() ** 0.5, tuple(range(1, R.ndim)))
    return soft_threshold(R, weight / 2)


def run(network: Autoencoder, frames: Tensor) -> Tensor:
    """A forward pass for training, in bfloat16 where that is faster."""
    large = network.pictorial or (network.design.inputs >= FEWEST_FOR_BFLOAT16 and network.design.network != "linear")
    with torch.autocast(frames.device.type, torch.bfloat16, enabled=large and has_bfloat16(frames.device)):
        return shared_out(lambda part: network(frames[part]), len(frames))


def residual(frames: Tensor, reconstruction: Tensor) -> Tensor:
    return (frames - reconstruction).nan_to_num()


@dataclass
class RobustObjective:
    """Eqs. 6, 8 and 10.

    The ratio also falls when a few residuals blow up. So it starts from an l1 fit, and earns nothing for a
    denominator that is far above the lowest level that training has reached.
    """

    network: Autoencoder
    batches: Iterator[Tensor]
    loss: str
    per_sample: bool
    steps: int
    ceiling: Tensor | float = torch.inf
    recent: list[Tensor] = field(default_factory=list)

    FIXED = ("network",)

    def __call__(self, step: int) -> Tensor:
        frames = next(self.batches)
        R = residual(frames, run(self.network, frames))
        if self.loss != "l1/l2":
            return l1_loss(R) if self.loss == "l1" else squared_loss(R)
        R = R.reshape(len(R) if self.per_sample else 1, -1)
        self.recent.append(R.detach().square().mean(1).sqrt().max())
        if len(self.recent) == STEPS_PER_CEILING:
            self.ceiling = (CEILING * torch.stack(self.recent).median()).clamp_max(self.ceiling)
            self.recent.clear()
        warm_up = min(max(WARM_UP_SHARE[self.network.design.block] * self.steps, SHORTEST_WARM_UP), self.steps / 2)
        return l1_loss(R) if step < warm_up else l1_over_l2_loss(R, self.ceiling)


@dataclass
class ChalapathyObjective:
    """Eq. 3: |X - AE(X) - C|_F^2 + decay |weights|_F^2 + weight |C|_1. Each step first solves for its batch's C."""

    network: Autoencoder
    batches: Iterator[Tensor]
    weight: float
    decay: float  # divided by the number of values in the data

    FIXED = ("network",)

    def __call__(self, step: int) -> Tensor:
        frames = next(self.batches)
        R = residual(frames, run(self.network, frames))
        C = shrink(R.detach(), self.weight, by_sample=False)
        matrices = (matrix for matrix in self.network.parameters() if matrix.ndim == 2 and self.decay)
        penalty = sum(matrix.square().sum() for matrix in matrices)
        return squared_loss(R - C) + self.weight * l1_loss(C) + self.decay * penalty


def zhou_step(frames: Tensor, reconstruction: Tensor, weight: float, by_sample: bool) -> Tensor:
    """X - S, for S = shrink(X - AE(L)). Where X is missing, it is the reconstruction."""
    R = residual(frames, reconstruction)
    return reconstruction + R - shrink(R, weight, by_sample)


class ZhouObjective:
    """Eq. 4, as its authors alternate it: train the network on L = X - S, then shrink X - AE(L) into S.

    Each sample keeps its L, and both steps are taken whenever it is in a batch.
    """

    FIXED = ("network", "X")

    def __init__(
        self, network: Autoencoder, samples: Tensor, order: Iterator[Tensor], weight: float, by_sample: bool
    ) -> None:
        self.network, self.order, self.weight, self.by_sample = network, order, weight, by_sample
        self.X, self.L = samples, samples.clone()

    def __call__(self, step: int) -> Tensor:
        chosen = next(self.order)
        L = self.L[chosen]
        reconstruction = run(self.network, L)
        self.L[chosen] = zhou_step(self.X[chosen], reconstruction.detach(), self.weight, self.by_sample)
        return squared_loss(residual(L, reconstruction))


def solve_frozen(network: Autoencoder, frames: Tensor, weight: float, by_sample: bool, rounds: int) -> Tensor:
    """AE(L) for new data, by the same alternation with the network held still."""
    frames = network.within_bounds(frames)
    reconstruction = network(frames)
    for _ in range(rounds - 1):
        reconstruction = network(zhou_step(frames, reconstruction, weight, by_sample))
    return reconstruction
