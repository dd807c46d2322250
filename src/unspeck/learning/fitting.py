"""Stochastic EM for the mixture: each batch trains the network, recounts the law and renews the suspects."""

import torch
from torch import Tensor

from unspeck.learning.batches import Batch, Batches
from unspeck.learning.canvas import ADJACENT, Canvas, Scene
from unspeck.learning.context import measure_kinship
from unspeck.learning.devices import has_bfloat16
from unspeck.learning.kernels import gather
from unspeck.learning.law import CorruptionLaw, crowd_sizes
from unspeck.learning.marks import LONELY
from unspeck.learning.mixture import GROUP, Mixture, Verdict
from unspeck.learning.ranks import shared_out
from unspeck.learning.screen import Outline, screen, show_guides
from unspeck.learning.tally import Tally, measure_crowding, shows_halos
from unspeck.learning.training import Schedule, train

COLD_ROUNDS = 20
COLD_VALUES = 2**14
SCREEN_AT = (0, 100, 300)  # steps by which the law has changed enough to start the suspects afresh
NOVICE_STEPS = 250  # until then the network is too poor to overrule the screen, or the cold start on stuck levels
VEILED_SHARE = 1 / 16
MOST_VEILED = 1 / 3
GUIDED_SHARE = 1 / 3
DRAWS = {1: (1.1e6, 0.9), 2: (0.7e6, 0.9), 3: (0.45e6, 1.15)}  # by channels: at 512 x 512, and how they grow
PLAIN_HIT = 0.7  # the screen's chance from which a clustered hit teaches the network nothing


