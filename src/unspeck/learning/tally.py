"""The M-step for a corruption law, from running counts."""

import torch
from torch import Tensor

from unspeck.learning.canvas import Canvas
from unspeck.learning.kernels import gather
from unspeck.learning.law import BINS, CROWDS, FIRST_HIT, STUCK_LEVELS, CorruptionLaw, Evidence
from unspeck.learning.screen import Outline

RAREST = 1e-8  # no bin is impossible, so a gross outlier of a new kind is still caught
COMMONEST = 0.7
TELLING = 3.0, 23.0  # deviations from the forecast at which a bin starts and stops gaining weight
FULL_WEIGHT = (TELLING[1] - TELLING[0]) ** 2
KEEN = 1.5, 4.5  # the same where hits have a halo
HALO = 4  # skewed noise and texture made the bright side up to 2.6 times as common, and real halos 7 times
CLUSTERED = 3.0  # a smaller excess among crowds also arises from false alarms in fine texture
CROWD_WEIGHT = 0.02
LONE = 2e-4  # clean pictures showed under a sixth of this share of spikes
LONE_AMONG_SUSPECTS = 1 / 12
SCARCE = 0.3  # a bin with less mean weight than this lies in the noise, and shrinks toward zero


def telling_weights(law: CorruptionLaw, channels: slice, evidence: Evidence) -> Tensor:
    """(channels, bins, batch): how firmly the neighbours rule each bin out as a clean value."""
    lower, upper = law.lower[channels, :, None], law.upper[channels, :, None]
    origin = evidence.mean[:, None] * (torch.arange(BINS, device=lower.device) < FIRST_HIT)[:, None]
    distance = origin.sub_((lower + upper) / 2).abs_().sub_((upper - lower) / 2).div_(evidence.deviation[:, None] + 0.5)
    if law.haloed:  # faint hits are the commonest, and the quietest frame must not speak for all
        return distance.sub_(KEEN[0]).div_(KEEN[1] - KEEN[0]).clamp_(0, 1).square_().mul_(FULL_WEIGHT / 10)
    return distance.clamp_(*TELLING).sub_(TELLING[0]).square_()


class Tally:
    """Counts corruption, each bin only where the neighbours rule it out as a clean value.

    That choice does not look at the value itself, so it is unbiased. It stops the law from swallowing
    real spikes, such as a saturated sky, which plain maximum likelihood would hand to it.
    `keep` is the weight left to earlier counts.
    """

    def __init__(self, law: CorruptionLaw) -> None:
        self.law = law
        self.found, self.chances = torch.zeros_like(law.rates), torch.zeros_like(law.rates)
        self.seen = torch.zeros_like(law.rates[:, :1])
        self.causes = law.together.clone()

    def count_bins(self, channels: slice, evidence: Evidence, crowd: Tensor, keep: float, inertia: float = 0) -> None:
        """`inertia` is the weight of the present rates of stuck levels against the counts."""
        weight, match = telling_weights(self.law, channels, evidence), evidence.match
        # Crowds count for little: independent corruption shows as well away from them, and real detail does not.
        exposure = evidence.present * torch.where(crowd == 0, 1, CROWD_WEIGHT)
        blame = (exposure * evidence.corrupt / match.mass)[:, None] * match.masses * weight.gather(1, match.bins)
        found = self.found[channels].mul_(keep).scatter_add_(1, match.bins.flatten(1), blame.flatten(1))
        chances = self.chances[channels].mul_(keep).add_((exposure[:, None] @ weight.mT)[:, 0])
        seen = self.seen[channels].mul_(keep).add_(exposure.sum(1, keepdim=True))
        rates = found / (chances + FULL_WEIGHT).maximum(SCARCE * seen) + RAREST
        if inertia:
            stuck, before = (..., slice(STUCK_LEVELS)), self.law.rates[channels]
            rates[stuck] = (found[stuck] + inertia * before[stuck]) / (chances[stuck] + inertia) + RAREST
        self.law.rates[channels] = rates * (COMMONEST / rates.sum(1, keepdim=True)).clamp_max(1)

    def count_causes(self, evidence: Evidence, causes: Tensor, keep: float) -> None:
        whole = len(evidence.corrupt) * causes[1:].sum(1)
        single = (evidence.corrupt.sum() - whole.sum()).clamp_min(0)
        self.causes.mul_(keep).add_(torch.cat([single[None], whole])).clamp_min_(1e-3)
        self.law.together[:] = self.causes / self.causes.sum()


def shows_halos(canvas: Canvas, outline: Outline) -> bool:
    """Whether the trusted values beside bright suspects lean bright themselves."""
    excess = ((outline.values - outline.level) / outline.deviation).flatten()
    suspects = canvas.suspects.flatten()
    beside = (suspects & (excess > 8)).nonzero() + canvas.offsets[0, :4]
    lean = excess[beside][~suspects[beside]]
    return bool((lean > 1).sum() > HALO * (lean < -1).sum() + 20)


def measure_crowding(canvas: Canvas, pixels: Tensor) -> Tensor:
    """The share of suspects in each crowd, or zero where corruption does not seem to cluster.

    Real detail makes crowds too, so they are believed only if lone spikes show that there is corruption at all.
    """
    values, struck = (gather(planes, pixels) for planes in (canvas.values, canvas.suspects))
    channels, places = struck.nonzero().T
    low, high = canvas.values[channels, canvas.around(pixels[places])].aminmax(dim=0)
    spikes = (torch.maximum(low - values[struck], values[struck] - high) > high - low + 1).sum()
    crowds = gather(canvas.count_around(canvas.suspects), pixels).clamp_max_(CROWDS - 1)
    shares = crowds[struck].bincount(minlength=CROWDS) / (crowds.flatten().bincount(minlength=CROWDS) + 10)
    believed = (spikes > LONE * struck.numel()) & (spikes > LONE_AMONG_SUSPECTS * struck.sum())
    return shares * ((shares > CLUSTERED * struck.float().mean()) & believed)
