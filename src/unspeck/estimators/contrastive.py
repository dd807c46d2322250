"""Our own encoder, which cleans pictures before it learns from them."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from unspeck.data.errors import InputError
from unspeck.data.repair import repair_stream
from unspeck.data.sampling import OnError, every_block
from unspeck.data.source import Source
from unspeck.estimators.encoder import Encoder
from unspeck.estimators.inputs import check_flag, check_number, draw_seed
from unspeck.estimators.mixture import MixtureAutoencoder
from unspeck.estimators.model import Arrays, Facts
from unspeck.estimators.survey import SURVEY_VALUES
from unspeck.estimators.trained import TrainedModel, set_weights, weights_of
from unspeck.learning.autoencoders import initialise
from unspeck.learning.contrast import Augmentation, ContrastiveObjective, Embedder, Pairs, resemble_mirror_images
from unspeck.learning.lighting import even_out, is_unevenly_lit
from unspeck.learning.soap import SPARING
from unspeck.learning.training import train
from unspeck.maths.graphs import UNKNOWN
from unspeck.maths.robust import spacing

MAX_VALUES = 2**29  # of all the pictures, once shrunk
READOUT_PICTURES = 2**14
# With no labels, and with all. Labels keep like things apart where strong warps would run them together.
AUTO = {
    "rotation": (8, 15),
    "zoom": (0.15, 0.45),
    "shift": (0.06, 0.08),
    "shear": (0, 0.3),
    "erase": (0.4, 0.5),
    "temperature": (0.3, 0.1),
}
CLEANER = "cleaner."


@dataclass(kw_only=True, eq=False, repr=False)
class ContrastiveEncoder(TrainedModel, Encoder):
    """Cleans pictures with the default cleaner, then maps them to features of length 1 with a small conv net.

    The network learns to give like features to warped views of a picture, of its class if that is known, and
    otherwise of its nearest neighbours. Pictures may differ in size. A 2-D `X` is n signals, each one pixel high.

    Parameters
    ----------
    supervised : whether to use labels. The label -1 means unknown.
    n_components, width : the number of features, and the size of the first layer.
    resolution : larger pictures are shrunk to about this many pixels a side.
    rotation, zoom, shift, shear : the most that a view changes: in degrees, and the others as shares.
    erase : the side of the patch that is blanked in each view, as a share.
        For these five, "auto" rises with the share of known labels.
    flip : whether a mirror image counts as the same thing. "auto" says so where pictures resemble their own
        mirror images, as objects and faces do, and digits do not.
    even_lighting : whether to divide out the lighting first. "auto" does so where it varies much between pictures.
    temperature : the contrastive loss's. "auto" falls from 0.3 with no labels to 0.1 with all.
    cleaning_steps : the cleaner's `max_iter`.
    max_iter, batch_size, learning_rate, max_seconds, device, random_state : see `TrainedModel`.
        A batch counts pairs. `max_seconds` caps the cleaner's training and the encoder's, each.

    `cleaner_` is the fitted `MixtureAutoencoder`. What "auto" chose is in `flip_`, `even_lighting_` and `temperature_`.
    """

    supervised: bool = False
    n_components: int = 128
    width: int = 24
    resolution: int = 32
    rotation: float | str = "auto"
    zoom: float | str = "auto"
    shift: float | str = "auto"
    shear: float | str = "auto"
    erase: float | str = "auto"
    flip: bool | str = "auto"
    even_lighting: bool | str = "auto"
    temperature: float | str = "auto"
    cleaning_steps: int | str = "auto"
    learning_rate: float = 0.01

    SEMI_SUPERVISED = True
    RECORD = (*TrainedModel.RECORD, "flip_", "even_lighting_", "temperature_")

    @property
    def needs_labels(self) -> bool:
        return bool(self.supervised)

    @property
    def n_components_(self) -> int:
        return self.embedder_.design["size"]

    def features(self, block: NDArray) -> NDArray:
        pictures = self._shrunk(self.cleaner_.set_params(device=self.device).repair([block])[0].data)
        with self._on_device(self.embedder_) as device:
            return self.embedder_.embed(self._standard(self._lit(pictures)).to(device), self.flip_)

    def check_options(self) -> None:
        super().check_options()
        check_flag("supervised", self.supervised)
        check_flag("flip", self.flip, also=("auto",))
        check_flag("even_lighting", self.even_lighting, also=("auto",))
        check_number("n_components", self.n_components, 1, 4096, whole=True)
        check_number("width", self.width, 1, 256, whole=True)
        check_number("resolution", self.resolution, 4, 256, whole=True)
        for name, most in {"rotation": 180, "zoom": 2, "shift": 2, "shear": 2, "erase": 1}.items():
            check_number(name, getattr(self, name), 0, most, also=("auto",))
        check_number("temperature", self.temperature, 0.001, 100, also=("auto",))
        check_number("cleaning_steps", self.cleaning_steps, 1, 10**9, whole=True, also=("auto",))

    def get_state(self) -> tuple[Facts, Arrays]:
        (facts, arrays), (cleaner_facts, cleaner_arrays) = super().get_state(), self.cleaner_.get_state()
        facts |= self.embedder_.design | {"cleaner": cleaner_facts, "working_size": self.working_size_}
        arrays |= weights_of(self.embedder_) | {"levels": self.levels_, "black": self.black_}
        return facts, arrays | {CLEANER + name: array for name, array in cleaner_arrays.items()}

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        super().set_state(facts, arrays)
        type(self)(width=facts["width"], n_components=facts["size"]).check_options()
        check_number("working_size", np.prod(facts["working_size"]), 1, 2**17, whole=True)
        own = {name.removeprefix(CLEANER): array for name, array in arrays.items() if name.startswith(CLEANER)}
        self.cleaner_: MixtureAutoencoder = self._new_cleaner(0).set_state(facts["cleaner"], own)
        self.working_size_, self.levels_ = tuple(facts["working_size"]), arrays["levels"].reshape(2)
        self.black_ = arrays["black"].reshape(self.kind_.channels, 1, 1)
        self.embedder_: Embedder = Embedder(
            self.kind_.channels, facts["width"], facts["size"], facts.get("layered", False)
        )
        set_weights(self.embedder_, arrays)
        return self

    def _new_cleaner(self, seed: int) -> MixtureAutoencoder:
        shared = {name: getattr(self, name) for name in ("max_seconds", "device", "verbose")}
        # A picture's features must not depend on the pictures beside it.
        alone: dict[str, Any] = {"temporal": False, "defects": False}
        return MixtureAutoencoder(max_iter=self.cleaning_steps, fill_missing=True, random_state=seed, **shared, **alone)

    def _shrunk(self, frames: NDArray) -> Tensor:
        """Cleaned frames as (n, channels, height, width), in the cleaner's units and of the working size."""
        scaling = self.cleaner_.scaling_
        scaled = np.nan_to_num(scaling.apply(frames)) * (scaling.unit / scaling.unit.max()).astype(np.float32)
        pictures = torch.as_tensor(scaled).permute(0, 3, 1, 2)
        return functional.adaptive_avg_pool2d(pictures, self.working_size_)

    def _above_black(self, pictures: Tensor) -> Tensor:
        return (pictures - torch.tensor(self.black_)).clamp_min_(0)

    def _lit(self, pictures: Tensor) -> Tensor:
        return even_out(self._above_black(pictures)) if self.even_lighting_ else pictures

    def _standard(self, pictures: Tensor) -> Tensor:
        return (pictures - float(self.levels_[0])) / float(self.levels_[1])

    def _fit(self, sources: list[Source], on_error: OnError | None, labels: NDArray[np.intp]) -> int:
        seed, channels = draw_seed(self.random_state), sources[0].kind.channels
        typical = np.median([source.shape[1:3] for source in sources], axis=0)
        size = (typical * min(1, self.resolution / typical.prod() ** 0.5)).round().clip(1, self.resolution**2)
        self.frame_shape_, self.working_size_ = None, (int(size[0]), int(size[1]))
        most = int(MAX_VALUES / size.prod() / channels)
        if not 2 <= len(labels) <= most:
            raise InputError(f"There are {len(labels):,} samples. Give more than 1 sample, and at most {most:,}.")
        self.cleaner_ = self._new_cleaner(seed).fit_sources(sources, on_error)
        cleaned = repair_stream(self.cleaner_.repair, every_block(sources, on_error))
        places, parts = zip(*((places, self._shrunk(repair.data)) for places, repair in cleaned), strict=True)
        pictures, labels = torch.cat(parts), labels[np.concatenate(places)]
        few = pictures[spacing(pictures.shape, SURVEY_VALUES, 256)]
        self.black_ = np.quantile(few.numpy(), 0.001, axis=(0, 2, 3))[:, None, None].astype(np.float32)
        auto = self.even_lighting == "auto"
        self.even_lighting_ = is_unevenly_lit(self._above_black(few)) if auto else bool(self.even_lighting)
        pictures = torch.cat([self._lit(run) for run in pictures.split(1024)])
        self.levels_ = np.array([pictures.mean().item(), pictures.std().item() or 1])
        return self._train(self._standard(pictures), labels, seed)

    def _train(self, pictures: Tensor, labels: NDArray[np.intp], seed: int) -> int:
        generator = torch.Generator().manual_seed(seed)
        self.embedder_ = network = Embedder(pictures.shape[1], self.width, self.n_components)
        initialise(network, generator)
        known = float(np.mean(labels != UNKNOWN))
        self._plan(int((1 + known) * np.clip(30 * len(pictures) ** 0.5, 200, 3000)), 100)
        most = {
            name: float(np.interp(known, (0, 1), ends) if getattr(self, name) == "auto" else getattr(self, name))
            for name, ends in AUTO.items()
        }
        self.temperature_ = most.pop("temperature")
        few = pictures[:: 1 + len(pictures) // 2048]
        self.flip_ = resemble_mirror_images(few) if self.flip == "auto" else bool(self.flip)
        augmentation = Augmentation(flip=self.flip_, **most)
        with self._on_device(network) as device:
            pictures = pictures.to(device)
            pairs = Pairs(pictures, labels, self.batch_size_, generator)
            objective = ContrastiveObjective(network, pictures, pairs, augmentation, self.temperature_)
            steps, self.loss_curve_ = train(network, objective, self._schedule(SPARING, seed, [pictures, labels]))
            chosen = torch.randperm(len(pictures), generator=generator.manual_seed(seed))[:READOUT_PICTURES]
            network.fit_readout(pictures[chosen], labels[chosen.numpy()], self.flip_)
        return steps
