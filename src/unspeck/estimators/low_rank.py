"""The baselines built on low-rank representation, as scikit-learn estimators. Each picture is one row."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.sampling import OnError
from unspeck.data.source import Source
from unspeck.estimators.encoder import Encoder, RowLearner, number_labels
from unspeck.estimators.inputs import as_sources, check_flag, check_number, check_word
from unspeck.estimators.matrices import KnownRows
from unspeck.estimators.model import Arrays, Facts
from unspeck.maths.graphs import unit_rows
from unspeck.maths.spectra import principal_axes
from unspeck.solvers.common_subspace import unite
from unspeck.solvers.loop import Penalty, Stopping
from unspeck.solvers.representation import represent, represent_latently
from unspeck.solvers.supervised_subspace import Weights, discriminate

MAX_SAMPLES = 2**13
MAX_VIEWS = 64
FIRST_PENALTY = 0.5  # rows have length 1, so a smaller start would only add steps in which nothing passes


@dataclass(kw_only=True, eq=False, repr=False)
class LowRankLearner(RowLearner):
    """Weights are for rows whose typical length is 1. These methods take at most 8,192 samples, and share:

    penalty_growth : the factor by which the ALM penalty grows in a step. Nearer 1 is slower, and nearer the optimum.
    max_iter, tol : the solver stops once each constraint's rows are off by less than `tol`, as a root mean square.

    `residuals_` holds that figure for each step.
    """

    penalty_growth: float = 1.2
    max_iter: int = 300
    tol: float = 1e-5

    def check_options(self) -> None:
        super().check_options()
        check_number("penalty_growth", self.penalty_growth, 1, 10)
        check_number("max_iter", self.max_iter, 1, 10**9, whole=True)
        check_number("tol", self.tol, 0, 1)

    @property
    def _schedule(self) -> tuple[Penalty, Stopping]:
        return Penalty(FIRST_PENALTY, self.penalty_growth), Stopping(self.max_iter, self.tol, self.verbose)

    def _fit(self, sources: list[Source], on_error: OnError | None, labels: NDArray[np.intp]) -> int:
        if sum(map(len, sources)) > MAX_SAMPLES:
            raise InputError(
                f"{type(self).__name__} takes at most {MAX_SAMPLES:,} samples, since it relates each to every other. "
                "Give fewer, or use DeepRobustEncoder."
            )
        return super()._fit(sources, on_error, labels)

    def _see(self, X: NDArray[np.float64]) -> None:
        if not np.nan_to_num(X).any():
            raise InputError("Every value is 0, so there is nothing to learn. Check the data.")


@dataclass(kw_only=True, eq=False, repr=False)
class LRR(LowRankLearner):
    """Low-rank representation (Liu, Lin and Yu, ICML 2010): `min |Z|_* + lam |E|` subject to `X = Z X + E`.

    It learns no map for new data, so it has `fit_transform`, which gives the recovered rows Z X, and no `transform`.
    A saved model holds that answer, knows its samples by their content, and refuses others.

    Parameters
    ----------
    sparsity : "l2,1" for wholly strange samples, or "l1" for corrupt values.
    sparsity_weight : lam. "auto" is 1 for "l2,1", and one over the root of the number of features for "l1".
    penalty_growth, max_iter, tol : see `LowRankLearner`.

    `representation_` is Z, which is `mixes_ @ basis_.T`, and `sparse_` is E, in the data's units.
    A model file holds none of these.
    """

    sparsity: str = "l2,1"
    sparsity_weight: float | str = "auto"

    @property
    def representation_(self) -> NDArray[np.float64]:
        return self.mixes_ @ self.basis_.T

    def fit_transform(self, X: Any, y: None = None) -> NDArray[np.float64]:
        return self.fit(X).recovered_.copy()

    def features(self, block: NDArray) -> NDArray:
        return self.recovered_[self.known_.find(block)]

    def check_options(self) -> None:
        super().check_options()
        check_word("sparsity", self.sparsity, ("l2,1", "l1"))
        check_number("sparsity_weight", self.sparsity_weight, 1e-9, 10**9, also=("auto",))

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()
        return facts, arrays | self.known_.as_arrays() | {"recovered": self.recovered_}

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        self.known_, self.recovered_ = KnownRows.from_arrays(arrays), arrays["recovered"]
        return super().set_state(facts, arrays)

    def _see(self, X: NDArray[np.float64]) -> None:
        super()._see(X)
        self.known_ = KnownRows.of(X)

    def _fit_rows(self, X: NDArray[np.float32], labels: NDArray[np.intp]) -> int:
        by_sample = self.sparsity == "l2,1"
        auto = 1 if by_sample else X.shape[1] ** -0.5
        self.sparsity_weight_ = auto if self.sparsity_weight == "auto" else float(self.sparsity_weight)
        found = represent(X.astype(float), self.sparsity_weight_, by_sample, *self._schedule)
        self.mixes_, self.basis_, self.residuals_ = found.W, found.U, found.residuals
        self.recovered_, self.sparse_ = self.scaling_.undo(found.W @ (found.U.T @ X)), self.scaling_.undo(found.E)
        return len(found.residuals)


class LinearEncoder(Encoder, LowRankLearner):
    """Its features are scaled rows times the matrices in `factors_`."""

    factors_: list[NDArray]

    def features(self, block: NDArray) -> NDArray:
        return np.linalg.multi_dot([self._rows(block), *self.factors_])

    @property
    def n_components_(self) -> int:
        return self.factors_[-1].shape[1]

    @property
    def components_(self) -> NDArray:
        """The map from scaled rows to features, as (n_components_, features)."""
        return (self.factors_[0] @ self.factors_[1] if len(self.factors_) == 2 else self.factors_[0]).T

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()
        return facts, arrays | {f"factors.{number}": factor for number, factor in enumerate(self.factors_)}

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        self.factors_ = [arrays["factors.0"], *([arrays["factors.1"]] if "factors.1" in arrays else [])]
        return super().set_state(facts, arrays)


@dataclass(kw_only=True, eq=False, repr=False)
class LatLRR(LinearEncoder):
    """Latent LRR (Liu and Yan, ICCV 2011): `min |Z|_* + |L|_* + lam |E|_1` subject to `X = Z X + X L + E`.

    A sample's features are x L, as many as its values.

    Parameters
    ----------
    sparsity_weight : lam. "auto" is one over the root of the number of features.
    penalty_growth, max_iter, tol : see `LowRankLearner`.
    """

    sparsity_weight: float | str = "auto"

    def check_options(self) -> None:
        super().check_options()
        check_number("sparsity_weight", self.sparsity_weight, 1e-9, 10**9, also=("auto",))

    def _fit_rows(self, X: NDArray[np.float32], labels: NDArray[np.intp]) -> int:
        self.sparsity_weight_ = X.shape[1] ** -0.5 if self.sparsity_weight == "auto" else float(self.sparsity_weight)
        found = represent_latently(X.astype(float), self.sparsity_weight_, *self._schedule)
        self.factors_, self.residuals_ = [found.V, found.M], found.residuals
        return len(found.residuals)


@dataclass(kw_only=True, eq=False, repr=False)
class LRCS(LinearEncoder):
    """The low-rank common subspace of several views (Ding and Fu, ICDM 2014). It uses no class labels.

    `fit` takes each sample's view, and with none there is one. New samples need no view.

    Parameters
    ----------
    n_components : the most features. They come in order of their variance.
    sparsity_weight, difference_weight : lam1 on each sample's error, and lam2 on how a view's projection differs.
    penalty_growth, max_iter, tol : see `LowRankLearner`.
    """

    n_components: int = 200
    sparsity_weight: float = 0.1
    difference_weight: float = 0.01

    def fit(self, X: Any, y: Any = None, views: Any = None) -> Self:
        """Learn from corrupted data. `y` is ignored."""
        return self.fit_sources(list(as_sources(self, X, reset=True)), y=views)

    def check_options(self) -> None:
        super().check_options()
        check_number("n_components", self.n_components, 1, 10**9, whole=True)
        check_number("sparsity_weight", self.sparsity_weight, 1e-9, 10**9)
        check_number("difference_weight", self.difference_weight, 0, 10**9)

    def _labels(self, y: Any, count: int) -> NDArray[np.intp]:
        views = np.zeros(count, np.intp) if y is None else number_labels(y, count, some_unknown=False)[1]
        if views.max() >= MAX_VIEWS:
            raise InputError(f"There are {views.max() + 1:,} views, over the limit of {MAX_VIEWS}. Group them.")
        return views

    def _fit_rows(self, X: NDArray[np.float32], labels: NDArray[np.intp]) -> int:
        views, weights = np.unique(labels, return_inverse=True)[1], (self.sparsity_weight, self.difference_weight)
        found = unite(X.astype(float), views, self.n_components, weights, *self._schedule)
        P = found.shared.mean(axis=0)
        turn = principal_axes(X @ P)[1]
        self.factors_, self.residuals_ = [P @ turn if turn.size else P], found.residuals
        return len(found.residuals)


@dataclass(kw_only=True, eq=False, repr=False)
class SRRS(LinearEncoder):
    """Supervised regularisation-based robust subspace (Li and Fu, SDM 2014). Each row is scaled to length 1.

    The authors compare a new sample's features with `embedding_`, the features of the recovered training rows.
    A model file does not hold that.

    Parameters
    ----------
    n_components : the most features.
    released : whether the projection is that of the authors' code, or that of their published objective.
    sparsity_weight, scatter_weight, ridge : lam2, lam1 and eta.
    penalty_growth, max_iter, tol : see `LowRankLearner`.
    """

    n_components: int = 100
    released: bool = True
    sparsity_weight: float = 0.9
    scatter_weight: float = 0.001
    ridge: float = 1.5
    penalty_growth: float = 1.3

    @property
    def needs_labels(self) -> bool:
        return True

    def check_options(self) -> None:
        super().check_options()
        check_number("n_components", self.n_components, 1, 10**9, whole=True)
        check_flag("released", self.released)
        check_number("sparsity_weight", self.sparsity_weight, 1e-9, 10**9)
        check_number("scatter_weight", self.scatter_weight, 0, 10**9)
        check_number("ridge", self.ridge, 1, 10**9)

    def _rows(self, block: NDArray) -> NDArray[np.float32]:
        return unit_rows(super()._rows(block))

    def _fit_rows(self, X: NDArray[np.float32], labels: NDArray[np.intp]) -> int:
        weights, labels = Weights(self.sparsity_weight, self.scatter_weight, self.ridge), np.unique_inverse(labels)[1]
        P, found = discriminate(X.astype(float), labels, self.n_components, weights, self.released, *self._schedule)
        self.factors_, self.residuals_, self.embedding_ = [P], found.residuals, found.W @ (found.U.T @ (X @ P))
        return len(found.residuals)
