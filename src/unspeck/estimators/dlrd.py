"""The discriminative low-rank dictionary, as a scikit-learn classifier."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.utils import Tags

from unspeck.estimators.encoder import RowLearner
from unspeck.estimators.inputs import check_number
from unspeck.estimators.model import Arrays, Facts
from unspeck.maths.graphs import members_of, unit_rows
from unspeck.maths.robust import spaced
from unspeck.solvers.class_dictionaries import Weights, class_residuals, refine, sparse_codes
from unspeck.solvers.loop import Stopping, iterate

CLASS_STOPPING = Stopping(max_iter=50, tol=0)


@dataclass(kw_only=True, eq=False, repr=False)
class DLRD(ClassifierMixin, RowLearner):
    """A low-rank dictionary for each class (Ma, Wang, Xiao and Zhou, CVPR 2012). Each row is scaled to length 1.

    A sample is coded sparsely on all the dictionaries, and goes to the class whose part of the code leaves least.
    The authors' weights are not known, so cross-validate these.

    Parameters
    ----------
    n_atoms : the most atoms in a class. They start as evenly spaced samples of it.
    rank_weight, error_weight, coherence_weight : alpha, beta and lam, in learning a class's dictionary.
    sparsity_weight : the weight of a sample's l1 error in coding it.
    n_steps : the ALM steps in coding.
    max_iter, tol : the rounds of coding and learning, which end early once the atoms move by less than `tol`.

    `components_` holds the atoms as rows, and `atom_classes_` the place in `classes_` of each.
    """

    n_atoms: int = 16
    rank_weight: float = 1.0
    error_weight: float = 5.0
    coherence_weight: float = 1.0
    sparsity_weight: float = 0.5
    n_steps: int = 50
    max_iter: int = 2
    tol: float = 0.0

    @property
    def needs_labels(self) -> bool:
        return True

    def predict(self, X: Any) -> NDArray:
        nearest = self._map(X, self.features).argmin(axis=1)
        return self.classes_[nearest]

    def features(self, block: NDArray) -> NDArray:
        """What each class leaves unexplained."""
        X = self._rows(block)
        codes = sparse_codes(X, self.components_, self.sparsity_weight, self.n_steps)
        return class_residuals(X, self.components_, self.atom_classes_, *codes)

    def check_options(self) -> None:
        super().check_options()
        for name in ("n_atoms", "n_steps", "max_iter"):
            check_number(name, getattr(self, name), 1, 10**6, whole=True)
        for name in ("rank_weight", "error_weight", "coherence_weight", "sparsity_weight"):
            check_number(name, getattr(self, name), 0, 10**9)
        check_number("tol", self.tol, 0, 1)

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()
        dictionary = {"components": self.components_, "atom_classes": self.atom_classes_}
        return facts | {"classes": self.classes_.tolist()}, arrays | dictionary

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        self.classes_, self.atom_classes_ = np.array(facts["classes"]), arrays["atom_classes"]
        self.components_ = arrays["components"].reshape(len(self.atom_classes_), np.prod(facts["frame_shape"]))
        return super().set_state(facts, arrays)

    def _rows(self, block: NDArray) -> NDArray[np.float32]:
        return unit_rows(super()._rows(block))

    def _fit_rows(self, X: NDArray[np.float32], labels: NDArray[np.intp]) -> int:
        present, labels = np.unique_inverse(labels)
        self.classes_, classes = self.classes_[present], members_of(labels)
        atoms = np.concatenate([spaced(members, self.n_atoms)[: self.n_atoms] for members in classes])
        D, owners = X[atoms], labels[atoms]
        weights = Weights(self.rank_weight, self.error_weight, self.coherence_weight)

        def learn() -> float:
            codes, before = sparse_codes(X, D, self.sparsity_weight, self.n_steps)[0], D.copy()
            for members, own in zip(classes, members_of(owners), strict=True):
                A, B = codes[:, own][members], np.delete(codes[:, own], members, axis=0)
                D[own] = refine(X[members], D[own].astype(float), A, B, weights, CLASS_STOPPING)[0]
            return float(np.linalg.norm(D - before)) / len(D) ** 0.5

        self.residuals_ = iterate(learn, Stopping(self.max_iter, self.tol, self.verbose))
        self.components_, self.atom_classes_ = D, owners
        return len(self.residuals_)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.poor_score = True  # it needs many more features than classes
        return tags
