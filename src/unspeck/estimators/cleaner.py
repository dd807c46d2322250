"""What all cleaners share: the scikit-learn methods, and the few that files and model storage call."""

import copy
import logging
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import TransformerMixin
from sklearn.utils import Tags

from unspeck.data.bands import Band
from unspeck.data.census import Corruption
from unspeck.data.errors import InputError
from unspeck.data.lazy import LazySource, repair_lazily
from unspeck.data.repair import ALONE, Beyond, Repair, repair_arrays
from unspeck.data.sampling import GLANCE, OnError, sample_crops
from unspeck.data.source import ArraySource, Source
from unspeck.estimators.inputs import as_sources, check_flag, check_number, check_word, like_input
from unspeck.estimators.model import Model
from unspeck.maths.likeness import Profile, differences, profile_of

logger = logging.getLogger(__name__)


@dataclass(kw_only=True, eq=False, repr=False)
class Cleaner(Model):
    """A method that learns from corrupted data alone, and replaces only the values that it flags.

    It takes the data that any `Model` does, and these parameters:

    threshold : the chance of corruption above which a value is replaced, 0.01 to 0.99. It needs no new fit.
    fill_missing : whether missing values are filled, or kept. It needs no new fit.
    polarity : "both", or "bright" or "dark" to replace only values that are too high or too low. It needs no new fit.

    A fitted one has `corruption_`.
    """

    threshold: float = 0.5
    fill_missing: bool = False
    polarity: str = "both"

    def fit(self, X: Any, y: None = None) -> Self:
        """Learn from corrupted data. `y` is ignored."""
        return self.fit_sources(list(as_sources(self, X, reset=True)))

    def fit_sources(self, sources: list[Source], on_error: OnError | None = None) -> Self:
        """Learn from `sources`. Unreadable frames go to `on_error`, if that is given."""
        with self._fitting(sources):
            self.n_iter_ = self._fit(sources, on_error)
            self.profile_: list[list[float]] = list(glance(sources, on_error))
        return self

    def warn_if_unfamiliar(self, sources: list[Source]) -> str | None:
        """Log and return a warning, if this data is unlike that of the fit."""
        try:
            found = (
                differences(Profile(*self.profile_), glance(sources, lambda *_: None))
                if "profile_" in vars(self)
                else []
            )
        except InputError:  # nothing there to compare
            return None
        if not found:
            return None
        warning = (
            f"This data is unlike the model's training data: {'; '.join(found)}. "
            "Corruption may stay, or good values go. Fit a model on data like it."
        )
        logger.warning("%s", warning)
        return warning

    def defects_for(self, size: tuple[int, ...]) -> NDArray[np.uint8] | None:
        """The map of fixed defects, (height, width, channels), for frames of this height and width."""
        return None

    @property
    def looks_beyond(self) -> bool:
        """Whether `repair` has a use for the frames before and after."""
        return bool(getattr(self, "temporal", False) and getattr(self, "temporal_", False))

    def for_band(self, band: Band) -> Self:
        """The cleaner for what is read of this band."""
        return self

    def repair_sources(self, sources: Sequence[ArraySource]) -> list[Repair]:
        """Repair whole arrays. The results are lazy if all of them are."""
        if len(lazy := [source for source in sources if isinstance(source, LazySource)]) == len(sources):
            return repair_lazily(copy.copy(self), lazy)  # which later settings and fits do not reach
        return repair_arrays(self.repair, sources, self.for_band if self.takes_bands else None)

    @abstractmethod
    def repair(self, blocks: Sequence[NDArray], beyond: Beyond = ALONE) -> list[Repair]:
        """Flag and replace in consecutive blocks of (n, height, width, channels) frames. Further channels are alpha."""

    @property
    @abstractmethod
    def corruption_(self) -> Corruption: ...

    def check_options(self) -> None:
        super().check_options()
        check_number("threshold", self.threshold, 0.01, 0.99)
        check_flag("fill_missing", self.fill_missing)
        check_word("polarity", self.polarity, ("both", "bright", "dark"))

    @abstractmethod
    def _fit(self, sources: list[Source], on_error: OnError | None) -> int:
        """Learn, and return the number of steps taken."""

    @abstractmethod
    def _reconstruct(self, blocks: Sequence[NDArray]) -> list[NDArray[np.float64]]:
        """The estimate of every value in blocks that have no alpha."""


def glance(sources: list[Source], on_error: OnError | None) -> Profile:
    return profile_of(sample_crops(sources, np.random.default_rng(0), GLANCE, on_error))


def misfit(frames: NDArray, estimate: NDArray) -> NDArray[np.float64]:
    """Each frame's root mean square difference from its estimate, over the values that it has."""
    present = np.isfinite(frames).reshape(len(frames), -1)
    residuals = np.where(present, (frames - estimate).reshape(present.shape), 0)
    largest = np.abs(residuals).max(axis=1, keepdims=True).clip(1e-300)  # squares of wild values would overflow
    return largest[:, 0] * np.sqrt(np.square(residuals / largest).sum(axis=1) / present.sum(axis=1).clip(1))


class InductiveCleaner(TransformerMixin, Cleaner):
    """A cleaner that also serves data which it was not fitted on."""

    def transform(self, X: Any) -> Any:
        """`X` with its flagged values replaced, and all others as they were."""
        return like_input(X, [repair.data for repair in self._repairs(X)])

    def detect(self, X: Any) -> Any:
        """Which values `transform` replaces."""
        return like_input(X, [repair.mask for repair in self._repairs(X)])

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

    def _repairs(self, X: Any) -> list[Repair]:
        sources = self._checked(X)
        self.warn_if_unfamiliar(list(sources))
        return self.repair_sources(sources)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.transformer_tags.preserves_dtype = ["float64", "float32", "float16"]
        return tags
