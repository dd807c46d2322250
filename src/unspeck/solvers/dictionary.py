"""The Deep Robust Encoder's dictionary step (Ding, Shao and Fu 2016, eqs. 8 and 9), with samples as rows:

    min |Xbar - Z D|_F^2 + lam |D|_* + gamma |X - D|_F^2

The paper has gamma = 0. Z is sparse, so eq. 9 is solved by conjugate gradients, and nothing is n x n and dense.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from unspeck.maths.proximal import singular_value_threshold
from unspeck.solvers.loop import Penalty, Stopping, satisfy

GRADIENT_STEPS = 4  # each solve starts from the last one's answer
PENALTY = Penalty(1.0, 1.0)


def conjugate_gradients(Z: csr_array, ridge: float, right: NDArray, D: NDArray, steps: int) -> NDArray:
    """Move D toward the solution of (Z'Z + ridge I) D = right. The columns share their step lengths."""
    R = right - Z.T @ (Z @ D) - ridge * D
    direction, size = R.copy(), float(np.vdot(R, R))
    for _ in range(steps):
        image = Z.T @ (Z @ direction) + ridge * direction
        if (curvature := float(np.vdot(direction, image))) <= 0 or size == 0:
            break
        D = D + size / curvature * direction
        R -= size / curvature * image
        previous, size = size, float(np.vdot(R, R))
        direction = R + size / previous * direction
    return D


def fit_dictionary(
    Xbar: NDArray, Z: csr_array, X: NDArray, D: NDArray, weight: float, anchor: float, stopping: Stopping
) -> NDArray:
    """The low-rank copy J of the dictionary, starting from `D`. `weight` is lam, and `anchor` is gamma."""
    fixed, J = Z.T @ Xbar + anchor * X, D

    def update(mu: float, multipliers: list[Any]) -> list[NDArray]:
        nonlocal D, J
        previous, J = J, singular_value_threshold(D + multipliers[0], weight / mu)  # eq. 8
        D = conjugate_gradients(Z, anchor + mu / 2, fixed + mu / 2 * (J - multipliers[0]), D, GRADIENT_STEPS)  # eq. 9
        return [D - J, J - previous]  # D = J alone would stop before the optimum

    satisfy(update, 2, PENALTY, stopping)
    return J