def plan(pixels: int, channels: int) -> tuple[int, int]:
    """The steps and batch size that a sample of this many pixels can make use of."""
    usual, power = DRAWS[min(channels, GROUP)]
    draws = min(usual * (pixels / 512**2) ** power, 6.2e6)
    batch_size = 512 * min(1 + int(draws / 1e6), 4)
    # In more passes the network would learn a small picture's noise by heart, and then flag what it had missed.
    return max(int(draws / batch_size), 500), min(batch_size, max(pixels // 32, 32))


def fit_mixture(
    mixture: Mixture, scene: Scene, batch_size: int, schedule: Schedule, seed: int
) -> tuple[int, list[float]]:
    """Fit a new mixture to `scene`, on its device. Return the steps taken and the loss curve."""
    generator = torch.Generator().manual_seed(seed)
    mixture.predictor.initialise(generator)
    objective = MixtureObjective(mixture.to(scene.frames.device), scene, batch_size, generator)
    return train(mixture, objective, schedule)


def start_cold(law: CorruptionLaw, canvas: Canvas, pixels: Tensor) -> None:
    """Fit the law against the screen alone. A network that starts with no law learns the corruption as signal."""
    outline = Outline.of(canvas.values, canvas.stride)
    outlying = (outline.values - outline.level).abs() > 4 * outline.deviation
    law.lay_out(outline.values, outlying)
    tally, size = Tally(law), min(max(COLD_VALUES // len(outline.values), 1024), len(pixels))
    for start in range(0, COLD_ROUNDS * size, size):
        part = pixels[torch.arange(start, start + size, device=pixels.device) % len(pixels)]
        crowd = crowd_sizes(outlying[:, part[:, None] + canvas.offsets[0, :ADJACENT]])
        tally.count_bins(slice(None), outline[part].judge(law), crowd, keep=0.6)


def loss(verdict: Verdict, chances: Tensor, ignored: Tensor) -> Tensor:
    """The negative log-likelihood, weighted toward contrast: unweighted, it spends the network on flat areas.

    The cap stops the neighbours of one unnoticed outlier from owning a batch.
    """
    assert verdict.log_likelihood is not None
    weight = verdict.contrast.sqrt()
    weight = weight.clamp_max(4 * weight.mean()) / chances * ~ignored
    return -verdict.log_likelihood @ weight / weight.sum().clamp_min(1e-30)


class MixtureObjective:
    """Called with a step number, takes the E-step on the next batch and returns its loss."""

    FIXED = ("guides", "marked", "gaps", "bfloat16")

    def __init__(self, mixture: Mixture, scene: Scene, batch_size: int, generator: torch.Generator) -> None:
        canvas = Canvas(scene.frames.masked_fill(scene.marks > LONELY, torch.nan))
        self.mixture, self.canvas, self.guides = mixture, canvas, scene.guides
        marks = canvas.lay(scene.marks, 0)
        self.marked = marks > LONELY
        self.gaps = self.marked.any(0).nonzero()[:, 0]
        self.bfloat16 = has_bfloat16(canvas.values.device)
        self.batches = Batches(canvas, (marks == LONELY).any(0), batch_size, generator)
        self.batch = next(self.batches)
        self.tally = Tally(mixture.law)
        self.suspected, self.plain_hits = self.batches.pixels[:0], torch.zeros_like(canvas.suspects[0])
        start_cold(mixture.law, canvas, self.batches.pixels)

    def __call__(self, step: int) -> Tensor:
        if step in SCREEN_AT:
            self.screen_afresh()
        visit, group = divmod(step, len(self.mixture.groups))
        if group == 0:
            self.batch = next(self.batches)
        channels, (positions, views, chances) = self.mixture.groups[group], self.batch
        guided, veils = int(GUIDED_SHARE * len(positions)) * bool(self.guides), self.veils(channels, self.batch)

        def judge(part: slice) -> Verdict:
            own_veils = None if veils is None else veils[:, part]
            own_guided = max(0, part.stop - max(part.start, len(positions) - guided))
            return self.mixture(self.canvas, group, positions[part], views[part], own_veils, self.bfloat16, own_guided)

        verdict = shared_out(judge, len(positions), axis=-1)

        # Only plain windows have a say in the law and the suspects. Guides would blame what has moved.
        plain = slice(0 if veils is None else veils.shape[1], len(positions) - guided)
        for part in (verdict.evidence.present, verdict.evidence.corrupt, verdict.causes):
            part[:, : plain.start] = part[:, plain.stop :] = 0
        if step >= NOVICE_STEPS:
            self.canvas.suspects[channels, positions[plain]] = verdict.suspects[:, plain]
        keep = 1 - 1 / (5 + visit / 5)  # counts span the last fifth of the run
        self.tally.count_bins(
            channels, verdict.evidence, verdict.crowd, keep, inertia=1e12 if step < NOVICE_STEPS else 1e4
        )
        if step >= 20:
            self.tally.count_causes(verdict.evidence, verdict.causes, 0.9)
        return loss(verdict, chances, self.plain_hits[positions])

    def screen_afresh(self) -> None:
        mixture, canvas, pixels = self.mixture, self.canvas, self.batches.pixels
        law = mixture.law
        law.find_backgrounds(canvas.values)
        show_guides(canvas, self.guides, law)
        chance = screen(canvas, law, blobs=True)
        canvas.suspects = law.suspects(slice(None), canvas.values, chance)
        law.set_crowding(measure_crowding(canvas, pixels[: 500_000 // len(canvas.values)]))
        self.plain_hits = (chance > PLAIN_HIT).any(0) & law.has_skirts
        if law.has_skirts and not law.haloed and shows_halos(canvas, Outline.of(canvas.values, canvas.stride, 2)):
            law.haloed = True
            screen(canvas, law, blobs=True)
        canvas.suspects |= canvas.hidden
        if not law.clusters:
            canvas.suspects = law.suspects(slice(None), canvas.values, screen(canvas, law, blobs=False))
        self.batches.favour_contrast(canvas)
        self.suspected = pixels[canvas.suspects.any(0)[pixels]]
        for group, channels in enumerate(mixture.groups):
            if channels.stop - channels.start > 1:
                mixture.reader.kinship[group] = measure_kinship(canvas, channels)

    def veils(self, channels: slice, batch: Batch) -> Tensor | None:
        """Gaps to lay over some windows, borrowed from around marked values, and around suspects if those cluster.

        Without them the network never fills a line, and sees large gaps only at blobs, so expects a blob in each.
        """
        canvas, size, veils = self.canvas, len(batch.positions), []
        blobs = bool(len(self.suspected) and self.mixture.law.clusters) * (1 + int(VEILED_SHARE * size))
        lines = int(size * min(MOST_VEILED, 20 * len(self.gaps) / len(self.batches.pixels)))
        for planes, lenders, part in (
            (canvas.suspects, self.suspected, slice(blobs)),
            (self.marked, self.gaps, slice(blobs, blobs + lines)),
        ):
            if len(positions := batch.positions[part]):
                index = canvas.neighbours(lenders[positions % len(lenders)], batch.views[part])
                veils.append(gather(planes[channels], index))
        return torch.cat(veils, dim=1) if veils else None
