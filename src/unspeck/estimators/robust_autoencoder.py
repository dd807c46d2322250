"""The l1 and l1/l2 robust autoencoders, as a scikit-learn estimator."""

from dataclasses import dataclass

import torch
from torch import Tensor

from unspeck.estimators.autoencoder import AutoencoderCleaner, Objective
from unspeck.estimators.inputs import check_word
from unspeck.learning.growth import Watch
from unspeck.learning.objectives import WARM_UP_SHARE, RobustObjective


@dataclass(kw_only=True, eq=False, repr=False)
class RobustAutoencoder(AutoencoderCleaner):
    """An autoencoder whose loss asks for a sparse residual (Li, Wang, Peng, Tang and Sun, ICASSP 2023).

    With `R = X - g(f(X))`, it minimises `|R|_1` (eq. 8) or `|R|_1 / |R|_F` (eq. 10). `reconstruct` gives `g(f(X))`,
    which is the paper's output, and `encode` gives `f(X)`. New data takes one forward pass.

    Parameters
    ----------
    loss : "l1/l2", "l1", or "l2" for the plain autoencoder of eq. 6.
    ratio : whether "l1/l2" is one ratio for each "batch", or the mean of one for each "sample".
    network : "auto" is "convolutional" for pictures and "dense" for rows. "linear" gives eqs. 5 and 9.
    n_components, width, optimizer : see `AutoencoderCleaner`.
    max_iter, batch_size, learning_rate, max_seconds, device, random_state : see `TrainedModel`.
    threshold, fill_missing, verbose : see `Cleaner`.
    """

    loss: str = "l1/l2"
    ratio: str = "batch"

    def check_options(self) -> None:
        super().check_options()
        check_word("loss", self.loss, ("l1/l2", "l1", "l2"))
        check_word("ratio", self.ratio, ("batch", "sample"))

    @property
    def _is_robust(self) -> bool:
        return self.loss != "l2"

    @property
    def _watch(self) -> Watch:
        """After a long warm-up, the ratio hardly rewards copying, and its own errors would raise alarms."""
        if self.loss == "l1/l2" and self.autoencoder_.design.block == 16:
            return Watch(until=WARM_UP_SHARE[16])
        return super()._watch

    def _objective(self, crops: Tensor, generator: torch.Generator) -> Objective:
        batches = self._batches(crops, generator)
        return RobustObjective(self.autoencoder_, batches, self.loss, self.ratio == "sample", self.max_iter_)
