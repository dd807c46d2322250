"""Some columns of a wide matrix, in the state that principal component pursuit keeps. See `pursuit` for the maths."""

import numpy as np
from numpy.typing import NDArray

from unspeck.maths.chunks import CACHE_VALUES, chunks


class Strip:
    """Holds U, and X, L and M less the anchor, all over `unit`. N is that M with the anchor's rows A below it.

    NaN in `given` is missing, and costs S nothing. `memory` has room for X and U, and sets the precision.
    """

    def __init__(self, given: NDArray[np.float64], unit: float, memory: NDArray) -> None:
        self.given, self.unit, rows = given, unit, len(given)
        self.X, self.U = memory.reshape(2, *given.shape)
        # One large allocation gets huge pages. Of the room for A, only what is used becomes memory.
        self.L, self.room = np.split(np.empty((3 * rows, given.shape[1]), memory.dtype), [rows])
        self.M = self.N = self.room[:rows]
        self.runs = chunks(rows, given.shape[1], 2 * CACHE_VALUES)
        np.divide(given, unit, out=self.X)
        missing = np.isnan(self.X)
        self.observed = ~missing if missing.any() else None
        if self.observed is not None:
            self.X[missing] = 0
        self.M[:] = self.X
        self.longest = float(np.abs(self.X, out=self.L).sum(axis=0).max())  # of the columns, in the l1 norm

    @property
    def A(self) -> NDArray:
        return self.N[len(self.M) :]

    def start(self, share: float) -> None:
        """Set U to this share of X."""
        self.M += np.multiply(self.X, share, out=self.U)

    def sketch(self, probes: NDArray | None) -> NDArray:
        """N N', or for Y = `probes` N, N Y' with Y Y' below it."""
        if probes is None:
            return self.N @ self.N.T
        Y = probes @ self.N
        exact = Y.astype(float)
        return np.vstack([self.N @ Y.T, exact @ exact.T])

    def step(self, left: NDArray, right: NDArray | None, limit: float, carry: float) -> NDArray[np.float64]:
        """Set L to `left` times N, or times `right` M with A below it, and renew U and M.

        Return the sums of the squares of the residual and of M.
        """
        np.matmul(left, self.N if right is None else np.vstack([right @ self.M, self.A]), out=self.L)
        squares, scratch = np.zeros(2), np.empty_like(self.X[self.runs[0]])
        for rows in self.runs:
            U = self.U[rows]
            M = np.subtract(self.L[rows], U, out=self.M[rows])
            C = np.subtract(self.X[rows], M, out=scratch[: len(U)])
            C.clip(-limit, limit, out=C)
            if self.observed is not None:
                C *= self.observed[rows]
            residual = np.subtract(C, U, out=U)
            squares[0] += np.vdot(residual, residual)
            M += C
            M += np.multiply(C, carry, out=U)
            squares[1] += np.vdot(M, M)
        return squares

    def move_anchor(self, old: NDArray[np.float64], new: NDArray[np.float64]) -> None:
        """Exchange the anchor `old` A for the part of the whole M that lies along the columns of `new`."""
        before = self.A.astype(float)
        self.N = self.room[: len(self.M) + new.shape[1]]
        self.A[:] = new.T.astype(self.M.dtype) @ self.M + new.T @ old @ before
        after = self.A.astype(float)
        for rows in self.runs:
            anchor = new[rows] @ after
            self.M[rows] -= anchor - old[rows] @ before if len(before) else anchor
            np.subtract(self.given[rows] / self.unit, anchor, out=self.X[rows])
        if self.observed is not None:
            self.X[~self.observed] = 0

    def write_low_rank(self, anchor: NDArray[np.float64], out: NDArray[np.float64]) -> None:
        whole = anchor @ self.A.astype(float)
        whole += self.L
        np.multiply(whole, self.unit, out=out)
