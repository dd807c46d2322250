"""Proximal operators: prox of f at A is the B that minimises f(B) + |B - A|_F^2 / 2.

The two shrinkages use only what NumPy arrays and torch tensors have in common, and serve both.
"""

from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from unspeck.maths.spectra import spectrum

Array = TypeVar("Array", bound=Any)


def soft_threshold(A: Array, threshold: Any) -> Array:
    """The prox of `threshold * |A|_1`: sign(A) max(|A| - threshold, 0)."""
    return A - A.clip(-threshold, threshold)


def shrink_groups(A: Array, threshold: float, axis: int | tuple[int, ...]) -> Array:
    """The prox of `threshold * |A|_21`: each group a, along `axis`, becomes a max(1 - threshold / |a|, 0)."""
    lengths = (A * A).sum(axis=axis, keepdims=True) ** 0.5
    return A * (soft_threshold(lengths, threshold) / lengths.clip(1e-30, None))


def singular_value_gains(singular_values: NDArray, threshold: float | NDArray) -> NDArray:
    """What the prox of `threshold * |A|_*` multiplies each singular value by: max(1 - threshold / s, 0)."""
    return soft_threshold(singular_values, threshold) / np.maximum(singular_values, 1e-300)


def singular_value_threshold(A: NDArray, threshold: float) -> NDArray:
    """The prox of `threshold * |A|_*`: U max(s - threshold, 0) V' for the SVD A = U s V'."""
    if A.shape[1] > len(A):
        return singular_value_threshold(A.T, threshold).T
    if np.linalg.norm(A) <= threshold:
        return np.zeros_like(A)
    values, V = spectrum(A.T @ A)
    V, gains = V[:, values > threshold], singular_value_gains(values[values > threshold], threshold)
    return np.linalg.multi_dot([A, V * gains, V.T])
