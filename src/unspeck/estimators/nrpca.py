"""Nonlinear robust PCA, as a scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.repair import repair_arrays
from unspeck.data.sampling import OnError
from unspeck.data.source import Source, common_size
from unspeck.estimators.cleaner import misfit
from unspeck.estimators.inputs import check_flag, check_number, check_seed, draw_seed, like_input, like_matrix
from unspeck.estimators.matrices import KnownRows, read_matrix
from unspeck.estimators.model import Arrays, Facts
from unspeck.estimators.reconstructing import ReconstructingCleaner
from unspeck.maths.curvature import curvatures
from unspeck.maths.robust import fences
from unspeck.solvers.loop import Stopping
from unspeck.solvers.patches import Settings, separate

MAX_SAMPLES = 2**17
FENCE_REACH = 20  # the step follows the data's range, which one wild value must not set


@dataclass(kw_only=True, eq=False, repr=False)
class NRPCA(ReconstructingCleaner):
    """Robust PCA on each sample's patch of nearest neighbours (Lyu et al., NeurIPS 2019). Each picture is one row.

    It learns no map for new data, so it has `fit_transform` and no `transform`. A saved model holds the
    answer for the samples that it was fitted on, knows them by their content, and refuses others.

    Parameters
    ----------
    n_neighbors : the other samples in a patch.
    curvature : whether a patch weighs less where the data bends. False is the authors' Python version.
    noise_level : the deviation of dense Gaussian noise, in the data's units. Above 0, a last stage removes it.
    sparsity_weight : beta, as a multiple of the authors' one over the root of max(`n_neighbors`, features).
    n_rounds : how often the patches are rebuilt from the cleaned data, and the problem solved again.
    max_iter, tol : the FISTA steps in a round, and the relative change in S at which it ends early.
        "auto" is 40, or without curvature the authors' 100.
    learning_rate : the FISTA step, as a share of the data's range. "auto" is the longest that is sure to converge,
        or without curvature the authors' 0.005.
    random_state : the seed of the curvature estimate.
    threshold, fill_missing, verbose : see `Cleaner`.

    Attributes
    ----------
    reconstruction_, sparse_ : the cleaned data and S, in the shape of the fitted data.
    anomaly_scores_ : each sample's root mean square difference from its reconstruction.
    curvatures_ : each sample's curvature, or None.
    """

    n_neighbors: int = 10
    curvature: bool = True
    noise_level: float = 0.0
    sparsity_weight: float = 1.0
    n_rounds: int = 2
    max_iter: int | str = "auto"
    tol: float = 0.0
    learning_rate: float | str = "auto"
    random_state: int | np.random.RandomState | None = 0

    def fit(self, X: Any, y: None = None) -> Self:
        super().fit(X)
        self.reconstruction_: NDArray = like_matrix(X, self.reconstruction_)
        self.sparse_: NDArray = like_matrix(X, self.sparse_)
        return self

    def fit_transform(self, X: Any, y: None = None) -> Any:
        """`X` with its flagged values replaced, and all others as they were."""
        return like_input(X, [repair.data for repair in repair_arrays(self.repair, self.fit(X)._checked(X))])

    def check_options(self) -> None:
        super().check_options()
        check_number("n_neighbors", self.n_neighbors, 1, 256, whole=True)
        check_flag("curvature", self.curvature)
        check_number("noise_level", self.noise_level, 0, 1e100)
        check_number("sparsity_weight", self.sparsity_weight, 0, 10**9)
        check_number("n_rounds", self.n_rounds, 1, 1000, whole=True)
        check_number("max_iter", self.max_iter, 1, 10**9, whole=True, also=("auto",))
        check_number("tol", self.tol, 0, 1)
        check_number("learning_rate", self.learning_rate, 1e-9, 1, also=("auto",))
        check_seed(self.random_state)

    def check_sources(self, sources: Sequence[Source]) -> None:
        super().check_sources(sources)
        for source in sources:
            for frames in source.blocks():
                self.known_.find(source.read(frames)[..., : self.kind_.channels], source.name)

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()
        return facts, arrays | self.known_.as_arrays() | {"reconstruction": self.reconstruction_}

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        self.reconstruction_ = arrays["reconstruction"]
        self.known_ = KnownRows.from_arrays(arrays)
        return super().set_state(facts, arrays)

    def _fit(self, sources: list[Source], on_error: OnError | None) -> int:
        self.frame_shape_ = shape = common_size(sources)
        if sum(map(len, sources)) > MAX_SAMPLES:
            raise InputError(f"NRPCA takes at most {MAX_SAMPLES:,} samples. Give fewer, or use the default method.")
        X, _ = read_matrix(sources, on_error)
        low, centre, high = fences(X, FENCE_REACH)
        missing = np.isnan(X)
        start = np.where(missing, centre, X.clip(low, high))
        unit = float(np.ptp(start)) or 1.0
        precision = np.result_type(np.float32, *(source.dtype for source in sources))
        scaled = ((start - centre) / unit).astype(np.float32 if precision == np.float32 else np.float64)
        bends = curvatures(scaled, np.random.default_rng(draw_seed(self.random_state))) if self.curvature else None
        neighbours = min(self.n_neighbors, len(X) - 1)
        weight = self.sparsity_weight / max(neighbours, X.shape[1]) ** 0.5
        step = None if self.learning_rate == "auto" else float(self.learning_rate)
        settings = Settings(neighbours, self.n_rounds, weight, step, self.noise_level / unit)
        most = (40 if self.curvature else 100) if self.max_iter == "auto" else int(self.max_iter)
        stopping = Stopping(most, self.tol, self.verbose)
        clean, S, steps = separate(scaled, ~missing if missing.any() else True, bends, settings, stopping)

        self.reconstruction_ = start + unit * (clean - scaled).astype(float)
        self.sparse_ = np.where(missing, 0, X - start + unit * S.astype(float))
        self.curvatures_ = None if bends is None else bends / unit
        self.anomaly_scores_ = misfit(X, self.reconstruction_)
        self.known_ = KnownRows.of(X)
        few = self._law_sample(X.shape)
        self._fit_law(X[few].reshape(-1, *shape), self.reconstruction_[few].reshape(-1, *shape))
        return steps

    def _reconstruct(self, blocks: Sequence[NDArray]) -> list[NDArray[np.float64]]:
        return [self.reconstruction_[self.known_.find(block)].reshape(block.shape) for block in blocks]
