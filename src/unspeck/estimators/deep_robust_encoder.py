"""The Deep Robust Encoder, as a scikit-learn estimator."""

from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.sparse import csr_array
from torch import Tensor

from unspeck.data.scaling import REACH, Scaling
from unspeck.estimators.encoder import shortened
from unspeck.estimators.inputs import check_flag, check_number, draw_seed
from unspeck.estimators.model import Arrays, Facts
from unspeck.estimators.stacked import StackedEncoder
from unspeck.estimators.survey import SURVEY_VALUES, Survey, extremes, survey_rows
from unspeck.learning.checkpoints import resume
from unspeck.learning.patches import Shuffled
from unspeck.learning.soap import ADAM
from unspeck.learning.stack import Stack, cut_batch, encoder_loss, minimise
from unspeck.learning.training import Schedule, train
from unspeck.maths.graphs import UNKNOWN, locality, neighbours, similarities, whitened_directions
from unspeck.maths.robust import fences, spaced
from unspeck.solvers.dictionary import fit_dictionary
from unspeck.solvers.loop import Stopping, iterate
from unspeck.solvers.refilling import Subspace, fit_subspace

LARGEST_WHOLE_BATCH = 8192
BATCH_SIZE = 256
BATCH_RATE = 0.002
MAX_NEIGHBOURS = 256
MOST_NOISE = 0.002  # of a row's variance. With few features, no principal component is noise.
DICTIONARY_STOPPING = Stopping(max_iter=8, tol=0)
SUBSPACE = [f"subspace.{name}" for name in Subspace._fields]


class Settings(NamedTuple):
    n_neighbors: int
    locality_neighbors: int
    bandwidth: Any
    graph_weight: float
    rank_weight: Any
    data_weight: float
    weight_decay: float


@dataclass
class Alternation:
    """What one round hands on to the next."""

    network: Stack
    D: NDArray
    order: Shuffled
    residuals: list[float]


# By `literal`, then by `supervised`.
AUTO = {
    (False, False): Settings(2, 2, None, 0.2, 0.5, 1, 1),
    (False, True): Settings(5, 2, None, 0.5, 0.5, 1, 1),
    (True, False): Settings(5, 5, 5, 100, 0.01, 0, 0),
    (True, True): Settings(MAX_NEIGHBOURS, MAX_NEIGHBOURS, 5, 100, 0.01, 0, 0),
}


