"""What the cleaners share that reconstruct every value, and flag those that lie far from their reconstruction."""

from collections.abc import Sequence
from typing import Self

import numpy as np
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from unspeck.data.census import Corruption
from unspeck.data.repair import ALONE, Beyond, Repair, Rule, replace_flagged
from unspeck.estimators.cleaner import Cleaner
from unspeck.estimators.model import Arrays, Facts, SizedModel
from unspeck.maths.residuals import ResidualLaw
from unspeck.maths.robust import spacing

LAW_VALUES = 2**18
LAW_ROWS = 200  # each feature's scale needs about this many


class ReconstructingCleaner(SizedModel, Cleaner):
    def repair(self, blocks: Sequence[NDArray], beyond: Beyond = ALONE) -> list[Repair]:
        colours = [block[..., : self.kind_.channels] for block in blocks]
        repairs = []
        for block, given, estimate in zip(blocks, colours, self._reconstruct(colours), strict=True):
            score = self.residual_law_.score(given, estimate, missing=float(self.fill_missing))
            repairs.append(replace_flagged(block, score, estimate, Rule(self.threshold, self.polarity)))
        return repairs

    @property
    def corruption_(self) -> Corruption:
        check_is_fitted(self)
        return self.residual_law_.corruption

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()
        return facts, arrays | self.residual_law_.as_arrays()

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        self.residual_law_ = ResidualLaw.from_arrays(arrays)
        return super().set_state(facts, arrays)

    @property
    def _has_rows(self) -> bool:
        return self.frame_shape_ is not None and self.frame_shape_[0] == 1

    def _law_sample(self, shape: tuple[int, ...]) -> slice:
        """Which of the frames in an array of this shape the residuals are measured on."""
        return spacing(shape, LAW_VALUES, LAW_ROWS if self._has_rows else 4)

    def _fit_law(self, given: NDArray, estimate: NDArray) -> None:
        self.residual_law_ = ResidualLaw.fit(with_nan(given), estimate, rows=self._has_rows)


def with_nan(values: NDArray, out: NDArray[np.float64] | None = None) -> NDArray[np.float64]:
    """A float64 copy in C order, with NaN for every missing value."""
    copy = np.empty(values.shape) if out is None else out
    copy[...] = values
    if values.dtype.kind == "f" and (infinite := np.isinf(copy)).any():
        copy[infinite] = np.nan
    return copy
