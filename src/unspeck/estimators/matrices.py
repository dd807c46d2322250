"""A whole collection as one matrix, with a frame in each row."""

import math

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.sampling import OnError, every_block
from unspeck.data.source import Source, common_size
from unspeck.estimators.reconstructing import with_nan

MAX_MATRIX_VALUES = 2**29
COPIES = 6  # of the matrix, in float64, that a solver holds


def read_matrix(sources: list[Source], on_error: OnError | None) -> NDArray[np.float64]:
    """Every readable frame, in an array of its own. NaN is missing."""
    rows, columns = sum(map(len, sources)), math.prod(common_size(sources))
    if rows * columns > MAX_MATRIX_VALUES:
        raise InputError(
            f"This method holds all its data at once, and {rows:,} samples of {columns:,} values would need about "
            f"{8 * COPIES * rows * columns / 2**30:,.0f} GiB. Fit it on at most {MAX_MATRIX_VALUES:,} values, "
            "or use the default method."
        )
    matrix, filled = np.empty((rows, columns)), 0
    for block in every_block(sources, on_error):
        matrix[filled : filled + len(block)] = with_nan(block).reshape(len(block), -1)
        filled += len(block)
    if all(np.isnan(row).all() for row in matrix[:filled]):
        raise InputError(f"{sources[0].name} has no finite, readable values to learn from. Check the data.")
    if filled < 2:
        raise InputError(
            f"{sources[0].name} gives 1 sample, and this method compares samples with each other. "
            "Give it many, or use the default method."
        )
    return matrix[:filled]