@dataclass(kw_only=True, eq=False, repr=False)
class DeepRobustEncoder(StackedEncoder):
    """An autoencoder whose targets come from a low-rank dictionary (Ding, Shao and Fu, ECCV 2016).

    With samples as rows, eq. 7 is `|Z D - Xbar|_F^2 + lam |D|_* + alpha sum_l sum_jk s_jk |f_l(x_j) - f_l(x_k)|^2`.
    After pretraining on `X`, it alternates between the network and `D`. The features are the last encoder layer.

    By default its constants scale with the data, and it departs from the paper where that collapses or overfits.
    Every "auto" below takes the paper's value if `literal`. What was used is in `settings_`.

    Parameters
    ----------
    supervised : whether neighbours come from a sample's own class. The label -1 means unknown.
    literal : whether to follow the paper to the letter: values from 0 to 1, sigmoid layers from random weights,
        neighbours among raw samples, Z and S as in eqs. 4 and 6, and weights that are absolute.
    n_neighbors, locality_neighbors : k2 for S and k1 for Z. With 0 for k1, Z is the identity.
    bandwidth : sigma. "auto" is the median distance between neighbours.
    graph_weight : alpha, for a graph in which a sample's edges add up to 1 on average. "auto" is 0.2 without
        labels. With them it rises from 0.5 for 10 classes to 2 for 40.
    rank_weight : lam, as a multiple of the data's noise singular value. None keeps D = X.
    data_weight : the weight of a further term |X - D|_F^2. Without it, eq. 7 is least when everything is constant.
    weight_decay : the penalty on the first layer, as a multiple of the data's noise variance.
    cutoff : inputs are cut off this many interquartile ranges from their median, and values far from the
        principal subspace are refilled from it. None or `literal` turns both off.
    max_iter, tol : the most rounds of alternation, which ends once a round moves Z D by less than `tol` of the data.
    n_steps : L-BFGS steps in a round. Above 8,192 samples, a round takes 20 times as many steps of Adam, on batches.
    n_components, depth, width, device, random_state : see `StackedEncoder`.

    The ablations are `graph_weight=0` (L2AE), that with `locality_neighbors=0` (LAE), and those with
    `rank_weight=None` (AE). `dictionary_` holds D in the data's units. A model file does not hold it.
    """

    supervised: bool = False
    literal: bool = False
    n_neighbors: int | str = "auto"
    locality_neighbors: int | str = "auto"
    bandwidth: float | str = "auto"
    graph_weight: float | str = "auto"
    rank_weight: float | str | None = "auto"
    data_weight: float | str = "auto"
    weight_decay: float | str = "auto"
    cutoff: float | None = 1.0
    max_iter: int = 20
    tol: float = 0.05
    n_steps: int = 30

    SEMI_SUPERVISED = True

    @property
    def needs_labels(self) -> bool:
        return bool(self.supervised)

    def check_options(self) -> None:
        super().check_options()
        check_flag("supervised", self.supervised)
        check_flag("literal", self.literal)
        for name in ("n_neighbors", "locality_neighbors"):
            check_number(name, getattr(self, name), 0, MAX_NEIGHBOURS, whole=True, also=("auto",))
        check_number("bandwidth", self.bandwidth, 1e-9, 10**9, also=("auto",))
        for name in ("graph_weight", "data_weight", "weight_decay"):
            check_number(name, getattr(self, name), 0, 10**9, also=("auto",))
        check_number("rank_weight", self.rank_weight, 0, 10**9, also=("auto", None))
        check_number("cutoff", self.cutoff, 0.01, 10**9, also=(None,))
        check_number("max_iter", self.max_iter, 1, 10**9, whole=True)
        check_number("tol", self.tol, 0, 1)
        check_number("n_steps", self.n_steps, 1, 10**6, whole=True)

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()
        return facts, arrays | (dict(zip(SUBSPACE, self.subspace_, strict=True)) if self.subspace_ else {})

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        super().set_state(facts, arrays)
        self.subspace_: Subspace | None = None
        if SUBSPACE[0] in arrays:
            (mean, axes, spreads), size = (arrays[name] for name in SUBSPACE), len(self.medians_)
            self.subspace_ = Subspace(mean.reshape(size), axes.reshape(size, axes.size // size), spreads.reshape(size))
        return self

    def _see(self, X: NDArray[np.float64]) -> None:
        few = self._scaled(spaced(X, SURVEY_VALUES, 1024))
        # Sparse data has no fences, and its rare values are all that it says.
        refills = self.cutoff and not self.literal and np.isfinite(fences(few, 1, len(few))[0]).all()
        self.subspace_ = fit_subspace(few, self.bounds_) if refills else None

    def _rows(self, block: NDArray) -> NDArray[np.float32]:
        return self.subspace_.refill(self._scaled(block), self.bounds_) if self.subspace_ else super()._rows(block)

    def _survey(self, few: NDArray) -> Survey:
        if not self.literal:
            return shortened(survey_rows(few, self.cutoff or np.inf, centred=True))
        (least, greatest), ones = extremes(few, None), np.ones(few.shape[1])
        return Survey(
            Scaling(least * ones, (greatest - least or 1) * ones), np.outer([-REACH, REACH], ones).astype(np.float32)
        )

    def _graphs(self, points: NDArray, labels: NDArray) -> tuple[csr_array, csr_array]:
        """Z and S."""
        counts = self.settings_.locality_neighbors, self.settings_.n_neighbors
        found = {k: similarities(neighbours(points, labels, k), self.settings_.bandwidth) for k in set(counts)}
        Z, S = locality(found[counts[0]], averaged=not self.literal), found[counts[1]]
        return Z.astype(np.float32), S if self.literal else S * (len(points) / (S.sum() or 1))

    def _fit_rows(self, X: NDArray[np.float32], labels: NDArray[np.intp]) -> int:
        chosen = {name: getattr(self, name) for name in Settings._fields if getattr(self, name) != "auto"}
        auto = AUTO[bool(self.literal), bool(self.supervised)]
        if self.supervised and not self.literal:
            # The graph squeezes the features into a direction for each class, and few classes leave too few.
            classes = len(self.classes_) * np.mean(labels != UNKNOWN)
            auto = auto._replace(graph_weight=auto.graph_weight * float(np.clip(classes / 10, 1, 4)))
        self.settings_ = settings = auto._replace(**chosen)
        seed = draw_seed(self.random_state)
        generator = torch.Generator().manual_seed(seed)
        deviations, V = self._start(X, generator, bool(self.literal))
        noise = min(float(deviations[len(deviations) // 4]) ** 2, MOST_NOISE) if len(deviations) else 0.0
        Z, S = self._graphs(X if self.literal else whitened_directions(X, deviations, V), labels)
        rank_unit, size = 1 if self.literal else (noise * len(X)) ** 0.5, float(np.linalg.norm(X)) or 1
        network = self.stack_
        state = Alternation(network, X, Shuffled(len(X), BATCH_SIZE, generator), [])

        def train_network(targets: NDArray, graph_weight: float, steps: int) -> None:
            wanted, weights = torch.from_numpy(targets).to(rows), (graph_weight, settings.weight_decay * noise)
            if len(X) <= LARGEST_WHOLE_BATCH:
                batch = cut_batch(rows, wanted, S)
                return minimise(network, lambda: encoder_loss(network, batch, *weights), steps)

            def objective(_step: int) -> Tensor:
                return encoder_loss(network, cut_batch(rows, wanted, S, next(state.order)), *weights)

            train(network, objective, Schedule(20 * steps, BATCH_RATE, -np.inf, tuning=ADAM))
            return None

        def alternate() -> float:
            train_network(targets := Z @ state.D, settings.graph_weight, self.n_steps)
            with torch.no_grad():
                Xbar = network(rows)[-1].cpu().numpy()
            if settings.rank_weight is not None:
                weight = settings.rank_weight * rank_unit
                state.D = fit_dictionary(Xbar, Z, X, state.D, weight, settings.data_weight, DICTIONARY_STOPPING)
            state.residuals.append(float(np.linalg.norm(Z @ state.D - targets)) / size)
            save_if_due()
            return state.residuals[-1]

        with self._on_device(network) as device:
            rows = torch.from_numpy(X).to(device)
            save_if_due = resume(state, self._given(seed, [X, labels]), device)
            if not state.residuals:
                train_network(X, 0, self.n_steps if self.literal else self.n_steps // 3 + 1)
            rounds = chain(state.residuals.copy(), iter(alternate, None))  # those that are done, and then new ones
            self.residuals_ = iterate(rounds.__next__, Stopping(self.max_iter, self.tol, self.verbose))
        self.dictionary_ = self.scaling_.undo(state.D)
        return len(self.residuals_)
