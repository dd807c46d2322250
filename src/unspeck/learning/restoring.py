"""Inference: screen every value, then let the network settle the doubtful ones in turn."""

import torch
from torch import Tensor

from unspeck.data.defects import CERTAIN, DOUBTFUL
from unspeck.learning.canvas import Canvas, Scene
from unspeck.learning.flow import each_filled, possibly, spans, while_any
from unspeck.learning.kernels import flags, gather, kept, where
from unspeck.learning.marks import LONELY
from unspeck.learning.mixture import Mixture
from unspeck.learning.screen import DOUBT, screen, show_guides

SWEEPS = 4
BATCH = 3 * 2**13  # values
MISLEADING = 0.1  # the chance that the frames before and after mislead
UNSETTLED = 20  # a changed verdict reopens those of this many nearest neighbours


@torch.inference_mode()
def restore(mixture: Mixture, scene: Scene) -> tuple[Tensor, Tensor]:
    """The chance of corruption and the estimate for each value. Those marked CERTAIN are filled, and score 1."""
    canvas, law = Canvas(scene.frames), mixture.law
    marks = canvas.lay(scene.marks, 0)
    gaps, doubted = marks == CERTAIN, marks == DOUBTFUL
    if has_gaps := possibly(gaps.any()):
        canvas.values.masked_fill_(gaps, torch.nan)
    show_guides(canvas, scene.guides, law)
    score = screen(canvas, law, law.clusters)
    if possibly((lonely := marks == LONELY).any()):
        score.masked_fill_(lonely, 0)
        canvas.spared |= lonely
    if possibly(doubted.any()):
        canvas.doubted = doubted if canvas.doubted is None else doubted | canvas.doubted
        score.masked_fill_(doubted, 0.5)
    canvas.suspects = law.suspects(slice(None), canvas.values, score) | canvas.hidden
    estimate = canvas.values.clone()
    doubtful = flags(torch.gt, score, DOUBT).bool()
    for group, channels in enumerate(mixture.groups):
        settle(mixture, canvas, group, doubtful[channels].any(0), score[channels], estimate[channels])
    for group, channels in enumerate(mixture.groups if scene.guides else ()):
        consult_guides(mixture, canvas, group, score[channels], estimate[channels])
    if has_gaps:
        for group, channels in enumerate(mixture.groups):
            fill_gaps(mixture, canvas, group, gaps[channels], estimate[channels])
        score.masked_fill_(gaps, 1)
        estimate.nan_to_num_()
    return canvas.as_frames(score).movedim(0, -1), canvas.as_frames(estimate).movedim(0, -1)


def settle(mixture: Mixture, canvas: Canvas, group: int, stale: Tensor, score: Tensor, estimate: Tensor) -> None:
    """Judge the `stale` pixels, and again while their neighbours change, writing to `score` and `estimate`.

    Pixels take turns on a 2 x 2 lattice: two that touch, judged at once, can swap verdicts for ever.
    """
    channels = mixture.groups[group]
    doubtful = where(stale)
    quarters = canvas.quarter(doubtful)
    for turn in each_filled(*[kept(doubtful, quarters == quarter) for quarter in range(4)] * SWEEPS):
        pending = kept(turn, gather(stale, turn))
        if not possibly(pending.numel()):
            continue
        stale.index_fill_(0, pending, False)
        suspects = canvas.suspects.new_empty(len(score), pending.numel())
        for span in spans(pending.numel(), BATCH // len(score)):
            positions = pending[span]
            verdict = mixture(canvas, group, positions, torch.zeros_like(positions))
            score.index_copy_(1, positions, verdict.evidence.corrupt)
            estimate.index_copy_(1, positions, verdict.estimate)
            suspects[:, span] = verdict.suspects
        changed = kept(pending, (suspects ^ gather(canvas.suspects[channels], pending)).any(0))
        canvas.suspects[channels].index_copy_(1, pending, suspects)
        stale.index_fill_(0, canvas.around(changed, UNSETTLED).flatten(), True)


def consult_guides(mixture: Mixture, canvas: Canvas, group: int, score: Tensor, estimate: Tensor) -> None:
    """Let the frames before and after refine the estimates, and add to the doubt. They never take from it."""
    doubtful = where((score > DOUBT).any(0))
    for span in spans(doubtful.numel(), BATCH // len(score)):
        positions = doubtful[span]
        verdict = mixture(canvas, group, positions, torch.zeros_like(positions), guided=positions.numel())
        alone, guided = score[:, positions], verdict.evidence.corrupt
        # Odds against corruption add up, as the clean value follows one forecast or the other.
        both = 1 / ((1 - MISLEADING) / guided.clamp_min(1e-9) + MISLEADING / alone.clamp_min(1e-9))
        estimate[:, positions] = verdict.estimate.where(guided > alone.clamp_max(0.9), estimate[:, positions])
        score[:, positions] = alone.maximum(both)


def fill_gaps(mixture: Mixture, canvas: Canvas, group: int, wanted: Tensor, estimate: Tensor) -> None:
    """Fill the `wanted` missing values, from the rim of each hole inward, writing to `estimate`."""
    channels = mixture.groups[group]
    gaps, first = where(wanted.any(0)), wanted.new_ones(1)
    waiting = torch.ones_like(gaps, dtype=torch.bool)
    for _ in while_any(waiting):
        known, left = ~canvas.values[channels].isnan().all(0), kept(gaps, waiting)
        on_rim = known[left] | gather(known, canvas.around(left)).any(0)
        waiting[where(waiting)] = ~on_rim & on_rim.any()  # a hole with no rim stays
        rim = kept(left, on_rim)
        filled = estimate[:, rim]
        for span in spans(rim.numel(), BATCH // len(wanted)):
            positions = rim[span]
            guided = positions.numel() if len(canvas.guides) else 0
            verdict = mixture(canvas, group, positions, torch.zeros_like(positions), guided=guided)
            # Fed its own guesses the network drifts, so deeper in a hole the level is simply carried on.
            filled[:, span] = verdict.estimate.where(first, verdict.level)
        first.zero_()
        missing = canvas.values[channels, rim].isnan()
        estimate[:, rim] = filled.where(missing, estimate[:, rim])
        canvas.values[channels, rim] = filled.where(missing, canvas.values[channels, rim])
