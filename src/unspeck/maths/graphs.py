"""Sparse graphs of neighbours (Ding, Shao and Fu 2016, eqs. 4 and 6). Labels count from 0, and -1 is unknown."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array, csr_array, diags_array, eye_array

from unspeck.maths.robust import rank_above_noise

UNKNOWN = -1
SEARCH_SIZE = 30
FEWEST_FOR_ANGLES = 10


def members_of(labels: NDArray) -> list[NDArray[np.intp]]:
    """The samples of each known class, in order."""
    order = np.argsort(labels, kind="stable")
    return np.split(order, labels[order].searchsorted(np.arange(labels.max() + 1)))[1:]


def class_means(A: NDArray, labels: NDArray) -> NDArray:
    """Each row's class mean."""
    return np.stack([A[members].mean(axis=0) for members in members_of(labels)])[labels]


def neighbours(points: NDArray, labels: NDArray, count: int) -> csr_array:
    """Row i holds the distances to sample i's nearest others: in its class if that is known, or else among all."""
    from sklearn.neighbors import NearestNeighbors  # slow to import, and cleaning never needs it

    everyone = np.arange(len(points))
    searches = [(members, members) for members in members_of(labels)] + [(everyone[labels == UNKNOWN], everyone)]
    edges = [(np.empty(0), everyone[:0], everyone[:0])]
    for asking, among in searches:
        if (k := min(count, len(among) - 1)) and len(asking):
            distances, found = NearestNeighbors(n_neighbors=k + 1).fit(points[among]).kneighbors(points[asking])
            others = among[found] != asking[:, None]
            others &= others.cumsum(axis=1) <= k  # among duplicates, a sample may not find itself
            edges.append((distances[others], asking.repeat(k), among[found][others]))
    distances, rows, columns = map(np.concatenate, zip(*edges, strict=True))
    return coo_array((distances, (rows, columns)), shape=(len(points), len(points))).tocsr()


def similarities(distances: csr_array, bandwidth: float | None = None) -> csr_array:
    """Eq. 6: exp(-distance^2 / (2 sigma^2)) on each edge. With no `bandwidth`, sigma is the median distance."""
    apart = distances.data[distances.data > 0]
    sigma = bandwidth or (np.median(apart) if apart.size else 1)
    weights = distances.copy()
    weights.data = np.exp(-np.square(distances.data / sigma) / 2)
    return weights


def locality(S: csr_array, averaged: bool) -> csr_array:
    """Eq. 4, with each z_i as a row. If `averaged`, a row adds up to 1, so that Z D keeps the scale of D."""
    Z = S + eye_array(S.shape[0])
    return csr_array(diags_array(1 / Z.sum(axis=1)) @ Z if averaged else Z)


def whitened_directions(X: NDArray, deviations: NDArray, V: NDArray) -> NDArray:
    """Where neighbours are sought. Among raw samples, they would share little but lighting and corruption.

    Only components above the noise count. Where those are few, raw samples serve better.
    """
    count = min(SEARCH_SIZE, rank_above_noise(deviations, X.shape))
    if count <= FEWEST_FOR_ANGLES:
        return X
    return unit_rows((X - X.mean(axis=0)) @ (V[:, :count] / deviations[:count]).astype(X.dtype))


def unit_rows(A: NDArray) -> NDArray:
    return A / np.linalg.norm(A, axis=1, keepdims=True).clip(1e-12)
