"""Principal component pursuit, min |L|_* + lam |S|_1 subject to X = L + S (Li et al. 2023, eq. 2).

It is solved by inexact ALM (Lin, Chen and Ma 2010). With U the multiplier over the penalty mu, one step is

    L = svt(M, 1 / mu), where M = X - S + U
    C = clip(X - L + U, lam / mu), so that S = X - L + U - C and the residual X - L - S is C - U
    U = C mu / (next mu)

The steps run in float32, and yet reach a tolerance beyond it. Before rounding begins to matter, the strongest
components of M become an anchor V A, which is taken from X, L and M in float64. What is left is small, and so are its
rounding errors. With N that rest of M above the rows A, the whole M is [I V] N, and L less the anchor is linear in N.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from unspeck.maths.chunks import Team, chunks, team
from unspeck.maths.proximal import singular_value_gains
from unspeck.maths.spectra import RESOLUTION, projected_spectrum, spectrum
from unspeck.solvers.loop import Stopping, iterate
from unspeck.solvers.strips import Strip

FIRST_COUNT = 16  # directions followed at the start
SPARE = 6  # and beyond the rank
CROWDED = 5  # a singular value within this factor of the threshold is near it
FOLLOWED_SHARE = 0.15  # past this share of all directions, the Gram matrix is cheaper
SETTLED = 1e-4  # the relative residual from which the penalty may grow faster
SLACK = 0.7  # the share of the threshold under which the next singular value must then lie
LEAST_THRESHOLD = 8e-8  # of the largest singular value
STRIP_VALUES = 2**19
MARGIN = 8  # by which rounding stays under what it could disturb
HEADROOM = 30  # an anchor lasts until the threshold has fallen by at least this factor
ANCHORED_SHARE = 0.125  # of all directions, which costs little and lasts longer
SLOW_GROWTH = 1.1  # under this U stays large, which no anchor helps, and the steps run in float64


class Pursuit(NamedTuple):
    low_rank: NDArray[np.float64]
    singular_values: NDArray[np.float64]
    components: NDArray[np.float64]  # right singular vectors, as rows
    residuals: list[float]


def strip_columns(rows: int, columns: int, workers: int) -> list[slice]:
    """As many strips for each worker, unless they would be too narrow to be worth a thread or their Gram matrices."""
    count = workers * math.ceil(rows * columns / (workers * STRIP_VALUES))
    return chunks(columns, 1, 16 * math.ceil(max(columns / count, STRIP_VALUES / 8 / rows, rows / 4) / 16))


class Steps:
    """The updates for a wide X, whose Gram matrix is the small one. `unit` is its root mean square."""

    values: NDArray  # the leading singular values of M, and its left singular vectors as columns
    directions: NDArray

    def __init__(self, X: NDArray[np.float64], unit: float, weight: float, memory: NDArray, workers: Team) -> None:
        self.rows, self.size, self.weight, self.workers = len(X), X.size**0.5, weight, workers
        self.dtype, self.rounding = memory.dtype, float(np.finfo(memory.dtype).eps)
        self.parts = strip_columns(len(X), X.shape[1], workers.size)
        self.strips = list(workers.map(lambda columns: Strip(X[:, columns], unit, memory[columns]), self.parts))
        self.anchor = self.directions = np.empty((self.rows, 0))
        self.residual = self.rest = self.size  # the norms of X - L - S, and of M less the anchor
        self.rng = np.random.default_rng(0)
        self.follow(FIRST_COUNT, passes=3)
        self.norm = float(self.values[0])
        self.threshold = self.norm / 1.25  # 1 / mu
        # The multiplier starts feasible for the dual problem, as X over the larger of two norms.
        share = self.threshold / max(self.norm, max(strip.longest for strip in self.strips) / weight)
        self.each(Strip.start, share)
        self.values *= 1 + share

    def each(self, method: Callable[..., None], *arguments: Any) -> None:
        list(self.workers.map(lambda strip: method(strip, *arguments), self.strips))

    def probes(self, count: int) -> NDArray | None:
        """The first `count` directions, filled up at random, as rows that act on N. None asks for the Gram matrix."""
        if count > FOLLOWED_SHARE * self.rows:
            return None
        basis = self.directions[:, :count]
        if basis.shape[1] < count:
            basis = np.linalg.qr(np.hstack([basis, self.rng.normal(size=(self.rows, count - basis.shape[1]))])).Q
        return np.hstack([basis.T, basis.T @ self.anchor]).astype(self.dtype)

    def decompose(self, count: int, first: Callable[[Strip], None] = lambda strip: None) -> None:
        """Refine `count` singular values and left singular vectors of M by one subspace iteration, or find them all.

        `first` may renew each strip, which is then read while it is in the cache.
        """
        probes, held = self.probes(count), self.rows + self.anchor.shape[1]

        def sketch(strip: Strip) -> NDArray:
            first(strip)
            return strip.sketch(probes)

        total = np.zeros((held, held) if probes is None else (held + count, count))
        for part in self.workers.map(sketch, self.strips):
            total += part
        with self.workers.lent_to_blas(total.shape[1]):
            product = total[: self.rows] + self.anchor @ total[self.rows : held]
            if probes is None:
                self.values, self.directions = spectrum(
                    product[:, : self.rows] + product[:, self.rows :] @ self.anchor.T
                )
            else:
                self.values, self.directions = projected_spectrum(product, total[held:])

    def follow(self, count: int, passes: int) -> None:
        for _ in range(passes if count <= FOLLOWED_SHARE * self.rows else 1):
            self.decompose(count)

    def keep_precise(self, threshold: float, kept: NDArray) -> None:
        """Move the anchor if rounding, which grows with what the anchor leaves of M, would show in the next step."""
        # A Gram matrix squares the singular values, and spreads its errors over all directions.
        error = MARGIN * self.rounding
        allowed = min(threshold / (error / self.rows**0.5) ** 0.5, self.residual / error)
        if self.rest > allowed:
            tails = np.sqrt(np.cumsum(kept[::-1] ** 2))
            count = max(np.sum(tails > allowed / HEADROOM), min(len(kept), int(ANCHORED_SHARE * self.rows)))
            old, self.anchor = self.anchor, self.directions[:, :count].copy()
            self.each(Strip.move_anchor, old, self.anchor)

    def shrinker(self, V: NDArray, gains: NDArray) -> tuple[NDArray, NDArray | None]:
        """The factors with which a strip finds L less the anchor. Those two cancel here, in float64."""
        scaled = V * gains
        on_anchor = scaled @ (V.T @ self.anchor) - self.anchor
        if 2 * V.shape[1] < len(V):
            return np.hstack([scaled, on_anchor]).astype(self.dtype), np.ascontiguousarray(V.T, self.dtype)
        return np.hstack([scaled @ V.T, on_anchor]).astype(self.dtype), None

    def stride(self, kept: NDArray, threshold: float) -> int:
        """How many steps of growth the penalty takes at once. Too early, several would freeze L short of its goal."""
        if self.residual > SETTLED * self.size or not len(kept):
            return 1
        if 2 * len(kept) >= self.rows:  # there is no exact split to reach, so only ask whether L has taken its shape
            return 3 if np.median(kept) > 2 * threshold else 1
        # Is the rank low and plain, and the multiplier well inside the dual's bound? A lagging L would fill that room.
        plain = len(self.values) < self.rows and kept[-1] > max(CROWDED * threshold, self.residual / (10 * SETTLED))
        return 2 if plain and self.values[len(kept)] < SLACK * threshold else 1

    def __call__(self, growth: float) -> float:
        threshold = self.threshold
        while len(self.values) < self.rows and self.values[-SPARE // 2] >= threshold:
            self.follow(2 * len(self.values), passes=2)
        kept = self.values[self.values > threshold]
        self.keep_precise(threshold, kept)
        self.shrunk, self.V = kept - threshold, self.directions[:, : len(kept)]
        with self.workers.lent_to_blas(len(kept)):
            left, right = self.shrinker(self.V, singular_value_gains(kept, threshold))
        self.threshold = max(threshold / growth ** self.stride(kept, threshold), LEAST_THRESHOLD * self.norm)
        squares = {}

        def advance(strip: Strip) -> None:
            squares[strip] = strip.step(left, right, self.weight * threshold, self.threshold / threshold)

        # Values that crowd the threshold from above tell of as many below it, which will pass it soon.
        self.decompose(len(kept) + int(np.sum(kept < CROWDED * threshold)) + SPARE, advance)
        self.residual, self.rest = np.sqrt(sum(squares[strip] for strip in self.strips)).tolist()
        return (self.residual + self.rounding * self.rest) / self.size  # what rounding may hide counts too

    def write_low_rank(self, L: NDArray[np.float64]) -> None:
        pairs = list(zip(self.strips, self.parts, strict=True))
        list(self.workers.map(lambda pair: pair[0].write_low_rank(self.anchor, L[:, pair[1]]), pairs))


def sum_of_squares(X: NDArray) -> float:
    total = float(np.vdot(X, X))
    return float(np.nansum(X * X)) if math.isnan(total) else total


def pursue(X: NDArray[np.float64], weight: float, growth: float, stopping: Stopping) -> Pursuit:
    """Split off the low-rank part of `X`, in which NaN is missing. `weight` is lam."""
    wide = X.shape[1] > len(X)
    with team() as workers:
        unit = math.sqrt(sum(sum_of_squares(X[rows]) for rows in chunks(*X.shape)) / X.size)
        if not unit:
            return Pursuit(np.zeros(X.shape), np.empty(0), np.empty((0, X.shape[1])), [0.0])
        memory = np.empty((max(X.shape), 2 * min(X.shape)), np.float64 if growth < SLOW_GROWTH else np.float32)
        steps = Steps(X if wide else X.T, unit, weight, memory, workers)
        residuals = iterate(partial(steps, growth), stopping)
        L = np.ndarray(X.shape, np.float64, memory)  # over X and U, which have served
        steps.write_low_rank(L if wide else L.T)
    rank = int(np.sum(steps.shrunk > 10 * RESOLUTION * steps.norm))
    values, V = unit * steps.shrunk[:rank], steps.V[:, :rank]
    del steps  # before the components take memory
    return Pursuit(L, values, (V / values).T @ L if wide else np.ascontiguousarray(V.T), residuals)
