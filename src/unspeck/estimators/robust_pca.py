"""Convex robust PCA, as a scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.sampling import OnError
from unspeck.data.source import Source, common_size
from unspeck.estimators.cleaner import InductiveCleaner
from unspeck.estimators.inputs import check_number, like_matrix
from unspeck.estimators.matrices import read_matrix
from unspeck.estimators.model import Arrays, Facts
from unspeck.estimators.reconstructing import ReconstructingCleaner, with_nan
from unspeck.maths.chunks import CACHE_VALUES, chunks, in_parallel
from unspeck.maths.robust import fences, signal_rank, spacing
from unspeck.maths.spectra import orthonormal
from unspeck.solvers.loop import Stopping
from unspeck.solvers.projection import project
from unspeck.solvers.pursuit import pursue

MAX_SHORT_SIDE = 2**14
# The answer depends on which side of L an outlier lies, and not on how far. Pulling the wildest in keeps precision.
FENCE_REACH = 100


@dataclass(kw_only=True, eq=False, repr=False)
class RobustPCA(ReconstructingCleaner, InductiveCleaner):
    """Splits a matrix into a low-rank and a sparse part, with no rank to give.

    It solves `min |L|_* + lam |S|_1` subject to `X = L + S` (Candes et al. 2011; Li et al. 2023, eq. 2).
    Each picture is one row. Missing values are left out of the constraint, and L fills them.

    Under dense noise that problem puts some noise in L and some in S. So `components_` keeps only what stands
    above the noise, and `reconstruct`, `detect` and `transform` work from those, one row at a time.

    Parameters
    ----------
    sparsity_weight : lam. "auto" is one over the root of the matrix's longer side.
    penalty_growth : the factor by which the ALM penalty grows in a step. Nearer 1 is slower, and nearer the optimum.
    max_iter, tol : the solver stops once |X - L - S|_F / |X|_F is under `tol`.
    threshold, fill_missing, verbose : see `Cleaner`.

    Attributes
    ----------
    low_rank_, sparse_ : L and S, in the shape of the fitted data. A model file does not hold them.
    components_, singular_values_, n_components_ : the right singular vectors of L above the noise, as rows.
    sparsity_weight_ : the lam that was used.
    """

    sparsity_weight: float | str = "auto"
    penalty_growth: float = 1.5
    max_iter: int = 1000
    tol: float = 1e-7

    RECORD = (*InductiveCleaner.RECORD, "sparsity_weight_")

    def fit(self, X: Any, y: None = None) -> Self:
        super().fit(X)
        self.low_rank_: NDArray = like_matrix(X, self.low_rank_)
        self.sparse_: NDArray = like_matrix(X, self.sparse_)
        return self

    @property
    def n_components_(self) -> int:
        return len(self.components_)

    def check_options(self) -> None:
        super().check_options()
        check_number("sparsity_weight", self.sparsity_weight, 1e-9, 10**9, also=("auto",))
        check_number("penalty_growth", self.penalty_growth, 1, 10)
        check_number("max_iter", self.max_iter, 1, 10**9, whole=True)
        check_number("tol", self.tol, 0, 1)

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()
        limits = np.nan_to_num(self.fences_)
        return facts, arrays | {"components": self.components_, "values": self.singular_values_, "fences": limits}

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        self.singular_values_, self.fences_ = arrays["values"], arrays["fences"].reshape(2, -1)
        self.components_ = arrays["components"].reshape(len(self.singular_values_), np.prod(facts["frame_shape"]))
        return super().set_state(facts, arrays)

    def _fit(self, sources: list[Source], on_error: OnError | None) -> int:
        self.frame_shape_ = shape = common_size(sources)
        if min(sum(map(len, sources)), int(np.prod(shape))) > MAX_SHORT_SIDE:
            raise InputError(
                f"RobustPCA takes at most {MAX_SHORT_SIDE:,} samples of this size. Fit it on a part of the data, "
                "and apply that model to all."
            )
        X, _ = read_matrix(sources, on_error)
        self.fences_ = np.array(fences(X, FENCE_REACH)[::2])
        low, high = self.fences_
        runs = chunks(len(X), X.shape[1], 4 * CACHE_VALUES)
        wild = any((X[rows] < low).any() or (X[rows] > high).any() for rows in runs)
        self.sparsity_weight_ = max(X.shape) ** -0.5 if self.sparsity_weight == "auto" else float(self.sparsity_weight)
        L, values, V, residuals = pursue(
            X.clip(low, high) if wild else X,
            self.sparsity_weight_,
            self.penalty_growth,
            Stopping(self.max_iter, self.tol, self.verbose),
        )
        few = spacing(X.shape, 2**16, 8)
        rank = signal_rank(X[few], L[few], values, V, X.shape)
        self.singular_values_, self.components_ = values[:rank], orthonormal(V[:rank])
        few = self._law_sample(X.shape)
        self._fit_law(X[few].reshape(-1, *shape), (L[few] @ V[:rank].T @ V[:rank]).reshape(-1, *shape))

        def leave_sparse(rows: slice) -> None:
            S = np.subtract(X[rows], L[rows], out=X[rows])
            S[np.isnan(S)] = 0

        in_parallel(leave_sparse, runs)
        self.low_rank_, self.sparse_ = L, X
        return len(residuals)

    def _reconstruct(self, blocks: Sequence[NDArray]) -> list[NDArray[np.float64]]:
        frames = with_nan(np.concatenate(blocks))
        X = frames.reshape(len(frames), -1).clip(*self.fences_)
        L = project(X, self.singular_values_, self.components_, self.sparsity_weight_)
        return np.split(L.reshape(frames.shape), np.cumsum([len(block) for block in blocks])[:-1])
