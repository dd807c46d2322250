"""Which pixels a training step sees."""

from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor

from unspeck.learning.canvas import VIEWS, Canvas

NEAREST = 12
LEAST_CHANCE = 0.1


class Batch(NamedTuple):
    positions: Tensor
    views: Tensor
    chances: Tensor  # of having been drawn, which a loss divides out


def chances_by_contrast(canvas: Canvas, pixels: Tensor) -> Tensor:
    """Each pixel's chance of being drawn in a pass. Flat background teaches little, so it is drawn seldom.

    Only the neighbours count: choosing by a pixel's own value would bias all that is learnt from it.
    """
    shown, offsets = canvas.values.masked_fill(canvas.suspects, torch.nan), canvas.offsets[0, :NEAREST].tolist()
    highs, lows = shown.nan_to_num(-torch.inf), shown.nan_to_num(torch.inf)
    high = reduce(torch.maximum, (highs.roll(offset, 1) for offset in offsets))
    low = reduce(torch.minimum, (lows.roll(offset, 1) for offset in offsets))
    interest = (high - low).clamp_min_(0).mean(0)[pixels].add_(4).sqrt_()
    return (interest / interest[:100_000].quantile(0.9)).clamp_(LEAST_CHANCE, 1)


class Batches:
    """Shuffled passes over a canvas. No pixel comes twice in a batch, so verdicts can be written back in one go."""

    def __init__(self, canvas: Canvas, unfit: Tensor, size: int, generator: torch.Generator) -> None:
        self.generator = generator
        present = ~canvas.values.isnan().all(0)
        pixels = (present & ~unfit if (present & ~unfit).any() else present).nonzero()[:, 0]
        self.pixels = pixels[self._shuffle(len(pixels), pixels.device)]
        self.size = min(size, len(pixels))
        self.chances = canvas.values.new_ones(len(pixels))
        self.pending: list[tuple[Tensor, ...]] = []

    def favour_contrast(self, canvas: Canvas) -> None:
        self.chances, self.pending = chances_by_contrast(canvas, self.pixels), []

    def __next__(self) -> Batch:
        if not self.pending:
            device = self.pixels.device
            drawn = (torch.rand(len(self.pixels), generator=self.generator).to(device) < self.chances).nonzero()[:, 0]
            drawn = drawn[self._shuffle(len(drawn), device)]
            views = torch.randint(len(VIEWS), drawn.shape, generator=self.generator).to(device)
            columns = (
                column.chunk(max(1, len(drawn) // self.size))
                for column in (self.pixels[drawn], views, self.chances[drawn])
            )
            self.pending = list(zip(*columns, strict=True))
        return Batch(*self.pending.pop())

    def _shuffle(self, count: int, device: torch.device) -> Tensor:
        return torch.randperm(count, generator=self.generator).to(device)
