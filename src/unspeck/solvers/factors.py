"""A mixture of Student factor analysers (McLachlan, Bean and Ben-Tovim Jones 2007), for rows with hidden cells.

In each cluster a row is u = mean + (W f + e) / sqrt(g), with f ~ N(0, I), e ~ N(0, diag(noise)) and g ~ Gamma.
The gamma factor lets a whole row be far out, which is how an unusual row differs from a bad cell.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.special import gammaln, softmax
from sklearn.utils.extmath import randomized_svd

ROW_FREEDOM = 5.0
MOST_WEIGHT = 1.5  # of a row, over the median row's
MOST_FACTORS = 32
SPARE_FACTORS = 4
ROWS_PER_FACTOR = 5
LENT_ROWS_PER_COLUMN = 4
FACTOR_VALUES = 2**22  # bounds columns x factors x factors, which `explain` holds


class Clusters(NamedTuple):
    """Shaped (k,), (k, columns), (k, columns, factors) and (k, columns)."""

    shares: NDArray
    means: NDArray
    loadings: NDArray
    noises: NDArray


class Patterns(NamedTuple):
    """Rows that hide the same cells share their matrix algebra. The first pattern hides none."""

    seen: NDArray
    which: NDArray  # each row's pattern


class Explanation(NamedTuple):
    """One cluster's account of the seen cells of each row."""

    factors: NDArray  # the posterior mean of f
    residuals: NDArray  # u - mean - W f
    doubts: NDArray  # the covariance of f, for each pattern
    distance: NDArray  # the squared Mahalanobis distance
    log_volume: NDArray  # the log determinant of the seen cells' covariance, for each pattern


def patterns_of(seen: NDArray) -> Patterns:
    gapped, which = ~seen.all(axis=1), np.zeros(len(seen), int)
    bits = np.ascontiguousarray(np.packbits(seen[gapped], axis=1))
    _, first, places = np.unique(bits.view(f"V{bits.shape[1]}")[:, 0], return_index=True, return_inverse=True)
    which[gapped] = 1 + places
    return Patterns(np.vstack([np.ones(seen.shape[1], bool), seen[gapped][first]]), which)


def outer_rows(W: NDArray) -> NDArray:
    return (W[:, :, None] * W[:, None, :]).reshape(len(W), -1)


def explain(centred: NDArray, patterns: Patterns, W: NDArray, noise: NDArray) -> Explanation:
    """By Woodbury's identity, with M = I + W' diag(seen / noise) W: f = M^-1 W' diag(seen / noise) (u - mean)."""
    (seen, which), rank = patterns, W.shape[1]
    M = np.eye(rank) + ((seen / noise) @ outer_rows(W)).reshape(len(seen), rank, rank)
    weights, gapped = (seen / noise).take(which, axis=0), np.flatnonzero(which)
    doubts, pull = np.linalg.inv(M), (centred * weights) @ W
    factors = pull @ doubts[0]
    factors[gapped] = np.einsum("nij,nj->ni", doubts.take(which[gapped], axis=0), pull[gapped])
    residuals = centred - factors @ W.T
    distance = np.einsum("ni,ni->n", residuals * weights, residuals) + np.einsum("ni,ni->n", factors, factors)
    return Explanation(factors, residuals, doubts, distance, np.linalg.slogdet(M)[1] + seen @ np.log(noise))


def log_student(distance: NDArray, log_volume: NDArray, cells: NDArray | int, freedom: float) -> NDArray:
    """The log density of Student's law in `cells` dimensions."""
    sizes = np.arange(np.max(cells) + 1)
    constants = gammaln((freedom + sizes) / 2) - gammaln(freedom / 2) - sizes / 2 * np.log(freedom * np.pi)
    return constants[cells] - 0.5 * (log_volume + (freedom + cells) * np.log1p(distance / freedom))


def memberships(U: NDArray, patterns: Patterns, clusters: Clusters) -> tuple[list[Explanation], NDArray]:
    """Each cluster's account of the rows, and the chance that each row belongs to it."""
    fits = [explain(U - mean, patterns, W, noise) for _, mean, W, noise in zip(*clusters, strict=True)]
    cells = patterns.seen.sum(axis=1)[patterns.which]
    logs = np.array([log_student(fit.distance, fit.log_volume[patterns.which], cells, ROW_FREEDOM) for fit in fits])
    return fits, softmax(logs + np.log(clusters.shares)[:, None], axis=0)


class Forecast(NamedTuple):
    """Each cell given the other seen cells of its row, as (k, rows, columns)."""

    shares: NDArray
    errors: NDArray  # the cell, less its forecast
    variances: NDArray


