"""A mixture of Student factor analysers (McLachlan, Bean and Ben-Tovim Jones 2007), for rows with hidden cells.

In each cluster a row is u = mean + (W f + e) / sqrt(g), with f ~ N(0, I), e ~ N(0, diag(noise)) and g ~ Gamma.
The gamma factor lets a whole row be far out, which is how an unusual row differs from a bad cell.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, softmax
from sklearn.utils.extmath import randomized_svd

ROW_FREEDOM = 5.0
MOST_WEIGHT = 1.5  # of a row, over the median row's
MOST_FACTORS = 32
ROWS_PER_FACTOR = 5
FACTOR_VALUES = 2**22  # bounds columns x factors x factors, which `explain` holds


class Clusters(NamedTuple):
    """Shaped (k,), (k, columns), (k, columns, factors) and (k, columns)."""

    shares: NDArray
    means: NDArray
    loadings: NDArray
    noises: NDArray


class Explanation(NamedTuple):
    """One cluster's account of the seen cells of each row."""

    factors: NDArray  # the posterior mean of f
    doubts: NDArray  # its covariance: the first for complete rows, then one for each of the others
    which: NDArray  # each row's place in `doubts`
    distance: NDArray  # the squared Mahalanobis distance
    log_volume: NDArray  # the log determinant of the seen cells' covariance


def outer_rows(W: NDArray) -> NDArray:
    return (W[:, :, None] * W[:, None, :]).reshape(len(W), -1)


def explain(centred: NDArray, seen: NDArray, W: NDArray, noise: NDArray) -> Explanation:
    """By Woodbury's identity, with M = I + W' diag(seen / noise) W: f = M^-1 W' diag(seen / noise) (u - mean)."""
    gapped, rank = ~seen.all(axis=1), W.shape[1]
    which = np.cumsum(gapped) * gapped
    weights = np.vstack([np.ones_like(noise), seen[gapped]]) / noise
    M = np.eye(rank) + (weights @ outer_rows(W)).reshape(len(weights), rank, rank)
    doubts, pull = np.linalg.inv(M), (centred * seen / noise) @ W
    factors = pull @ doubts[0]
    factors[gapped] = np.einsum("nij,nj->ni", doubts[1:], pull[gapped])
    distance = ((centred - factors @ W.T) ** 2 * seen) @ (1 / noise) + (factors**2).sum(axis=1)
    return Explanation(factors, doubts, which, distance, np.linalg.slogdet(M)[1][which] + seen @ np.log(noise))


def log_student(distance: NDArray, log_volume: NDArray, cells: NDArray | int, freedom: float) -> NDArray:
    """The log density of Student's law in `cells` dimensions."""
    sizes = np.arange(np.max(cells) + 1)
    constants = gammaln((freedom + sizes) / 2) - gammaln(freedom / 2) - sizes / 2 * np.log(freedom * np.pi)
    return constants[cells] - 0.5 * (log_volume + (freedom + cells) * np.log1p(distance / freedom))


def memberships(U: NDArray, seen: NDArray, clusters: Clusters) -> tuple[list[Explanation], NDArray]:
    """Each cluster's account of the rows, and the chance that each row belongs to it."""
    fits = [explain(U - mean, seen, W, noise) for _, mean, W, noise in zip(*clusters, strict=True)]
    logs = np.array([log_student(fit.distance, fit.log_volume, seen.sum(axis=1), ROW_FREEDOM) for fit in fits])
    return fits, softmax(logs + np.log(clusters.shares)[:, None], axis=0)


class Forecast(NamedTuple):
    """Each cell given the other seen cells of its row, as (k, rows, columns)."""

    shares: NDArray
    means: NDArray
    variances: NDArray


