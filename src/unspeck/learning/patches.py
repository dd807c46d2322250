"""Which samples an autoencoder's training step sees. Indices are drawn on the generator's device."""

from collections.abc import Iterator

import torch
from torch import Tensor

PATCH = 32


class Shuffled(Iterator[Tensor]):
    """Endless batches of indices. Each comes up once in a pass, bar the few that do not fill a batch."""

    def __init__(self, count: int, batch_size: int, generator: torch.Generator) -> None:
        self.count, self.size, self.generator = count, min(batch_size, count), generator
        self.pending = torch.empty(0)

    def __next__(self) -> Tensor:
        if not len(self.pending):
            self.pending = self.new_pass()
        batch, self.pending = self.pending[0], self.pending[1:]
        return batch

    def new_pass(self) -> Tensor:
        order = torch.randperm(self.count, generator=self.generator, device=self.generator.device)
        return order[: self.count - self.count % self.size].view(-1, self.size)


class Samples(Iterator[Tensor]):
    """Endless batches of whole samples."""

    FIXED = ("samples",)

    def __init__(self, samples: Tensor, batch_size: int, generator: torch.Generator) -> None:
        self.samples, self.order = samples, Shuffled(len(samples), batch_size, generator)

    def __next__(self) -> Tensor:
        return self.samples[next(self.order)]


class Patches(Iterator[Tensor]):
    """Endless batches of small windows, each from a random place in one of the (n, height, width, channels) crops."""

    FIXED = ("windows",)

    def __init__(self, crops: Tensor, batch_size: int, generator: torch.Generator) -> None:
        height, width = (min(PATCH, length) for length in crops.shape[1:3])
        self.windows = crops.unfold(1, height, 1).unfold(2, width, 1).movedim(3, -1)
        # A pass cuts about as many windows from a crop as would cover it.
        self.cuts = crops.shape[1] * crops.shape[2] // (height * width)
        self.order = Shuffled(len(crops) * self.cuts, batch_size, generator)

    def __next__(self) -> Tensor:
        chosen = next(self.order)
        tops, lefts = (
            torch.randint(places, chosen.shape, generator=self.order.generator, device=chosen.device)
            for places in self.windows.shape[1:3]
        )
        return self.windows[chosen // self.cuts, tops, lefts]
