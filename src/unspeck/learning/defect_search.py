"""Finding a detector's fixed defects: in the median of many frames, where noise and all that moves have gone."""

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage, special
from torch import Tensor
from torch.nn.functional import max_pool2d, pad

from unspeck.data.defects import CERTAIN, DOUBTFUL
from unspeck.data.scaling import Scaling
from unspeck.data.tiles import tiles
from unspeck.learning.canvas import ADJACENT, Canvas
from unspeck.learning.screen import Outline
from unspeck.learning.shapes import focused
from unspeck.maths.lines import dead_lines

TILE, HALO = 256, 12
BLOCK, OVER_DISTRICT, LEAST_OVER_DISTRICT = 16, 5, 2
QUIET = 0.25  # of a speck's height, for the third largest detail two or three pixels away
MANY = 1e-3  # a share of plain defects that no scene has shown, from which less plain ones count too
SHEER = 0.05
OVER_NOISE = 2.5  # a smaller defect does less harm than its repair
OUTLYING = 5
ALWAYS, MOSTLY = 0.85, 0.75  # shares of the frames
BY_CHANCE = 1e-6
SPILL_REACH = 2


def search_defects(frames: NDArray, dark: bool) -> NDArray[np.uint8]:
    """The map for (n, height, width, channels) `frames`. In `dark` frames nothing is real, so all detail counts."""
    count, height, width, _ = frames.shape
    scaling = Scaling.of(frames[:: 1 + count // 4, :TILE, :TILE].astype(float))
    still = np.empty((1, *frames.shape[1:]), np.float32)
    for tile in tiles(height, width, TILE):
        still[0, *tile.core] = torch.from_numpy(scaling.apply(frames[:, *tile.core])).nanmedian(0).values.numpy()
    lines = dead_lines(still)
    defects, still[lines] = lines[0] * np.uint8(CERTAIN), np.nan
    for tile in tiles(height, width, TILE, HALO):
        canvases = (
            Canvas(torch.from_numpy(part)) for part in (scaling.apply(frames[:, *tile.outer]), still[:, *tile.outer])
        )
        defects[tile.core] = np.maximum(defects[tile.core], search_tile(*canvases, dark=dark)[tile.inner].numpy())
    return defects


def search_tile(canvas: Canvas, still: Canvas, *, dark: bool) -> Tensor:
    each, common = Outline.of(canvas.values, canvas.stride), Outline.of(still.values, still.stride, 1 + dark)
    noise, height = canvas.as_frames(each.deviation).median(1, keepdim=True).values, common.values - common.level
    bar = still.lay(OVER_NOISE * noise.movedim(0, -1), 0)
    if dark:
        typical = 1.5 * height.abs().nanmedian(1, keepdim=True).values + 0.5
        plain = doubted = height.abs() > bar.maximum(OUTLYING * typical.maximum(common.deviation))
    else:
        plain, doubted = specks(still, common, bar)

    frames, detail = canvas.as_frames(canvas.values), canvas.as_frames(each.values - each.level)
    showing = (detail / still.as_frames(height) > 1 / 3) | (frames == still.as_frames(still.values))
    share, plain, doubted = showing.float().mean(1), still.as_frames(plain)[:, 0], still.as_frames(doubted)[:, 0]
    # The median of a changing scene has specks of its own, which show in only about half the frames.
    at_times = plain | (doubted & (share > MOSTLY))
    at_times |= spills(canvas, still, at_times & (still.as_frames(height)[:, 0] > 0)) | recurring(canvas, each, still)
    return torch.where(plain & (share > ALWAYS), CERTAIN, at_times * DOUBTFUL).byte().movedim(0, -1)


def spills(canvas: Canvas, still: Canvas, bright: Tensor) -> Tensor:
    """The `bright` defects, (channels, height, width), grown over the pixels that stay raised beside them.

    A cluster lifts the median around it, and so hides its own skirt. Here the ground is measured without both.
    """
    found, frames = still.lay(bright.movedim(0, -1)[None], False), canvas.as_frames(canvas.values)
    bar = 0.6 + OVER_NOISE / canvas.count**0.5  # deviations, which noise does not pass in most of so many frames
    for _ in range(SPILL_REACH if found.any() else 0):
        near = found | still.count_around(found).bool()
        others = canvas.values.clone()
        canvas.as_frames(others).masked_fill_(still.as_frames(near), torch.nan)
        ground = Outline.of(others, canvas.stride, spacing=2)
        raised = frames > canvas.as_frames(ground.level + bar * ground.deviation)
        still.as_frames(found).logical_or_(still.as_frames(near) & (raised.float().mean(1, keepdim=True) > MOSTLY))
    return still.as_frames(found)[:, 0]


def district_detail(still: Canvas) -> Tensor:
    """The finest detail that a twentieth of the values exceed, in the busiest block at or beside each pixel's."""
    around = torch.stack([still.values.roll(offset, 1) for offset in still.offsets[0, :ADJACENT].tolist()])
    # Opposite neighbours follow a slope, and the median of the four pairs passes over one bad neighbour.
    smooth = ((around[[0, 1, 4, 5]] + around[[3, 2, 7, 6]]) / 2).nanmedian(0).values
    planes = still.as_frames((still.values - smooth).abs())[:, 0]
    padded = pad(planes, (0, -still.width % BLOCK, 0, -still.height % BLOCK), value=torch.nan)
    blocks = padded.unfold(1, BLOCK, BLOCK).unfold(2, BLOCK, BLOCK).flatten(3).nanquantile(0.95, dim=-1).nan_to_num()
    busiest = max_pool2d(blocks, 3, 1, 1).repeat_interleave(BLOCK, 1).repeat_interleave(BLOCK, 2)
    return still.lay(busiest[:, : still.height, : still.width].movedim(0, -1)[None], 0)


def specks(still: Canvas, outline: Outline, bar: Tensor) -> tuple[Tensor, Tensor]:
    """The plain defects, and all that are in doubt. Plain is sheer and alone: a sharp scene's specks have company."""
    height, wide = outline.values - outline.level, Outline.of(still.values, still.stride, spacing=2)
    prominence = height.abs() / (district_detail(still) + 0.5)
    outlying = height.abs() > bar.maximum(3 * outline.deviation)
    raised = outlying | ((wide.values - wide.level).abs() > bar.maximum(2 * wide.deviation))
    plain, doubted = torch.zeros_like(outlying), torch.zeros_like(outlying)
    for channel, values in enumerate(outline.values):
        at = outlying[channel].nonzero()[:, 0]
        at = at[~focused(still, values, at, wide.level[channel], wide.deviation[channel])]
        around = at[:, None] + still.offsets[0]
        relative = ((values[around] - outline.level[channel, at, None]) / height[channel, at, None]).nan_to_num()
        quiet = relative[:, ADJACENT:].abs().topk(3).values[:, -1] < QUIET
        seeds = (relative[:, :ADJACENT] <= 1).all(1) & quiet & (prominence[channel, at] > OVER_DISTRICT)
        if seeds.sum() > MANY * still.height * still.width + 8:
            sheer = (relative[:, :2].clamp_min(0) * relative[:, [3, 2]].clamp_min(0)).amin(1) < SHEER
            seeds |= sheer & (prominence[channel, at] > LEAST_OVER_DISTRICT)
            doubted[channel, at[sheer]] = True
        skirts = around[seeds, :ADJACENT][relative[seeds, :ADJACENT] > 0]
        plain[channel, at[seeds]] = True
        plain[channel, skirts] |= outlying[channel, skirts] & (prominence[channel, skirts] > LEAST_OVER_DISTRICT)
        doubted[channel, skirts] |= raised[channel, skirts]
    return plain, plain | doubted


def recurring(canvas: Canvas, each: Outline, still: Canvas) -> Tensor:
    """Pixels that spike, against both their neighbours and their own median, more often than chance allows there."""
    spikes = (each.values - each.level).abs() > OUTLYING * each.deviation
    change = each.values - each.level
    usual = Outline.of(still.values, still.stride)
    canvas.as_frames(change).sub_(still.as_frames(usual.values - usual.level))
    moved = canvas.lay((canvas.as_frames(canvas.values) - still.as_frames(still.values)).movedim(0, -1), 0)
    spikes &= change.abs().minimum(moved.abs()) > OUTLYING * each.deviation
    for values, row, level, deviation in zip(each.values, spikes, each.level, each.deviation, strict=True):
        at = row.nonzero()[:, 0]
        around = (
            (values[at[:, None] + canvas.offsets[0, :ADJACENT]] - level[at, None]) / (values - level)[at, None]
        ) > 0.5
        row[at] = (around.sum(1) < 2) & ~focused(canvas, values, at, level, deviation)
    counts = canvas.as_frames(spikes).sum(1).float().numpy()
    nearby = (49 * ndimage.uniform_filter(counts, (1, 7, 7)) - counts) / 48
    often = counts >= 3
    often[often] = special.pdtrc(counts[often] - 1, np.maximum(nearby, counts.mean())[often]) < BY_CHANCE
    return torch.from_numpy(often)
