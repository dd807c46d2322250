"""Singular values and right singular vectors, by way of the small Gram matrix."""

import numpy as np
from numpy.typing import NDArray

# A Gram matrix in float64 resolves singular values down to about this share of the largest.
RESOLUTION = 3e-8


def spectrum(gram: NDArray) -> tuple[NDArray, NDArray]:
    """The singular values of A, largest first, and its right singular vectors as columns, from A'A or a stack."""
    squares, vectors = np.linalg.eigh(gram)
    return np.sqrt(squares[..., ::-1].clip(0)), np.ascontiguousarray(vectors[..., ::-1])


def projected_spectrum(product: NDArray, gram: NDArray) -> tuple[NDArray, NDArray]:
    """The singular values and left singular vectors of A projected on the rows of some Y, from A Y' and Y Y'.

    Halko, Martinsson and Tropp 2011, algorithm 5.1. Mixes of Y's rows that cancel to float32's rounding are left out.
    """
    lengths = np.sqrt(np.diag(gram)).clip(1e-30)
    roots, turn = spectrum(gram / np.outer(lengths, lengths))
    whitened = turn / lengths[:, None] / np.where(roots > 1e-5, roots, np.inf)
    vectors, values, _ = np.linalg.svd(product @ whitened, full_matrices=False)
    return values, vectors


def thin_svd(A: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """U, s and V with A = U diag(s) V', less the singular values that are too small for a Gram matrix to resolve."""
    if A.shape[1] > len(A):
        return thin_svd(A.T)[::-1]
    values, V = spectrum(A.T @ A)
    rank = int(np.sum(values > 30 * RESOLUTION * values[0]))
    return A @ (V[:, :rank] / values[:rank]), values[:rank], V[:, :rank]


def orthonormal(V: NDArray) -> NDArray:
    """Rows that are nearly orthonormal, with their error squared by one Newton-Schulz step."""
    return (1.5 * np.eye(len(V)) - V @ V.T / 2) @ V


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
