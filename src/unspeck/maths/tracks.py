"""Long tracks and large blobs, found in each frame alone.

A track is straight, bright, sharper than any lens allows, and ragged, since a particle sheds energy in bursts.
A drawn line is as sharp, but is even. The network cannot tell: each pixel of a track foretells the next.
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from unspeck.maths.chunks import chunks
from unspeck.maths.robust import column_quantiles

HEIGHT = 25  # in median steps between neighbours, as is the next
BURST = 6
RAGGED = 0.05
SHORTEST = 8
SMALLEST_FRAME = 48
REACH = 2  # from a crest to the ground
SHEER = 0.045  # the product of a crest's two sides, over its square. A spot 1.5 pixels wide has twice that
CORE = 0.15
CROWDED = 0.02  # where ridges are commoner than this, they are the picture or dense corruption
OVER_CREASES = 8
STEPS = 2**14
WIDEST_BLOB, SMALLEST_BLOB = 8, 12  # in pixels across, and in all
STEEP, VERTICAL = 0.55, 0.9  # the share of a blob that stands above half its height. In a star it is 0.27


def find_tracks(frames: NDArray) -> NDArray[np.bool_]:
    """Which values of (n, height, width, channels) `frames` are the core of a track or a large blob."""
    found = np.zeros(frames.shape, bool)
    if min(frames.shape[1:3]) < SMALLEST_FRAME:
        return found
    with np.errstate(invalid="ignore", over="ignore"):
        for channel in range(frames.shape[3]):
            planes = frames[..., channel].astype(np.float32)
            noise, bar = measure_grain(planes)
            if not np.any(np.fmax.reduce(planes, (1, 2)) - np.fmin.reduce(planes, (1, 2)) > bar):
                continue
            ridges = ridges_in(planes, bar[:, None, None], REACH)
            counts = np.array([np.count_nonzero(plane) for plane in ridges])
            for frame in np.flatnonzero((counts >= SHORTEST) & (counts < CROWDED * planes[0].size + 100)):
                mark_tracks(planes[frame], ridges[frame], noise[frame], found[frame, ..., channel])
            raised = ridges_in(planes, bar[:, None, None], WIDEST_BLOB)
            solid = raised[:, 2:, 2:] & raised[:, :-2, :-2] & raised[:, 2:, :-2] & raised[:, :-2, 2:]
            for frame in np.flatnonzero(solid.any(axis=(1, 2))):
                mark_blobs(planes[frame], raised[frame], noise[frame], found[frame, ..., channel])
    return found


def measure_grain(planes: NDArray) -> tuple[NDArray, NDArray]:
    """Each plane's median step, and the least height of a track in it.

    A sharp scene has dark creases as well as bright ones, which a detector's tracks do not make.
    """
    few = planes[:, :: max(1, planes[0].size // STEPS)]
    steps = np.diff(few)

    def quantile(values: NDArray, share: float) -> NDArray:
        return column_quantiles(values.reshape(len(planes), -1).T, [share])[0]

    ordinary = few[..., 1:-1] <= quantile(few, 0.97)[:, None, None]  # a blob's own top has creases
    noise, creases = (
        quantile(np.abs(steps), 0.5),
        quantile(np.minimum(-steps[..., :-1], steps[..., 1:]) * ordinary, 0.999),
    )
    return noise, np.where(noise > 0, np.maximum(HEIGHT * noise, OVER_CREASES * creases), np.inf)


def ridges_in(planes: NDArray, bar: NDArray, reach: int) -> NDArray[np.bool_]:
    """Values more than `bar` above the ground on both sides, across rows or columns."""
    padded = np.pad(planes, ((0, 0), (reach, reach), (reach, reach)), constant_values=-np.inf)
    near, middle, far = slice(-2 * reach), slice(reach, -reach), slice(2 * reach, None)
    ridges = np.empty(planes.shape, bool)
    for rows in chunks(planes.shape[1], planes[:, 0].size):
        band = padded[:, rows.start : rows.stop + 2 * reach]
        ground = np.maximum(band[:, near, middle], band[:, far, middle])
        np.minimum(ground, np.maximum(band[:, middle, near], band[:, middle, far]), out=ground)
        np.greater(np.subtract(planes[:, rows], ground, out=ground), bar, out=ridges[:, rows])
    return ridges


def islands(mask: NDArray[np.bool_], fewest: int, *, corners: bool) -> Iterator[tuple[NDArray, NDArray]]:
    """The rows and columns of each connected part of `fewest` pixels or more. It is for masks that are mostly empty."""
    flat, stride = np.pad(mask, 1).ravel(), mask.shape[1] + 2
    places = np.flatnonzero(flat)
    onward = places + np.array([1, stride, stride - 1, stride + 1][: 2 + 2 * corners])[:, None]
    linked = flat[onward]
    edges = linked.nonzero()[1], places.searchsorted(onward[linked])
    graph = coo_array((np.ones(len(edges[0]), bool), edges), shape=(len(places),) * 2)
    labels = connected_components(graph, directed=False)[1]
    large = np.flatnonzero(np.bincount(labels)[labels] >= fewest)
    large = large[labels[large].argsort(kind="stable")]
    for part in np.split(places[large], np.flatnonzero(np.diff(labels[large])) + 1) if len(large) else ():
        yield np.divmod(part - stride - 1, stride)


def mark_blobs(plane: NDArray, raised: NDArray[np.bool_], noise: float, found: NDArray[np.bool_]) -> None:
    """A blob has steep sides and a ragged top, or sides too steep for any lens. A saturated top is neither."""
    for island in islands(raised, SMALLEST_BLOB, corners=False):
        ends = [(int(places.min()), int(places.max()) + 1) for places in island]
        if max(stop - start for start, stop in ends) > WIDEST_BLOB + 2:
            continue
        wider = tuple(slice(max(start - 2, 0), stop + 2) for start, stop in ends)
        own = np.zeros(plane[wider].shape, bool)
        own[island[0] - wider[0].start, island[1] - wider[1].start] = True
        height = plane[wider].astype(float) - np.median(plane[wider][~own])
        top = height[own].max()
        core = own & (height > top / 2)
        if core.sum() < SMALLEST_BLOB or np.count_nonzero(height == top) > core.sum() / 4:
            continue
        # Second differences, since a smooth dome has large first ones too.
        bends = np.abs(np.diff(height, 2))[core[:, 2:] & core[:, :-2]]
        burst = np.median(bends) / 2 if len(bends) else 0
        if core.sum() > (STEEP if burst > max(RAGGED * top, BURST * noise) else VERTICAL) * np.sum(height > 0.08 * top):
            found[wider] |= own


def mark_tracks(plane: NDArray, ridges: NDArray[np.bool_], noise: float, found: NDArray[np.bool_]) -> None:
    for rows, columns in islands(ridges, SHORTEST, corners=True):
        if np.ptp(rows) >= np.ptp(columns):
            mark_upright(plane, rows, columns, noise, found)
        else:
            mark_upright(plane.T, columns, rows, noise, found.T)


def mark_upright(plane: NDArray, rows: NDArray, columns: NDArray, noise: float, found: NDArray[np.bool_]) -> None:
    """Judge one ridge that runs down the plane more than across it."""
    along = np.arange(rows.min(), rows.max() + 1)[:, None]
    if len(along) < SHORTEST:
        return
    course = np.polynomial.Polynomial.fit(rows, columns, 1)
    if np.abs(columns - course(rows)).max() > REACH:
        return
    across = np.rint(course(along)).astype(int) + np.arange(-REACH - 1, REACH + 2)
    across = plane.shape[1] - 1 - np.abs(plane.shape[1] - 1 - np.abs(across))  # mirrored at the edges
    sections = plane[along, across].astype(float)
    sections = (sections - np.minimum(sections[:, :1], sections[:, -1:])).clip(0)
    crest = sections[:, 1:-1].argmax(axis=1, keepdims=True) + 1
    left, top, right = (np.take_along_axis(sections, crest + step, axis=1) for step in (-1, 0, 1))
    energy = np.where(np.abs(np.arange(across.shape[1]) - crest) <= 1, sections, 0).sum(axis=1)
    burst = np.median(np.abs(np.diff(energy)))
    sheer = SHEER ** (1 / (1 + course.deriv()(0) ** 2))  # a slanting section is wider
    if np.mean(left * right < sheer * top**2) > 0.75 and burst > max(RAGGED * np.median(energy), BURST * noise):
        core = sections > CORE * top
        core[:, [0, -1]] = False
        found[np.broadcast_to(along, core.shape)[core], across[core]] = True
