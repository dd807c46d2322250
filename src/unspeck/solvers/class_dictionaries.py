"""DLRD (Ma, Wang, Xiao and Zhou 2012): a low-rank dictionary for each class, and sparse codes on all of them.

Atoms are rows of length 1. For the samples X of one class, with B the other classes' codes on its dictionary D:

    min |A|_1 + alpha |D|_* + beta |E|_21 + lam |B D|_F^2   subject to X = A D + E
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.maths.chunks import chunks, in_parallel
from unspeck.maths.graphs import unit_rows
from unspeck.maths.proximal import shrink_groups, singular_value_threshold, soft_threshold
from unspeck.maths.spectra import thin_svd
from unspeck.solvers.loop import Penalty, Stopping, satisfy

RUN_VALUES = 2**18
CODING = Penalty(2.0, 1.1)
LEARNING = Penalty(0.5, 1.2)


class Weights(NamedTuple):
    rank: float  # alpha
    error: float  # beta
    coherence: float  # lam


def sparse_codes(X: NDArray, D: NDArray, weight: float, steps: int) -> tuple[NDArray, NDArray]:
    """A and E that minimise |A|_1 + weight |E|_1 subject to X = A D + E.

    Every row takes the same number of steps, so that its answer does not depend on the others.
    """
    U, s, V = (part.astype(X.dtype) for part in thin_svd(D.astype(float)))

    def code(rows: slice) -> tuple[NDArray, NDArray]:
        Y = X[rows]
        H, E = np.zeros((len(Y), len(D)), X.dtype), np.zeros_like(Y)

        def update(mu: float, multipliers: list[Any]) -> list[NDArray]:
            nonlocal H, E
            pull = H - multipliers[1]
            inside = pull @ U
            solved = ((Y - E + multipliers[0]) @ V * s + inside) / (s**2 + 1)
            A, rest = pull + (solved - inside) @ U.T, Y - (solved * s) @ V.T
            H, E = soft_threshold(A + multipliers[1], 1 / mu), soft_threshold(rest + multipliers[0], weight / mu)
            return [rest - E, A - H]

        satisfy(update, 2, CODING, Stopping(steps, 0))
        return H, E

    codes, errors = zip(*in_parallel(code, chunks(len(X), max(X.shape[1], len(D)), RUN_VALUES)), strict=True)
    return np.concatenate(codes), np.concatenate(errors)


def refine(
    X: NDArray, D: NDArray, A: NDArray, B: NDArray, weights: Weights, stopping: Stopping
) -> tuple[NDArray, NDArray, NDArray]:
    """One class's D, A and E, by ALM with copies H of A and J of D."""
    E, coherence, identity = X - A @ D, 2 * weights.coherence * B.T @ B, np.eye(len(D))

    def update(mu: float, multipliers: list[Any]) -> list[NDArray]:
        nonlocal D, A, E
        fit, atoms, codes = multipliers
        H, target = soft_threshold(A + codes, 1 / mu), X - E + fit
        A = (target @ D.T + H - codes) @ np.linalg.inv(D @ D.T + identity)
        J = unit_rows(singular_value_threshold(D + atoms, weights.rank / mu))
        D = unit_rows(np.linalg.inv(A.T @ A + coherence / mu + identity) @ (A.T @ target + J - atoms))
        rest = X - A @ D
        E = shrink_groups(rest + fit, weights.error / mu, 1)
        return [rest - E, D - J, A - H]

    satisfy(update, 3, LEARNING, stopping)
    return D, A, E


def class_residuals(X: NDArray, D: NDArray, owners: NDArray, A: NDArray, E: NDArray) -> NDArray:
    """|x - e - a_i D_i| for each row and each class i. `owners` gives each atom's class."""
    explained = X - E
    squares = np.square(explained).sum(axis=1, keepdims=True).repeat(owners.max() + 1, axis=1)
    products = explained @ D.T
    for label in range(owners.max() + 1):
        own = owners == label
        squares[:, label] += np.sum(A[:, own] * (A[:, own] @ (D[own] @ D[own].T) - 2 * products[:, own]), axis=1)
    return np.sqrt(squares.clip(0))
