"""The default cleaner, as a scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from unspeck.data.census import Corruption
from unspeck.data.packing import Packing, Planes, map_tiles
from unspeck.data.repair import Repair, replace_flagged
from unspeck.data.sampling import Budget, OnError, sample_crops
from unspeck.data.scaling import Scaling
from unspeck.data.source import Source
from unspeck.estimators.cleaner import InductiveCleaner
from unspeck.estimators.inputs import check_number, draw_seed
from unspeck.estimators.model import Arrays, Facts
from unspeck.estimators.trained import TrainedModel, set_weights, weights_of
from unspeck.learning.devices import choose_device
from unspeck.learning.fitting import fit_mixture, plan
from unspeck.learning.mixture import Mixture
from unspeck.learning.restoring import restore
from unspeck.learning.screen import DOUBT
from unspeck.learning.summary import summarise
from unspeck.learning.training import Schedule

PACKING = Packing(planes=2, halo=16, grid=2, size_class=32, batch_values=2**20)


@dataclass(kw_only=True, eq=False, repr=False)
class MixtureAutoencoder(TrainedModel, InductiveCleaner):
    """Learns clean data and its corruption from corrupted pictures alone, and replaces only corrupt values.

    It fits `p(y | neighbours) = (1 - rate) * clean(y | neighbours) + rate * corrupt(y)` by stochastic EM.
    A value is flagged where the second term's posterior passes `threshold`, and becomes its posterior mean,
    which is also what `reconstruct` gives. A 2-D `X` is n signals, each a picture one pixel high.

    Parameters
    ----------
    width, depth : the network's hidden size and number of blocks.
    tol : training winds down once 600 steps gain less than this many nats a pixel.
    threshold, fill_missing, verbose : see `Cleaner`.
    max_iter, batch_size, learning_rate, max_seconds, device, random_state : see `TrainedModel`.
        A batch counts pixels.
    """

    width: int = 96
    depth: int = 3
    tol: float = 3e-3

    def repair(self, blocks: Sequence[NDArray]) -> list[Repair]:
        planes = self._restore([block[..., : self.kind_.channels] for block in blocks])
        return [
            replace_flagged(block, score, estimate, self.threshold, self.scaling_)
            for block, (score, estimate) in zip(blocks, planes, strict=True)
        ]

    @property
    def corruption_(self) -> Corruption:
        check_is_fitted(self)
        return summarise(self.mixture_.law, self.scaling_)

    def check_options(self) -> None:
        super().check_options()
        check_number("width", self.width, 4, 2048, whole=True)
        check_number("depth", self.depth, 0, 32, whole=True)
        check_number("tol", self.tol, -np.inf, np.inf)

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, _ = super().get_state()
        return facts | self.mixture_.size, weights_of(self.mixture_) | self.scaling_.as_arrays()

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        super().set_state(facts, arrays)
        type(self)(width=facts["width"], depth=facts["depth"]).check_options()
        self.scaling_ = Scaling.from_arrays(arrays, (self.kind_.channels,))
        self.mixture_ = Mixture(self.kind_.channels, facts["width"], facts["depth"])
        set_weights(self.mixture_, arrays)
        return self

    def _fit(self, sources: list[Source], on_error: OnError | None) -> int:
        seed = draw_seed(self.random_state)
        crops = sample_crops(sources, np.random.default_rng(seed), Budget(), on_error)
        self._plan(*plan(int(np.isfinite(crops).any(axis=-1).sum()), crops.shape[-1]))
        schedule = Schedule(self.max_iter_, self.learning_rate, self.tol, self.max_seconds, self.verbose)
        self.scaling_, self.mixture_ = Scaling.of(crops), Mixture(crops.shape[-1], self.width, self.depth)
        scaled = torch.from_numpy(self.scaling_.apply(crops)).to(choose_device(self.device))
        steps, self.loss_curve_ = fit_mixture(self.mixture_, scaled, self.batch_size_, schedule, seed)
        self.mixture_.cpu()
        return steps

    def _reconstruct(self, blocks: Sequence[NDArray]) -> list[NDArray[np.float64]]:
        return [
            replace_flagged(block.astype(float), score, estimate, DOUBT, self.scaling_).data
            for block, (score, estimate) in zip(blocks, self._restore(blocks), strict=True)
        ]

    def _restore(self, blocks: Sequence[NDArray]) -> list[Planes]:
        def on_batch(batch: NDArray[np.float32], real: NDArray[np.bool_]) -> Planes:
            wanted = torch.from_numpy(real & np.isnan(batch)).to(device) if self.fill_missing else None
            return [plane.cpu().numpy() for plane in restore(self.mixture_, torch.from_numpy(batch).to(device), wanted)]

        with self._on_device(self.mixture_) as device:
            return map_tiles(on_batch, blocks, self.scaling_, PACKING)
