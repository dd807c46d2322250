"""Nonlinear robust PCA (Lyu et al. 2019): robust PCA on every sample's patch of neighbours, with one shared S.

    min sum_i  lam_i |X_i - L_i - S_i|_F^2 + |C L_i|_* + beta |S_i|_1

X_i holds the rows of patch i, and C centres them. Each L_i has a closed form, which leaves a smooth function of S
plus the l1 term, for FISTA. With M = C (X_i - S_i) = U s V', a patch's gradient is -U min(2 lam_i s, 1) V'.
An infinite lam_i gives the subgradient -U V' of the authors' Python version, which has no curvature.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from sklearn.neighbors import NearestNeighbors

from unspeck.maths.chunks import chunks, in_parallel, threads
from unspeck.maths.proximal import soft_threshold
from unspeck.maths.spectra import noise_edge, spectrum
from unspeck.solvers.loop import Stopping, iterate

RUN_VALUES = 2**17
AUTHORS_STEP = 0.005
LEAST_STEP = 2e-3
Gains = Callable[[NDArray, slice], NDArray]


class Patches:
    """Each sample with its nearest neighbours, and sums over those patches."""

    def __init__(self, X: NDArray, n_neighbors: int) -> None:
        self.distances, neighbours = NearestNeighbors(n_neighbors=n_neighbors).fit(X).kneighbors()
        self.members = np.column_stack([np.arange(len(X)), neighbours])
        self.size = n_neighbors + 1
        self.copies = self.totals(np.ones(len(X))).astype(X.dtype)
        self.runs = []
        for run in chunks(len(X), self.size * max(X.shape[1], self.size), RUN_VALUES):
            rows, places = np.unique(self.members[run].ravel(), return_inverse=True)
            adder = csr_array((np.ones(len(places), X.dtype), (places, np.arange(len(places)))))
            self.runs.append((run, rows, adder))

    def totals(self, weights: NDArray) -> NDArray:
        """For each sample, as a column, the sum of the weights of the patches that hold it."""
        return np.bincount(self.members.ravel(), weights.repeat(self.size))[:, None]

    def filter(self, Y: NDArray, gains: Gains, mean_weights: NDArray | None = None) -> NDArray:
        """Multiply the singular values of each centred patch of `Y` by `gains(values, run)`, and add up the patches.

        The SVDs go through stacks of small Gram matrices. `mean_weights` brings back that much of each patch's mean.
        """
        rounding = np.sqrt(np.finfo(Y.dtype).eps * self.size)

        def add_up(runs: list[tuple[slice, NDArray, csr_array]]) -> NDArray:
            total = np.zeros_like(Y)
            for run, rows, adder in runs:
                M = Y[self.members[run]]
                means = np.full((1, self.size), 1 / self.size, Y.dtype) @ M
                M -= means
                short = M if Y.shape[1] >= self.size else M.mT
                values, vectors = spectrum(short @ short.mT)
                factors = np.where(values > rounding * values[:, :1], gains(values.clip(1e-30), run), 0)
                operator = (vectors * factors[:, None].astype(Y.dtype)) @ vectors.mT
                filtered = operator @ M if short is M else M @ operator
                if mean_weights is not None:
                    filtered += means * mean_weights[run, None, None]
                total[rows] += adder @ filtered.reshape(-1, Y.shape[1])
            return total

        workers = min(threads(), len(self.runs))
        first, *others = in_parallel(add_up, [self.runs[start::workers] for start in range(workers)])
        return sum(others, first)


def patch_weights(patches: Patches, curvatures: NDArray, features: int, noise: float) -> NDArray:
    """lam_i, which is lower where noise or bending takes a patch further from flat."""
    bending = np.square(curvatures / 2) * np.sum(patches.distances.astype(float) ** 4, axis=1)
    return np.sqrt(min(patches.size - 1, features) / (patches.size * features * noise**2 + bending).clip(1e-30))


class Settings(NamedTuple):
    n_neighbors: int
    rounds: int
    weight: float  # beta
    step: float | None
    noise: float  # the deviation of dense Gaussian noise


def solve_sparse(
    X: NDArray, observed: NDArray | bool, patches: Patches, lam: NDArray, settings: Settings, stopping: Stopping
) -> tuple[NDArray, list[float]]:
    """FISTA from S = 0. Where X is not `observed`, S is free."""
    steps = np.full_like(patches.copies, settings.step or AUTHORS_STEP)
    if settings.step is None and np.isfinite(lam).all():
        # The gradient's Lipschitz constant, sample by sample. A patch with no bend must not stall its members.
        steps[:] = (0.5 / patches.totals(lam)).clip(LEAST_STEP)
    thresholds = steps * settings.weight * patches.copies * observed
    S, Y, momentum, size = np.zeros_like(X), X.copy(), 1.0, float(np.linalg.norm(X - X.mean(axis=0))) or 1.0

    def step() -> float:
        nonlocal momentum
        descent = patches.filter(Y, lambda values, run: np.minimum(2 * lam[run, None], 1 / values))
        previous, momentum = momentum, (1 + (1 + 4 * momentum**2) ** 0.5) / 2

        def advance(rows: slice) -> float:  # Y is X less the point at which the next gradient is taken
            new = soft_threshold(X[rows] - Y[rows] + steps[rows] * descent[rows], thresholds[rows])
            change = new - S[rows]
            S[rows], Y[rows] = new, X[rows] - new - (previous - 1) / momentum * change
            return float(np.vdot(change, change))

        return sum(map(advance, chunks(*X.shape))) ** 0.5 / size

    return S, iterate(step, stopping)


def remove_noise(Y: NDArray, patches: Patches, lam: NDArray, noise: float) -> NDArray:
    """Drop each patch's singular values that noise explains, and average each sample's copies with weights lam_i."""
    edge = noise * noise_edge(patches.size, Y.shape[1])
    weights = lam if np.isfinite(lam).all() else np.ones(len(Y))
    total = patches.filter(Y, lambda values, run: weights[run, None] * (values >= edge), weights)
    return total / patches.totals(weights)


def separate(
    X: NDArray, observed: NDArray | bool, curvatures: NDArray | None, settings: Settings, stopping: Stopping
) -> tuple[NDArray, NDArray, int]:
    """The clean rows, S, and the steps taken. Each round finds neighbours among the last round's clean rows."""
    S, steps = np.zeros_like(X), 0
    for _ in range(settings.rounds):
        patches = Patches(X - S, settings.n_neighbors)
        lam = np.full(len(X), np.inf)
        if curvatures is not None:
            lam = patch_weights(patches, curvatures, X.shape[1], settings.noise)
        S, changes = solve_sparse(X, observed, patches, lam, settings, stopping)
        steps += len(changes)
    return (remove_noise(X - S, patches, lam, settings.noise) if settings.noise else X - S), S, steps
