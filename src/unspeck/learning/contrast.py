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
from unspeck.maths.graphs import UNKNOWN, neighbours, unit_rows

PARTNERS = 2
MIRROR_RANK = 0.06  # objects, faces and photographs gave 0.03 or less, and digits 0.13
LARGEST_SEARCH = 2**14  # a larger collection is dealt into parts, so that the search does not grow as its square


class Embedder(nn.Module):
    """Four convolutions, pooled in quadrants, from (n, channels, height, width) to features of length 1."""

    def __init__(self, channels: int, width: int, size: int) -> None:
        super().__init__()
        self.design = {"width": width, "size": size}
        sizes = [channels, width, 2 * width, 4 * width, 6 * width]
        self.layers = nn.Sequential()
        for at in range(4):
            convolution = Layer(sizes[at], sizes[at + 1], 3, 2 if at else 1, gain=2**0.5, bias=False)
            self.layers.extend(nn.Sequential(convolution, nn.BatchNorm2d(sizes[at + 1]), nn.ReLU(inplace=True)))
        self.head = Layer(4 * sizes[-1], size)

    def forward(self, x: Tensor) -> Tensor:
        x = self.layers(x.contiguous(memory_format=torch.channels_last))
        return functional.normalize(self.head(functional.adaptive_avg_pool2d(x, 2).flatten(1)).float())

    @torch.no_grad()
    def embed(self, pictures: Tensor, flip: bool) -> NDArray[np.float32]:
        """With `flip`, a picture and its mirror image get the very same features."""
        self.eval()
        runs = [self(run) + (self(run.flip(3)) if flip else 0) for run in pictures.split(128)]
        return functional.normalize(torch.cat(runs)).cpu().numpy()


class Augmentation(NamedTuple):
    """The most by which a view differs from its picture."""

    rotation: float  # degrees
    zoom: float  # as a share, along each axis apart
    shift: float  # as a share of the size
    flip: bool


def warp(pictures: Tensor, most: Augmentation, generator: torch.Generator) -> Tensor:
    """A random view of each picture."""
    dice = (2 * torch.rand(6, len(pictures), generator=generator) - 1).to(pictures.device)
    angle, (height, width) = dice[0] * math.radians(most.rotation), pictures.shape[2:]
    across, down = (1 + most.zoom) ** dice[1:3]
    across = across * dice[3].sign() if most.flip else across
    cosine, sine = angle.cos(), angle.sin() * (min(height, width) > 1)
    rows = [across * cosine, -sine * height / width, 2 * most.shift * dice[4]]
    rows += [sine * width / height, down * cosine, 2 * most.shift * dice[5]]
    grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(pictures.shape), align_corners=False)
    return functional.grid_sample(pictures, grid, padding_mode="border", align_corners=False)


def directions(pictures: Tensor, centre: Tensor) -> NDArray:
    return unit_rows((pictures - centre).flatten(1).cpu().numpy())


def resemble_mirror_images(pictures: Tensor) -> bool:
    """Whether few others lie nearer to the usual picture than its own mirror image, so that flips lose little."""
    own, mirrored = (directions(each, pictures.mean(0)) for each in (pictures, pictures.flip(3)))
    nearer = own @ own.T > (own * mirrored).sum(axis=1, keepdims=True)
    return bool(pictures.shape[2] > 1 and np.median(nearer.mean(axis=1)) < MIRROR_RANK)


def contrastive_loss(features: Tensor, groups: Tensor, temperature: float) -> Tensor:
    """How unlikely it is that a view picks out the others of its group. Every group has at least two."""
    others = ~torch.eye(len(features), dtype=torch.bool, device=features.device)
    logits = features @ features.T / temperature
    positives = (groups[:, None] == groups) & others
    totals = logits.masked_fill(~others, -torch.inf).logsumexp(1)
    return (totals - (logits * positives).sum(1) / positives.sum(1)).mean()


def mutual_neighbours(pictures: Tensor) -> NDArray[np.intp]:
    """Each picture's row holds itself, and then its nearest others, or itself again where one does not return that."""
    everyone, parts = np.arange(len(pictures)), math.ceil(len(pictures) / LARGEST_SEARCH)
    points = directions(pictures, pictures.mean(0))
    near = neighbours(points, everyone % parts, PARTNERS).indices.reshape(len(pictures), -1)
    mutual = (near[near] == everyone[:, None, None]).any(axis=2)
    return np.column_stack([everyone, np.where(mutual, near, everyone[:, None])])


class ContrastiveObjective:
    """Each picture meets a partner: another of its class, or else itself or a mutual neighbour."""

    def __init__(
        self,
        network: Embedder,
        pictures: Tensor,
        labels: NDArray[np.intp],
        view: Callable[[Tensor], Tensor],
        order: Iterator[Tensor],
        temperature: float,
        rng: np.random.Generator,
    ) -> None:
        self.network, self.pictures, self.view, self.order = network, pictures, view, order
        self.temperature, self.rng, self.unknown = temperature, rng, labels == UNKNOWN
        everyone = np.arange(len(labels))
        self.groups = np.where(self.unknown, len(labels) + everyone, labels)
        self.by_group = np.argsort(self.groups)
        ordered = self.groups[self.by_group]
        self.first, self.last = ordered.searchsorted(self.groups, "left"), ordered.searchsorted(self.groups, "right")
        self.partners = mutual_neighbours(pictures) if self.unknown.any() else everyone[:, None]

    def __call__(self, step: int) -> Tensor:
        chosen = next(self.order).numpy()
        classmates = self.by_group[self.rng.integers(self.first[chosen], self.last[chosen])]
        near = self.partners[chosen, self.rng.integers(self.partners.shape[1], size=len(chosen))]
        views = self.view(self.pictures[np.concatenate([chosen, np.where(self.unknown[chosen], near, classmates)])])
        with torch.autocast(views.device.type, torch.bfloat16, enabled=has_bfloat16(views.device)):
            features = self.network(views)
        return contrastive_loss(
            features, torch.from_numpy(self.groups[chosen]).to(views.device).repeat(2), self.temperature
        )
