"""The low-rank part of new rows, given the components that principal component pursuit found.

Since |L|_* is the least (|A|_F^2 + |B|_F^2) / 2 with L = A B', fixing B splits pursuit into one problem a row:

    min z' diag(1 / s) z / 2 + lam |x - z V|_1

Here s holds the singular values and V the components. A row of the fitted matrix gets its own row of L back.
"""

import numpy as np
from numpy.typing import NDArray

from unspeck.maths.chunks import chunks, in_parallel
from unspeck.solvers.loop import Stopping, augmented_lagrangian

GROWTH = 1.2
# A fixed count, and a penalty in each row's own units, keep a row's result independent of the other rows.
STEPS = Stopping(max_iter=80, tol=0)
FEWEST_ROWS = 16  # in a run, so that one pass over wide components serves several


def project_run(X: NDArray, values: NDArray, V: NDArray, weight: float) -> NDArray:
    """ALM, in the form that `pursuit` explains."""
    missing = np.isnan(X)
    X, observed = (np.where(missing, 0, X), ~missing) if missing.any() else (X, None)
    units = np.abs(X).mean(axis=1, keepdims=True)
    M, U, L = X.copy(), np.zeros_like(X), np.empty_like(X)

    def update(penalty: float, next_penalty: float) -> float:
        limits = units / penalty  # lam / mu
        np.matmul((M @ V.T) * (values / (values + limits / weight)), V, out=L)
        np.subtract(L, U, out=M)
        np.subtract(X, M, out=U)
        np.minimum(np.maximum(U, -limits, out=U), limits, out=U)
        if observed is not None:
            np.multiply(U, observed, out=U)
        np.add(M, U, out=M)
        np.add(M, np.multiply(U, penalty / next_penalty, out=U), out=M)
        return 0.0

    augmented_lagrangian(update, 1.0, GROWTH, np.inf, STEPS)
    return L


def project(X: NDArray, values: NDArray, components: NDArray, weight: float) -> NDArray[np.float64]:
    """The low-rank part of each row of `X`, in which NaN is missing. `weight` is lam."""
    runs = chunks(len(X), X.shape[1], max(2**15, FEWEST_ROWS * X.shape[1]))
    return np.concatenate(in_parallel(lambda rows: project_run(X[rows], values, components, weight), runs))
