"""The methods that Ding, Shao and Fu 2016 compare, each as a scikit-learn classifier of (n, height, width) pictures.

All but DLRD end in one nearest neighbour. Where a method orders its features, cross-validation on the training
pictures chooses how many to keep.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from sklearn.base import BaseEstimator, TransformerMixin, clone
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.model_selection import GridSearchCV, StratifiedKFold
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import FunctionTransformer

from unspeck.estimators.contrastive import ContrastiveEncoder
from unspeck.estimators.deep_robust_encoder import DeepRobustEncoder
from unspeck.estimators.dlrd import DLRD
from unspeck.estimators.low_rank import LRCS, SRRS, LatLRR
from unspeck.estimators.robust_pca import RobustPCA
from unspeck.estimators.stacked import DAE
from unspeck.maths.robust import fences

SIZES = (10, 15, 20, 30, 50, 100, 200)
FOLDS = 5


def flatten(images: NDArray) -> NDArray[np.float64]:
    return images.reshape(len(images), -1).astype(float)


def first(features: NDArray, count: int = SIZES[-1]) -> NDArray:
    return features[:, :count]


class Recovered(TransformerMixin, BaseEstimator):
    """Passes on a low-rank method's recovered training samples, as its authors do, and new samples uncleaned."""

    def __init__(self, method: Any) -> None:
        self.method = method

    def fit(self, X: NDArray, y: NDArray) -> Self:
        self.method_ = clone(self.method).fit(X, y)
        return self

    def fit_transform(self, X: NDArray, y: NDArray) -> NDArray:
        method = self.fit(X, y).method_
        return method.low_rank_ if isinstance(method, RobustPCA) else method.embedding_

    def transform(self, X: NDArray) -> NDArray:
        return X if isinstance(self.method_, RobustPCA) else self.method_.transform(X)


class Cutoff(TransformerMixin, BaseEstimator):
    """What `DeepRobustEncoder` does to its inputs, to show how much of its gain is owed to that."""

    def fit(self, X: NDArray, y: None = None) -> Self:
        self.lower_, _, self.upper_ = fences(X, DeepRobustEncoder().cutoff or np.inf, len(X))
        return self

    def transform(self, X: NDArray) -> NDArray:
        return X.clip(self.lower_, self.upper_)


def nearest(*steps: Any) -> Pipeline:
    return make_pipeline(*steps, KNeighborsClassifier(1))


def best_size(*steps: Any) -> GridSearchCV:
    grid = {"functiontransformer__kw_args": [{"count": count} for count in SIZES]}
    return GridSearchCV(nearest(FunctionTransformer(first), *steps), grid, cv=StratifiedKFold(FOLDS))


def pca(*before: Any, lda: bool = False, median: bool = False, variance: float | None = None) -> Pipeline:
    filters = [FunctionTransformer(partial(ndimage.median_filter, size=3, axes=(1, 2)))] * median
    after = best_size(*[LinearDiscriminantAnalysis()] * lda)
    return make_pipeline(*filters, FunctionTransformer(flatten), *before, PCA(variance), after)


def dre(**settings: Any) -> Pipeline:
    return nearest(DeepRobustEncoder(**settings))


class Column(NamedTuple):
    title: str
    make: Callable[..., Any]


COLUMNS = {
    "pca": Column("PCA", pca),
    "lda": Column("LDA", partial(pca, lda=True)),
    # LDA would magnify the last directions of a low-rank matrix, where test pictures have only noise.
    "rpca-lda": Column("RPCA+LDA", lambda: pca(Recovered(RobustPCA(tol=1e-5)), lda=True, variance=0.99)),
    "latlrr": Column("LatLRR", lambda: nearest(LatLRR())),
    "dlrd": Column("DLRD", DLRD),
    "lrcs": Column("LRCS", lambda: make_pipeline(LRCS(), best_size())),
    "srrs": Column("SRRS", lambda: make_pipeline(Recovered(SRRS(n_components=SIZES[-1])), best_size())),
    "dae": Column("DAE", lambda: nearest(DAE())),
    "ae": Column("AE", partial(dre, graph_weight=0, locality_neighbors=0, rank_weight=None)),
    "lae": Column("LAE", partial(dre, graph_weight=0, locality_neighbors=0)),
    "l2ae-u": Column("L2AE, no labels", partial(dre, graph_weight=0)),
    "l2ae-s": Column("L2AE, labels", partial(dre, graph_weight=0, supervised=True)),
    "dre-u": Column("DRE, no labels", dre),
    "dre-s": Column("DRE, labels", partial(dre, supervised=True)),
    "dre-uncut": Column("DRE, labels, no cut-off", partial(dre, supervised=True, cutoff=None)),
    "dre-literal": Column("DRE, labels, literal", partial(dre, supervised=True, literal=True)),
    "cutoff-pca": Column("Cut-off, then PCA", lambda: pca(Cutoff())),
    "median-pca": Column("Median filter, then PCA", partial(pca, median=True)),
    "contrastive-u": Column("Contrastive, no labels", lambda: nearest(ContrastiveEncoder())),
    "contrastive-s": Column("Contrastive, labels", lambda: nearest(ContrastiveEncoder(supervised=True))),
}
