"""The default cleaner, as a scikit-learn estimator."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.utils.validation import check_is_fitted

from unspeck.data.census import Corruption
from unspeck.data.mosaic import to_mosaic
from unspeck.data.packing import Batch, Packing, Planes, map_tiles
from unspeck.data.repair import ALONE, Beyond, Repair, Rule, replace_flagged, stacked
from unspeck.data.sampling import GLANCE, Budget, Frames, OnError, choose_crops, read_crops
from unspeck.data.scaling import Scaling
from unspeck.data.source import Source
from unspeck.estimators.detector import DetectorCleaner
from unspeck.estimators.inputs import check_flag, check_number, draw_seed
from unspeck.estimators.model import Arrays, Facts
from unspeck.estimators.occlusions import Occlusions
from unspeck.estimators.trained import TrainedModel, set_weights, weights_of
from unspeck.learning.canvas import Scene
from unspeck.learning.devices import choose_device
from unspeck.learning.fitting import fit_mixture, plan
from unspeck.learning.flats import has_flat_specks
from unspeck.learning.guides import SIDES, frames_agree, shifted
from unspeck.learning.marks import marks_of
from unspeck.learning.mixture import Mixture
from unspeck.learning.restoring import restore
from unspeck.learning.screen import DOUBT
from unspeck.learning.soap import Tuning
from unspeck.learning.summary import summarise
from unspeck.learning.threads import on_cores

HALOED = "law.haloed"
PACKING = Packing(planes=2, halo=16, grid=2, size_class=32, batch_values=2**20)


@dataclass(kw_only=True, eq=False, repr=False)
class MixtureAutoencoder(TrainedModel, DetectorCleaner):
    """Learns clean data and its corruption from corrupted pictures alone, and replaces only corrupt values.

    It fits `p(y | neighbours) = (1 - rate) * clean(y | neighbours) + rate * corrupt(y)` by stochastic EM.
    A value is flagged where the second term's posterior passes `threshold`, and becomes its posterior mean,
    which is also what `reconstruct` gives. A 2-D `X` is n signals, each a picture one pixel high.

    Parameters
    ----------
    temporal : whether the frames before and after count as neighbours. "auto" is where they share fine detail.
        A frame's result then depends on those two. `temporal_` holds the choice.
    occlusions : whether large patches go too. That takes a collection of like pictures, all of one size.
    width, depth : the network's hidden size and number of blocks.
    tol : training winds down once 600 steps gain less than this many nats a pixel.
    defects, bayer : see `DetectorCleaner`.
    threshold, fill_missing, polarity, verbose : see `Cleaner`.
    max_iter, batch_size, learning_rate, max_seconds, device, random_state : see `TrainedModel`.
        A batch counts pixels.

    `flat_specks_` says whether the fit met dust or dropouts of one value each, which are then sought in every frame.
    """

    temporal: bool | str = "auto"
    occlusions: bool = False
    width: int = 96
    depth: int = 3
    tol: float = 3e-3

    def repair(self, blocks: Sequence[NDArray], beyond: Beyond = ALONE) -> list[Repair]:
        return stacked(partial(self._replace, rule=Rule(self.threshold, self.polarity)), blocks, beyond)

    @property
    def corruption_(self) -> Corruption:
        check_is_fitted(self)
        return summarise(self.mixture_.law, self.scaling_)

    @property
    def temporal_(self) -> bool:
        return bool(self.mixture_.size["guided"])

    def check_options(self) -> None:
        super().check_options()
        check_flag("temporal", self.temporal, also=("auto",))
        check_flag("occlusions", self.occlusions)
        check_number("width", self.width, 4, 2000, whole=True)
        check_number("depth", self.depth, 0, 32, whole=True)
        check_number("tol", self.tol, -np.inf, np.inf)

    def check_sources(self, sources: Sequence[Source]) -> None:
        super().check_sources(sources)
        if self.occlusions:
            Occlusions.check(self.occlusions_, sources)

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()
        arrays |= weights_of(self.mixture_) | self.scaling_.as_arrays() | {HALOED: np.array(self.mixture_.law.haloed)}
        facts |= self.mixture_.size | {"flat_specks": self.flat_specks_}
        return facts, arrays | (self.occlusions_.as_arrays() if self.occlusions_ else {})

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        super().set_state(facts, arrays)
        type(self)(width=facts["width"], depth=facts["depth"]).check_options()
        if 2 * facts["depth"] * facts["width"] ** 2 > sum(array.size for array in arrays.values()):
            raise ValueError("its header claims more weights than it holds")
        planes = 4 if self.bayer_ else self.kind_.channels
        self.flat_specks_: bool = bool(facts.get("flat_specks"))
        self.scaling_ = Scaling.from_arrays(arrays, (planes,))
        self.mixture_ = Mixture(planes, facts["width"], facts["depth"], bool(facts.get("guided")))
        self.occlusions_: Occlusions | None = Occlusions.from_arrays(arrays)
        set_weights(self.mixture_, arrays)
        law = self.mixture_.law
        law.set_crowding(law.crowding)
        law.haloed = bool(arrays.get(HALOED))
        return self

    def _fit(self, sources: list[Source], on_error: OnError | None) -> int:
        seed = draw_seed(self.random_state)
        frames = self._survey_detector(sources, on_error)
        temporal = is_series(frames) if self.temporal == "auto" else bool(self.temporal)
        places = choose_crops(frames, np.random.default_rng(seed), Budget())
        crops = read_crops(frames, places)
        self.scaling_, self.mixture_ = Scaling.of(crops), Mixture(crops.shape[-1], self.width, self.depth, temporal)
        self.occlusions_ = Occlusions.learn(sources, frames, self.scaling_) if self.occlusions else None

        maps = {shape: self._planes_map(shape) for shape in {source.shape[1:3] for source in sources}}
        defects = None
        if any(found is not None for found in maps.values()):
            mapped = places.cut(lambda number: maps[sources[frames.owner(number)].shape[1:3]])
            defects = np.nan_to_num(mapped).astype(np.uint8)
        guides = [places.cut(partial(frames.neighbour, shift=side), self.scaling_) for side in SIDES * temporal]
        guides = [without(defects, guide) for guide in guides]
        scaled = self.scaling_.apply(crops)
        self.flat_specks_ = has_flat_specks(without(defects, scaled))
        scene = scene_on(choose_device(self.device), scaled, self._marks(crops, defects, False), guides)

        self._plan(*plan(int(np.isfinite(crops).any(axis=-1).sum()), crops.shape[-1]))
        schedule = self._schedule(Tuning(), seed, list(scene), self.tol)
        steps, self.loss_curve_ = fit_mixture(self.mixture_, scene, self.batch_size_, schedule, seed)
        self.mixture_.cpu()
        return steps

    def _reconstruct(self, blocks: Sequence[NDArray]) -> list[NDArray[np.float64]]:
        return [repair.data for repair in self._replace([block.astype(float) for block in blocks], ALONE, Rule(DOUBT))]

    def _replace(self, blocks: Sequence[NDArray], beyond: Beyond, rule: Rule) -> list[Repair]:
        repairs = []
        for block, (score, estimate) in zip(blocks, self._restore(blocks, beyond), strict=True):
            if self.bayer_:
                score, estimate = (to_mosaic(part, block.shape[1:3]) for part in (score, self.scaling_.undo(estimate)))
            repairs.append(replace_flagged(block, score, estimate, rule, None if self.bayer_ else self.scaling_))
        return repairs

    def _restore(self, blocks: Sequence[NDArray], beyond: Beyond) -> list[Planes]:
        planes = [self._as_planes(block) for block in blocks]
        marks = [
            self._marks(*pair, self.fill_missing) for pair in zip(planes, map(self._defects_in, blocks), strict=True)
        ]
        guides = []
        if self.temporal_ and self.temporal:
            ends = [None if frame is None else self._as_guide(frame) for frame in beyond]
            guides = shifted(list(map(self._as_guide, blocks)), ends)

        def on_batch(batch: Batch) -> Planes:
            parts = batch.gather(planes, self.scaling_), batch.gather(marks), [batch.gather(side) for side in guides]
            return [plane.cpu().numpy() for plane in restore(self.mixture_, scene_on(device, *parts))]

        with self._on_device(self.mixture_) as device:
            results = map_tiles(on_batch, planes, PACKING, on_cores)
        if self.occlusions and self.occlusions_:
            self.occlusions_.overrule(planes, self.scaling_, results)
        return results

    def _marks(self, planes: NDArray, defects: NDArray[np.uint8] | None, fill_missing: bool) -> NDArray[np.uint8]:
        return marks_of(planes, defects, fill_missing, self.scaling_ if self.flat_specks_ else None)

    def _as_guide(self, block: NDArray) -> NDArray[np.float32]:
        return without(self._planes_map(block.shape[1:3]), self.scaling_.apply(self._as_planes(block)))


def without(defects: NDArray[np.uint8] | None, frames: NDArray[np.float32]) -> NDArray[np.float32]:
    return frames if defects is None else np.where(defects > 0, np.float32(np.nan), frames)


def is_series(frames: Frames) -> bool:
    places = choose_crops(frames, np.random.default_rng(0), GLANCE)
    return min(places.shape[1:3]) > 1 and frames_agree(
        places.cut(frames.read), places.cut(partial(frames.neighbour, shift=1))
    )


def scene_on(device: torch.device, frames: NDArray, marks: NDArray, guides: list[NDArray]) -> Scene:
    tensors = [torch.from_numpy(array).to(device) for array in (frames, marks, *guides)]
    return Scene(tensors[0], tensors[1], tensors[2:])
