"""What the network is told about a pixel: its neighbours, free of their level and contrast, with the gaps filled."""

from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor, nn

from unspeck.learning.canvas import NEIGHBOURS, Canvas
from unspeck.learning.guides import FEATURES, guide_features
from unspeck.learning.kernels import flags

# Fine detail and colour differences are small beside a window's contrast, yet they decide the
# answer. Magnifying them saves the network from growing large weights.
DETAIL_GAIN = 1.0
COLOUR_GAIN = 5.0


@dataclass
class Context:
    features: list[Tensor]  # each (batch, something)
    level: Tensor  # (channels, batch)
    contrast: Tensor  # (batch,)
    leeway: Tensor  # (channels, 1, batch): how far a clean value may stray, in contrasts
    kinship: Tensor  # a scalar


def fill_from_kin(values: Tensor, shown: Tensor, blur: Tensor, alone: Tensor) -> Tensor:
    """Guess each value from another channel of its pixel plus their local difference, or else take `alone`."""
    earlier, before = values.roll(1, 0), shown.roll(1, 0)
    both = shown * before
    support = both @ blur
    difference = ((values - earlier).mul_(both) @ blur).div_(support + 1e-3)
    before, after = before.mul_(support), support.mul_(shown)
    total = (values - difference).mul_(after).roll(-1, 0).addcmul_(before, earlier.add_(difference))
    return total.add_(alone, alpha=0.01).div_(before.add_(after.roll(-1, 0)).add_(0.01))


def measure_kinship(canvas: Canvas, channels: slice) -> Tensor:
    """How alike these channels' details are: 1 in a photograph, 0 for unrelated stains or bands."""
    steps = canvas.values[channels].masked_fill(canvas.suspects[channels], torch.nan).diff()
    apart, along = ((steps + sign * steps.roll(1, 0)).abs().log1p().nanmean() for sign in (-1, 1))
    return (2 * (1 - apart / along)).nan_to_num().clamp(0, 1)


class ContextReader(nn.Module):
    """Fixed preprocessing. Its only state is measured from the data, not trained."""

    nearness: Tensor
    blur: Tensor
    sharpen: Tensor
    kinship: Tensor

    def __init__(self, channels: int, groups: int, guided: bool) -> None:
        super().__init__()
        self.guide_size = guided * FEATURES * channels
        self.size = (2 * channels + 1) * len(NEIGHBOURS) + 3 * channels + 1 + self.guide_size
        grid = torch.tensor(NEIGHBOURS, dtype=torch.float32)
        apart = (grid[:, None] - grid).square().sum(-1)
        blur = torch.where(apart > 0, apart**-2.5, 0)
        sharpen = (1 + DETAIL_GAIN) * torch.eye(len(grid)) - DETAIL_GAIN * blur / blur.sum(0)
        for name, constant in {"nearness": 1 / grid.square().sum(1), "blur": blur, "sharpen": sharpen}.items():
            self.register_buffer(name, constant, persistent=False)
        self.register_buffer("kinship", torch.zeros(groups))

    def forward(
        self, windows: Tensor, suspects: Tensor, guides: Tensor | None, group: int, span: Tensor, limits: Tensor
    ) -> Context:
        """`windows` and `suspects` are (channels, batch, neighbours); `span` and `limits` are by channel.

        `guides` are for the last few windows.
        """
        values, kinship = windows.nan_to_num(), self.kinship[group]
        shown = flags(torch.eq, values, windows).mul_((~suspects).byte())
        low, high = (flags(torch.eq, windows, limit[:, None, None]) for limit in limits.T)

        weight = self.nearness.square()
        support, at_low, at_high = shown @ weight, low @ weight, high @ weight
        # Where every neighbour is a saturated suspect, they are still the best clue to the level.
        saturation = (at_low * limits[:, :1] + at_high * limits[:, 1:]) / (at_low + at_high).clamp_min(1e-9)
        level = ((values.mul_(shown) @ weight) / support).where(support > 0, saturation)
        values.addcmul_(level[..., None], shown, value=-1)
        contrast = (values.abs() @ self.nearness).sum(0) / (shown @ self.nearness).sum(0).clamp_min(1e-6) + 1
        values /= contrast[:, None]

        guidance = values.new_zeros(values.shape[1], self.guide_size)
        if guides is not None:
            last = slice(-guides.shape[2], None)
            guidance[last] = guide_features(values[:, last], shown[:, last], guides, self.nearness)
        hidden = 1 - shown
        guess = (values @ self.blur).div_((shown @ self.blur).add_(1e-3))
        if len(values) > 1:
            guess.lerp_(fill_from_kin(values, shown, self.blur, guess), kinship)
        values = values.addcmul_(hidden, guess) @ self.sharpen
        if len(values) > 1:
            values.lerp_(values.mean(0), -COLOUR_GAIN * kinship)

        # Saturation is marked whether suspect or not: a black neighbour may be pepper or background.
        summaries = torch.cat([(level / span[:, None]).asinh(), low @ self.nearness, high @ self.nearness])
        clipping = reduce(torch.add, high.sub_(low)).div_(len(values))
        features = [*values, *hidden, clipping, summaries.T, contrast.log()[:, None] - 2, guidance]
        leeway = (4 + span[:, None] / contrast)[:, None]
        return Context(features, level, contrast, leeway, kinship)
