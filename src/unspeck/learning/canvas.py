"""Frames laid end to end in one flat buffer, so that a batch of windows is one indexing operation."""

from typing import NamedTuple

import torch
from torch import Tensor

from unspeck.learning.kernels import gather

MARGIN = 4  # as far as the screen or a window reaches
# Nearest first, so that the first ADJACENT of them touch the centre.
NEIGHBOURS = sorted(
    ((row, column) for row in range(-3, 4) for column in range(-3, 4) if 0 < row**2 + column**2 <= 10),
    key=lambda offset: offset[0] ** 2 + offset[1] ** 2,
)
ADJACENT = 8
GUIDED = 20  # the neighbours that are compared with the frames before and after
VIEWS = [(swap, down, right) for swap in (0, 1) for down in (1, -1) for right in (1, -1)]


class Scene(NamedTuple):
    """Scaled (n, height, width, channels) frames, their marks, and the frames before and after each, if those help."""

    frames: Tensor
    marks: Tensor
    guides: list[Tensor]


class Canvas:
    """Scaled channels-last frames as (channels, positions), with a margin of NaN that no window sees across."""

    def __init__(self, frames: Tensor) -> None:
        self.count, self.height, self.width, _ = frames.shape
        self.stride = self.width + MARGIN
        self.lead = MARGIN * (self.stride + 1)
        self.values = self.lay(frames, torch.nan)
        self.guides = self.values.new_empty(0)  # (sides, channels, positions), with NaN for their suspects
        self.suspects = torch.zeros_like(self.values, dtype=torch.bool)
        self.spared = torch.zeros_like(self.suspects)
        self.hidden = torch.zeros_like(self.suspects)  # from their neighbours, whatever the verdict
        self.doubted: Tensor | None = None  # values that are corrupt at even odds
        grid = torch.tensor(NEIGHBOURS, device=frames.device)
        self.offsets = torch.stack(
            [down * grid[:, swap] * self.stride + right * grid[:, 1 - swap] for swap, down, right in VIEWS]
        )

    def lay(self, frames: Tensor, margin: float) -> Tensor:
        """Frames of this canvas's shape as (channels, positions)."""
        length = self.lead + self.count * (self.height + MARGIN) * self.stride
        flat = frames.new_full((frames.shape[-1], length), margin)
        self.as_frames(flat).copy_(frames.movedim(-1, 0))
        return flat

    def as_frames(self, flat: Tensor) -> Tensor:
        """A view of (..., positions) as (..., frames, height, width), without the margins."""
        return flat[..., self.lead :].unflatten(-1, (self.count, -1, self.stride))[..., : self.height, : self.width]

    def quarter(self, positions: Tensor) -> Tensor:
        """Which corner of its frame's 2 x 2 lattice each position is, 0 to 3."""
        rows, columns = (
            (torch.arange(length, device=positions.device) % 2).byte() for length in (self.height, self.width)
        )
        corners = torch.empty_like(self.suspects[0], dtype=torch.uint8)
        self.as_frames(corners).copy_(2 * rows[:, None] + columns)
        return gather(corners, positions)

    def around(self, positions: Tensor, count: int = ADJACENT) -> Tensor:
        """The positions of the `count` nearest neighbours, as (count, batch)."""
        return self.offsets[0, :count, None] + positions

    def count_around(self, marked: Tensor, count: int = ADJACENT) -> Tensor:
        """At every position, how many of the `count` nearest neighbours are `marked`."""
        total, marked, reach = torch.zeros_like(marked, dtype=torch.uint8), marked.byte(), 3 * (self.stride + 1)
        inner, length = total[..., reach:-reach], marked.shape[-1]
        for row, column in NEIGHBOURS[:count]:
            step = row * self.stride + column
            inner += marked[..., reach + step : length - reach + step]
        return total

    def windows(self, channels: slice, positions: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        """The neighbours and which are suspects, each (channels, batch, neighbours), flipped as `views` says."""
        index = self.neighbours(positions, views)
        return gather(self.values[channels], index), gather(self.suspects[channels], index)

    def guide_windows(self, channels: slice, positions: Tensor, views: Tensor) -> Tensor:
        """(sides, channels, batch, the centre and its nearest neighbours)."""
        index = torch.cat([positions[:, None], self.neighbours(positions, views)[:, :GUIDED]], dim=1)
        return torch.stack([gather(guide[channels], index) for guide in self.guides])

    def neighbours(self, positions: Tensor, views: Tensor) -> Tensor:
        return self.offsets.index_select(0, views).add_(positions[:, None])
