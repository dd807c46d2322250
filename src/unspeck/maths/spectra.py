"""Singular values and right singular vectors, by way of the small Gram matrix."""

import numpy as np
from numpy.typing import NDArray

# A Gram matrix in float64 resolves singular values down to about this share of the largest.
RESOLUTION = 3e-8


def spectrum(gram: NDArray) -> tuple[NDArray, NDArray]:
    """The singular values of A, largest first, and its right singular vectors as columns, from A'A or a stack."""
    squares, vectors = np.linalg.eigh(gram)
    return np.sqrt(squares[..., ::-1].clip(0)), np.ascontiguousarray(vectors[..., ::-1])


def thin_svd(A: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """U, s and V with A = U diag(s) V', less the singular values that are too small for a Gram matrix to resolve."""
    if A.shape[1] > len(A):
        return thin_svd(A.T)[::-1]
    values, V = spectrum(A.T @ A)
    rank = int(np.sum(values > 30 * RESOLUTION * values[0]))
    return A @ (V[:, :rank] / values[:rank]), values[:rank], V[:, :rank]


def principal_axes(X: NDArray) -> tuple[NDArray, NDArray]:
    """The deviation along each principal direction of the rows, largest first, and those directions as columns."""
    _, values, V = thin_svd(X - X.mean(axis=0, dtype=np.float64))
    return values / len(X) ** 0.5, V


def solve_ridge(A: NDArray, B: NDArray) -> NDArray:
    """(A'A + I)^-1 B, through the smaller side of A (the Woodbury identity)."""
    if len(A) < A.shape[1]:
        return B - A.T @ solve_ridge(A.T, A @ B)
    return np.linalg.solve(A.T @ A + np.eye(A.shape[1], dtype=A.dtype), B)


def noise_edge(rows: int, columns: int) -> float:
    """The singular value under which a component does more harm than good, for noise of deviation 1.

    Gavish and Donoho 2014, "The optimal hard threshold for singular values is 4 / sqrt(3)", eq. 11.
    """
    aspect = min(rows, columns) / max(rows, columns)
    factor = 2 * (aspect + 1) + 8 * aspect / (aspect + 1 + np.sqrt(aspect**2 + 14 * aspect + 1))
    return float(np.sqrt(factor * max(rows, columns)))
