"""What estimators accept, and how they check their options."""

import os
import sys
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse
from sklearn.base import BaseEstimator
from sklearn.utils.validation import validate_data

from unspeck.data.errors import InputError
from unspeck.data.extras import is_of
from unspeck.data.lazy import is_lazy, source_type
from unspeck.data.source import ArraySource


def as_array(images: Any) -> NDArray:
    if np.ma.isMaskedArray(images):
        raise InputError(
            "The input is a masked array. Give it to unspeck.clean_images, or put NaN in its masked places: "
            "array.astype(float).filled(np.nan)."
        )
    if isinstance(images, str | os.PathLike):
        raise InputError(f"{images} is a path, not an array. Give it to unspeck.clean_files.")
    try:
        if is_of(images, "torch", "Tensor"):  # NumPy has no bfloat16, and float32 holds it exactly
            return (images.float() if images.dtype == sys.modules["torch"].bfloat16 else images).numpy(force=True)
        return np.asarray(images)
    except (ValueError, TypeError) as error:
        raise InputError(f"The input is not an array ({error}). Give an array, or a list of arrays.") from error


def is_xarray(item: Any, kind: str) -> bool:
    return is_of(item, "xarray", kind)


def as_array_or_lazy(images: Any) -> Any:
    inner = images.data if is_xarray(images, "DataArray") else images
    return inner if is_lazy(inner) else as_array(images)


def is_list_of_pictures(images: Any) -> bool:
    return isinstance(images, list | tuple) and all(getattr(item, "ndim", 0) >= 2 for item in images)


def as_sources(estimator: BaseEstimator, X: Any, *, reset: bool) -> list[ArraySource]:
    """Read (n, height, width[, channels]), a list of (height, width[, channels]), or rows as (n, features)."""
    if is_list_of_pictures(X):
        arrays = [as_array_or_lazy(item)[None] for item in X]
    elif issparse(X) or (array := as_array_or_lazy(X)).ndim < 3:
        # scikit-learn would take a picture's height for its feature count, so it checks only rows.
        lazy = not issparse(X) and is_lazy(array) and array.ndim == 2 and array.size > 0
        rows = validate_data(estimator, array[:1] if lazy else X, reset=reset, dtype="numeric", ensure_all_finite=False)
        arrays = [(array if lazy else rows)[:, None]]
    else:
        arrays = [array]
    if any(array.ndim > 4 for array in arrays):
        raise InputError("The input has too many axes. Reshape it to (pictures, height, width, channels).")
    return [source_type(array)(array, -1 if array.ndim == 4 else None) for array in arrays]


def like_input(X: Any, arrays: list[NDArray]) -> Any:
    """Undo `as_sources` for one result of each source."""
    if is_list_of_pictures(X):
        return [array[0] for array in arrays]
    return arrays[0][:, 0] if as_array_or_lazy(X).ndim == 2 else arrays[0]


def like_matrix(X: Any, matrix: NDArray) -> NDArray:
    """A matrix with one row for each sample of `X`, in the shape of those samples."""
    return matrix.reshape(-1, *(X[0].shape if is_list_of_pictures(X) else as_array_or_lazy(X).shape[1:]))


def check_number(name: str, value: Any, low: float, high: float, *, whole: bool = False, also: tuple = ()) -> None:
    """Require a number from `low` to `high`, or one of the words in `also`."""
    if isinstance(value, Integral if whole else Real) and not isinstance(value, bool):
        if low <= value <= high:  # type: ignore[operator]
            return
    elif isinstance(value, str | None) and value in also:
        return
    others = "".join(f", or {word!r}" for word in also)
    raise InputError(f"{name} is {value!r}. Give a {'whole ' * whole}number from {low:,} to {high:,}{others}.")


def check_flag(name: str, value: Any, *, also: tuple[str, ...] = ()) -> None:
    if not isinstance(value, bool | np.bool_) and not (isinstance(value, str) and value in also):
        others = "".join(f", or {word!r}" for word in also)
        raise InputError(f"{name} is {value!r}. Give True or False{others}.")


def check_word(name: str, value: Any, words: Collection[str]) -> None:
    if not isinstance(value, str) or value not in words:
        raise InputError(f"{name} is {value!r}. Give one of: {', '.join(map(repr, words))}.")


def check_seed(random_state: Any) -> None:
    if not isinstance(random_state, np.random.RandomState):
        check_number("random_state", random_state, 0, 2**32 - 1, whole=True, also=(None,))


def draw_seed(random_state: Any) -> int:
    """A seed for local generators. With None it is a fresh one, and NumPy's global state is left alone."""
    state = random_state if isinstance(random_state, np.random.RandomState) else np.random.RandomState(random_state)
    return int(state.randint(2**31))
