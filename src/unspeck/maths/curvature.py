"""How sharply a cloud of samples bends (Lyu et al. 2019, "Manifold denoising by nonlinear robust PCA", section 5)."""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import dijkstra
from sklearn.neighbors import NearestNeighbors

GRAPH_NEIGHBOURS = 20
LARGEST_REGION = 500
SOURCES = 40
PAIRS = 100
SEEDS_AT_ONCE = 64
HALF_ANGLES = np.linspace(np.pi, 0, 2049)


def arc_curvature(paths: NDArray, chords: NDArray) -> NDArray:
    """One over the radius of circular arcs, from sin(a) / a = chord / path and radius = path / (2 a)."""
    return 2 * np.interp(chords / paths, np.sinc(HALF_ANGLES / np.pi), HALF_ANGLES) / paths


def region_curvature(X: NDArray, graph: csr_array, rng: np.random.Generator) -> float:
    """The root mean square curvature of shortest paths between random pairs, over four hops apart if there are such."""
    sources = rng.choice(len(X), min(SOURCES, len(X)), replace=False)
    paths, previous = dijkstra(graph, indices=sources, return_predecessors=True)
    reached = np.isfinite(paths) & (paths > 0)
    far, ancestor = [reached], previous
    for _ in range(4):
        far.append(far[-1] & (ancestor != sources[:, None]))
        ancestor = np.take_along_axis(previous, ancestor.clip(0), axis=1)
    candidates = np.argwhere(next((pairs for pairs in (far[4], far[2]) if pairs.sum() >= PAIRS), reached))
    if not len(candidates):
        return 0.0
    rows, ends = rng.choice(candidates, PAIRS).T
    chords = np.linalg.norm(X[sources[rows]] - X[ends], axis=1)
    return float(np.sqrt(np.mean(arc_curvature(paths[rows, ends], chords) ** 2)))


def curvatures(X: NDArray, rng: np.random.Generator) -> NDArray[np.float64]:
    """Each sample's curvature, which it shares with the other samples of the first region that covers it."""
    search = NearestNeighbors().fit(X)
    graph = csr_array(search.kneighbors_graph(n_neighbors=min(GRAPH_NEIGHBOURS, len(X) - 1), mode="distance"))
    graph = graph.maximum(graph.T)
    size = min(max(len(X) // 10, GRAPH_NEIGHBOURS), LARGEST_REGION, len(X))
    found = np.full(len(X), np.nan)
    while len(seeds := rng.permutation(np.flatnonzero(np.isnan(found)))[:SEEDS_AT_ONCE]):
        for seed, nearest in zip(seeds, search.kneighbors(X[seeds], size, return_distance=False), strict=True):
            if np.isnan(found[seed]):
                region = np.union1d(nearest, seed)  # among many duplicates, the seed may not be one of its nearest
                curvature = region_curvature(X[region], graph[region][:, region], rng)
                found[region[np.isnan(found[region])]] = curvature
    return found
