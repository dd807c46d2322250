"""What the corruption looks like: per channel, a few stuck levels and two histograms."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from unspeck.data.scaling import REACH
from unspeck.learning.canvas import ADJACENT
from unspeck.learning.kernels import asinh, flags, gather, look_up

STUCK_LEVELS = 6
VALUE_BINS = 32
OCTAVES = 25
KINDS = {"stuck": STUCK_LEVELS, "random": VALUE_BINS, "bright": OCTAVES, "dark": OCTAVES}
FIRST_HIT = STUCK_LEVELS + VALUE_BINS
BINS = sum(KINDS.values())
CROWDS = 4  # none, one, two, or more suspects among the adjacent pixels

SUSPICION = 0.3  # a value this likely to be corrupt is hidden from its neighbours
SUSPICION_AT_LIMIT = 0.02  # one salt grain in plain sight spoils a whole window
DENSE = 0.01
VAGUE = 8
BACKGROUND_SHARE = 0.1
WARY_RATE, WARIEST = 0.2, 10
WARIEST_WITH_SKIRTS = 6  # the plainest of such hits are kept out of the loss already


def crowd_sizes(suspects: Tensor) -> Tensor:
    return suspects[..., :ADJACENT].sum(-1).clamp_max_(CROWDS - 1)


def any_error(residual: Tensor, deviation: Tensor) -> Tensor:
    """The density of corruption whose size is not known: Cauchy's, many deviations wide."""
    width = VAGUE * (deviation + 0.5)
    return 1 / (torch.pi * width * (1 + (residual / width).square()))


@dataclass
class Match:
    """The stuck level, the value bin and the hit bin that could each have made a value."""

    bins: Tensor  # (channels, 3, batch)
    masses: Tensor  # the same shape: the chance of that corruption giving that very value

    @property
    def mass(self) -> Tensor:
        return self.masses.sum(1).clamp_min(1e-30)


@dataclass
class Evidence:
    """What a batch says about the law. Tensors are (channels, batch)."""

    match: Match
    corrupt: Tensor  # the posterior chance
    present: Tensor
    mean: Tensor  # of the clean value, given the neighbours alone
    deviation: Tensor


