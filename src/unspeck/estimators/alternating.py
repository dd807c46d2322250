"""Two earlier robust autoencoders, which alternate training with a shrinkage step. Equations are Li et al. 2023's."""

from dataclasses import dataclass
from itertools import islice

import torch
from torch import Tensor

from unspeck.estimators.autoencoder import AutoencoderCleaner, Objective
from unspeck.estimators.inputs import check_number, check_word
from unspeck.learning.objectives import ChalapathyObjective, ZhouObjective, solve_frozen
from unspeck.learning.patches import Shuffled


@dataclass(kw_only=True, eq=False, repr=False)
class RDA(AutoencoderCleaner):
    """The robust deep autoencoder (Zhou and Paffenroth, KDD 2017).

    It splits `X = L + S` to minimise `|L - AE(L)|_F^2 + lam |S|_1` (eq. 4), and `reconstruct` gives `AE(L)`.
    New data is split the same way, with the network frozen.

    Parameters
    ----------
    sparsity : "l1" for corrupt values, or "l2,1" for wholly strange samples, which `anomaly_score` then ranks.
    sparsity_weight : lam, for data whose root mean square about its centre is 1. A residual goes into S beyond half
        of this: value by value for "l1", and as a sample's root mean square for "l2,1".
    n_rounds : how often each sample is shrunk: at least that often in training, and just that often when it is new.
    network : "auto" is the authors' "tied" for rows and small pictures, and otherwise "convolutional".
    n_components, width, optimizer : see `AutoencoderCleaner`.
    max_iter, batch_size, learning_rate, max_seconds, device, random_state : see `TrainedModel`.
    threshold, fill_missing, verbose : see `Cleaner`.
    """

    sparsity: str = "l1"
    sparsity_weight: float = 0.5
    n_rounds: int = 10

    OWN_NETWORK = "tied"

    def check_options(self) -> None:
        super().check_options()
        check_word("sparsity", self.sparsity, ("l1", "l2,1"))
        check_number("sparsity_weight", self.sparsity_weight, 0, 10**9)
        check_number("n_rounds", self.n_rounds, 1, 10**4, whole=True)

    def _objective(self, crops: Tensor, generator: torch.Generator) -> Objective:
        # Each sample keeps its own S, so there must be few enough to pass over them `n_rounds` times.
        steps_per_round = max(self.max_iter_ // self.n_rounds, 1)
        if self.autoencoder_.pictorial:
            crops = torch.cat(list(islice(self._batches(crops, generator), steps_per_round)))
        else:
            crops = crops[next(Shuffled(len(crops), steps_per_round * self.batch_size_, generator))]
        order = Shuffled(len(crops), self.batch_size_, generator)
        return ZhouObjective(self.autoencoder_, crops, order, self.sparsity_weight, self.sparsity == "l2,1")

    def _forward(self, frames: Tensor) -> Tensor:
        return solve_frozen(self.autoencoder_, frames, self.sparsity_weight, self.sparsity == "l2,1", self.n_rounds)


@dataclass(kw_only=True, eq=False, repr=False)
class RAECHA(AutoencoderCleaner):
    """The robust autoencoder of Chalapathy, Menon and Chawla (ECML 2017).

    It minimises `|X - AE(X) - C|_F^2 + lam1 |weights|_F^2 + lam2 |C|_1` (eq. 3), and `reconstruct` gives `AE(X)`.

    Parameters
    ----------
    sparsity_weight : lam2, for data whose root mean square about its centre is 1. A residual goes into C beyond
        half of this.
    rank_weight : lam1. In the shallow network it acts like a nuclear norm.
    network : "auto" is eq. 3's "shallow" for rows and small pictures, and otherwise "convolutional".
    n_components, width, optimizer : see `AutoencoderCleaner`.
    max_iter, batch_size, learning_rate, max_seconds, device, random_state : see `TrainedModel`.
    threshold, fill_missing, verbose : see `Cleaner`.
    """

    sparsity_weight: float = 0.1
    rank_weight: float = 0.05

    OWN_NETWORK = "shallow"

    def check_options(self) -> None:
        super().check_options()
        check_number("sparsity_weight", self.sparsity_weight, 0, 10**9)
        check_number("rank_weight", self.rank_weight, 0, 10**9)

    def _objective(self, crops: Tensor, generator: torch.Generator) -> Objective:
        decay = self.rank_weight / crops.numel()
        return ChalapathyObjective(self.autoencoder_, self._batches(crops, generator), self.sparsity_weight, decay)
