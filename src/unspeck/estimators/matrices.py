"""A whole collection as one matrix, with a frame in each row."""

import hashlib
import math
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.sampling import OnError, every_block
from unspeck.data.source import Source, common_size
from unspeck.estimators.reconstructing import with_nan
from unspeck.maths.chunks import CACHE_VALUES, chunks, in_parallel

MAX_MATRIX_VALUES = 2**29
COPIES = 6  # of the matrix, in float64, that a solver holds


def read_matrix(sources: list[Source], on_error: OnError | None) -> tuple[NDArray[np.float64], list[int]]:
    """Every readable frame, in an array of its own, and which frames those are. NaN is missing."""
    rows, columns = sum(map(len, sources)), math.prod(common_size(sources))
    if rows * columns > MAX_MATRIX_VALUES:
        raise InputError(
            f"This method holds all its data at once, and {rows:,} samples of {columns:,} values would need about "
            f"{8 * COPIES * rows * columns / 2**30:,.0f} GiB. Fit it on at most {MAX_MATRIX_VALUES:,} values, "
            "or use the default method."
        )
    matrix = np.empty((rows, columns))
    kept: list[int] = []
    for places, block in every_block(sources, on_error):
        target = matrix[len(kept) : len(kept) + len(block)].reshape(block.shape)
        runs = chunks(len(block), columns, 8 * CACHE_VALUES)
        in_parallel(lambda pair: with_nan(*pair), [(block[run], target[run]) for run in runs])
        kept += places
    if all(np.isnan(row).all() for row in matrix[: len(kept)]):
        raise InputError(f"{sources[0].name} has no finite, readable values to learn from. Check the data.")
    if len(kept) < 2:
        raise InputError(
            f"{sources[0].name} gives 1 sample, and this method compares samples with each other. "
            "Give it many, or use the default method."
        )
    return matrix[: len(kept)], kept


def fingerprints(frames: NDArray) -> list[bytes]:
    """A digest of each frame. NaN has many bit patterns, and infinity only one."""
    rows = np.nan_to_num(with_nan(frames).reshape(len(frames), -1), copy=False, nan=np.inf)
    return [hashlib.blake2b(row.tobytes(), digest_size=16).digest() for row in rows]


class KnownRows(dict[bytes, int]):
    """Finds the fitted samples again by their content, for a method that has no map for new data."""

    @classmethod
    def of(cls, X: NDArray) -> Self:
        return cls((fingerprint, row) for row, fingerprint in enumerate(fingerprints(X)))

    def find(self, frames: NDArray, name: str = "The input") -> list[int]:
        try:
            return [self[fingerprint] for fingerprint in fingerprints(frames)]
        except KeyError:
            raise InputError(
                f"{name} was not in this model's fit, and its method has no map for new data. "
                "Fit again on all the data."
            ) from None

    def as_arrays(self) -> dict[str, NDArray]:
        known = np.frombuffer(b"".join(self), np.uint8).reshape(len(self), -1)
        return {"fingerprints": known, "rows": np.array(list(self.values()))}

    @classmethod
    def from_arrays(cls, arrays: dict[str, NDArray]) -> Self:
        return cls(zip(map(bytes, arrays["fingerprints"]), arrays["rows"].tolist(), strict=True))
