"""The default cleaner on one batch of whole frames, whose size is not known yet."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np

from unspeck.data.defects import CERTAIN, DOUBTFUL, shows_in
from unspeck.data.repair import Beyond
from unspeck.data.scaling import Scaling
from unspeck.estimators.mixture import MixtureAutoencoder
from unspeck.learning.canvas import Scene
from unspeck.learning.guides import shifted
from unspeck.learning.marks import mark_missing
from unspeck.learning.restoring import restore
from unspeck.models.export.recording import counting
from unspeck.models.export.symbol import lift


class RecordedMixture(MixtureAutoencoder):
    """It cuts no tiles, and it takes `marks` where the original looks for dead lines and tracks."""

    marks: Any

    def take_over(self, model: MixtureAutoencoder, marks: Any) -> Self:
        self.__dict__.update(vars(model), marks=marks)
        self.scaling_ = Scaling(lift(model.scaling_.centre), lift(model.scaling_.unit))  # so that a Symbol can index it
        return self

    def _restore(self, blocks: Sequence[Any], beyond: Beyond) -> list[Any]:
        (block,) = blocks
        planes, marks = self._as_planes(block), self._as_planes(self.marks).copy()
        frames: Any = self.scaling_.apply(planes)
        guide = frames.copy()
        if size := np.shape(self._whole_map)[:2]:
            for _ in counting((block.shape[1] == size[0]) & (block.shape[2] == size[1])):
                sized = block.reshape(-1, *size, block.shape[3])
                np.maximum(marks, self._defects_in(sized), out=marks)
                guide[...] = self._as_guide(sized)
        sides: list[Any] = shifted([guide], list(beyond)) if self.temporal_ and self.temporal else []
        marked: Any = mark_missing(marks, planes, self.fill_missing)
        return [restore(self.mixture_, Scene(frames, marked, [side[0] for side in sides]))]

    @property
    def _whole_map(self) -> Any:
        return self.defects if self._map_is_given else self.defects_ if self.defects else None

    def _defects_in(self, block: Any) -> Any:
        defects: Any = self._planes_map(block.shape[1:3])
        if self._map_is_given or not (defects == CERTAIN).any():
            return defects
        showing = shows_in(self._as_planes(block), defects)
        return np.where(showing[:, None, None, None], defects, defects.clip(0, DOUBTFUL))
