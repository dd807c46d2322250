"""Contrastive learning: warped views of like pictures should get like features.

The loss is that of Khosla et al. 2020, "Supervised contrastive learning", eq. 2.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from unspeck.learning.autoencoders import Layer
from unspeck.learning.devices import has_bfloat16
from unspeck.maths.graphs import UNKNOWN, neighbours

PARTNERS = 3
REFRESHES = (0.3, 0.5, 0.7)  # of training, at which neighbours are found anew


class Embedder(nn.Module):
    """Four convolutions and global pooling, from (n, channels, height, width) to features of length 1."""

    def __init__(self, channels: int, width: int, size: int) -> None:
        super().__init__()
        self.design = {"width": width, "size": size}
        sizes = [channels, width, 2 * width, 4 * width, 6 * width]
        self.layers = nn.ModuleList(Layer(sizes[at], sizes[at + 1], 3, 2 if at else 1, gain=2**0.5) for at in range(4))
        self.head = Layer(sizes[-1], size)

    def forward(self, x: Tensor) -> Tensor:
        x = x.contiguous(memory_format=torch.channels_last)
        for layer in self.layers:
            x = layer(x).relu_()
        return functional.normalize(self.head(x.mean((2, 3))).float())

    @torch.no_grad()
    def embed(self, pictures: Tensor) -> NDArray[np.float32]:
        return torch.cat([self(run) for run in pictures.split(128)]).cpu().numpy()


class Augmentation(NamedTuple):
    """The most by which a view differs from its picture."""

    rotation: float  # degrees
    zoom: float  # as a share, along each axis apart
    shift: float  # as a share of the size
    lighting: float  # the gain, and its change from the centre to the edge, as a share
    flip: bool


def warp(pictures: Tensor, most: Augmentation, black: Tensor, generator: torch.Generator) -> Tensor:
    """A random view of each picture. Lighting scales each value's distance from `black`."""
    dice = (2 * torch.rand(9, len(pictures), generator=generator) - 1).to(pictures.device)
    angle, (height, width) = dice[0] * math.radians(most.rotation), pictures.shape[2:]
    across, down = (1 + most.zoom) ** dice[1:3]
    across = across * dice[3].sign() if most.flip else across
    cosine, sine = angle.cos(), angle.sin() * (min(height, width) > 1)
    rows = [across * cosine, -sine * height / width, 2 * most.shift * dice[4]]
    rows += [sine * width / height, down * cosine, 2 * most.shift * dice[5]]
    grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(pictures.shape), align_corners=False)
    views = functional.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
    slopes = most.lighting * dice[6:, :, None, None]
    gain = (slopes[0] + slopes[1] * grid[..., 0] + slopes[2] * grid[..., 1]).exp()
    return black + (views - black) * gain[:, None]


def contrastive_loss(features: Tensor, groups: Tensor, temperature: float) -> Tensor:
    """How unlikely it is that a view picks out the others of its group. Every group has at least two."""
    others = ~torch.eye(len(features), dtype=torch.bool, device=features.device)
    logits = features @ features.T / temperature
    positives = (groups[:, None] == groups) & others
    totals = logits.masked_fill(~others, -torch.inf).logsumexp(1)
    return (totals - (logits * positives).sum(1) / positives.sum(1)).mean()


class ContrastiveObjective:
    """Each picture meets a partner: another of its class, or else itself or a mutual neighbour in the features."""

    def __init__(
        self,
        network: Embedder,
        pictures: Tensor,
        labels: NDArray[np.intp],
        view: Callable[[Tensor], Tensor],
        order: Iterator[Tensor],
        temperature: float,
        steps: int,
        rng: np.random.Generator,
    ) -> None:
        self.network, self.pictures, self.labels, self.view, self.order = network, pictures, labels, view, order
        self.temperature, self.rng, self.unknown = temperature, rng, labels == UNKNOWN
        self.refreshes = {round(share * steps) for share in REFRESHES if self.unknown.any()}
        everyone = np.arange(len(labels))
        self.groups = np.where(self.unknown, len(labels) + everyone, labels)
        self.by_group = np.argsort(self.groups)
        self.first, self.last = (
            self.groups[self.by_group].searchsorted(self.groups, side) for side in ("left", "right")
        )
        self.partners = everyone[:, None].repeat(PARTNERS + 1, axis=1)

    def find_partners(self) -> None:
        graph = neighbours(self.network.embed(self.pictures), np.full_like(self.labels, UNKNOWN), PARTNERS)
        near, everyone = graph.indices.reshape(len(self.labels), -1), self.partners[:, :1]
        mutual = (near[near] == everyone[..., None]).any(axis=2)
        self.partners = np.hstack([everyone, np.where(mutual, near, everyone)])

    def __call__(self, step: int) -> Tensor:
        if step in self.refreshes:
            self.find_partners()
        chosen = next(self.order).numpy()
        classmates = self.by_group[self.rng.integers(self.first[chosen], self.last[chosen])]
        near = self.partners[chosen, self.rng.integers(self.partners.shape[1], size=len(chosen))]
        views = self.view(self.pictures[np.concatenate([chosen, np.where(self.unknown[chosen], near, classmates)])])
        with torch.autocast(views.device.type, torch.bfloat16, enabled=has_bfloat16(views.device)):
            features = self.network(views)
        return contrastive_loss(
            features, torch.from_numpy(self.groups[chosen]).to(views.device).repeat(2), self.temperature
        )
