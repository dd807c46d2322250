"""SRRS (Li and Fu 2014): low-rank representation, with a projection P on which the recovered classes lie apart.

    min |Z|_* + lam2 |E|_21 + lam1 tr(P' X' Z' M Z X P)   subject to X = Z X + E and P'P = I

With Hb the mean within each class and Ht the mean of all, M = (I - Hb) - (Hb - Ht) + eta I. It scales what varies
within classes, between them, and the grand mean each by a constant, so the Z step is three small solves.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.maths.graphs import class_means, members_of
from unspeck.maths.spectra import spectrum, thin_svd
from unspeck.solvers.loop import Penalty, Stopping
from unspeck.solvers.representation import Representation, represent

SPAN = 1e-3  # a singular value under this share of the largest is not part of the recovered data


class Weights(NamedTuple):
    sparsity: float  # lam2
    scatter: float  # lam1
    ridge: float  # eta


def split_scatter(A: NDArray, labels: NDArray) -> tuple[NDArray, NDArray, NDArray]:
    """(I - Hb) A, (Hb - Ht) A and Ht A, which add up to A."""
    by_class, overall = class_means(A, labels), np.broadcast_to(A.mean(axis=0), A.shape)
    return A - by_class, by_class - overall, overall


def best_directions(A: NDArray, labels: NDArray, count: int, ridge: float, released: bool) -> NDArray:
    """The P step for recovered rows A: the lowest eigenvectors of A' M A within the span of A.

    The authors' released code takes those of Sb - 5 St - eta A'A, which are close to the principal directions.
    """
    values, span = spectrum(A.T @ A)
    span, values = span[:, values > SPAN * values[0]], values[values > SPAN * values[0]]
    within, between, overall = (-5 - ridge, -4 - ridge, -ridge) if released else (ridge + 1, ridge - 1, ridge)
    # A'A is the sum of the three scatters, so only the class means are needed besides.
    means = np.stack([A[members].sum(axis=0) / len(members) ** 0.5 for members in members_of(labels)]) @ span
    mean = A.sum(axis=0) / len(A) ** 0.5 @ span
    scatter = within * np.diag(values**2) + (between - within) * means.T @ means
    scatter += (overall - between) * np.outer(mean, mean)
    return span @ np.linalg.eigh(scatter).eigenvectors[:, :count]


def discriminate(
    X: NDArray, labels: NDArray, count: int, weights: Weights, released: bool, penalty: Penalty, stopping: Stopping
) -> tuple[NDArray, Representation]:
    """P as at most `count` columns, and the representation. `labels` count from 0."""
    U, s, V = thin_svd(X)
    ridge, diagonal = weights.ridge, s**2 + 1
    Q = best_directions(U * s, labels, count, ridge, released)  # P = V Q

    def mixer(right: NDArray, J: NDArray, mu: float) -> NDArray:
        """Solve W diag + (2 lam1 / mu) M W B B' = right, where B = s Q, by the Woodbury identity."""
        nonlocal Q
        if J.any():
            Q = best_directions(J * s, labels, count, ridge, released)
        B = s[:, None] * Q
        roots, turn = spectrum(B.T @ (B / diagonal[:, None]))
        basis = (B @ turn) / diagonal[:, None]
        strengths = 2 * weights.scatter / mu * np.array([ridge + 1, ridge - 1, ridge])
        parts = zip(strengths, split_scatter(right @ basis, labels), strict=True)
        return right / diagonal - sum(part * (each / (1 + each * roots**2)) for each, part in parts) @ basis.T

    found = represent(X, weights.sparsity, True, penalty, stopping, mixer)
    return V @ Q, found
