"""A cheap first opinion on every value, so that the network runs only where there is doubt."""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor, maximum, minimum
from torch.nn.functional import pad

from unspeck.learning.canvas import ADJACENT, Canvas
from unspeck.learning.law import SUSPICION, CorruptionLaw, Evidence
from unspeck.learning.shapes import drawn, even_lines, focused, looks_real, saturated

DOUBT = 0.01  # below this chance of corruption the screen has the last word
FAINTEST = 1.5  # deviations: a smaller hit is lost in the noise, and not worth the network's time
HALO_REACH = 3.0  # deviations
HALOED = 40  # deviations, from which a hit's neighbours are taken to share in it
CHUNK = 2**17  # pixels at a time, to stay in the cache


def median_of_five(line: Tensor, step: int) -> Tensor:
    """Of values `step` apart, so the result is 4 steps shorter. A missing value gives way to the one opposite."""
    length = line.shape[-1] - 4 * step
    tops, bottoms = (
        [filled[..., start * step :][..., :length] for start in range(5)]
        for filled in (line.nan_to_num(end, end, end) for end in (torch.inf, -torch.inf))
    )
    # The least and the greatest of the outer four cannot be the median.
    second = maximum(minimum(tops[0], tops[4]), minimum(tops[1], tops[3]))
    third = minimum(maximum(bottoms[0], bottoms[4]), maximum(bottoms[1], bottoms[3]))
    return tops[2].clamp(minimum(second, third), maximum(second, third))


def local_median(flat: Tensor, stride: int, spacing: int) -> Tensor:
    """The median of row medians over 5 x 5 pixels."""
    reach = 2 * spacing * (stride + 1)
    padded, medians = pad(flat, (reach, reach), value=torch.nan), torch.empty_like(flat)
    size = max(CHUNK // 2 // len(flat), 4 * reach) if flat.is_cpu else flat.shape[1]
    for start in range(0, flat.shape[1], size):
        rows = median_of_five(padded[:, start : start + size + 2 * reach], spacing)
        medians[:, start : start + size] = median_of_five(rows, spacing * stride)
    return medians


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

    def above(self, deviations: float) -> Tensor:
        return self.values > self.level + deviations * self.deviation

    def judge(self, law: CorruptionLaw) -> Evidence:
        """The chance of corruption if clean values were Student's t, with 5 degrees, about the level."""
        values, present = self.values.nan_to_num(), ~self.values.isnan()
        match = law.match(slice(None), values, self.level)
        squared = ((values - self.level) / self.deviation).square_()
        match.masses[:, 2] *= squared > FAINTEST**2
        tail = squared.div_(5).add_(1).pow_(3)
        clean = 0.38 * (1 - law.rate(slice(None))) / (self.deviation * tail)
        saturated = ((values == law.limits[:, :1]) | (values == law.limits[:, 1:])) & (values == self.level)
        corrupt = match.mass
        chance = corrupt / (corrupt + clean + saturated) * present
        return Evidence(match, chance, present, self.level, self.deviation)


def chances(outline: Outline, law: CorruptionLaw) -> Tensor:
    starts = range(0, outline.values.shape[1], CHUNK)
    return torch.cat([outline[start : start + CHUNK].judge(law).corrupt for start in starts], dim=1)


def show_guides(canvas: Canvas, guides: list[Tensor], law: CorruptionLaw) -> None:
    """Lay the guides on the canvas, with NaN for their own suspects."""
    planes = [canvas.lay(guide, torch.nan) for guide in guides]
    for values in planes:
        chance = chances(Outline.of(values, canvas.stride), law)
        values.masked_fill_(law.suspects(slice(None), values, chance), torch.nan)
    if planes:
        canvas.guides = torch.stack(planes)


def screen(canvas: Canvas, law: CorruptionLaw, blobs: bool) -> Tensor:
    """A rough chance of corruption for every value. `blobs` adds a wider look, for what fools a 5 x 5 median."""
    narrow = outline = Outline.of(canvas.values, canvas.stride)
    score = chances(outline, law)
    if blobs:
        outline = Outline.of(canvas.values, canvas.stride, spacing=2)
        score.clamp_min_(chances(outline, law))
    if law.haloed:
        # In plain sight, the pixels of one faint hit would vouch for each other.
        canvas.hidden = narrow.above(HALO_REACH) | ((score > SUSPICION) & outline.above(0))
    canvas.spared.zero_()
    for channel, row in enumerate(score):
        allow_for_shapes(canvas, law, channel, row, outline, blobs)
    if law.haloed:
        towering = outline.above(HALOED) & (score > SUSPICION)
        halos = reduce(torch.logical_or, (towering.roll(offset, 1) for offset in canvas.offsets[0, :ADJACENT].tolist()))
        canvas.doubted = halos & ~canvas.spared & ~canvas.values.isnan()
        canvas.hidden = (canvas.hidden | canvas.doubted) & ~canvas.spared
        score = score.maximum(canvas.doubted * 0.9)
    return score


def allow_for_shapes(
    canvas: Canvas, law: CorruptionLaw, channel: int, score: Tensor, outline: Outline, blobs: bool
) -> None:
    """Lower one channel's `score` where outliers look real, and mark the plainest of them as spared."""
    values, level, deviation = canvas.values[channel], outline.level[channel], outline.deviation[channel]
    outlying, doubtful = score > SUSPICION, (score > DOUBT).nonzero()[:, 0]
    doubtful = doubtful[~torch.isin(values[doubtful], law.common_levels(channel))]
    spared = [drawn(canvas, law, channel, outlying), doubtful[focused(canvas, values, doubtful, level, deviation)]]
    if blobs:
        outliers = doubtful[outlying[doubtful] & ~torch.isin(values[doubtful], law.limits[channel])]
        spared.append(outliers[even_lines(canvas, values, outliers, level, deviation)])
    # In doubt, but below every bar of suspicion.
    score[looks_real(canvas, law, channel, outlying, level, deviation, blobs)] = 1.5 * DOUBT
    score.masked_fill_(saturated(canvas, law, channel), 1.5 * DOUBT)
    score[torch.cat(spared)] = 0
    canvas.spared[channel, torch.cat(spared)] = True
