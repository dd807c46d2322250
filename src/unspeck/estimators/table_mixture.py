"""The cleaner for tables."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import OneToOneFeatureMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted, validate_data

from unspeck.data.columns import Units, is_listed, list_all, measure_all, why_passed
from unspeck.data.scaling import cast
from unspeck.data.source import Kind
from unspeck.data.table import Edits, block_rows, check_width, sample_rows
from unspeck.estimators.inputs import check_flag, check_number, check_seed, draw_seed
from unspeck.estimators.model import Arrays, Facts, Model
from unspeck.maths.chunks import chunks
from unspeck.maths.warps import Warp
from unspeck.solvers.cell_fitting import fit_cells
from unspeck.solvers.cells import CellModel, View, chances, estimate
from unspeck.solvers.factors import Clusters
from unspeck.solvers.groups import find_groups, in_groups
from unspeck.solvers.rows import judge_rows, row_fence


class Verdict(NamedTuple):
    """For rows of the measured columns: each cell's chance of being corrupt, and what is to be done."""

    score: NDArray
    edits: Edits
    row_score: NDArray
    unusual: NDArray


@dataclass(kw_only=True, eq=False, repr=False)
class TableMixture(OneToOneFeatureMixin, TransformerMixin, Model):
    """Finds the cells that are wrong given the rest of their row, learning from the corrupted table alone.

    `X` is numbers, one sample a row. NaN is empty, and infinity is left alone. `clean_table` also takes text and dates.

    Parameters
    ----------
    threshold : the chance of corruption above which a cell is replaced, 0.01 to 0.99. It needs no new fit.
    fill_missing : whether empty cells are filled, or kept. It needs no new fit.
    max_iter : rounds of fitting.
    random_state : the seed of the sample of rows, and of the fit.

    Attributes
    ----------
    passed_ : for each column, why it passes through, or "" if it is measured.
    names_ : the columns' names, or None.
    rate_ : the estimated share of measured cells that are corrupt.
    row_fence_ : the `anomaly_score` above which a row is unusual, and is not rewritten.
    """

    threshold: float = 0.5
    fill_missing: bool = False
    max_iter: int = 6
    random_state: Any = 0

    RECORD: ClassVar[tuple[str, ...]] = (*Model.RECORD, "passed_", "names_", "row_fence_")

    def check_options(self) -> None:
        check_number("threshold", self.threshold, 0.01, 0.99)
        check_flag("fill_missing", self.fill_missing)
        check_number("max_iter", self.max_iter, 1, 1000, whole=True)
        check_seed(self.random_state)

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn from a corrupted table. `y` is ignored."""
        X = self._validated(X, reset=True)
        names = list(self.feature_names_in_) if hasattr(self, "feature_names_in_") else None
        return self.fit_blocks((X[rows] for rows in self._blocks(X)), X.shape[1], names)

    def fit_blocks(
        self,
        blocks: Iterable[NDArray],
        width: int,
        names: list[str] | None,
        passed: Mapping[int, str] | None = None,
        chosen: Collection[int] = (),
    ) -> Self:
        """Learn from a sample of a stream of rows. Some columns may be known to pass, or `chosen` to be measured."""
        self.check_options()
        self.__dict__.pop("kind_", None)
        rng = np.random.default_rng(draw_seed(self.random_state))
        X = sample_rows(blocks, width, rng.spawn(1)[0])
        self.names_, self.n_features_in_, self.n_iter_ = names, width, self.max_iter
        self.passed_ = [
            (passed or {}).get(place) or why_passed(column, names[place] if names else "", place in chosen)
            for place, column in enumerate(X.T)
        ]
        X = X[:, self.measured_]
        self.units_, self.listed_, self.row_fence_ = measure_all(X), list_all(X), 1.0
        self.cells_: CellModel | None = None
        if X.size:
            Z = self.units_.apply(X[np.isfinite(X).any(axis=1)])
            self.cells_ = fit_cells(Z, self.units_.step, self.max_iter, rng, self.verbose)
            chance = chances(Z, self.cells_)
            self.row_fence_ = row_fence(judge_rows(Z, chance, self.cells_)[1])
            self.groups_ = find_groups(Z, chance, self.cells_.warp)
            # No suggestion leaves the range of the sound values, so a count is never negative.
            sound = np.where(np.isnan(Z) | (chance > 0.5), 0, Z)
            self.range_ = np.array([sound.min(axis=0), sound.max(axis=0)])
        self.kind_ = Kind(1, "float64")
        return self

    @property
    def measured_(self) -> NDArray:
        """The places of the columns that are judged."""
        return np.flatnonzero([not reason for reason in self.passed_])

    @property
    def rate_(self) -> float:
        return self.cells_.rate if self.cells_ else 0.0

    def judge(self, X: NDArray) -> Verdict:
        """Judge rows of the measured columns. Each row's verdict depends on that row alone."""
        if self.cells_ is None or not len(X):
            nowhere = np.empty(0, int)
            return Verdict(np.zeros(X.shape), Edits(*[nowhere] * 4), np.ones(len(X)), np.zeros(len(X), bool))
        units = self.units_
        Z = units.apply(X)
        chance = chances(Z, self.cells_) * ~(units.is_spared(X) | is_listed(X, self.listed_))
        crowded, row_score = judge_rows(Z, chance, self.cells_)
        grouped = in_groups(Z, chance > min(self.threshold, 0.5), self.cells_.warp, self.groups_)
        unusual = crowded | grouped | (row_score > self.row_fence_)
        empty = np.isnan(X) & np.isfinite(X).any(axis=1, keepdims=True) & self.fill_missing
        wanted = ((chance > self.threshold) & ~unusual[:, None]) | empty
        touched = wanted.any(axis=1)
        estimates = estimate(Z[touched], (~np.isnan(Z) & (chance <= 0.5))[touched], self.cells_).clip(*self.range_)
        rows, columns = np.nonzero(wanted)
        values = units.undo(estimates[wanted[touched]], columns)
        edits, new = (rows, columns, values, units.decimals[columns].astype(int)), values != X[rows, columns]
        return Verdict(np.where(empty, 1, chance), Edits(*(part[new] for part in edits)), row_score, unusual)

    def transform(self, X: Any) -> NDArray:
        """`X` with its flagged cells replaced, and all others as they were."""
        X = self._validated(X, reset=False)
        result = X.copy()
        for rows, (_, edits, _, _) in self._verdicts(X):
            result[rows][edits.rows, self.measured_[edits.columns]] = cast(edits.values, X.dtype)
        return result

    def detect(self, X: Any) -> NDArray[np.bool_]:
        """Which cells `transform` replaces."""
        X = self._validated(X, reset=False)
        mask = np.zeros(X.shape, bool)
        for rows, (_, edits, _, _) in self._verdicts(X):
            mask[rows][edits.rows, self.measured_[edits.columns]] = True
        return mask

    def anomaly_score(self, X: Any) -> NDArray[np.float64]:
        """How far each row lies from the others, its lone bad cells aside. An ordinary row scores about 1."""
        return np.concatenate([verdict.row_score for _, verdict in self._verdicts(self._validated(X, reset=False))])

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()[0], {"units": np.array(self.units_)}
        if self.cells_:
            arrays |= {"trust": self.cells_.trust, "rates": self.cells_.rates, "range": self.range_}
            arrays |= {"groups": self.groups_, "listed": self.listed_}
            for number, (warp, clusters) in enumerate(self.cells_.views):
                arrays[f"{number}.warp"] = np.array(warp)
                arrays |= {f"{number}.{name}": array for name, array in clusters._asdict().items()}
        return facts | {"views": len(self.cells_.views) if self.cells_ else 0}, arrays

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        super().set_state(facts, arrays)
        self.units_, self.cells_ = Units(*arrays["units"]), None
        self.listed_ = arrays.get("listed", np.empty((0, 2)))
        views = [
            View(Warp(*arrays[f"{number}.warp"]), Clusters(*(arrays[f"{number}.{name}"] for name in Clusters._fields)))
            for number in range(facts["views"])
        ]
        if views:
            self.cells_, self.range_ = CellModel(views, arrays["trust"], arrays["rates"]), arrays["range"]
            self.groups_ = arrays.get("groups", np.empty((0, 3, len(self.units_.centre))))
        self.judge(np.zeros((1, np.sum(np.array(facts["passed_"]) == ""))))  # arrays that disagree fail here
        return self

    def _validated(self, X: Any, *, reset: bool) -> NDArray:
        if not reset:
            check_is_fitted(self)
            self.check_options()
        X = validate_data(self, X, reset=reset, dtype="numeric", ensure_all_finite=False)
        check_width("The input", X.shape[1])
        return X

    def _blocks(self, X: NDArray) -> list[slice]:
        return chunks(len(X), 1, block_rows(X.shape[1]))

    def _verdicts(self, X: NDArray) -> Iterator[tuple[slice, Verdict]]:
        return ((rows, self.judge(X[rows][:, self.measured_].astype(float))) for rows in self._blocks(X))

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = False
        tags.transformer_tags.preserves_dtype = ["float64", "float32", "float16"]
        return tags
