"""What the methods that learn features share: labels, and a collection read as scaled rows."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import assert_all_finite, column_or_1d

from unspeck.data.errors import InputError
from unspeck.data.sampling import OnError
from unspeck.data.scaling import Scaling
from unspeck.data.source import Source, common_size
from unspeck.estimators.inputs import as_sources
from unspeck.estimators.matrices import read_matrix
from unspeck.estimators.model import Arrays, Facts, SizedModel
from unspeck.estimators.survey import SURVEY_VALUES, Survey, survey_rows
from unspeck.maths.chunks import chunks
from unspeck.maths.graphs import UNKNOWN
from unspeck.maths.robust import column_quantiles, spaced


def number_labels(y: Any, count: int, some_unknown: bool) -> tuple[NDArray, NDArray[np.intp]]:
    """The classes, and each sample's place among them. With `some_unknown`, the label -1 stands for no class."""
    y = column_or_1d(y, warn=True)
    if len(y) != count:
        raise InputError(f"There are {count:,} samples and {len(y):,} labels. Give one label for each sample.")
    # NumPy turns -1 into text when it is listed among names.
    known = (y != ("-1" if y.dtype.kind == "U" else UNKNOWN)) | (not some_unknown)
    if not known.any():
        raise InputError("Every label is -1, which means unknown. Give some labels, or set supervised=False.")
    assert_all_finite(y, input_name="y")
    check_classification_targets(y[known])
    labels = np.full(count, UNKNOWN)
    classes, labels[known] = np.unique(y[known], return_inverse=True)
    return classes, labels


class Learner(SizedModel):
    """A method that maps each sample to a row of numbers, and may learn from labels."""

    SEMI_SUPERVISED: ClassVar[bool] = False

    @property
    def needs_labels(self) -> bool:
        return False

    def fit(self, X: Any, y: Any = None) -> Self:
        """Learn from corrupted data. `y` is ignored unless the method is supervised."""
        return self.fit_sources(list(as_sources(self, X, reset=True)), y=y)

    def fit_sources(self, sources: list[Source], on_error: OnError | None = None, y: Any = None) -> Self:
        """Learn from `sources`, with a label for each frame. Unreadable frames go to `on_error`, if that is given."""
        with self._fitting(sources):
            self.n_iter_ = self._fit(sources, on_error, self._labels(y, sum(map(len, sources))))
        return self

    @abstractmethod
    def features(self, block: NDArray) -> NDArray:
        """A row for each of the (n, height, width, channels) frames, which have no alpha."""

    @abstractmethod
    def _fit(self, sources: list[Source], on_error: OnError | None, labels: NDArray[np.intp]) -> int:
        """Learn, and return the number of steps taken."""

    def _labels(self, y: Any, count: int) -> NDArray[np.intp]:
        if not self.needs_labels:
            return np.full(count, UNKNOWN)
        if y is None:
            raise InputError(f"{type(self).__name__} requires y to be passed, but the target y is None. Give labels.")
        self.classes_, labels = number_labels(y, count, self.SEMI_SUPERVISED)
        return labels

    def _map(self, X: Any, function: Callable[[NDArray], NDArray]) -> NDArray:
        return np.concatenate([function(part.read(frames)) for part in self._checked(X) for frames in part.blocks()])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = self.needs_labels is True
        return tags


class Encoder(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Learner):
    """`n_components_` is the number of features. Each sample's features depend on that sample alone."""

    @property
    @abstractmethod
    def n_components_(self) -> int: ...

    def transform(self, X: Any) -> NDArray[np.float64]:
        """The features of each sample, as (n, n_components_)."""
        return self._map(X, self.features).astype(np.float64)

    @property
    def _n_features_out(self) -> int:
        return self.n_components_


class RowLearner(Learner):
    """Reads each sample as one row, scaled so that a typical row has length 1. A missing value becomes its median."""

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()
        return facts, arrays | self.scaling_.as_arrays() | {"bounds": self.bounds_, "medians": self.medians_}

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        size = int(np.prod(facts["frame_shape"]))
        self.scaling_: Scaling = Scaling.from_arrays(arrays, (size,))
        self.bounds_, self.medians_ = arrays["bounds"].reshape(2, size), arrays["medians"].reshape(size)
        return super().set_state(facts, arrays)

    @abstractmethod
    def _fit_rows(self, X: NDArray[np.float32], labels: NDArray[np.intp]) -> int:
        """Learn from scaled rows, and return the number of steps taken."""

    def _survey(self, few: NDArray) -> Survey:
        return shortened(survey_rows(few, np.inf, centred=False))

    def _fit(self, sources: list[Source], on_error: OnError | None, labels: NDArray[np.intp]) -> int:
        self.frame_shape_ = common_size(sources)
        X, kept = read_matrix(sources, on_error)
        few = spaced(X, 4 * SURVEY_VALUES, 512)
        self.scaling_, self.bounds_ = self._survey(few)
        self.medians_ = np.nan_to_num(self.scaling_.apply(column_quantiles(few, [0.5])[0]))
        self._see(X)
        rows = np.empty(X.shape, np.float32)
        for run in chunks(len(X), X.shape[1], SURVEY_VALUES):
            rows[run] = self._rows(X[run])
        del X, few
        return self._fit_rows(rows, labels[kept])

    def _see(self, X: NDArray[np.float64]) -> None:
        """For a method that needs its samples as they were given."""

    def _scaled(self, block: NDArray) -> NDArray[np.float32]:
        X = self.scaling_.apply(block.reshape(-1, len(self.medians_)))
        np.copyto(X, self.medians_, where=np.isnan(X))
        return X

    def _rows(self, block: NDArray) -> NDArray[np.float32]:
        return self._scaled(block).clip(*self.bounds_)


def shortened(survey: Survey) -> Survey:
    """Values whose root mean square was 1 now make rows of that length."""
    root = survey.bounds.shape[1] ** 0.5
    return Survey(Scaling(survey.scaling.centre, survey.scaling.unit * root), survey.bounds / np.float32(root))