def forecast(U: NDArray, seen: NDArray, clusters: Clusters) -> Forecast:
    """Leave each seen cell out in turn, in closed form: a residual r of leverage h becomes r / (1 - h)."""
    others, parts = seen.sum(axis=1, keepdims=True) - seen, []
    for share, mean, W, noise in zip(*clusters, strict=True):
        fit = explain(U - mean, seen, W, noise)
        doubt = (fit.doubts.reshape(len(fit.doubts), -1) @ outer_rows(W).T)[fit.which]
        kept = 1 - (seen * doubt / noise).clip(max=1 - 1e-9)
        fitted = mean + fit.factors @ W.T
        left_out = seen * (U - fitted) / kept
        variance = np.where(seen, noise / kept, noise + doubt)
        distance = (fit.distance[:, None] - left_out**2 / variance).clip(0)
        rest = log_student(distance, fit.log_volume[:, None] - seen * np.log(variance), others, ROW_FREEDOM)
        variance *= (ROW_FREEDOM + distance) / (ROW_FREEDOM + others)
        parts.append((rest + np.log(share), fitted - left_out * (1 - kept), variance))
    rests, means, variances = map(np.array, zip(*parts, strict=True))
    return Forecast(softmax(rests, axis=0), means, variances)


def factorise(deviations: NDArray, noise: NDArray, rank: int) -> tuple[NDArray, NDArray]:
    """W and a new noise with W W' + diag(noise) close to D'D (Tipping and Bishop 1999, eq. 7, on D / sqrt(noise))."""
    whitened, columns = deviations / np.sqrt(noise), deviations.shape[1]
    if columns <= 4 * MOST_FACTORS:
        values, vectors = np.linalg.eigh(whitened.T @ whitened)
        values, vectors = values[::-1][:rank], vectors[:, ::-1][:, :rank]
    else:
        _, singular, rows = randomized_svd(whitened, rank, n_iter=2, random_state=0)
        values, vectors = singular**2, rows.T
    left = max(np.sum(whitened**2) - values.sum(), 0) / (columns - rank)
    W = np.sqrt(noise)[:, None] * vectors * np.sqrt((values - left).clip(0))
    return W, ((deviations**2).sum(axis=0) - (W**2).sum(axis=1)).clip(0)


def first_clusters(U: NDArray, seen: NDArray, count: int, rng: np.random.Generator) -> Clusters:
    """Round clusters about rows drawn at random."""
    rows, columns = U.shape
    rank = min(columns - 1, rows // ROWS_PER_FACTOR, MOST_FACTORS, int((FACTOR_VALUES / columns) ** 0.5))
    means = np.where(seen, U, 0)[rng.choice(rows, count, replace=False)].clip(-2, 2) * (count > 1)
    return Clusters(np.full(count, 1 / count), means, np.zeros((count, columns, rank)), np.ones((count, columns)))


def improve(U: NDArray, seen: NDArray, clusters: Clusters, floor: NDArray, rng: np.random.Generator) -> Clusters:
    """One step of stochastic EM: hidden cells are drawn from their law given the seen ones."""
    rank, parts = clusters.loadings.shape[2], []
    fits, members = memberships(U, seen, clusters)
    for fit, member, (_, mean, W, noise) in zip(fits, members + 1e-9, zip(*clusters, strict=True), strict=True):
        gamma = (ROW_FREEDOM + seen.sum(axis=1)) / (ROW_FREEDOM + fit.distance)
        gapped, rows = fit.which > 0, U.copy()
        roots = np.linalg.cholesky(fit.doubts[1:] + 1e-9 * np.eye(rank))
        scatter = np.einsum("nij,nj->ni", roots, rng.normal(size=roots.shape[:2])) @ W.T
        scatter += rng.normal(size=scatter.shape) * np.sqrt(noise)
        drawn = mean + fit.factors[gapped] @ W.T + scatter / np.sqrt(gamma[gapped, None])
        rows[gapped] = np.where(seen[gapped], U[gapped], drawn)
        # With more columns than rows, the best fitted rows would gain weight until the factors fit only them.
        weights = member * gamma.clip(max=np.quantile(gamma, 0.5, weights=member, method="inverted_cdf") * MOST_WEIGHT)
        size, weights = member.sum(), weights / weights.sum()
        mean = weights @ rows
        W, noise = factorise((rows - mean) * np.sqrt(weights)[:, None], noise, rank)
        # A fit is closer to its own rows than to new ones, and a small cluster must not collapse onto them.
        noise = noise / (1 - min(rank / size, 0.5)) ** 2 + floor + (len(members) > 1) * 0.3 / (size + 1)
        parts.append((size / len(U), mean, W, noise))
    return Clusters(*map(np.array, zip(*parts, strict=True)))
