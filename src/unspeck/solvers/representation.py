"""Low-rank representation, in which each row of X is a mix of the others.

With the thin SVD X = U s V', Z X depends only on Z U. So an optimal Z is W U' for an n x rank W, and every
linear solve is a division. Multipliers are kept over the penalty mu.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.maths.proximal import shrink_groups, singular_value_threshold, soft_threshold
from unspeck.maths.spectra import thin_svd
from unspeck.solvers.loop import Penalty, Stopping, satisfy

Mixer = Callable[[NDArray, NDArray, float], NDArray]


class Representation(NamedTuple):
    """X = W U' X + X V M + E, where plain LRR's M is 0."""

    W: NDArray
    U: NDArray
    E: NDArray
    residuals: list[float]
    V: NDArray
    M: NDArray


def represent(
    X: NDArray, weight: float, by_sample: bool, penalty: Penalty, stopping: Stopping, mixer: Mixer | None = None
) -> Representation:
    """LRR (Liu, Lin and Yu 2010): min |Z|_* + weight |E| subject to X = Z X + E, in the l2,1 or the l1 norm.

    A method with a further term in Z gives its own W step as `mixer(right-hand side, J, mu)`.
    """
    U, s, V = thin_svd(X)
    # Shrinking whole rows commutes with a rotation, so the l2,1 problem never leaves the basis V.
    data = U * s if by_sample else X
    W, E = np.zeros_like(U), np.zeros_like(data)

    def update(mu: float, multipliers: list[Any]) -> list[NDArray]:
        nonlocal W, E
        J = singular_value_threshold(W + multipliers[1], 1 / mu)
        target = data - E + multipliers[0]
        right = (target if by_sample else target @ V) * s + J - multipliers[1]
        W = mixer(right, J, mu) if mixer else right / (s**2 + 1)
        rest = data - (W * s if by_sample else (W * s) @ V.T)
        shifted = rest + multipliers[0]
        E = shrink_groups(shifted, weight / mu, 1) if by_sample else soft_threshold(shifted, weight / mu)
        return [rest - E, W - J]

    residuals = satisfy(update, 2, penalty, stopping)
    return Representation(W, U, E @ V.T if by_sample else E, residuals, V, np.zeros_like(V.T))


def represent_latently(X: NDArray, weight: float, penalty: Penalty, stopping: Stopping) -> Representation:
    """LatLRR (Liu and Yan 2011): min |Z|_* + |L|_* + weight |E|_1 subject to X = Z X + X L + E, with L = V M."""
    U, s, V = thin_svd(X)
    W, M, E, salient = np.zeros_like(U), np.zeros_like(V.T), np.zeros_like(X), np.zeros_like(X)
    scores, loadings = U * s, V * s

    def update(mu: float, multipliers: list[Any]) -> list[NDArray]:
        nonlocal W, M, E, salient
        J = singular_value_threshold(W + multipliers[1], 1 / mu)
        K = singular_value_threshold(M + multipliers[2], 1 / mu)
        target = X - E + multipliers[0]
        W = ((target - salient) @ loadings + J - multipliers[1]) / (s**2 + 1)
        principal = W @ loadings.T
        M = (scores.T @ (target - principal) + K - multipliers[2]) / (s**2 + 1)[:, None]
        salient = scores @ M
        rest = X - principal - salient
        E = soft_threshold(rest + multipliers[0], weight / mu)
        return [rest - E, W - J, M - K]

    residuals = satisfy(update, 3, penalty, stopping)
    return Representation(W, U, E, residuals, V, M)
