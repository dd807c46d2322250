"""Principal component pursuit, min |L|_* + lam |S|_1 subject to X = L + S (Li et al. 2023, eq. 2).

It is solved by inexact ALM (Lin, Chen and Ma 2010). With U the multiplier over the penalty mu, one step is

    L = svt(M, 1 / mu), where M = X - S + U
    C = clip(X - L + U, lam / mu), so that S = X - L + U - C and the residual X - L - S is C - U
    U = C mu / (next mu)

Only M and U are stored, and each step passes over them once.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.maths.chunks import CACHE_VALUES, chunks, in_parallel
from unspeck.maths.proximal import singular_value_gains
from unspeck.maths.spectra import RESOLUTION, spectrum
from unspeck.solvers.loop import Stopping, augmented_lagrangian

SPARE = 10  # directions followed beyond the rank
FOLLOWED_SHARE = 0.15  # past this share of all directions, the Gram matrix is cheaper
TASKS = 16


class Pursuit(NamedTuple):
    low_rank: NDArray[np.float64]
    singular_values: NDArray[np.float64]
    components: NDArray[np.float64]  # right singular vectors, as rows
    residuals: list[float]


class Steps:
    """The updates for a tall X, whose Gram matrix is the small one. NaN is missing, and costs S nothing."""

    def __init__(self, X: NDArray[np.float64], weight: float) -> None:
        missing = np.isnan(X)
        self.observed = ~missing if missing.any() else None
        self.X = X if self.observed is None else np.where(missing, 0, X)
        self.weight, self.size = weight, float(np.linalg.norm(self.X))
        self.M, self.U, self.L = self.X.copy(), np.empty(X.shape), np.empty(X.shape)
        self.tasks = chunks(len(X), X.shape[1], max(X.size // TASKS + X.shape[1], 4 * CACHE_VALUES))
        self.rng = np.random.default_rng(0)
        self.values, self.directions = np.empty(0), np.empty((X.shape[1], 0))
        self.followed: NDArray | None = self.directions
        self.follow(np.inf, passes=4)
        self.norm = float(self.values[0])
        # The multiplier starts feasible for the dual problem, as X over the larger of two norms.
        self.start = 1.25 / self.norm
        np.divide(self.X, self.start * max(self.norm, np.linalg.norm(self.X, np.inf) / weight), out=self.U)
        self.M += self.U

    def follow(self, threshold: float, passes: int = 1) -> None:
        """Find the singular values of M down to `threshold`: while they are few, by refining the last step's."""
        columns = self.M.shape[1]
        while self.followed is not None:
            count = min(2 * int(np.sum(self.values > threshold)), self.followed.shape[1] + SPARE) + SPARE
            if count > FOLLOWED_SHARE * columns:
                break
            fresh = self.rng.normal(size=(columns, max(count - self.followed.shape[1], 0)))
            basis = np.hstack([self.followed[:, :count], fresh])
            for _ in range(passes + bool(fresh.size)):
                basis = np.linalg.qr(self.M.T @ (self.M @ basis)).Q
            scores = self.M @ basis
            self.values, turn = spectrum(scores.T @ scores)
            self.followed = self.directions = basis @ turn
            if self.values[-SPARE // 2] < threshold:
                return
        self.followed = None
        self.values, self.directions = spectrum(self.M.T @ self.M)

    def __call__(self, penalty: float, next_penalty: float) -> float:
        self.follow(1 / penalty)
        gains = singular_value_gains(self.values, 1 / penalty)
        V = np.ascontiguousarray(self.directions[:, gains > 0])
        self.scaled = V.T * gains[gains > 0, None]
        self.shrunk = (self.values * gains)[gains > 0]
        factors = [V, self.scaled] if 2 * V.shape[1] < len(V) else [V @ self.scaled]

        def update(task: slice) -> float:
            X, M, U, L = self.X[task], self.M[task], self.U[task], self.L[task]
            np.matmul(M @ factors[0] if len(factors) == 2 else M, factors[-1], out=L)
            squares = 0.0
            for rows in chunks(len(X), X.shape[1], CACHE_VALUES // 2):
                fixed = np.subtract(L[rows], U[rows], out=M[rows])
                C = np.subtract(X[rows], fixed)
                C.clip(-self.weight / penalty, self.weight / penalty, out=C)
                if self.observed is not None:
                    C *= self.observed[task][rows]
                residual = np.subtract(C, U[rows], out=U[rows]).ravel()
                squares += residual @ residual
                fixed += C
                fixed += np.multiply(C, penalty / next_penalty, out=U[rows])
            return squares

        return float(np.sqrt(sum(in_parallel(update, self.tasks)))) / self.size


def pursue(X: NDArray[np.float64], weight: float, growth: float, stopping: Stopping) -> Pursuit:
    """Split off the low-rank part of `X`, in which NaN is missing. `weight` is lam."""
    if not np.any(np.abs(X) > 0):
        return Pursuit(np.zeros(X.shape), np.empty(0), np.empty((0, X.shape[1])), [0.0])
    wide = X.shape[1] > len(X)
    steps = Steps(np.ascontiguousarray(X.T if wide else X), weight)
    residuals = augmented_lagrangian(steps, steps.start, growth, 1e7 * steps.start, stopping)
    rank = int(np.sum(steps.shrunk > 10 * RESOLUTION * steps.norm))
    L, values, V = steps.L, steps.shrunk[:rank], steps.directions[:, :rank]
    if wide:
        return Pursuit(L.T, values, (V / values).T @ L.T, residuals)
    return Pursuit(L, values, np.ascontiguousarray(V.T), residuals)
