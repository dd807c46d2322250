"""The deep autoencoder of Ding, Shao and Fu 2016, section 3.3, and what is minimised on it."""

from collections.abc import Callable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor, nn

from unspeck.learning.autoencoders import Layer
from unspeck.learning.devices import has_bfloat16
from unspeck.learning.patches import Samples
from unspeck.learning.ranks import shared_out

LBFGS_HISTORY = 10


class Stack(nn.Module):
    """Dense layers of these `sizes`, from the input to the code, and their mirror image back.

    Layers are tanh with a linear output. If `literal`, all are sigmoid, the output too.
    """

    def __init__(self, sizes: list[int], literal: bool) -> None:
        super().__init__()
        self.sizes, self.literal, self.depth = sizes, literal, len(sizes) - 1
        self.layers = nn.ModuleList(Layer(*pair) for pair in pairwise(sizes + sizes[-2::-1]))

    @torch.no_grad()
    def initialise(self, directions: Tensor, generator: torch.Generator) -> None:
        """Start as PCA on these rows of principal directions, since from random weights it ends far worse."""
        weights = [layer.get_parameter("weight") for layer in self.layers]
        for weight in weights:
            weight.normal_(generator=generator).mul_((4 if self.literal else 0.01) / weight.shape[1] ** 0.5)
        if not self.literal:
            for number, (down, up) in enumerate(zip(weights[: self.depth], reversed(weights), strict=False)):
                start = (torch.eye(*down.shape) if number else directions)[: len(down)]
                down[: len(start)], up[:, : len(start)] = start, start.T

    def forward(self, x: Tensor, count: int | None = None) -> list[Tensor]:
        """The output f_l(x) of every layer. Only the first `count` rows go through the decoder."""
        outputs = []
        for number, layer in enumerate(self.layers, 1):
            x = layer(x[:count] if number > self.depth else x)
            x = x.sigmoid() if self.literal else x.tanh() if number < len(self.layers) else x
            outputs.append(x)
        return outputs

    def encode(self, x: Tensor) -> Tensor:
        return self(x, 0)[self.depth - 1]


class Batch(NamedTuple):
    """Rows of `X`, of which the first have `targets`, and weighted edges between them."""

    X: Tensor
    targets: Tensor
    starts: Tensor
    ends: Tensor
    similarities: Tensor


def cut_batch(X: Tensor, targets: Tensor, S: csr_array, chosen: Tensor | None = None) -> Batch:
    """Everything, or the `chosen` samples followed by their neighbours."""
    edges = (S if chosen is None else S[chosen.numpy()]).tocoo()
    starts, ends = (torch.from_numpy(index.astype(np.int64)).to(X.device, non_blocking=True) for index in edges.coords)
    similarities = torch.from_numpy(edges.data).to(X.dtype).to(X.device, non_blocking=True)
    if chosen is None:
        return Batch(X, targets, starts, ends, similarities)
    chosen = chosen.to(X.device, non_blocking=True)
    places = len(chosen) + torch.arange(len(ends), device=X.device)
    return Batch(torch.cat([X[chosen], X[ends]]), targets[chosen], starts, places, similarities)


def encoder_loss(network: Stack, batch: Batch, graph_weight: float, decay: float) -> Tensor:
    """Eq. 7 with the dictionary fixed, over the number of samples, plus `decay` |W_1|_F^2."""
    outputs = network(batch.X, len(batch.targets))
    loss = (outputs[-1] - batch.targets).square().sum()
    for h in outputs[: network.depth if graph_weight else 0]:
        gaps = h.index_select(0, batch.starts) - h.index_select(0, batch.ends)
        loss = loss + graph_weight * gaps.square().sum(1) @ batch.similarities
    return loss / len(batch.targets) + decay * network.get_parameter("layers.0.weight").square().sum()


class MaskingObjective:
    """The denoising autoencoder's: rebuild each row from a copy in which a share `rate` is set to the centre."""

    FIXED = ("network", "bfloat16")

    def __init__(self, network: Stack, rows: Tensor, batch_size: int, rate: float, generator: torch.Generator) -> None:
        self.network, self.rate, self.generator = network, rate, generator
        self.batches = Samples(rows, batch_size, generator)
        self.bfloat16 = rows.is_cuda and has_bfloat16(rows.device)

    def __call__(self, step: int) -> Tensor:
        X = next(self.batches)
        masked = X * (torch.rand(X.shape, generator=self.generator, device=X.device) >= self.rate) / (1 - self.rate)
        with torch.autocast(X.device.type, torch.bfloat16, enabled=self.bfloat16):
            rebuilt = shared_out(lambda part: self.network(masked[part])[-1].float(), len(X))
        return (rebuilt - X).square().sum() / len(X)


def minimise(network: nn.Module, loss: Callable[[], Tensor], steps: int) -> None:
    """Eq. 10: L-BFGS on the whole data."""
    optimiser = torch.optim.LBFGS(
        network.parameters(), max_iter=steps, history_size=LBFGS_HISTORY, line_search_fn="strong_wolfe"
    )

    def closure() -> Tensor:
        optimiser.zero_grad()
        value = loss()
        value.backward()
        return value

    optimiser.step(closure)
    optimiser.zero_grad()
