"""What all cleaners share: the scikit-learn methods, and the few that files and model storage call."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from unspeck.data.census import Corruption
from unspeck.data.errors import InputError
from unspeck.data.repair import Repair, repair_arrays
from unspeck.data.sampling import OnError
from unspeck.data.source import MAX_CHANNELS, ArraySource, Kind, Source, common_kind
from unspeck.estimators.inputs import as_sources, check_flag, check_number, like_input

Facts = dict[str, Any]
Arrays = dict[str, NDArray]


def is_real(dtype: np.dtype) -> bool:
    """Whether a dtype says nothing of units, unlike a camera's integers. Python's whole numbers become int64."""
    return dtype.kind == "f" or dtype == np.int64


@dataclass(kw_only=True, eq=False, repr=False)
class Cleaner(BaseEstimator, ABC):
    """A method that learns from corrupted data alone, and replaces only the values that it flags.

    `X` is (n, height, width), (n, height, width, channels), a list of pictures of mixed sizes, or rows as
    (n, features). NaN and infinity are missing values. Every cleaner takes these parameters:

    threshold : the chance of corruption above which a value is replaced, 0.01 to 0.99. It needs no new fit.
    fill_missing : whether missing values are filled, or kept. It needs no new fit.
    verbose : whether to show progress on a terminal.

    A fitted one has `kind_` (the channel count and dtype that it serves), `corruption_` and `n_iter_`.
    """

    threshold: float = 0.5
    fill_missing: bool = False
    verbose: bool = False

    RECORD: ClassVar[tuple[str, ...]] = ("n_iter_", "n_features_in_")  # fitted attributes that are plain JSON

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn from corrupted data. `y` is ignored."""
        return self.fit_sources(list(as_sources(self, X, reset=True)))

    def fit_sources(self, sources: list[Source], on_error: OnError | None = None) -> Self:
        """Learn from `sources`. Unreadable frames go to `on_error`, if that is given."""
        self.check_options()
        kind = common_kind(sources)
        self.__dict__.pop("kind_", None)  # a fit that fails must not leave half of an earlier one in use
        self.n_iter_ = self._fit(sources, on_error)
        self.kind_ = kind
        return self

    @abstractmethod
    def repair(self, blocks: Sequence[NDArray]) -> list[Repair]:
        """Flag and replace in blocks of (n, height, width, channels) frames. Further channels pass as alpha."""

    @property
    @abstractmethod
    def corruption_(self) -> Corruption: ...

    def check_sources(self, sources: Sequence[Source]) -> None:
        """Refuse data of another kind than the fit's."""
        check_is_fitted(self)
        self.check_options()
        for source in sources:
            reals = is_real(source.dtype) and is_real(np.dtype(self.kind_.dtype))
            if source.kind != self.kind_ and not (reals and source.kind.channels == self.kind_.channels):
                raise InputError(
                    f"{source.name} is {source.kind}, but the model was fitted on {self.kind_} pictures. "
                    "Check its axes, or fit a model on data like it."
                )

    def check_options(self) -> None:
        check_number("threshold", self.threshold, 0.01, 0.99)
        check_flag("fill_missing", self.fill_missing)

    def get_state(self) -> tuple[Facts, Arrays]:
        """What was learnt, as JSON facts and arrays."""
        check_is_fitted(self)
        return self.kind_._asdict() | {name: getattr(self, name) for name in self.RECORD if hasattr(self, name)}, {}

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        """The reverse of `get_state`."""
        self.check_options()
        check_number("channels", facts["channels"], 1, MAX_CHANNELS, whole=True)
        self.kind_ = Kind(facts["channels"], np.dtype(facts["dtype"]).name)
        for name in facts.keys() & self.RECORD:
            setattr(self, name, facts[name])
        return self

    @abstractmethod
    def _fit(self, sources: list[Source], on_error: OnError | None) -> int:
        """Learn, and return the number of steps taken."""

    @abstractmethod
    def _reconstruct(self, blocks: Sequence[NDArray]) -> list[NDArray[np.float64]]:
        """The estimate of every value in blocks that have no alpha."""

    def _checked(self, X: Any) -> list[ArraySource]:
        check_is_fitted(self)
        sources = as_sources(self, X, reset=False)
        self.check_sources(sources)
        return sources

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "kind_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.three_d_array = tags.input_tags.allow_nan = True
        return tags


def misfit(frames: NDArray, estimate: NDArray) -> NDArray[np.float64]:
    """Each frame's root mean square difference from its estimate, over the values that it has."""
    present = np.isfinite(frames).reshape(len(frames), -1)
    residuals = np.where(present, (frames - estimate).reshape(present.shape), 0)
    largest = np.abs(residuals).max(axis=1, keepdims=True).clip(1e-300)  # squares of wild values would overflow
    return largest[:, 0] * np.sqrt(np.square(residuals / largest).sum(axis=1) / present.sum(axis=1).clip(1))


class InductiveCleaner(TransformerMixin, Cleaner):
    """A cleaner that also serves data which it was not fitted on. Each sample's result depends on that sample alone."""

    def transform(self, X: Any) -> Any:
        """`X` with its flagged values replaced, and all others as they were."""
        return like_input(X, [repair.data for repair in repair_arrays(self.repair, self._checked(X))])

    def detect(self, X: Any) -> Any:
        """Which values `transform` replaces."""
        return like_input(X, [repair.mask for repair in repair_arrays(self.repair, self._checked(X))])

    def reconstruct(self, X: Any) -> Any:
        """The estimate of every value, flagged or not, as float64."""
        sources = self._checked(X)
        results = [np.empty(source.array.shape) for source in sources]
        for source, result in zip(sources, results, strict=True):
            for frames in source.blocks():
                source.as_frames(result)[frames] = self._reconstruct([source.read(frames)])[0]
        return like_input(X, results)

    def anomaly_score(self, X: Any) -> NDArray[np.float64]:
        """Each sample's root mean square difference from its reconstruction. Higher is stranger."""
        blocks = (source.read(frames) for source in self._checked(X) for frames in source.blocks())
        return np.concatenate([misfit(block, self._reconstruct([block])[0]) for block in blocks])

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32", "float16"]
        return tags