class CorruptionLaw(nn.Module):
    """The chance that a value is replaced by a stuck level or a random value, or has a hit added.

    `rates[channel, bin]` is the share of all values that each bin corrupts. Bins cover `lower`
    to `upper`: values for the first two kinds, signed residuals for hits.
    """

    rates: Tensor
    lower: Tensor
    upper: Tensor
    limits: Tensor  # the least and greatest value, at which clean values may saturate
    background: Tensor  # whether each limit is a background, such as the black around a digit
    span: Tensor  # the width of the bulk of the values
    crowding: Tensor  # the rate in each crowd, or zero where it is no higher than elsewhere
    together: Tensor  # see `posterior.pattern_masses`

    def __init__(self, channels: int) -> None:
        super().__init__()
        for name in ("rates", "lower", "upper"):
            self.register_buffer(name, torch.zeros(channels, BINS))
        self.register_buffer("limits", torch.zeros(channels, 2))
        self.register_buffer("background", torch.zeros(channels, 2, dtype=torch.bool))
        self.register_buffer("span", torch.ones(channels))
        self.register_buffer("crowding", torch.zeros(CROWDS))
        self.register_buffer("together", torch.tensor([0.6, 0.2, 0.2]))
        # Code branches on these in every step, so they are kept off the device.
        self.haloed = False  # whether hits fade out into their surroundings, as in a radiograph
        self.crowded = False

    def lay_out(self, values: Tensor, outlying: Tensor) -> None:
        """Place the bins over a sample, (channels, n), and start from a vague guess."""
        octaves = 2.0 ** torch.arange(OCTAVES + 1, device=values.device)
        self.lower[:, FIRST_HIT:] = torch.cat([octaves[:-1], -octaves[1:]])
        self.upper[:, FIRST_HIT:] = torch.cat([octaves[1:], -octaves[:-1]])
        for channel, (row, far) in enumerate(zip(values, outlying, strict=True)):
            present = row[~row.isnan()] if not row.isnan().all() else row.new_zeros(1)
            self.limits[channel] = torch.stack(present.aminmax())
            quartiles = present[:: 1 + len(present) // 10**5].quantile(row.new_tensor([0.25, 0.75]))
            span = self.span[channel] = quartiles.diff()[0].clamp_min(32)
            ends = ((self.limits[channel] + row.new_tensor([-0.5, 0.5])) / span).asinh()
            edges = span * torch.linspace(ends[0], ends[1], VALUE_BINS + 1, device=row.device).sinh()
            levels, counts = row[far].unique(return_counts=True)
            commonest = levels[counts.argsort(descending=True, stable=True)][:STUCK_LEVELS]
            stuck = row.new_full((STUCK_LEVELS,), 2 * REACH)  # a spare level matches nothing
            stuck[: len(commonest)] = commonest.sort().values
            self.lower[channel, :FIRST_HIT] = torch.cat([stuck, edges[:-1]])
            self.upper[channel, :FIRST_HIT] = torch.cat([stuck, edges[1:]])
        self.rates[:] = 1e-3
        self.rates[:, :STUCK_LEVELS] = 1e-2

    def find_backgrounds(self, values: Tensor) -> None:
        """A limit is a background if much of the sample, (channels, n), lies there, and mostly by right."""
        shares = (values[:, None] == self.limits[..., None]).sum(-1) / (~values.isnan()).sum(-1, keepdim=True)
        stuck = self.as_stuck(slice(None), self.limits)
        self.background[:] = (shares > BACKGROUND_SHARE) & (shares > 2 * stuck)

    def suspects(self, channels: slice, values: Tensor, chance: Tensor) -> Tensor:
        """Which values to hide from their neighbours.

        Background is never hidden. Whether it was would depend on the pixel next to it, and so give that pixel away.
        """
        at_limits = torch.where(self.background[channels], 2.0, SUSPICION_AT_LIMIT)
        bars = torch.full_like(values, SUSPICION)
        for side in (1, 0):
            bars.lerp_(at_limits[:, side, None], flags(torch.eq, values, self.limits[channels, side, None]))
        return flags(torch.gt, chance, bars).bool()

    def common_levels(self, channel: int) -> Tensor:
        """The stuck levels at which values pile up by chance."""
        return self.lower[channel, :STUCK_LEVELS][self.rates[channel, :STUCK_LEVELS] > DENSE]

    def density(self, channels: slice) -> Tensor:
        return (self.rates / (self.upper - self.lower).clamp_min_(1))[channels]

    def match(self, channels: slice, values: Tensor, expected: Tensor) -> Match:
        """Look up finite `values`, (channels, batch), whose clean values should be near `expected`."""
        level = flags(
            torch.gt, values[:, None].expand(-1, STUCK_LEVELS - 1, -1), self.lower[channels, : STUCK_LEVELS - 1, None]
        )
        stuck = level.sum(1), self.as_stuck(channels, values)
        parts = stuck, self.as_random(channels, values), self.as_hit(channels, values - expected)
        bins, masses = (torch.stack(column, dim=1) for column in zip(*parts, strict=True))
        return Match(bins.long(), masses)

    def as_stuck(self, channels: slice, values: Tensor) -> Tensor:
        """The mass of each value's stuck level, or 0."""
        levels, rates = (table[channels, :STUCK_LEVELS].T[..., None] for table in (self.lower, self.rates))
        mass, there = torch.zeros_like(values), torch.empty_like(values)
        for level, rate in zip(levels, rates, strict=True):
            mass.addcmul_(torch.eq(values, level, out=there), rate)
        return mass

    def as_random(self, channels: slice, values: Tensor) -> tuple[Tensor, Tensor]:
        """Each value's bin, as a float, and its mass."""
        span = self.span[channels, None]
        first = (self.lower[channels, STUCK_LEVELS, None] / span).asinh()
        last = (self.upper[channels, FIRST_HIT - 1, None] / span).asinh()
        place = asinh(values / span).sub_(first).mul_(VALUE_BINS / (last - first))
        inside = place.clamp(0, VALUE_BINS - 0.5)
        near, bins = place.sub_(inside).abs_().lt_(1), inside.add_(STUCK_LEVELS)
        return bins, look_up(self.density(channels), bins).mul_(near)

    def as_hit(self, channels: slice, residuals: Tensor) -> tuple[Tensor, Tensor]:
        """Each residual's bin, as a float, and its mass."""
        octave = residuals.abs().clamp_(1, 2 ** (OCTAVES - 1)).log2_().floor_()
        bins = octave.add_(flags(torch.lt, residuals, 0), alpha=OCTAVES).add_(FIRST_HIT)
        return bins, look_up(self.density(channels), bins)

    def rate(self, channels: slice) -> Tensor:
        return self.rates[channels].sum(1, keepdim=True)

    def set_crowding(self, shares: Tensor) -> None:
        self.crowding[:], self.crowded = shares, bool(shares[-1] > 0)

    def local_rate(self, channels: slice, crowd: Tensor) -> Tensor:
        return gather(self.crowding, crowd).clamp_max_(0.5).maximum(self.rate(channels))

    @property
    def clusters(self) -> bool:
        return self.crowded or self.haloed

    @property
    def has_skirts(self) -> Tensor:
        """Whether it is mostly hits that cluster. Stuck values only seem to, beside strokes of the same level."""
        return (self.rates[:, STUCK_LEVELS:].sum() > self.rates[:, :STUCK_LEVELS].sum()) & self.clusters

    def wariness(self, channels: slice, match: Match, residual: Tensor, deviation: Tensor, mass: Tensor) -> Tensor:
        """By how much training overstates the chance of corruption for each matched value.

        A heavy tail explains rare hits as well as the law does, and a network would grow one wherever hits
        are commoner than average. Overstating them takes away its gain, so its tails stay light.
        """
        most = WARIEST + (WARIEST_WITH_SKIRTS - WARIEST) * self.has_skirts
        factor = (WARY_RATE / self.rates[channels, STUCK_LEVELS:].sum(1, keepdim=True)).clamp_min(1).minimum(most)
        wariness = 1 + (factor - 1) * match.masses[:, 1:].sum(1) / match.mass
        if not self.haloed:
            return wariness
        # Any bright error may be a skirt, so that the network gains nothing by foretelling one.
        return wariness.maximum(any_error(residual, deviation) * (residual > 0) * (match.masses[:, 2] > 0) / mass)

    def limits_near(self, channels: slice, level: Tensor) -> Tensor:
        """The limits, (2, channels, batch). They lapse where new data lies beyond all that the fit saw."""
        limits = self.limits[channels].T[..., None]
        lapsed = (level < limits[0] - 1) | (level > limits[1] + 1)
        return torch.stack([limits[0] - 4 * REACH * lapsed, limits[1] + 4 * REACH * lapsed])
