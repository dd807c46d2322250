"""The default cleaner's model of whole pictures, which overrules its network under large patches."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.packing import Planes
from unspeck.data.sampling import Frames
from unspeck.data.scaling import Scaling
from unspeck.data.source import Source, common_size
from unspeck.estimators.model import Arrays
from unspeck.maths.chunks import chunks, in_parallel
from unspeck.solvers.occlusion import Appearance, find_patches, learn_appearance

FEWEST_FRAMES, MOST_FRAMES = 8, 4096
SAMPLED_VALUES = 2**23
LARGEST_FRAME = 2**23
PREFIX = "occlusions."


@dataclass(frozen=True)
class Occlusions:
    size: tuple[int, ...]
    appearance: Appearance

    @classmethod
    def learn(cls, sources: list[Source], planes: Frames, scaling: Scaling) -> Self:
        if len({source.shape[1:3] for source in sources}) > 1:
            raise InputError("Occlusions are found by comparing pictures of one size. Give each size on its own.")
        shape = common_size(sources)
        if np.prod(shape) > LARGEST_FRAME:
            raise InputError(f"Occlusions are sought in frames of up to {LARGEST_FRAME:,} values. Shrink or cut them.")
        frames = planes.spread(FEWEST_FRAMES, MOST_FRAMES, SAMPLED_VALUES)
        if frames is None:
            raise InputError(f"Occlusions are found by comparing like pictures. Give at least {FEWEST_FRAMES}.")
        return cls(shape[:2], learn_appearance(scaling.apply(frames)))

    @staticmethod
    def check(model: "Occlusions | None", sources: Sequence[Source]) -> None:
        if model is None:
            raise InputError("The model was fitted without occlusions. Fit a new one with them.")
        for source in sources:
            if source.shape[1:3] != model.size:
                raise InputError(
                    f"{source.name} has frames of {source.shape[1]} x {source.shape[2]} pixels, but this model finds "
                    f"occlusions only in {model.size[0]} x {model.size[1]}. Fit a model on data like it."
                )

    def overrule(self, blocks: Sequence[NDArray], scaling: Scaling, results: list[Planes]) -> None:
        """Write into each block's score and estimate wherever a patch is the likelier cause."""

        def on_run(run: tuple[int, slice]) -> None:
            block, frames = run
            chance, filled = find_patches(scaling.apply(blocks[block][frames]), self.appearance)
            score, estimate = (plane[frames] for plane in results[block])
            np.copyto(estimate, filled, where=(chance > score) | (chance > 0.5))
            np.maximum(score, chance, out=score)

        served = [(number, block) for number, block in enumerate(blocks) if block[0].size == len(self.appearance.mean)]
        in_parallel(
            on_run, [(number, run) for number, block in served for run in chunks(len(block), block[0].size, 2**17)]
        )

    def as_arrays(self) -> Arrays:
        return {
            PREFIX + name: array for name, array in (self.appearance._asdict() | {"size": np.array(self.size)}).items()
        }

    @classmethod
    def from_arrays(cls, arrays: Arrays) -> Self | None:
        if PREFIX + "size" not in arrays:
            return None
        mean, loadings, noise, black = (arrays[PREFIX + name] for name in ("mean", "loadings", "noise", "black"))
        thorough = arrays.get(PREFIX + "thorough", np.zeros(1, np.float32)).reshape(1)
        appearance = Appearance(
            mean, loadings.reshape(-1, len(mean)), noise.reshape(mean.shape), black.reshape(1), thorough
        )
        return cls(tuple(arrays[PREFIX + "size"].tolist()), appearance)
