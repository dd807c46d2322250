"""A cheap first opinion on every value, so that the network runs only where there is doubt."""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor, maximum, minimum
from torch.nn.functional import pad

from unspeck.learning.canvas import Canvas
from unspeck.learning.law import CorruptionLaw, Evidence

DOUBT = 0.01  # below this chance of corruption the screen has the last word
BLOBBY = 15.0  # the clustering above which corruption may come in blobs that fool a 5 x 5 median
CLIFF = 0.2  # the share of its height that a hit keeps one pixel away
CHUNK = 2**17  # pixels at a time, to stay in the cache


def local_median(flat: Tensor, stride: int, spacing: int) -> Tensor:
    """The median of row medians over 5 x 5 pixels. A missing value gives way to the one opposite."""
    length = flat.shape[-1]
    for step in (spacing, spacing * stride):
        line = pad(flat, (2 * step, 2 * step), value=torch.nan)
        tops, bottoms = (
            [filled[..., start * step :][..., :length] for start in range(5)]
            for filled in (line.nan_to_num(end, end, end) for end in (torch.inf, -torch.inf))
        )
        # The least and the greatest of the outer four cannot be the median.
        second = maximum(minimum(tops[0], tops[4]), minimum(tops[1], tops[3]))
        third = minimum(maximum(bottoms[0], bottoms[4]), maximum(bottoms[1], bottoms[3]))
        flat = tops[2].clamp(minimum(second, third), maximum(second, third))
    return flat


@dataclass
class Outline:
    """Values, (channels, n), beside a robust local level and deviation."""

    values: Tensor
    level: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, values: Tensor, stride: int, spacing: int = 1) -> "Outline":
        level = local_median(values, stride, spacing)
        deviation = local_median((values - level).abs_(), stride, spacing)
        return cls(values, level.nan_to_num_(0, 0, 0), deviation.nan_to_num_(0, 0, 0).mul_(1.6).add_(0.5))

    def __getitem__(self, positions: Tensor | slice) -> "Outline":
        return Outline(self.values[:, positions], self.level[:, positions], self.deviation[:, positions])

    def judge(self, law: CorruptionLaw) -> Evidence:
        """The chance of corruption if clean values were Student's t, with 5 degrees, about the level."""
        values, present = self.values.nan_to_num(), ~self.values.isnan()
        match = law.match(slice(None), values, self.level)
        tail = ((values - self.level) / self.deviation).square_().div_(5).add_(1).pow_(3)
        clean = 0.38 * (1 - law.rate(slice(None))) / (self.deviation * tail)
        saturated = ((values == law.limits[:, :1]) | (values == law.limits[:, 1:])) & (values == self.level)
        corrupt = match.mass
        chance = corrupt / (corrupt + clean + saturated) * present
        return Evidence(match, chance, present, self.level, self.deviation, torch.zeros_like(match.bins[:, 0]))


def stands_alone(outline: Outline, stride: int) -> Tensor:
    """Whether a value falls back to the level within one pixel, as a hit does and a focused spot does not."""
    length, height = outline.values.shape[1], (outline.values - outline.level).abs_()
    padded = pad(outline.values, (stride, stride), value=torch.nan)
    beside = [(padded[:, stride + step :][:, :length] - outline.level).abs_() for step in (-stride, -1, 1, stride)]
    return reduce(torch.logical_or, (near < CLIFF * height for near in beside))


def chances(outline: Outline, law: CorruptionLaw) -> Tensor:
    starts = range(0, outline.values.shape[1], CHUNK)
    return torch.cat([outline[start : start + CHUNK].judge(law).corrupt for start in starts], dim=1)


def screen(canvas: Canvas, law: CorruptionLaw, expect_blobs: bool = False) -> Tensor:
    """A rough chance of corruption for every value on the canvas."""
    score = chances(Outline.of(canvas.values, canvas.stride), law)
    if expect_blobs or law.clustering[-1] > BLOBBY:
        wide = Outline.of(canvas.values, canvas.stride, spacing=2)
        score.clamp_min_(chances(wide, law))
        # The inside of a blob is only put in doubt. It goes once its rim has gone.
        score = score.where(stands_alone(wide, canvas.stride), score.clamp_max(0.1))
    return score
