"""The mixture of a clean forecast and a corruption law, put to work on a canvas."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from unspeck.learning import posterior
from unspeck.learning.canvas import Canvas
from unspeck.learning.context import ContextReader
from unspeck.learning.flow import possibly
from unspeck.learning.law import CorruptionLaw, Evidence, any_error, crowd_sizes
from unspeck.learning.predictor import Predictor

GROUP = 3


@dataclass
class Verdict:
    """What the mixture makes of a batch of pixels. Tensors are (channels, batch) unless marked."""

    log_likelihood: Tensor | None  # (batch,), only in training
    level: Tensor  # a weighted mean of the trusted neighbours
    contrast: Tensor  # (batch,)
    evidence: Evidence
    crowd: Tensor
    estimate: Tensor  # the posterior mean of the clean value
    suspects: Tensor
    causes: Tensor  # (3, batch): the chance that each cause in `CorruptionLaw.together` struck every channel


class Mixture(nn.Module):
    """Everything that is learnt. Channels go three at a time through one shared network."""

    def __init__(self, channels: int, width: int, depth: int, guided: bool = False) -> None:
        super().__init__()
        self.size = {"width": width, "depth": depth, "guided": guided}
        size = min(channels, GROUP)
        starts = [min(start, channels - size) for start in range(0, channels, size)]
        self.groups = [slice(start, start + size) for start in starts]
        self.law = CorruptionLaw(channels)
        self.reader = ContextReader(size, len(starts), guided)
        # Building a layer draws from torch's global generator, which belongs to the user.
        with torch.random.fork_rng(devices=[]):
            self.predictor = Predictor(self.reader.size, size, len(starts), width, depth)

    def forward(
        self,
        canvas: Canvas,
        group: int,
        positions: Tensor,
        views: Tensor,
        veils: Tensor | None = None,
        bfloat16: bool = False,
        guided: int = 0,
    ) -> Verdict:
        """Judge one group of channels at `positions`.

        `veils` hide more neighbours in the first few windows. The last `guided` see the frames before and after.
        """
        channels, law = self.groups[group], self.law
        windows, suspects = canvas.windows(channels, positions, views)
        crowd = crowd_sizes(suspects)
        rate = law.local_rate(channels, crowd)
        if veils is not None:
            suspects[:, : veils.shape[1]] |= veils
        guides = canvas.guide_windows(channels, positions[-guided:], views[-guided:]) if possibly(guided) else None
        context = self.reader(windows, suspects, guides, group, law.span[channels], law.limits[channels])
        forecast = self.predictor(context, views, group, bfloat16, law.haloed)
        limits = law.limits_near(channels, context.level)
        mean, deviation = forecast.moments(limits)
        values = canvas.values[channels].index_select(1, positions)
        present = ~values.isnan()
        values = values.where(present, mean)
        fit = posterior.fit_clean(forecast, values, present, law.limits[channels])

        with torch.no_grad():
            match, residual = law.match(channels, values, mean), values - mean
            match.masses *= ~canvas.spared[channels].index_select(1, positions)[:, None]
            density = (match.mass / law.rate(channels)).where(present, 1)
            if canvas.doubted is not None:
                doubted = canvas.doubted[channels].index_select(1, positions) & present
                rate, density = rate.where(~doubted, 0.5), density.where(~doubted, any_error(residual, deviation))
            agreement = posterior.log_agreement(forecast, residual, present)
            corrupt_mass, causes = posterior.pattern_masses(density, rate, law.together, agreement)
        joint = fit.log_mass + corrupt_mass[:, None]
        bits, log_likelihood = posterior.pattern_bits(len(values), values.device), None
        if torch.is_grad_enabled():
            wariness = law.wariness(channels, match, residual, deviation, rate * density)
            log_likelihood = posterior.log_total(joint + (bits.T @ (wariness.log() * present))[:, None])

        with torch.no_grad():
            weight = (joint - joint.amax((0, 1))).clamp_min_(-30).exp_()
            weight /= weight.sum((0, 1))
            patterns = weight.sum(1)
            corrupt = (bits @ patterns).clamp_max_(1) * present
            expected = posterior.expected_values(forecast, fit.factor_mean, fit.factor_variance, limits)
            trusted = (1 - bits[..., None]) * present[:, None]
            estimate = (expected * weight).sum(2).lerp(patterns * values[:, None], trusted).sum(1)
        evidence = Evidence(match, corrupt, present.clone(), mean, deviation)
        # A suspect must also be wrong: salt on a white sky does its neighbours no harm.
        suspects = law.suspects(channels, values, corrupt) & ((estimate - values).abs() > 0.5)
        suspects |= canvas.hidden[channels].index_select(1, positions)
        return Verdict(
            log_likelihood, context.level, context.contrast, evidence, crowd, estimate, suspects, causes * patterns[-1]
        )
