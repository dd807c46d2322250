"""What the default cleaner knows of the detector: its colour mosaic, and its fixed defects."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from unspeck.data.bands import Band
from unspeck.data.defects import DOUBTFUL, as_map, check_map, levels_of, shows_in
from unspeck.data.errors import InputError
from unspeck.data.mosaic import MosaicSource, to_mosaic, to_planes
from unspeck.data.sampling import Frames, OnError
from unspeck.data.source import Source
from unspeck.estimators.cleaner import InductiveCleaner
from unspeck.estimators.inputs import check_flag
from unspeck.estimators.model import Arrays, Facts
from unspeck.learning.defect_search import search_defects

FEWEST_FRAMES, MOST_FRAMES = 8, 64
SEARCHED_VALUES = 2**24
LARGEST_FRAME = 2**25  # values, since the fewest frames are held at once
SMALLEST_SIDE = 16


def planes_of(sources: Sequence[Source], bayer: bool, on_error: OnError | None) -> Frames:
    return Frames([MosaicSource(source) for source in sources] if bayer else sources, on_error)


def map_defects(planes: Frames, bayer: bool, dark: bool) -> NDArray[np.uint8] | None:
    """The map for the commonest size of frame, or None if there are too few frames to tell."""
    if planes.shapes.prod(axis=1).max() > LARGEST_FRAME:
        return None
    frames = planes.spread(1 if dark else FEWEST_FRAMES, MOST_FRAMES, SEARCHED_VALUES)
    if frames is None or min(frames.shape[1:3]) < SMALLEST_SIDE:
        return None
    defects = search_defects(frames, dark)
    if not bayer:
        return defects
    mosaic = next(source for source in planes.sources if source.shape[1:3] == frames.shape[1:3])
    assert isinstance(mosaic, MosaicSource)
    return to_mosaic(defects[None], mosaic.source.shape[1:3])[0]


@dataclass(kw_only=True, eq=False, repr=False)
class DetectorCleaner(InductiveCleaner):
    """Adds these parameters:

    defects : True finds the pixels that are bad in many frames, given 8 or more of one size. False does not look.
        An array is a map to use instead, as `find_defects` gives, or any mask of bad pixels. It needs no new fit.
    bayer : whether the pictures are raw colour mosaics, whose four planes are then cleaned as channels.

    `defects_` is the map that was found, (height, width, channels), or None if there were no defects.
    """

    defects: Any = True
    bayer: bool = False

    def defects_for(self, size: tuple[int, ...]) -> NDArray[np.uint8] | None:
        defects = levels_of(self.defects) if self._map_is_given else self.defects_ if self.defects else None
        return defects if defects is not None and defects.shape[:2] == size else None

    def for_band(self, band: Band) -> Self:
        own = copy.copy(self)
        if self._map_is_given:
            own.defects = band.cut(np.asarray(self.defects))
        else:
            whole = self.defects_for((band.height, band.width))
            own.defects_ = None if whole is None else band.cut(whole)
        return own

    def check_options(self) -> None:
        super().check_options()
        check_flag("bayer", self.bayer)
        if self._map_is_given:
            check_map(self.defects)

    def check_sources(self, sources: Sequence[Source]) -> None:
        super().check_sources(sources)
        self._check_map(sources)
        if self.bayer != self.bayer_:
            raise InputError(f"The model was fitted with bayer={self.bayer_}. Fit a new one to change that.")

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()
        return facts | {"bayer": self.bayer_}, arrays | ({} if self.defects_ is None else {"defects": self.defects_})

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        self.bayer_: bool = bool(facts.get("bayer"))
        self.defects_: NDArray[np.uint8] | None = None
        if "defects" in arrays:
            self.defects_ = as_map(arrays["defects"].reshape(*arrays["defects"].shape[:2], facts["channels"]))
        return super().set_state(facts, arrays)

    @property
    def _map_is_given(self) -> bool:
        return not isinstance(self.defects, bool | np.bool_)

    def _check_map(self, sources: Sequence[Source]) -> None:
        if not self._map_is_given:
            return
        height, width, channels = np.atleast_3d(self.defects).shape
        for source in sources:
            if source.shape[1:3] != (height, width) or channels not in (1, source.kind.channels):
                raise InputError(
                    f"{source.name} has {source.kind.channels}-channel frames of {source.shape[1]} x {source.shape[2]} "
                    f"pixels, but the defect map is {height} x {width} x {channels}. Give the map for these frames."
                )

    def _survey_detector(self, sources: list[Source], on_error: OnError | None) -> Frames:
        """Find the defects, and return the frames as the network will see them."""
        self._check_map(sources)
        planes, self.bayer_, self.defects_ = planes_of(sources, self.bayer, on_error), bool(self.bayer), None
        if not self._map_is_given and self.defects:
            found = map_defects(planes, self.bayer, dark=False)
            self.defects_ = found if found is not None and found.any() else None
        return planes

    def _as_planes(self, block: NDArray) -> NDArray:
        colours = block[..., : self.kind_.channels]
        return to_planes(colours) if self.bayer_ else colours

    def _planes_map(self, size: tuple[int, ...]) -> NDArray[np.uint8] | None:
        defects = self.defects_for(size)
        return to_planes(defects[None])[0] if self.bayer_ and defects is not None else defects

    def _defects_in(self, block: NDArray) -> NDArray[np.uint8] | None:
        """The map for each frame, as planes. Where a learnt map's defects do not show, they are only doubted."""
        defects = self._planes_map(block.shape[1:3])
        if defects is None or self._map_is_given:
            return defects
        showing = shows_in(self._as_planes(block), defects)
        return defects if showing.all() else np.where(showing[:, None, None, None], defects, defects.clip(0, DOUBTFUL))
