"""What every estimator shares: the kind of data that it serves, and the state that a model file holds."""

import copy
from abc import ABC
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from sklearn.base import BaseEstimator
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from unspeck.data.errors import InputError
from unspeck.data.extras import is_of
from unspeck.data.source import MAX_CHANNELS, ArraySource, Kind, Source, common_kind
from unspeck.estimators.inputs import as_array, as_sources, check_number

Facts = dict[str, Any]
Arrays = dict[str, NDArray]


def is_real(dtype: np.dtype) -> bool:
    """Whether a dtype says nothing of units, unlike a camera's integers. Python's whole numbers become int64."""
    return dtype.kind == "f" or dtype == np.int64


@dataclass(kw_only=True, eq=False, repr=False)
class Model(BaseEstimator, ABC):
    """`X` is (n, height, width), (n, height, width, channels), a list of pictures, or rows as (n, features).

    NaN and infinity are missing values. `verbose` shows progress on a terminal.
    A fitted model has `kind_` (the channel count and dtype that it serves) and `n_iter_`.
    """

    verbose: bool = False

    # Fitted attributes that are plain JSON, where a model has them.
    RECORD: ClassVar[tuple[str, ...]] = ("n_iter_", "n_features_in_", "profile_")

    @property
    def takes_bands(self) -> bool:
        """Whether it needs only a value's surroundings, so that a large frame may come in bands."""
        return True

    def check_options(self) -> None:
        """Refuse parameters that cannot be used. Each subclass checks its own."""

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

    def get_state(self) -> tuple[Facts, Arrays]:
        """What was learnt, as JSON facts and arrays."""
        check_is_fitted(self)
        return self.kind_._asdict() | {name: getattr(self, name) for name in self.RECORD if hasattr(self, name)}, {}

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        """The reverse of `get_state`."""
        self.check_options()
        check_number("channels", facts["channels"], 1, MAX_CHANNELS, whole=True)
        self.kind_: Kind = Kind(facts["channels"], np.dtype(facts["dtype"]).name)
        for name in facts.keys() & self.RECORD:
            setattr(self, name, facts[name])
        return self

    @contextmanager
    def _fitting(self, sources: list[Source]) -> Iterator[None]:
        self.check_options()
        kind = common_kind(sources)
        self.__dict__.pop("kind_", None)  # a fit that fails must not leave half of an earlier one in use
        yield
        self.kind_ = kind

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


AnyModel = TypeVar("AnyModel", bound=Model)


def configured(model: AnyModel, options: dict[str, Any]) -> AnyModel:
    """A copy of `model` with these options."""
    chosen = copy.copy(model)
    known = chosen.get_params()
    if unknown := sorted(set(options) - set(known)):
        raise InputError(f"{type(chosen).__name__} has no option {unknown[0]!r}. Its options are: {', '.join(known)}.")
    tensors = {name: as_array(value) for name, value in options.items() if is_of(value, "torch", "Tensor")}
    chosen.set_params(**options | tensors).check_options()
    return chosen


class SizedModel(Model):
    """`frame_shape_` is the (height, width, channels) that the model serves, or None if any size will do."""

    frame_shape_: tuple[int, ...] | None

    @property
    def takes_bands(self) -> bool:
        return getattr(self, "frame_shape_", None) is None

    def check_sources(self, sources: Sequence[Source]) -> None:
        super().check_sources(sources)
        for source in sources:
            if self.frame_shape_ is not None and source.shape[1:3] != self.frame_shape_[:2]:
                raise InputError(
                    f"{source.name} has frames of {source.shape[1]} x {source.shape[2]} pixels, but this model serves "
                    f"only {self.frame_shape_[0]} x {self.frame_shape_[1]}. Fit a model on data like it."
                )

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()
        return facts | {"frame_shape": self.frame_shape_}, arrays

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        self.frame_shape_ = facts["frame_shape"] and tuple(map(int, facts["frame_shape"]))
        return super().set_state(facts, arrays)
