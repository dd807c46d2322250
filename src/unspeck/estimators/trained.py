"""What the estimators that train a network share."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import nn

from unspeck.data.source import Source
from unspeck.estimators.inputs import check_number, check_seed
from unspeck.estimators.model import Arrays, Model
from unspeck.learning.checkpoints import Given
from unspeck.learning.devices import choose_device
from unspeck.learning.soap import Tuning
from unspeck.learning.training import Schedule


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkModel(Model):
    """Adds these parameters:

    device : "auto", "cpu", "cuda" or "cuda:N".
    random_state : the seed. One seed gives one result on one machine.
    """

    device: str = "auto"
    random_state: int | np.random.RandomState | None = 0

    def check_options(self) -> None:
        super().check_options()
        check_seed(self.random_state)
        choose_device(self.device)

    @contextmanager
    def _fitting(self, sources: list[Source]) -> Iterator[None]:
        # The caller may have turned gradients off.
        with torch.inference_mode(False), torch.enable_grad(), super()._fitting(sources):
            yield

    def _given(self, seed: int, data: list[Any]) -> Given:
        """All that decides the result of training on these prepared arrays."""
        settings = {name: value for name, value in self.get_params().items() if name != "verbose"}
        device = choose_device(self.device).type
        return settings | {"method": type(self).__name__, "device": device, "random_state": seed, "data": data}

    @contextmanager
    def _on_device(self, module: nn.Module) -> Iterator[torch.device]:
        device = choose_device(self.device)
        module.to(device)
        try:
            yield device
        finally:
            module.cpu()  # so that a pickle opens anywhere


@dataclass(kw_only=True, eq=False, repr=False)
class TrainedModel(NetworkModel):
    """Adds these parameters to `device` and `random_state`:

    max_iter, batch_size : the most training steps, and the size of each. "auto" follows the amount of data.
    learning_rate : the step size at its peak. It falls in a line to zero.
    max_seconds : a cap on training time. A run that meets it does not repeat exactly.

    `max_iter_` and `batch_size_` hold what was planned, and `loss_curve_` the mean loss of each 200 steps.
    """

    max_iter: int | str = "auto"
    batch_size: int | str = "auto"
    learning_rate: float = 0.008
    max_seconds: float | None = None

    RECORD = (*Model.RECORD, "max_iter_", "batch_size_", "loss_curve_")

    def check_options(self) -> None:
        super().check_options()
        check_number("max_iter", self.max_iter, 1, 10**9, whole=True, also=("auto",))
        check_number("batch_size", self.batch_size, 1, 2**18, whole=True, also=("auto",))
        check_number("learning_rate", self.learning_rate, 0, 0.1)
        check_number("max_seconds", self.max_seconds, 0.001, np.inf, also=(None,))

    def _plan(self, steps: int, batch_size: int) -> None:
        """Settle on these, unless the user has chosen."""
        self.max_iter_ = steps if self.max_iter == "auto" else int(self.max_iter)
        self.batch_size_ = batch_size if self.batch_size == "auto" else int(self.batch_size)

    def _schedule(self, tuning: Tuning, seed: int, data: list[Any], tol: float = -np.inf) -> Schedule:
        """The planned steps. With no `tol`, convergence does not cut them short."""
        given = self._given(seed, data) | {"max_iter": self.max_iter_, "batch_size": self.batch_size_}
        return Schedule(self.max_iter_, self.learning_rate, tol, self.max_seconds, self.verbose, tuning, given)


def weights_of(module: nn.Module) -> Arrays:
    return {name: tensor.cpu().numpy() for name, tensor in module.state_dict().items()}


def set_weights(module: nn.Module, arrays: Arrays) -> None:
    module.load_state_dict({name: torch.tensor(arrays[name]) for name in module.state_dict()})
