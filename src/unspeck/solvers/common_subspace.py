"""LRCS (Ding and Fu 2014): a projection for each of K views, tied to one that they all share.

    min |Z|_* + |Pt|_* + lam1 |E|_21 + lam2 |F|_1   subject to Xs Ps = Z Xt Pt + E and Ps = Pt + F

Xs puts each row in the block of its view, and Xt puts it in every block, over K. Pt has orthogonal columns of
length sqrt(K), so its nuclear norm is constant. Projections are held as (K, features, components).

As in `representation`, Z is W U' for the thin SVD X = U s V', so that nothing is n x n.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.maths.proximal import shrink_groups, singular_value_threshold, soft_threshold
from unspeck.maths.spectra import solve_ridge, thin_svd
from unspeck.solvers.loop import Penalty, Stopping, satisfy


class CommonSubspace(NamedTuple):
    shared: NDArray  # Pt
    specific: NDArray  # Ps
    W: NDArray
    U: NDArray
    E: NDArray
    F: NDArray
    residuals: list[float]


def nearest_orthogonal(P: NDArray) -> NDArray:
    """Unlike the left singular vectors, which the authors take, this does not turn the columns, so ALM can settle."""
    left, _, right = np.linalg.svd(P.reshape(-1, P.shape[2]), full_matrices=False)
    return (len(P) ** 0.5 * left @ right).reshape(P.shape)


def unite(
    X: NDArray, views: NDArray, count: int, weights: tuple[float, float], penalty: Penalty, stopping: Stopping
) -> CommonSubspace:
    """`views` count from 0, and `weights` are lam1 and lam2. It starts from the principal directions of all rows."""
    K, members = views.max() + 1, [views == view for view in range(views.max() + 1)]
    U, s, V = thin_svd(X)
    blocks = [X[rows] for rows in members]
    factors = [thin_svd(block)[1:] for block in blocks]
    Pt = np.stack([V[:, :count]] * K)
    Ps, F, W, E = Pt.copy(), np.zeros_like(Pt), np.zeros_like(U), np.zeros((len(X), Pt.shape[2]))
    own, loadings = X @ Pt[0], (V * s).T  # Xs Ps, and U' X

    def update(mu: float, multipliers: list[Any]) -> list[NDArray]:
        nonlocal Pt, F, W, E
        fit, tie, copy = multipliers
        J = singular_value_threshold(W + copy, 1 / mu)
        G, pull = loadings @ Pt.mean(axis=0), J - copy  # G is U' Xt Pt
        W = pull + (own - E + fit - pull @ G) @ solve_ridge(G, G.T)
        target, pull = W @ G + E - fit, Pt + F - tie
        for view, (rows, block, (values, directions)) in enumerate(zip(members, blocks, factors, strict=True)):
            right = block.T @ target[rows] + pull[view]
            Ps[view] = right - (directions * (values**2 / (values**2 + 1))) @ (directions.T @ right)
            own[rows] = block @ Ps[view]
        # Only the mean of Pt's blocks, and of that only its part in the span V, meets the data.
        A, pull = W * (s / K**0.5), Ps - F + tie
        mean = V.T @ pull.mean(axis=0)
        Pt = nearest_orthogonal(pull + V @ (solve_ridge(A, A.T @ (own - E + fit) / K**0.5 + mean) - mean))
        F = soft_threshold(Ps - Pt + tie, weights[1] / mu)
        rest = own - W @ (loadings @ Pt.mean(axis=0))
        E = shrink_groups(rest + fit, weights[0] / mu, 1)
        return [rest - E, Ps - Pt - F, W - J]

    residuals = satisfy(update, 3, penalty, stopping)
    return CommonSubspace(Pt, Ps, W, U, E, F, residuals)
