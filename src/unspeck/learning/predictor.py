"""The network: from a pixel's context to the distribution of its clean value."""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn.functional import glu

from unspeck.learning.canvas import VIEWS
from unspeck.learning.context import Context
from unspeck.learning.kernels import affine, rounded_up

COMPONENTS = 2
NARROWEST = 0.03
LOGISTIC_VARIANCE = torch.pi**2 / 3


@dataclass
class Forecast:
    """A mixture in which component k says `x[c] = mean[c, k] + loading[c, k] * z + scale[c, k] * noise[c]`.

    The factor z is common to a pixel's channels, so one sound channel tells much about the others.
    The batch is the last axis throughout, which keeps the elementwise maths vectorised.
    """

    log_weight: Tensor  # (components, batch)
    mean: Tensor  # (channels, components, batch), as are the rest
    loading: Tensor
    scale: Tensor
    pinned: Tensor  # the log odds that a value beyond a limit is stored at it, and not just short of it

    @torch.no_grad()
    def moments(self, limits: Tensor) -> tuple[Tensor, Tensor]:
        """Each channel's rough mean and standard deviation, given the neighbours alone."""
        weight = self.log_weight.exp()
        means = self.mean.clamp(limits[0, :, None], limits[1, :, None])
        mean = (weight * means).sum(1)
        within = (self.loading.square() + self.scale.square()) * LOGISTIC_VARIANCE
        return mean, (weight * (within + (means - mean[:, None]).square())).sum(1).sqrt()


class Predictor(nn.Module):
    """A gated residual network on one window, whose centre it never sees.

    It is told how the window was flipped, so flips add data without forcing a symmetry on it.
    """

    def __init__(self, features: int, channels: int, groups: int, width: int, depth: int) -> None:
        super().__init__()
        self.channels, self.labels = channels, len(VIEWS) + groups
        self.read = nn.Linear(features + self.labels, width)
        self.blocks = nn.ModuleList(nn.Linear(width, 2 * width) for _ in range(depth))
        self.write = nn.Linear(width, COMPONENTS * (1 + 4 * channels))

    def initialise(self, generator: torch.Generator) -> None:
        for layer in self.modules():
            if isinstance(layer, nn.Linear):
                bound = layer.in_features**-0.5 * (0.1 if layer is self.write else 1)
                nn.init.uniform_(layer.weight, -bound, bound, generator=generator)
                nn.init.zeros_(layer.bias)

    def forward(self, context: Context, views: Tensor, group: int, bfloat16: bool, plain: bool) -> Forecast:
        labels = context.level.new_zeros(views.numel(), self.labels).scatter_(1, views[:, None], 1.0)
        labels[:, len(VIEWS) + group] = 1
        features = torch.cat([*context.features, labels], dim=1)
        state = affine(self.read, features if torch.is_grad_enabled() else rounded_up(features))
        # The residual path stays in float32: bfloat16 would blur the prediction itself.
        with torch.autocast(state.device.type, torch.bfloat16, enabled=bfloat16):
            for block in self.blocks:
                state = state + glu(affine(block, state))
        output = torch.addmm(self.write.bias[:, None], self.write.weight, state[: views.numel()].T)

        logit, shift, loading, log_scale, pinned = output.unflatten(0, (-1, COMPONENTS)).split(
            [1] + 4 * [self.channels]
        )
        if plain:  # a second component would serve only to explain faint hits
            shift, log_scale = shift[:, :1].expand_as(shift), log_scale[:, :1].expand_as(shift)
            logit = torch.zeros_like(logit)
        if self.channels > 1:
            # Kindred channels move together, and their differences need the finer control.
            shift, loading = (part.lerp(part.mean(0), 0.75 * context.kinship) for part in (shift, loading + 0.3))
        else:
            loading = torch.zeros_like(loading)
        start = torch.linspace(-1.5, -0.8, COMPONENTS, device=state.device)[:, None] - context.kinship
        # Without the leeway, the network could learn to explain any blob as clean.
        return Forecast(
            log_weight=logit[0].log_softmax(0),
            mean=context.level[:, None] + context.contrast * shift.clamp(-2 * context.leeway, 2 * context.leeway),
            loading=context.contrast * loading,
            scale=context.contrast * (log_scale + start).clamp(-8, 8).exp().clamp_max(context.leeway / 2) + NARROWEST,
            pinned=pinned + 2,
        )
