"""Outliers that are shaped like something real. They start in plain sight, for the network to judge.

Whatever starts hidden is never learnt, and so stays hidden. These tests keep text, thin lines,
stars and skies out of that trap. `drawn`, `even_lines` and `focused` spare values outright.
"""

from functools import reduce

import numpy as np
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from torch import Tensor

from unspeck.learning.canvas import ADJACENT, NEIGHBOURS, Canvas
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
NOTABLE = 0.002  # the share of all corruption from which a stuck level is taken seriously


def looks_real(
    canvas: Canvas, law: CorruptionLaw, channel: int, outlying: Tensor, level: Tensor, deviation: Tensor, blobs: bool
) -> Tensor:
    """The positions, among the `outlying` in one channel, that could be part of the picture."""
    values, rate = canvas.values[channel], law.rates[channel].sum()
    outliers = outlying.nonzero()[:, 0]
    around = outliers[:, None] + canvas.offsets[0, :ADJACENT]
    own, level = values[outliers, None], level[outliers, None]
    relative = (values[around] - level) / (own - level)
    levels, rates = law.lower[channel, :STUCK_LEVELS], law.rates[channel, :STUCK_LEVELS]
    stuck = (own == levels[rates > NOTABLE * rate]).any(1)
    heaped = (own == law.common_levels(channel)).any(1)

    # A line runs on at much the same value, on both sides.
    agreeing = ((relative - 1).abs() < AGREEMENT).sum(1)
    real = (agreeing >= 2) & (2 * agreeing >= (relative > CLIFF).sum(1)) & ~heaped & (~stuck | (agreeing == 2))
    if not blobs:
        # Independent hits at this rate would hardly ever be so crowded.
        return outliers[real | ((outlying[around].sum(1) >= 2 + 16 * rate) & ~heaped)]

    # A hit falls back to the level within one pixel, and what came through a lens does not.
    gentle = ~(relative[:, :4].abs() < CLIFF).any(1) & ~heaped
    sheer = torch.zeros_like(outlying)
    sheer[outliers] = ~gentle
    # Else it is the middle of a blob, or the flank of a hit.
    gentle &= (sheer[around].sum(1) < 5) & ~(sheer[around] & (relative > FLANK)).any(1)
    # Anything towering is plain enough for `focused` to judge.
    return outliers[real | (gentle & ((own - level)[:, 0].abs() < TOWERING * deviation[outliers]))]


def focused(canvas: Canvas, values: Tensor, outliers: Tensor, level: Tensor, deviation: Tensor) -> Tensor:
    """Which of the `outliers` among one channel's `values` belong to a spot that came through a lens.

    Any light that is blurred by a Gaussian of deviation s has x[-1] * x[+1] >= exp(-1 / s^2) * x[0]^2 above the level.
    That holds between pixels, at borders and where stars overlap. A hit breaks it, on a star's flank too.
    """
    height = (values[outliers] - level[outliers])[:, None]
    relative = (values[outliers[:, None] + canvas.offsets[0, :ADJACENT]] - level[outliers, None]) / height
    slack, missing = 2 * deviation[outliers, None] / height.abs(), relative.isnan()
    relative = relative.nan_to_num(BEYOND_BORDER)

    def products(allowance: Tensor | float) -> tuple[Tensor, ...]:
        sides = (relative + allowance).clamp_min(0)
        return (sides[:, [0, 1, 4, 5]] * sides[:, [3, 2, 7, 6]]).split(2, dim=1)

    straight, slanting = products(slack)
    soft = (straight >= SOFT).all(1) & (slanting >= SOFT**2).all(1)
    # On a plateau a hit has high neighbours too, but they do not fall away toward the corners.
    curved = (products(-slack)[1].prod(1).sqrt() <= 2.5 * straight.prod(1)) | missing.any(1)
    cores = (soft & curved & (products(-slack / 2)[0] >= SOFT).all(1) & (slack[:, 0] < 2 / FAINTEST_SPOT)).nonzero()[
        :, 0
    ]

    # The middle of a flat blob is soft as well, but its rim is not.
    sharp = torch.zeros_like(values, dtype=torch.bool)
    sharp[outliers] = ~soft
    around = outliers[cores, None] + canvas.offsets[0, :SKIRT]
    shares = (values[around] - level[outliers[cores], None]) / height[cores]
    sound, found = (sharp[around] & (shares > 0.3)).sum(1) <= 2, torch.zeros_like(sharp)
    sound &= ~(sharp[around] & (shares > FLANK))[:, :ADJACENT].any(1)  # nor is the flank of a hit a spot
    found[around[sound[:, None] & (shares > 0) & (shares < 1)]] = found[outliers[cores[sound]]] = True
    return found[outliers] & soft


def drawn(canvas: Canvas, law: CorruptionLaw, channel: int, outlying: Tensor) -> Tensor:
    """The positions of outliers in a run of three or more equal values, which chance does not make but a pen does."""
    values, outliers = canvas.values[channel], outlying.nonzero()[:, 0]
    outliers = outliers[~torch.isin(values[outliers], torch.cat([law.common_levels(channel), law.limits[channel]]))]
    around = outliers[:, None] + canvas.offsets[0, :ADJACENT]
    equal = values[around] == values[outliers, None]
    inner = equal.sum(1) >= 2
    return torch.cat([outliers[inner], around[equal & inner[:, None]]])


def even_lines(canvas: Canvas, values: Tensor, outliers: Tensor, level: Tensor, deviation: Tensor) -> Tensor:
    """Which of the `outliers` lie on a long, thin line whose height hardly changes. A particle's track is ragged."""
    number = torch.full_like(values, -1, dtype=torch.int32)
    number[outliers] = torch.arange(len(outliers), dtype=torch.int32, device=values.device)
    around, height = number[outliers[:, None] + canvas.offsets[0, :ADJACENT]].long(), (values - level)[outliers]
    tolerance = AGREEMENT * height.abs() + 3 * deviation[outliers]
    thin = (around >= 0).sum(1) <= ADJACENT / 2
    linked = (
        (around >= 0) & thin[:, None] & thin[around] & ((height[around] - height[:, None]).abs() < tolerance[:, None])
    )
    starts, ends = linked.nonzero()[:, 0].cpu().numpy(), around[linked].cpu().numpy()
    graph = coo_array((np.ones(len(starts), bool), (starts, ends)), shape=(len(outliers),) * 2)
    labels = connected_components(graph, directed=False)[1]
    return torch.from_numpy(np.bincount(labels)[labels] >= SHORTEST_LINE).to(values.device)


def saturated(canvas: Canvas, law: CorruptionLaw, channel: int) -> Tensor:
    """Whether each value is at a limit along with far more of its neighbours than corruption explains, as in a sky."""
    limits, rows = law.limits[channel, None], slice(channel, channel + 1)
    found = torch.zeros_like(canvas.suspects[channel])
    for limit, rate in zip(limits[0], law.match(rows, limits, limits).masses[0, 0], strict=True):
        if rate > DENSE:
            there = canvas.values[channel] == limit
            count = reduce(torch.add, (there.byte().roll(offset) for offset in canvas.offsets[0].tolist()))
            found |= there & (count > len(NEIGHBOURS) * (1 + rate) / 2)
    return found
