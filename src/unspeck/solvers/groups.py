"""Small real groups of rows, which the fit takes for corruption because they are too few to earn a cluster.

Corruption strikes a cell whatever the rest of its row holds. So where the rows most like a suspect's own are
suspect in the same column, and on the same side, far more often than chance allows, they are a group.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components
from scipy.special import bdtrc

from unspeck.maths.chunks import chunks
from unspeck.maths.robust import MEDIAN_OF_NORMAL, column_quantiles
from unspeck.maths.warps import Warp

DOUBT = 0.1  # a group's milder cells are evidence too
NEIGHBOURS = 16
FALSE_ALARMS = 0.02  # for a whole table
FARTHEST = 8.0  # in warped deviations, so that no one cell decides which rows are alike
LEAST_SPREAD = 1.0
REACH = 4.0  # in spreads
LEAST_INSIDE = 0.95


def positions(Z: NDArray, warp: Warp) -> NDArray:
    return warp.apply(Z).clip(-FARTHEST, FARTHEST)


def kin_of(Z: NDArray, U: NDArray, sides: NDArray) -> NDArray:
    """(2, pairs) of rows that are suspect alike. `sides` is 1 or -1 for a suspect cell, and otherwise 0."""
    suspects, count = np.argwhere(sides), min(NEIGHBOURS, len(U) - 1)
    squares, pairs = (U**2).sum(axis=1), [np.empty((2, 0), int)]
    alike_in_column = np.array([(sides < 0).sum(axis=0), (sides > 0).sum(axis=0)]) - 1
    for part in chunks(len(suspects), len(U), 2**20):
        row, column = suspects[part].T[:, :, None]
        distinct, places = np.unique(row[:, 0], return_inverse=True)
        # Squared distances over the other columns, but for a constant in each row.
        apart = (squares - 2 * U[distinct] @ U.T)[places] - (U.T[column[:, 0]] - U[row, column]) ** 2
        np.put_along_axis(apart, row, np.inf, axis=1)
        near = np.argpartition(apart, count - 1, axis=1)[:, :count]
        near = np.take_along_axis(near, np.take_along_axis(apart, near, axis=1).argsort(axis=1), axis=1)
        # The very same value is a stuck reading, or a code such as -999.
        alike = (sides[near, column] == sides[row, column]) & (Z[near, column] != Z[row, column])
        rate = alike_in_column[(sides[row, column] > 0).astype(int), column] / (len(U) - 1)
        by_chance = bdtrc(alike.cumsum(axis=1) - 1, np.arange(1, count + 1), rate)
        telling = (by_chance.min(axis=1) < FALSE_ALARMS / len(suspects)) & (alike.sum(axis=1) > 1)
        at, rank = np.nonzero(alike & telling[:, None] & (np.arange(count) <= by_chance.argmin(axis=1)[:, None]))
        pairs.append(np.array([row[at, 0], near[at, rank]]))
    return np.hstack(pairs)


def find_groups(Z: NDArray, chance: NDArray, warp: Warp) -> NDArray:
    """Each group's centre and spread in `positions`, and the sides on which most of it is suspect.

    The shape is (groups, 3, columns).
    """
    U = np.nan_to_num(positions(Z, warp))
    sides = np.sign(U) * (chance > DOUBT)
    pairs = kin_of(Z, U, sides)
    labels = connected_components(coo_array((np.ones(pairs.shape[1]), pairs), (len(U), len(U))), directed=False)[1]
    groups = []
    for label in np.unique(labels[pairs]):
        low, centre, high = column_quantiles(U[labels == label], [0.25, 0.5, 0.75])
        spread = np.maximum((high - low) / (2 * MEDIAN_OF_NORMAL), LEAST_SPREAD)
        groups.append([centre, spread, np.sign(np.median(sides[labels == label], axis=0))])
    return np.reshape(groups, (-1, 3, Z.shape[1]))


def in_groups(Z: NDArray, suspects: NDArray, warp: Warp, groups: NDArray) -> NDArray:
    """The rows that are suspect just as one group is, and whose sound cells lie within its reach too."""
    members, rows = np.zeros(len(Z), bool), suspects.any(axis=1)
    U, suspects = positions(Z[rows], warp), suspects[rows]
    for centre, spread, sides in groups:
        inside = ~(np.abs(U - centre) > REACH * spread)
        alike = (inside & suspects & (U * sides > 0)).any(axis=1)
        members[rows] |= alike & ((inside | suspects).mean(axis=1) >= LEAST_INSIDE)
    return members
