"""A cheap first opinion on every value, so that the network runs only where there is doubt."""

from dataclasses import dataclass

import torch
from torch import Tensor, maximum, minimum
from torch.nn.functional import pad

from unspeck.learning.canvas import Canvas
from unspeck.learning.flow import spans
from unspeck.learning.kernels import among, flags, gather, kept, where
from unspeck.learning.law import SUSPICION, CorruptionLaw, Evidence
from unspeck.learning.shapes import drawn, even_lines, focused, looks_real, saturated

DOUBT = 0.01  # below this chance of corruption the screen has the last word
FAINTEST = 1.5  # deviations: a smaller hit is lost in the noise, and not worth the network's time
HALO_REACH = 3.0  # deviations
HALOED = 40  # deviations, from which a hit's neighbours are taken to share in it
CHUNK = 2**18  # values at a time: fewer stay in the cache, but make threads queue for the interpreter
ALL = slice(None)


def median_of_five(line: Tensor, step: int) -> Tensor:
    """Of values `step` apart, so the result is 4 steps shorter. A missing value gives way to the one opposite."""
    length = line.shape[-1] - 4 * step
    tops, bottoms = (
        [filled[..., start * step :][..., :length] for start in range(5)]
        for filled in (line.nan_to_num(end, end, end) for end in (torch.inf, -torch.inf))
    )
    # The least and the greatest of the outer four cannot be the median.
    second = minimum(tops[0], tops[4]).clamp_min_(minimum(tops[1], tops[3]))
    third = maximum(bottoms[0], bottoms[4]).clamp_max_(maximum(bottoms[1], bottoms[3]))
    return maximum(second, third).clamp_max_(tops[2]).clamp_min_(second.clamp_max_(third))


def local_median(flat: Tensor, stride: int, spacing: int) -> Tensor:
    """The median of row medians over 5 x 5 pixels."""
    reach = 2 * spacing * (stride + 1)
    padded, medians = pad(flat, (reach, reach), value=torch.nan), torch.empty_like(flat)
    size = max(CHUNK // len(flat), 4 * reach) if flat.is_cpu else flat.shape[1]
    for part in spans(flat.shape[1], size):
        rows = median_of_five(padded[:, part.start : part.stop + 2 * reach], spacing)
        medians[:, part] = median_of_five(rows, spacing * stride)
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
        return flags(torch.gt, self.values, self.level.add(self.deviation, alpha=deviations)).bool()

    def chance(self, law: CorruptionLaw, replaced: Tensor, hit: Tensor, at_limit: Tensor) -> Tensor:
        """The chance of corruption if clean values were Student's t, with 5 degrees, about the level.

        `replaced` and `hit` are the law's masses. Faint hits are cleared from `hit`.
        """
        squared = (self.values - self.level).div_(self.deviation).square_()
        corrupt = hit.mul_(flags(torch.gt, squared, FAINTEST**2)).add(replaced).clamp_min_(1e-30)
        spread = squared.div_(5).add_(1).pow_(3).mul_(self.deviation)
        total = corrupt.addcdiv(0.38 * (1 - law.rate(ALL)), spread)
        total.addcmul_(at_limit, flags(torch.eq, self.values, self.level))  # saturated
        return corrupt.div_(total).nan_to_num_()

    def judge(self, law: CorruptionLaw) -> Evidence:
        match = law.match(ALL, self.values.nan_to_num(), self.level)
        chance = self.chance(law, match.masses[:, :2].sum(1), match.masses[:, 2], at_limits(law, self.values))
        return Evidence(match, chance, ~self.values.isnan(), self.level, self.deviation)


def at_limits(law: CorruptionLaw, values: Tensor) -> Tensor:
    return flags(torch.eq, values, law.limits[:, :1]).clamp_min_(flags(torch.eq, values, law.limits[:, 1:]))


def chances(outlines: list[Outline], law: CorruptionLaw) -> Tensor:
    """The greatest chance of corruption that any of these outlines of the same values gives."""
    score = torch.zeros_like(outlines[0].values)
    size = CHUNK // len(score) if score.is_cpu else score.shape[1]
    for part in spans(score.shape[1], size):
        values = outlines[0].values[:, part].nan_to_num()
        replaced, at_limit = law.as_stuck(ALL, values).add_(law.as_random(ALL, values)[1]), at_limits(law, values)
        for outline in outlines:
            hit = law.as_hit(ALL, values - outline.level[:, part])[1]
            score[:, part].clamp_min_(outline[part].chance(law, replaced, hit, at_limit))
    return score


def show_guides(canvas: Canvas, guides: list[Tensor], law: CorruptionLaw) -> None:
    """Lay the guides on the canvas, with NaN for their own suspects."""
    planes = [canvas.lay(guide, torch.nan) for guide in guides]
    for values in planes:
        chance = chances([Outline.of(values, canvas.stride)], law)
        values.masked_fill_(law.suspects(ALL, values, chance), torch.nan)
    if planes:
        canvas.guides = torch.stack(planes)


def screen(canvas: Canvas, law: CorruptionLaw, blobs: bool) -> Tensor:
    """A rough chance of corruption for every value. `blobs` adds a wider look, for what fools a 5 x 5 median."""
    outlines = [Outline.of(canvas.values, canvas.stride, spacing) for spacing in (1, 2)[: 1 + blobs]]
    narrow, outline, score = outlines[0], outlines[-1], chances(outlines, law)
    if law.haloed:
        # In plain sight, the pixels of one faint hit would vouch for each other.
        canvas.hidden = narrow.above(HALO_REACH) | ((score > SUSPICION) & outline.above(0))
    canvas.spared.zero_()
    for channel, row in enumerate(score):
        allow_for_shapes(canvas, law, channel, row, outline, blobs)
    if law.haloed:
        halos = canvas.count_around(outline.above(HALOED) & (score > SUSPICION)).bool()
        canvas.doubted = halos & ~canvas.spared & ~canvas.values.isnan()
        canvas.hidden = (canvas.hidden | canvas.doubted) & ~canvas.spared
        score = score.maximum(canvas.doubted * 0.9)
    return score


def allow_for_shapes(
    canvas: Canvas, law: CorruptionLaw, channel: int, score: Tensor, outline: Outline, blobs: bool
) -> None:
    """Lower one channel's `score` where outliers look real, and mark the plainest of them as spared."""
    values, level, deviation = canvas.values[channel], outline.level[channel], outline.deviation[channel]
    outlying = flags(torch.gt, score, SUSPICION).bool()
    # A value at a level where corruption piles up is never taken for real.
    doubtful = where(flags(torch.gt, score, DOUBT).bool())
    doubtful = kept(doubtful, ~among(gather(values, doubtful), law.common_levels(channel)))
    outliers = kept(doubtful, gather(outlying, doubtful))
    unclipped = kept(outliers, ~among(gather(values, outliers), law.limits[channel]))
    spared = [drawn(canvas, values, unclipped), kept(doubtful, focused(canvas, values, doubtful, level, deviation))]
    if blobs:
        spared.append(kept(unclipped, even_lines(canvas, values, unclipped, level, deviation)))
    # In doubt, but below every bar of suspicion.
    real = kept(outliers, looks_real(canvas, law, channel, outliers, outlying, level, deviation, blobs))
    sky, deep_sky = saturated(canvas, law, channel)
    score.index_fill_(0, torch.cat([real, sky]), 1.5 * DOUBT)
    score.index_fill_(0, torch.cat([*spared, deep_sky]), 0)
    canvas.spared[channel].index_fill_(0, torch.cat(spared), True)
