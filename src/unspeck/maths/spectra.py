"""Singular values and right singular vectors, by way of the small Gram matrix."""

import numpy as np
from numpy.typing import NDArray

# A Gram matrix in float64 resolves singular values down to about this share of the largest.
RESOLUTION = 3e-8


def spectrum(gram: NDArray) -> tuple[NDArray, NDArray]:
    """The singular values of A, largest first, and its right singular vectors as columns, from A'A or a stack."""
    squares, vectors = np.linalg.eigh(gram)
    return np.sqrt(squares[..., ::-1].clip(0)), np.ascontiguousarray(vectors[..., ::-1])


def noise_edge(rows: int, columns: int) -> float:
    """The singular value under which a component does more harm than good, for noise of deviation 1.

    Gavish and Donoho 2014, "The optimal hard threshold for singular values is 4 / sqrt(3)", eq. 11.
    """
    aspect = min(rows, columns) / max(rows, columns)
    factor = 2 * (aspect + 1) + 8 * aspect / (aspect + 1 + np.sqrt(aspect**2 + 14 * aspect + 1))
    return float(np.sqrt(factor * max(rows, columns)))
