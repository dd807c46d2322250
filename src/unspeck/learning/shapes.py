"""Outliers that are shaped like something real. They start in plain sight, for the network to judge.

Whatever starts hidden is never learnt, and so stays hidden. These tests keep text, thin lines
and stars out of that trap. None of them flags or spares a value by itself.
"""

import torch
from torch import Tensor

from unspeck.learning.canvas import ADJACENT, Canvas
from unspeck.learning.law import STUCK_LEVELS, CorruptionLaw

AGREEMENT = 0.04  # as a share of the outlier's height, as is the next
CLIFF = 0.2
SKIRT = 20  # the nearest neighbours, which belong to a focused peak
DENSE = 0.1  # a rate at which stuck values pile up by chance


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
    stuck = (own == levels[rates > 0.002 * rate]).any(1)

    # A line runs on at much the same value, on both sides.
    real = (((relative - 1).abs() < AGREEMENT).sum(1) >= 2) & ~stuck
    if not blobs:
        # Independent hits at this rate would hardly ever be so crowded.
        return outliers[real | (outlying[around].sum(1) >= 2 + 16 * rate)]

    # A hit falls back to the level within one pixel. What came through a lens does not, and has a skirt.
    gentle = ~(relative[:, :4].abs() < CLIFF).any(1) & ~(stuck & (rate > DENSE))
    peaks = outliers[gentle & ~stuck & (relative <= 1).all(1) & (relative[:, :4] >= CLIFF).all(1)]
    skirts = torch.zeros_like(outlying)
    skirts[peaks[:, None] + canvas.offsets[0, :SKIRT]] = True
    return outliers[real | gentle | (skirts[outliers] & ~stuck)]
