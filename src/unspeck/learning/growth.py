"""Finding the size of a convolutional autoencoder's code with no clean data.

Too small a code blurs. Too large a one copies the corruption, and a network that starts large never learns to
ignore it. So the code opens one channel after another while it trains, and goes back where copying sets in.
"""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from unspeck.learning.autoencoders import Autoencoder
from unspeck.learning.ranks import agreed

FIRST_SHARE = 0.06  # of the code, which is open from the start
START, END = 0.05, 0.6  # of training, between which the rest opens
CHECKS = 50
PLANTED_RATE = 0.03
# Not to the same place: a network may copy some places in a block, and then shows no outliers there.
MOVE = (1, 1, 3), (0, 1, 2)
UNWATCHED = 0.7  # the retreat if the watch ends while the code still grows
TOLERANCE = 0.25  # both estimates must rise by this share of the error for an alarm


class Watch(NamedTuple):
    retreat: float = 0.8  # the share of the last sound code that is kept after an alarm
    until: float = 1.0  # the share of training in which errors are checked


# By block. The larger trains twice as long, and so learns more copying after the alarm.
WATCHES = {8: Watch(), 16: Watch(retreat=0.45)}


class Errors(NamedTuple):
    """Two estimates of the mean squared error against the clean data."""

    level: float  # small residuals, plus what corruption does to the output. It misses large errors in the picture.
    risk: float  # Stein's form. It misses nothing, but is noisier, and is off by the corruption's own energy.


@torch.no_grad()
def estimate_errors(restore: Callable[[Tensor], Tensor], frames: Tensor, dice: Tensor) -> Errors:
    """Plant some of each frame's outliers in the next frame, and see how much of them comes through."""
    output = restore(frames)
    R = (frames - output).nan_to_num()
    outliers = R.abs() > (6 * R.abs().flatten()[:: max(1, R.numel() // 2**14) | 1].quantile(0.25)).clamp_min(0.5)
    moved = (outliers & (dice * outliers.float().mean() < PLANTED_RATE)).roll(*MOVE)
    planted = ((frames.roll(*MOVE) - frames) * moved).nan_to_num()
    response = restore(frames + planted) - output
    energy = (R * outliers).square().mean()
    scale = energy / planted.square().sum().clamp_min(1e-12)
    level = R.square().mean() - energy + scale * response.square().sum()
    return Errors(level.item(), (R.square().mean() + 2 * scale * (response * planted).sum()).item())


class Growth:
    """Wraps an objective. With no `measure`, the whole code opens on schedule."""

    FIXED = ("network", "measure")

    def __init__(
        self,
        network: Autoencoder,
        objective: Callable[[int], Tensor],
        steps: int,
        measure: Callable[[], Errors] | None,
        watch: Watch,
    ) -> None:
        self.network, self.objective, self.steps, self.measure = network, objective, steps, measure
        self.watch = watch
        self.first = min(max(FIRST_SHARE * network.design.code, 3), network.design.code)
        self.progress, self.pace, self.alarms = 0.0, 1 / ((END - START) * steps), 0
        self.best = Errors(math.inf, math.inf)
        self.sound: dict[float, dict[str, Tensor]] = {}  # the weights at each size of code that raised no alarm
        network.open = self.first

    def __call__(self, step: int) -> Tensor:
        if START * self.steps <= step < END * self.steps + 1:
            self.progress += self.pace
            # Slowly at first, when one channel is a large share of the code.
            more = (self.network.design.code - self.first) * self.pace * 1.5 * min(self.progress, 1) ** 0.5
            self.network.open = min(self.network.open + more, self.network.design.code)
        due = (step + 1) % max(self.steps // CHECKS, 25) == 0
        if self.measure and due and START * self.steps <= step < self.watch.until * self.steps:
            self.check(Errors(*map(agreed, self.measure())))
        if self.pace and self.sound and step >= self.watch.until * self.steps:
            self.retreat(UNWATCHED)
        return self.objective(step)

    def check(self, errors: Errors) -> None:
        """Two alarms in a row end the growth. The network goes back well before them, as copying starts unseen."""
        worse = min(errors.level - self.best.level, errors.risk - self.best.risk) > TOLERANCE * self.best.level
        self.best, self.alarms = Errors(*map(min, errors, self.best)), self.alarms + 1 if worse else 0
        if not worse:
            self.sound[self.network.open] = copy.deepcopy(self.network.state_dict())
        elif self.alarms == 2:
            self.retreat(self.watch.retreat)

    def retreat(self, share: float) -> None:
        """End the growth, and go back to the weights at this share of the last sound code."""
        limit = max(share * max(self.sound), min(self.sound))
        self.sound = {size: weights for size, weights in self.sound.items() if size <= limit}
        self.network.open = max(self.sound)
        self.network.load_state_dict(self.sound[self.network.open])
        self.best, self.pace, self.alarms = Errors(math.inf, math.inf), 0, 0
