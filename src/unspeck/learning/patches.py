"""Which samples an autoencoder's training step sees."""

from collections.abc import Iterator

import torch
from torch import Tensor

PATCH = 32


def shuffled(count: int, batch_size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Endless batches of indices. Each comes up once in a pass, bar the few that do not fill a batch."""
    while True:
        order = torch.randperm(count, generator=generator)
        yield from order.split(batch_size)[: max(count // batch_size, 1)]


def patches(crops: Tensor, batch_size: int, generator: torch.Generator) -> Iterator[Tensor]:
    """Endless batches of small windows, each from a random place in one of the (n, height, width, channels) crops."""
    height, width = (min(PATCH, length) for length in crops.shape[1:3])
    windows = crops.unfold(1, height, 1).unfold(2, width, 1).movedim(3, -1)
    # A pass cuts about as many windows from a crop as would cover it.
    cuts = crops.shape[1] * crops.shape[2] // (height * width)
    for chosen in shuffled(len(crops) * cuts, batch_size, generator):
        tops, lefts = (torch.randint(places, chosen.shape, generator=generator) for places in windows.shape[1:3])
        yield windows[chosen // cuts, tops, lefts]


def batches(crops: Tensor, batch_size: int, pictorial: bool, generator: torch.Generator) -> Iterator[Tensor]:
    """Windows for the convolutional network, and whole samples for the others."""
    if pictorial:
        return patches(crops, batch_size, generator)
    return (crops[chosen] for chosen in shuffled(len(crops), batch_size, generator))
