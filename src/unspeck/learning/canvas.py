"""Frames laid end to end in one flat buffer, so that a batch of windows is one indexing operation."""

import torch
from torch import Tensor

MARGIN = 4  # as far as the screen or a window reaches
# Nearest first, so that the first ADJACENT of them touch the centre.
NEIGHBOURS = sorted(
    ((row, column) for row in range(-3, 4) for column in range(-3, 4) if 0 < row**2 + column**2 <= 10),
    key=lambda offset: offset[0] ** 2 + offset[1] ** 2,
)
ADJACENT = 8
VIEWS = [(swap, down, right) for swap in (0, 1) for down in (1, -1) for right in (1, -1)]


class Canvas:
    """Scaled channels-last frames as (channels, positions), with a margin of NaN that no window sees across."""

    def __init__(self, frames: Tensor) -> None:
        self.count, self.height, self.width, channels = frames.shape
        self.stride = self.width + MARGIN
        self.lead = MARGIN * (self.stride + 1)
        length = self.lead + self.count * (self.height + MARGIN) * self.stride
        self.values = frames.new_full((channels, length), torch.nan)
        self.as_frames(self.values).copy_(frames.movedim(-1, 0))
        self.suspects = torch.zeros_like(self.values, dtype=torch.bool)
        self.spared = torch.zeros_like(self.suspects)
        grid = torch.tensor(NEIGHBOURS, device=frames.device)
        self.offsets = torch.stack(
            [down * grid[:, swap] * self.stride + right * grid[:, 1 - swap] for swap, down, right in VIEWS]
        )

    def as_frames(self, flat: Tensor) -> Tensor:
        """A view of (..., positions) as (..., frames, height, width), without the margins."""
        return flat[..., self.lead :].unflatten(-1, (self.count, -1, self.stride))[..., : self.height, : self.width]

    def quarter(self, positions: Tensor) -> Tensor:
        """Which corner of its frame's 2 x 2 lattice each position is, 0 to 3."""
        row, column = (positions - self.lead) // self.stride, (positions - self.lead) % self.stride
        return row % (self.height + MARGIN) % 2 * 2 + column % 2

    def windows(self, channels: slice, positions: Tensor, views: Tensor) -> tuple[Tensor, Tensor]:
        """The neighbours and which are suspects, each (channels, batch, neighbours), flipped as `views` says."""
        index = (positions[:, None] + self.offsets.index_select(0, views)).flatten()
        values, suspects = (
            torch.stack([plane.index_select(0, index) for plane in planes[channels]]).unflatten(1, (len(positions), -1))
            for planes in (self.values, self.suspects)
        )
        return values, suspects
