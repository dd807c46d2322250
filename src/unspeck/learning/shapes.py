"""Outliers that are shaped like something real. They start in plain sight, for the network to judge.

Whatever starts hidden is never learnt, and so stays hidden. These tests keep text, thin lines,
stars and skies out of that trap. `drawn`, `even_lines` and `focused` spare values outright.
"""

from collections.abc import Callable

import torch
from torch import Tensor

from unspeck.learning.canvas import ADJACENT, NEIGHBOURS, Canvas
from unspeck.learning.flow import possibly, while_any
from unspeck.learning.kernels import among, flags, gather, kept, where
from unspeck.learning.law import DENSE, STUCK_LEVELS, CorruptionLaw

AGREEMENT = 0.04  # as a share of the outlier's height, as are the next two
CLIFF = 0.15
FLANK = 0.8
SOFT = 0.12  # a spot 1.6 pixels wide at half its height
FAINTEST_SPOT = 5  # deviations, as is the next
TOWERING = 8
BEYOND_BORDER = 4.0
SHORTEST_LINE = 16
SKIRT = 20  # the nearest neighbours, which belong to a focused peak
DEEP = 0.75  # of a window
NOTABLE = 0.002  # the share of all corruption from which a stuck level is taken seriously


def relative_heights(values: Tensor, around: Tensor, level: Tensor, height: Tensor) -> Tensor:
    """The values `around` some outliers, (neighbours, batch), as shares of each outlier's height above its level."""
    return gather(values, around).sub_(level).div_(height)


def count(compare: Callable[..., Tensor], values: Tensor, bar: Tensor | float) -> Tensor:
    """Over neighbours."""
    return flags(compare, values, bar).sum(0)


def marked(like: Tensor, positions: Tensor) -> Tensor:
    return torch.zeros_like(like, dtype=torch.bool).index_fill_(0, positions, True)


def looks_real(
    canvas: Canvas,
    law: CorruptionLaw,
    channel: int,
    outliers: Tensor,
    outlying: Tensor,
    level: Tensor,
    deviation: Tensor,
    blobs: bool,
) -> Tensor:
    """Which of the `outliers`, some of all that are `outlying` in one channel, could be part of the picture."""
    values, rate, around = canvas.values[channel], law.rates[channel].sum(), canvas.around(outliers)
    own, level = gather(values, outliers), gather(level, outliers)
    relative = relative_heights(values, around, level, own - level)
    stuck = among(own, law.lower[channel, :STUCK_LEVELS][law.rates[channel, :STUCK_LEVELS] > NOTABLE * rate])

    # A line runs on at much the same value, on both sides.
    agreeing = count(torch.lt, (relative - 1).abs_(), AGREEMENT)
    real = (agreeing >= 2) & (2 * agreeing >= count(torch.gt, relative, CLIFF)) & (~stuck | (agreeing == 2))
    if not blobs:
        # Independent hits at this rate would hardly ever be so crowded.
        return real | (gather(outlying, around).sum(0) >= 2 + 16 * rate)

    # A hit falls back to the level within one pixel, and what came through a lens does not.
    gentle = count(torch.lt, relative[:4].abs(), CLIFF) == 0
    sheer = gather(outlying.index_fill(0, kept(outliers, gentle), False), around).byte().float()
    # Else it is the middle of a blob, or the flank of a hit.
    gentle &= (sheer.sum(0) < 5) & (count(torch.gt, sheer * relative, FLANK) == 0)
    # Anything towering is plain enough for `focused` to judge.
    return real | (gentle & ((own - level).abs() < TOWERING * gather(deviation, outliers)))