def forecast(U: NDArray, patterns: Patterns, clusters: Clusters) -> Forecast:
    """Leave each seen cell out in turn, in closed form: a residual r of leverage h becomes r / (1 - h)."""
    seen, which = patterns
    freedom = (ROW_FREEDOM + seen.sum(axis=1, keepdims=True) - seen).take(which, axis=0)
    rests, errors, variances = np.empty((3, len(clusters.shares), *U.shape))
    for k, (share, mean, W, noise) in enumerate(zip(*clusters, strict=True)):
        fit = explain(U - mean, patterns, W, noise)
        doubt = fit.doubts.reshape(len(seen), -1) @ outer_rows(W).T
        kept = 1 - (seen * doubt / noise).clip(max=1 - 1e-9)
        variance = np.where(seen, noise / kept, noise + doubt)
        np.divide(fit.residuals, kept.take(which, axis=0), out=errors[k])
        spread = ROW_FREEDOM + (fit.distance[:, None] - errors[k] ** 2 * (seen / variance).take(which, axis=0)).clip(0)
        np.divide(variance.take(which, axis=0) * spread, freedom, out=variances[k])
        # The density of the rest of the row, but for a factor that all clusters share.
        peak = np.log(share) - 0.5 * (fit.log_volume[:, None] - seen * np.log(variance))
        np.subtract(peak.take(which, axis=0), 0.5 * freedom * np.log(spread), out=rests[k])
    return Forecast(softmax(rests, axis=0), errors, variances)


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


def first_rank(rows: int, columns: int) -> int:
    return min(columns - 1, rows // ROWS_PER_FACTOR, MOST_FACTORS, int((FACTOR_VALUES / columns) ** 0.5))


def pruned(clusters: Clusters, rows: int) -> Clusters:
    """Without the factors that noise alone would give (Marchenko and Pastur's edge). Work grows as the rank cubed."""
    strengths = (clusters.loadings**2 / clusters.noises[:, :, None]).sum(axis=1).max(axis=0)
    edge = (1 + np.sqrt(clusters.means.shape[1] / rows)) ** 2 - 1
    return clusters._replace(loadings=clusters.loadings[:, :, : np.sum(strengths > edge) + SPARE_FACTORS])


def first_clusters(U: NDArray, seen: NDArray, count: int, rank: int, rng: np.random.Generator) -> Clusters:
    """Round clusters about rows drawn at random."""
    rows, columns = U.shape
    means = np.where(seen, U, 0)[rng.choice(rows, count, replace=False)].clip(-2, 2) * (count > 1)
    return Clusters(np.full(count, 1 / count), means, np.zeros((count, columns, rank)), np.ones((count, columns)))


def completed(
    U: NDArray, seen: NDArray, clusters: Clusters, rng: np.random.Generator
) -> Iterator[tuple[float, NDArray, NDArray]]:
    """Each cluster's size, mean, and deviations D with covariance D'D. Hidden cells are drawn given the seen ones."""
    rank, patterns = clusters.loadings.shape[2], patterns_of(seen)
    fits, members = memberships(U, patterns, clusters)
    for fit, member, (_, mean, W, noise) in zip(fits, members + 1e-9, zip(*clusters, strict=True), strict=True):
        gamma = (ROW_FREEDOM + seen.sum(axis=1)) / (ROW_FREEDOM + fit.distance)
        gapped, rows = patterns.which > 0, U.copy()
        roots = np.linalg.cholesky(fit.doubts + 1e-9 * np.eye(rank))[patterns.which[gapped]]
        scatter = np.einsum("nij,nj->ni", roots, rng.normal(size=roots.shape[:2])) @ W.T
        scatter += rng.normal(size=scatter.shape) * np.sqrt(noise)
        drawn = mean + fit.factors[gapped] @ W.T + scatter / np.sqrt(gamma[gapped, None])
        rows[gapped] = np.where(seen[gapped], U[gapped], drawn)
        # With more columns than rows, the best fitted rows would gain weight until the factors fit only them.
        weights = member * gamma.clip(max=np.quantile(gamma, 0.5, weights=member, method="inverted_cdf") * MOST_WEIGHT)
        weights /= weights.sum()
        mean = weights @ rows
        yield member.sum(), mean, (rows - mean) * np.sqrt(weights)[:, None]


def improve(U: NDArray, seen: NDArray, clusters: Clusters, floor: NDArray, rng: np.random.Generator) -> Clusters:
    """One step of stochastic EM. Several clusters each lean toward their pooled covariance."""
    rank, several, parts = clusters.loadings.shape[2], len(clusters.shares) > 1, []
    moments, lent = list(completed(U, seen, clusters, rng)), several * LENT_ROWS_PER_COLUMN * U.shape[1]
    if several:
        values, vectors = np.linalg.eigh(sum(size / len(U) * D.T @ D for size, _, D in moments))
        pooled = (vectors * np.sqrt(values.clip(0))).T
    for (size, mean, D), noise in zip(moments, clusters.noises, strict=True):
        if several:
            D = np.vstack([D * np.sqrt(size), pooled * np.sqrt(lent)]) / np.sqrt(size + lent)
        W, noise = factorise(D, noise, rank)
        # A fit is closer to its own rows than to new ones, and a small cluster must not collapse onto them.
        noise = noise / (1 - min(rank / (size + lent), 0.5)) ** 2 + floor + several * 0.3 / (size + 1)
        parts.append((size / len(U), mean, W, noise))
    return Clusters(*map(np.array, zip(*parts, strict=True)))
