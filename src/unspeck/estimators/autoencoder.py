"""What the autoencoder methods share: all but their objective."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unspeck.data.packing import Batch, Packing, Planes, map_tiles
from unspeck.data.sampling import Budget, OnError, sample_crops
from unspeck.data.scaling import Scaling
from unspeck.data.source import Source, common_size
from unspeck.estimators.cleaner import InductiveCleaner
from unspeck.estimators.inputs import check_number, check_word, draw_seed, is_list_of_pictures
from unspeck.estimators.model import Arrays, Facts
from unspeck.estimators.reconstructing import ReconstructingCleaner
from unspeck.estimators.survey import FENCE_REACH, Survey, block_for, code_for_rows, survey_pictures, survey_rows
from unspeck.estimators.trained import TrainedModel, set_weights, weights_of
from unspeck.learning.autoencoders import BLOCKS, HALO, NETWORKS, Autoencoder, Design, check_size, initialise
from unspeck.learning.devices import generator_on
from unspeck.learning.growth import WATCHES, Growth, Watch, estimate_errors
from unspeck.learning.patches import PATCH, Patches, Samples
from unspeck.learning.soap import ADAM, SPARING
from unspeck.learning.training import train
from unspeck.maths.chunks import chunks

OPTIMISERS = {"soap": SPARING._replace(weight_decay=0), "adam": ADAM}
PACKING = Packing(planes=1, halo=HALO, grid=max(BLOCKS), size_class=1, batch_values=2**17)
TRAINING_VALUES = 2**28
LONGEST_AUTO_ROW = 2**13  # "auto" gives larger pictures the convolutional network
LARGEST_CODE = 0.6  # as a share of the values in 8 x 8 pixels
PROBES = 64
MAX_WIDTH = 4096

Objective = Callable[[int], Tensor]


@dataclass(kw_only=True, eq=False, repr=False)
class AutoencoderCleaner(TrainedModel, ReconstructingCleaner, InductiveCleaner):
    """Adds these parameters to those of `TrainedModel`, where a batch counts samples or 32 x 32 windows:

    network : "convolutional", which takes pictures of any size; "dense", "linear", "shallow" or "tied", which read a
        sample as one row; or "auto".
    n_components : the size of the code, which the convolutional network has for each 8 x 8 block (16 x 16 where
        most of the area is empty). Too large a code copies corruption, and too small a one blurs.
    width : the hidden size. The convolutional network doubles it at each stage.
    optimizer : "soap" or "adam".

    What "auto" chose is in `network_`, `n_components_` and `width_`.
    """

    network: str = "auto"
    n_components: int | str = "auto"
    width: int | str = "auto"
    optimizer: str = "soap"
    learning_rate: float = 0.005

    OWN_NETWORK: ClassVar[str | None] = None  # the one that the method's authors use on rows and small pictures alike

    def encode(self, X: Any) -> Any:
        """Each sample's code, as a row. A list of pictures gives a list."""
        codes = [self.features(source.read(frames)) for source in self._checked(X) for frames in source.blocks()]
        return [code[0] for code in codes] if is_list_of_pictures(X) else np.concatenate(codes)

    def features(self, block: NDArray) -> NDArray:
        """The codes of (n, height, width, channels) frames that have no alpha."""
        with self._on_device(self.autoencoder_) as device, torch.inference_mode():
            return self.autoencoder_.encode(self._scaled(block, device)).flatten(1).cpu().numpy()

    @property
    def network_(self) -> str:
        return self.autoencoder_.design.network

    @property
    def n_components_(self) -> int:
        return self.autoencoder_.design.code

    @property
    def width_(self) -> int:
        return self.autoencoder_.design.width

    def check_options(self) -> None:
        super().check_options()
        check_word("network", self.network, ("auto", *NETWORKS))
        check_number("n_components", self.n_components, 1, MAX_WIDTH, whole=True, also=("auto",))
        check_number("width", self.width, 1, MAX_WIDTH, whole=True, also=("auto",))
        check_word("optimizer", self.optimizer, OPTIMISERS)

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()
        design = self.autoencoder_.design._asdict()
        return facts | design, arrays | weights_of(self.autoencoder_) | self.scaling_.as_arrays()

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        super().set_state(facts, arrays)
        self.autoencoder_ = Autoencoder(check_size(Design(*(facts[name] for name in Design._fields))))
        self.scaling_ = Scaling.from_arrays(arrays, self.frame_shape_ or (self.kind_.channels,))
        set_weights(self.autoencoder_, arrays)
        return self

    @abstractmethod
    def _objective(self, crops: Tensor, generator: torch.Generator) -> Objective:
        """The loss of each training step, on scaled crops that lie within the network's bounds."""

    @property
    def _is_robust(self) -> bool:
        return True

    @property
    def _watch(self) -> Watch:
        return WATCHES[self.autoencoder_.design.block]

    def _forward(self, frames: Tensor) -> Tensor:
        return self.autoencoder_(frames)

    def _batches(self, crops: Tensor, generator: torch.Generator) -> Iterator[Tensor]:
        return (Patches if self.autoencoder_.pictorial else Samples)(crops, self.batch_size_, generator)

    def _choose_network(self, sources: list[Source]) -> str:
        sizes = {source.shape[1:3] for source in sources}
        if self.network != "auto":
            return self.network
        if len(sizes) == 1 and sources[0].shape[1] == 1:
            return self.OWN_NETWORK or "dense"
        small = len(sizes) == 1 and math.prod(sources[0].shape[1:]) <= LONGEST_AUTO_ROW
        return self.OWN_NETWORK if self.OWN_NETWORK and small else "convolutional"

    def _design(self, network: str, few: NDArray, survey: Survey) -> Design:
        """For the convolutional network, an "auto" code is the most that it may grow to."""
        block = block_for(few) if network == "convolutional" else 8
        if network == "convolutional":
            code = min(round(LARGEST_CODE * 8**2 * few.shape[3]), 256)
        else:
            code = code_for_rows(few, survey) if self.n_components == "auto" else 0
        code = code if self.n_components == "auto" else int(self.n_components)
        width = max(16, 8 * math.ceil(code / 64)) if network == "convolutional" else max(128, 2 * code)
        width = width if self.width == "auto" else int(self.width)
        return check_size(Design(network, survey.bounds.shape[1], width, code, block))

    def _fit(self, sources: list[Source], on_error: OnError | None) -> int:
        seed, network = draw_seed(self.random_state), self._choose_network(sources)
        rng, pictorial = np.random.default_rng(seed), network == "convolutional"
        self.frame_shape_ = None if pictorial else common_size(sources)
        few = sample_crops(sources, rng, Budget(whole_frames=not pictorial), on_error)
        few[np.isinf(few)] = np.nan
        # Bounds would bend the linear network, and would keep the squared loss from being PCA's.
        reach = FENCE_REACH if network != "linear" and self._is_robust else np.inf
        survey = survey_pictures(few) if pictorial else survey_rows(few, reach, centred=network != "linear")
        self.scaling_, self.autoencoder_ = survey.scaling, Autoencoder(self._design(network, few, survey))
        self.autoencoder_.bounds.copy_(torch.from_numpy(survey.bounds))

        sample_values = PATCH**2 * few.shape[3] if pictorial else few[0].size
        pixels = sum(math.prod(source.shape[:3]) for source in sources)
        self._plan(*plan(pixels * few.shape[3] / sample_values, pictorial, self.autoencoder_.design.block))
        values = min(TRAINING_VALUES, self.max_iter_ * self.batch_size_ * sample_values)
        budget = Budget(values, values, 2**17, whole_frames=not pictorial)
        steps = self._train(torch.from_numpy(sample_crops(sources, rng, budget, on_error, self.scaling_)), seed)

        few = few[~np.isnan(few).all(axis=(1, 2, 3))]
        few = few[self._law_sample(few.shape)]
        self._fit_law(few, self._reconstruct([few])[0])
        return steps

    def _train(self, crops: Tensor, seed: int) -> int:
        network, generator = self.autoencoder_, torch.Generator().manual_seed(seed)
        initialise(network, generator)
        crops.view(-1, network.design.inputs).clamp_(*network.bounds)
        with self._on_device(network) as device:
            crops, generator = crops.to(device), generator_on(device, generator)
            schedule = self._schedule(OPTIMISERS[self.optimizer], seed, [crops, network.bounds, network.design])
            objective = self._objective(crops, generator)
            if network.pictorial:
                probes = next(Patches(crops, PROBES, generator))
                dice = torch.rand(probes.shape, generator=generator, device=device)
                measure = partial(estimate_errors, self._forward, probes, dice) if self.n_components == "auto" else None
                objective = Growth(network, objective, self.max_iter_, measure, self._watch)
            steps, self.loss_curve_ = train(network, objective, schedule)
        self.autoencoder_ = network.pruned() if network.pictorial else network
        return steps

    def _scaled(self, block: NDArray, device: torch.device) -> Tensor:
        return torch.from_numpy(self.scaling_.apply(block)).to(device)

    def _reconstruct(self, blocks: Sequence[NDArray]) -> list[NDArray[np.float64]]:
        def on_batch(batch: Batch) -> Planes:
            return [self._forward(torch.from_numpy(batch.gather(blocks, self.scaling_)).to(device)).cpu().numpy()]

        with self._on_device(self.autoencoder_) as device, torch.inference_mode():
            if self.autoencoder_.pictorial:
                return [self.scaling_.undo(planes[0]) for planes in map_tiles(on_batch, blocks, PACKING)]
            frames = np.concatenate(blocks)
            runs = [self._scaled(frames[run], device) for run in chunks(len(frames), frames[0].size, 2**19)]
            estimates = self.scaling_.undo(torch.cat([self._forward(run) for run in runs]).cpu().numpy())
        return np.split(estimates, np.cumsum([len(block) for block in blocks])[:-1])


def plan(samples: float, pictorial: bool, block: int) -> tuple[int, int]:
    """Steps and batch size. More passes over little data would only learn its corruption by heart."""
    if pictorial:
        return int(np.clip(40 * samples**0.5, 600, 500 * block)), 16
    return int(np.clip(20 * samples**0.5, 300, 2000)), 64