def focused(canvas: Canvas, values: Tensor, outliers: Tensor, level: Tensor, deviation: Tensor) -> Tensor:
    """Which of the `outliers` among one channel's `values` belong to a spot that came through a lens.

    Any light that is blurred by a Gaussian of deviation s has x[-1] * x[+1] >= exp(-1 / s^2) * x[0]^2 above the level.
    That holds between pixels, at borders and where stars overlap. A hit breaks it, on a star's flank too.
    """
    level = gather(level, outliers)
    height = gather(values, outliers) - level
    relative = relative_heights(values, canvas.around(outliers), level, height)
    slack, missing = 2 * gather(deviation, outliers) / height.abs(), count(torch.ne, relative, relative) > 0
    relative.nan_to_num_(BEYOND_BORDER)

    def products(allowance: Tensor) -> tuple[Tensor, Tensor]:
        """Of opposite neighbours: the two straight pairs, and the two slanting."""
        sides = (relative + allowance).clamp_min_(0)
        return sides[:2] * sides[2:4].flip(0), sides[4:6] * sides[6:].flip(0)

    straight, slanting = products(slack)
    soft = (straight.amin(0) >= SOFT) & (slanting.amin(0) >= SOFT**2)
    # On a plateau a hit has high neighbours too, but they do not fall away toward the corners.
    curved = (products(-slack)[1].prod(0).sqrt() <= 2.5 * straight.prod(0)) | missing
    cores = where(soft & curved & (products(-slack / 2)[0].amin(0) >= SOFT) & (slack < 2 / FAINTEST_SPOT))

    # The middle of a flat blob is soft as well, but its rim is not.
    around = canvas.around(outliers[cores], SKIRT)
    shares = relative_heights(values, around, level[cores], height[cores])
    sharp = shares * gather(marked(values, kept(outliers, ~soft)), around)
    sound = count(torch.gt, sharp, 0.3) <= 2
    sound &= count(torch.gt, sharp[:ADJACENT], FLANK) == 0  # nor is the flank of a hit a spot
    spots = torch.cat([around[sound & (shares > 0) & (shares < 1)], outliers[cores[sound]]])
    return gather(marked(values, spots), outliers) & soft


def drawn(canvas: Canvas, values: Tensor, outliers: Tensor) -> Tensor:
    """The positions of `outliers` in a run of three or more equal values, which chance does not make but a pen does."""
    inner = kept(outliers, count(torch.eq, gather(values, canvas.around(outliers)), gather(values, outliers)) >= 2)
    around = canvas.around(inner)
    return torch.cat([inner, around[gather(values, around) == gather(values, inner)]])


def even_lines(canvas: Canvas, values: Tensor, outliers: Tensor, level: Tensor, deviation: Tensor) -> Tensor:
    """Which of the `outliers` lie on a long, thin line whose height hardly changes. A particle's track is ragged."""
    number = torch.full_like(values, -1, dtype=torch.int32)
    number[outliers] = torch.arange(outliers.numel(), dtype=torch.int32, device=values.device)
    around, height = gather(number, canvas.around(outliers)), gather(values, outliers) - gather(level, outliers)
    tolerance = AGREEMENT * height.abs() + 3 * gather(deviation, outliers)
    thin = (around >= 0).sum(0) <= ADJACENT / 2
    side, starts = ((around >= 0) & thin).nonzero().T
    ends = around[side, starts]
    linked = thin[ends] & ((height[ends] - height[starts]).abs() < tolerance[starts])
    return component_sizes(outliers.numel(), starts[linked], ends[linked].long()) >= SHORTEST_LINE


def component_sizes(nodes: int, starts: Tensor, ends: Tensor) -> Tensor:
    """How many nodes each is joined to by these edges, itself included."""
    labels, apart = torch.arange(nodes, device=starts.device), starts != ends
    for _ in while_any(apart):
        first, second = gather(labels, starts), gather(labels, ends)
        # The greater label takes the lesser, and then so do all that bore it.
        labels.scatter_reduce_(0, first.maximum(second), first.minimum(second), "amin")
        labels.copy_(gather(labels, labels))
        apart.copy_(gather(labels, starts) != gather(labels, ends))
    return gather(torch.zeros_like(labels).scatter_reduce_(0, labels, torch.ones_like(labels), "sum"), labels)


def saturated(canvas: Canvas, law: CorruptionLaw, channel: int) -> tuple[Tensor, Tensor]:
    """The positions at a limit along with far more of their neighbours than corruption explains, as in a sky.

    The second list has those deep inside, with nothing in sight that the network could judge them by.
    """
    values, limits, window = canvas.values[channel], law.limits[channel], len(NEIGHBOURS)
    found, deep = (torch.zeros_like(canvas.suspects[channel]) for _ in range(2))
    rates = law.as_stuck(slice(channel, channel + 1), limits[None])[0]
    for limit, rate in zip(limits.tolist(), rates.tolist(), strict=True):
        if rate > DENSE:
            there = flags(torch.eq, values, limit).bool()
            company = canvas.count_around(there, window).mul_(there)
            found |= company > int(window * (1 + rate) / 2)
            deep |= company > int(window * max(DEEP, (1 + rate) / 2))
    if rates.max() <= DENSE or not possibly(found.any()):
        return where(found[:0]), where(found[:0])
    between = (flags(torch.gt, values, limits[0]) * flags(torch.lt, values, limits[1])).bool()
    return where(found), where(deep & ~canvas.count_around(between, window).bool())
