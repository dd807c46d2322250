"""Contrastive learning: warped views of like pictures should get like features.

The loss is that of Khosla et al. 2020, "Supervised contrastive learning", eq. 2.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from unspeck.learning.autoencoders import Layer
from unspeck.learning.devices import generator_on, has_bfloat16
from unspeck.learning.flow import spans
from unspeck.learning.patches import Shuffled
from unspeck.learning.ranks import BatchNorm, shared_out
from unspeck.maths.graphs import UNKNOWN, neighbours, unit_rows
from unspeck.maths.readout import readout

PARTNERS = 2
MIRROR_RANK = 0.06  # objects, faces and photographs gave 0.03 or less, and digits 0.13
LARGEST_SEARCH = 2**14  # a larger collection is dealt into parts, so that the search does not grow as its square


def quadrants(x: Tensor) -> Tensor:
    return functional.adaptive_avg_pool2d(x, 2).flatten(1)


class Embedder(nn.Module):
    """Four convolutions, pooled in quadrants, from (n, channels, height, width) to features of length 1.

    The loss sees a head on the last layer, which drops whatever the training pictures could be told apart without.
    So the features are read from all the layers, if `layered`. That design also shrinks the pictures a layer sooner.
    """

    centre: Tensor
    directions: Tensor

    def __init__(self, channels: int, width: int, size: int, layered: bool = True) -> None:
        super().__init__()
        self.design = {"width": width, "size": size, "layered": layered}
        sizes = [channels, width, 2 * width, 4 * width, 6 * width]
        self.layers = nn.Sequential()
        for at, kernel in enumerate([*([(5, 2), (3, 1)] if layered else [(3, 1), (3, 2)]), (3, 2), (3, 2)]):
            convolution = Layer(sizes[at], sizes[at + 1], *kernel, gain=2**0.5, bias=False)
            self.layers.extend(nn.Sequential(convolution, BatchNorm(sizes[at + 1]), nn.ReLU(inplace=True)))
        self.head = Layer(4 * sizes[-1], size)
        if layered:
            self.register_buffer("centre", torch.zeros(4 * sum(sizes[1:])))
            self.register_buffer("directions", torch.zeros(len(self.centre), size))

    def forward(self, x: Tensor) -> Tensor:
        x = self.layers(x.contiguous(memory_format=torch.channels_last))
        return functional.normalize(self.head(quadrants(x)).float())

    def pooled_layers(self, x: Tensor) -> Tensor:
        x, pooled = x.contiguous(memory_format=torch.channels_last), []
        for layer in self.layers:
            x = layer(x)
            if isinstance(layer, nn.ReLU):
                pooled.append(quadrants(x))
        return torch.cat(pooled, 1)

    @torch.no_grad()
    def fit_readout(self, pictures: Tensor, labels: NDArray[np.intp], flip: bool) -> None:
        self.eval()
        H = torch.cat([both_ways(self.pooled_layers, run, flip) for run in pictures.split(128)])
        if flip:  # left and right then differ only by chance, so each takes their mean
            H = H.view(len(H), -1, 2).mean(2).repeat_interleave(2, 1)
        self.centre.copy_(H.mean(0))
        rows = (H - self.centre).double().cpu().numpy()
        self.directions.copy_(torch.from_numpy(readout(rows, labels, self.design["size"])))

    def read(self, x: Tensor) -> Tensor:
        return (self.pooled_layers(x) - self.centre) @ self.directions if self.design["layered"] else self(x)

    @torch.no_grad()
    def embed(self, pictures: Tensor, flip: bool) -> NDArray[np.float32]:
        """With `flip`, a picture and its mirror image get the very same features."""
        self.eval()
        features = pictures.new_empty(pictures.shape[0], self.design["size"])
        for run in spans(pictures.shape[0], 128):
            features[run] = both_ways(self.read, pictures[run], flip)
        return functional.normalize(features).cpu().numpy()


def both_ways(function: Callable[[Tensor], Tensor], pictures: Tensor, flip: bool) -> Tensor:
    return (function(pictures) + function(pictures.flip(3))) / 2 if flip else function(pictures)


class Augmentation(NamedTuple):
    """The most by which a view differs from its picture."""

    rotation: float  # degrees
    zoom: float  # as a share, along each axis apart
    shift: float  # as a share of the size
    flip: bool
    shear: float = 0  # how far one side rises above the other, as a share of the height
    erase: float = 0  # the side of a blanked patch, as a share of the size


def warp(pictures: Tensor, most: Augmentation, generator: torch.Generator) -> Tensor:
    """A random view of each picture."""
    dice = 2 * torch.rand(9, len(pictures), generator=generator, device=pictures.device) - 1
    angle, (height, width) = dice[0] * math.radians(most.rotation), pictures.shape[2:]
    across, down = (1 + most.zoom) ** dice[1:3]
    across = across * dice[3].sign() if most.flip else across
    cosine, sine = angle.cos(), angle.sin() * (min(height, width) > 1)
    rows = [across * cosine, -sine * height / width, 2 * most.shift * dice[4]]
    rows += [sine * width / height + most.shear * dice[6], down * cosine, 2 * most.shift * dice[5]]
    grid = functional.affine_grid(torch.stack(rows, 1).view(-1, 2, 3), list(pictures.shape), align_corners=False)
    views = functional.grid_sample(pictures, grid, padding_mode="border", align_corners=False)
    return views * ((grid - dice[7:].T[:, None, None]).abs().amax(3) >= most.erase)[:, None]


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


class Pairs(Shuffled):
    """Batches of pictures and then their partners: another of the class, or else itself or a mutual neighbour."""

    FIXED = ("device", "unknown", "groups", "by_group", "first", "last", "partners")

    def __init__(self, pictures: Tensor, labels: NDArray[np.intp], size: int, generator: torch.Generator) -> None:
        super().__init__(len(pictures), size, generator)
        self.device, self.rng = pictures.device, np.random.default_rng(generator.initial_seed())
        everyone, self.unknown = np.arange(len(labels)), labels == UNKNOWN
        self.groups = np.where(self.unknown, len(labels) + everyone, labels)
        self.by_group = np.argsort(self.groups)
        ordered = self.groups[self.by_group]
        self.first, self.last = ordered.searchsorted(self.groups, "left"), ordered.searchsorted(self.groups, "right")
        self.partners = mutual_neighbours(pictures) if self.unknown.any() else everyone[:, None]

    def new_pass(self) -> Tensor:
        batches = [np.concatenate([chosen, self.partners_of(chosen)]) for chosen in super().new_pass().numpy()]
        return torch.from_numpy(np.stack(batches)).to(self.device, non_blocking=True)

    def partners_of(self, chosen: NDArray[np.intp]) -> NDArray[np.intp]:
        classmates = self.by_group[self.rng.integers(self.first[chosen], self.last[chosen])]
        near = self.partners[chosen, self.rng.integers(self.partners.shape[1], size=len(chosen))]
        return np.where(self.unknown[chosen], near, classmates)


class ContrastiveObjective:
    """The loss on a view of each picture in the next batch of `pairs`."""

    FIXED = ("network", "pictures", "groups", "bfloat16")

    def __init__(
        self, network: Embedder, pictures: Tensor, pairs: Pairs, augmentation: Augmentation, temperature: float
    ) -> None:
        self.network, self.pictures, self.pairs = network, pictures, pairs
        self.augmentation, self.temperature = augmentation, temperature
        self.groups = torch.from_numpy(pairs.groups).to(pictures.device)
        self.generator, self.bfloat16 = generator_on(pictures.device, pairs.generator), has_bfloat16(pictures.device)

    def __call__(self, step: int) -> Tensor:
        chosen = next(self.pairs)
        views = warp(self.pictures[chosen], self.augmentation, self.generator)
        with torch.autocast(views.device.type, torch.bfloat16, enabled=self.bfloat16):
            features = shared_out(lambda part: self.network(views[part]), len(views))
        return contrastive_loss(features, self.groups[chosen[: self.pairs.size]].repeat(2), self.temperature)
