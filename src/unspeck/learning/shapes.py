"""Outliers that are shaped like something real. They start in plain sight, for the network to judge.

Whatever starts hidden is never learnt, and so stays hidden. These tests keep text, thin lines,
stars and skies out of that trap. Only `drawn` spares a value by itself.
"""

from functools import reduce

import torch
from torch import Tensor

from unspeck.learning.canvas import ADJACENT, NEIGHBOURS, Canvas
from unspeck.learning.law import STUCK_LEVELS, CorruptionLaw

AGREEMENT = 0.04  # as a share of the outlier's height, as are the next two
CLIFF = 0.15
MISFIT = 0.13
SKIRT = 20  # the nearest neighbours, which belong to a focused peak
NOTABLE = 0.002  # the share of all corruption from which a stuck level is taken seriously
DENSE = 0.01  # a rate at which stuck values pile up by chance


def looks_real(
    canvas: Canvas, law: CorruptionLaw, channel: int, outlying: Tensor, level: Tensor, blobs: bool
) -> Tensor:
    """The positions, among the `outlying` in one channel, that could be part of the picture."""
    values, rate = canvas.values[channel], law.rates[channel].sum()
    outliers = outlying.nonzero()[:, 0]
    around = outliers[:, None] + canvas.offsets[0, :ADJACENT]
    own, level = values[outliers, None], level[outliers, None]
    relative = (values[around] - level) / (own - level)
    levels, rates = law.lower[channel, :STUCK_LEVELS], law.rates[channel, :STUCK_LEVELS]
    stuck = (own == levels[rates > NOTABLE * rate]).any(1)
    heaped = (own == levels[rates > DENSE]).any(1)

    # A line runs on at much the same value, on both sides.
    agreeing = ((relative - 1).abs() < AGREEMENT).sum(1)
    real = (agreeing >= 2) & (2 * agreeing >= (relative > CLIFF).sum(1)) & ~heaped & (~stuck | (agreeing == 2))
    if not blobs:
        # Independent hits at this rate would hardly ever be so crowded.
        return outliers[real | ((outlying[around].sum(1) >= 2 + 16 * rate) & ~heaped)]

    # A hit falls back to the level within one pixel. What came through a lens does not, and has a skirt.
    beside, corners = relative[:, :4], relative[:, 4:]
    gentle = ~(beside.abs() < CLIFF).any(1) & ~heaped
    sheer = torch.zeros_like(outlying)
    sheer[outliers] = ~gentle
    gentle &= sheer[around].sum(1) < 5  # else it is the middle of a blob
    # In a Gaussian spot each corner is the product of the two sides next to it.
    products = (beside[:, [0, 3], None] * beside[:, None, [1, 2]]).flatten(1)
    focused = (relative <= 1).all(1) & (beside >= CLIFF).all(1) & ((corners - products).abs().mean(1) < MISFIT)
    peaks = outliers[focused & ~stuck]
    skirts = torch.zeros_like(outlying)
    skirts[peaks[:, None] + canvas.offsets[0, :SKIRT]] = True
    return outliers[real | gentle | (skirts[outliers] & ~stuck)]


def drawn(canvas: Canvas, law: CorruptionLaw, channel: int, outlying: Tensor) -> Tensor:
    """The positions of outliers in a run of three or more equal values, which chance does not make but a pen does."""
    values, outliers = canvas.values[channel], outlying.nonzero()[:, 0]
    levels = law.lower[channel, :STUCK_LEVELS][law.rates[channel, :STUCK_LEVELS] > DENSE]
    outliers = outliers[~torch.isin(values[outliers], torch.cat([levels, law.limits[channel]]))]
    around = outliers[:, None] + canvas.offsets[0, :ADJACENT]
    equal = values[around] == values[outliers, None]
    inner = equal.sum(1) >= 2
    return torch.cat([outliers[inner], around[equal & inner[:, None]]])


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
