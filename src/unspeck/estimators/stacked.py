"""What the encoders on a stack of dense layers share, and the denoising autoencoder, which is the plainest."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.estimators.encoder import Encoder, RowLearner, shortened
from unspeck.estimators.inputs import check_number, draw_seed
from unspeck.estimators.model import Arrays, Facts
from unspeck.estimators.survey import FENCE_REACH, Survey, survey_rows
from unspeck.estimators.trained import NetworkModel, TrainedModel, set_weights, weights_of
from unspeck.learning.autoencoders import MAX_WEIGHTS
from unspeck.learning.devices import generator_on
from unspeck.learning.soap import ADAM
from unspeck.learning.stack import MaskingObjective, Stack
from unspeck.learning.training import train
from unspeck.maths.robust import spaced
from unspeck.maths.spectra import principal_axes

MAX_WIDTH = 4096
AUTO_CODE = 64
PCA_VALUES = 2**23


def new_stack(sizes: list[int], literal: bool) -> Stack:
    if (weights := 2 * int(np.dot(sizes[1:], sizes[:-1]))) > MAX_WEIGHTS:
        raise InputError(
            f"This network would have {weights:,} weights, over the limit of {MAX_WEIGHTS:,}. "
            "Lower width, shrink the pictures, or use ContrastiveEncoder."
        )
    return Stack(sizes, literal)


@dataclass(kw_only=True, eq=False, repr=False)
class StackedEncoder(NetworkModel, Encoder, RowLearner):
    """Adds these parameters to `device` and `random_state`:

    n_components : the number of features. "auto" is 64, or the number of inputs if that is less.
    depth : the encoder's layers. The decoder has as many, so 2 makes a network of four.
    width : the size of the first layer, from which the others narrow evenly. "auto" is `n_components`.
    """

    n_components: int | str = "auto"
    depth: int = 2
    width: int | str = "auto"

    def features(self, block: NDArray) -> NDArray:
        with self._on_device(self.stack_) as device, torch.inference_mode():
            return self.stack_.encode(torch.as_tensor(self._rows(block)).to(device)).cpu().numpy()

    @property
    def n_components_(self) -> int:
        return self.stack_.sizes[-1]

    def check_options(self) -> None:
        super().check_options()
        check_number("n_components", self.n_components, 1, MAX_WIDTH, whole=True, also=("auto",))
        check_number("depth", self.depth, 1, 32, whole=True)
        check_number("width", self.width, 1, MAX_WIDTH, whole=True, also=("auto",))

    def get_state(self) -> tuple[Facts, Arrays]:
        facts, arrays = super().get_state()
        return facts | {"sizes": self.stack_.sizes, "literal": self.stack_.literal}, arrays | weights_of(self.stack_)

    def set_state(self, facts: Facts, arrays: Arrays) -> Self:
        self.stack_: Stack = new_stack(facts["sizes"], facts["literal"])
        set_weights(self.stack_, arrays)
        return super().set_state(facts, arrays)

    def _start(self, X: NDArray, generator: torch.Generator, literal: bool = False) -> tuple[NDArray, NDArray]:
        """Make the network, and return the principal deviations and directions that it starts from."""
        code = min(AUTO_CODE, X.shape[1]) if self.n_components == "auto" else int(self.n_components)
        width = code if self.width == "auto" else int(self.width)
        hidden = np.geomspace(code, width, self.depth).round().astype(int)[::-1]
        self.stack_ = new_stack([X.shape[1], *hidden.tolist()], literal)
        deviations, V = principal_axes(spaced(X, PCA_VALUES, 1024))
        self.stack_.initialise(torch.from_numpy(V[:, : hidden[0]].T.astype(np.float32)), generator)
        return deviations, V


@dataclass(kw_only=True, eq=False, repr=False)
class DAE(TrainedModel, StackedEncoder):
    """The denoising autoencoder (Vincent et al. 2010), on the same network as `DeepRobustEncoder`.

    It learns to rebuild each sample, corrupted as that already is, from a freshly masked copy.

    Parameters
    ----------
    masking : the share of values that is hidden in each step.
    n_components, depth, width : see `StackedEncoder`.
    max_iter, batch_size, learning_rate, max_seconds, device, random_state : see `TrainedModel`.
    """

    masking: float = 0.5
    learning_rate: float = 0.002

    def check_options(self) -> None:
        super().check_options()
        check_number("masking", self.masking, 0, 0.95)

    def _survey(self, few: NDArray) -> Survey:
        return shortened(survey_rows(few, FENCE_REACH, centred=True))

    def _fit_rows(self, X: NDArray[np.float32], labels: NDArray[np.intp]) -> int:
        seed = draw_seed(self.random_state)
        generator = torch.Generator().manual_seed(seed)
        self._start(X, generator)
        self._plan(int(np.clip(20 * len(X) ** 0.5, 200, 4000)), 128)
        with self._on_device(self.stack_) as device:
            rows, generator = torch.from_numpy(X).to(device), generator_on(device, generator)
            objective = MaskingObjective(self.stack_, rows, self.batch_size_, self.masking, generator)
            steps, self.loss_curve_ = train(self.stack_, objective, self._schedule(ADAM, seed, [X]))
        return steps
