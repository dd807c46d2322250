"""A linear map that makes many correlated measurements into a few features for a search by distance."""

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import eigh

from unspeck.maths.graphs import members_of

RIDGE = 0.1  # of the mean variance within classes
# Whitening every direction would set all samples equally far apart, and leave no clusters.
MOST_WHITENED, SAMPLES_PER_WHITENED = 30, 32
FAINTEST = 1e-6  # of the largest variance. Below it, a direction is rounding.


def readout(H: NDArray, labels: NDArray, count: int) -> NDArray:
    """Columns to multiply the centred rows `H` by. Those that the rows have no use for are zero.

    With labels they are Fisher's discriminants, at unit variance within a class. With none they are the principal
    directions, with the strongest evened out. The share of samples that have no classmate sets the blend.
    """
    classes = [H[members] for members in members_of(labels) if len(members) > 1]
    gaps = np.concatenate([H[:0], *(rows - rows.mean(axis=0) for rows in classes)])
    total, within = H.T @ H / len(H), gaps.T @ gaps / len(H)
    within += np.eye(len(total)) * (RIDGE * within.diagonal().mean() + FAINTEST * total.diagonal().mean() or 1)
    variances, V = (part[..., ::-1] for part in eigh(total, within))
    floor = variances[: 1 + min(MOST_WHITENED, len(H) // SAMPLES_PER_WHITENED)][-1].clip(0)
    V = V[:, variances > FAINTEST * variances[0]][:, :count]
    V = V * np.sign(V[np.abs(V).argmax(axis=0), np.arange(V.shape[1])])  # LAPACK's signs follow its rounding
    V /= (variances[: V.shape[1]] + floor) ** ((1 - len(gaps) / len(H)) / 2)
    return np.pad(V, [(0, 0), (0, count - V.shape[1])])
