"""A tiny fit for each way in which a network trains.

Run under torchrun, this takes their gradients on every rank, and also with a process group that is not unspeck's.
"""

import sys
import weakref
from contextlib import ExitStack, contextmanager
from itertools import count
from unittest.mock import patch

import numpy as np
import torch
from skimage import data

from unspeck.corruption import salt_and_pepper
from unspeck.learning import ranks
from unspeck.learning.soap import Soap
from unspeck.models.methods import class_of

SMALL = data.camera()[100:196, 160:320].reshape(6, 16, 10, 16).swapaxes(1, 2).reshape(-1, 16, 16)
SMALL = salt_and_pepper(SMALL, 0.1, random_state=0)
LABELS = np.arange(len(SMALL)) % 4 - 1
COLOUR = salt_and_pepper(data.chelsea()[None, 80:120, 150:190], 0.1, random_state=0)
# A series with a dead line, so that some windows are guided and some are veiled.
SERIES = salt_and_pepper(np.stack([data.camera()[100:148, 200:248]] * 3), 0.05, random_state=0)
SERIES[:, :, 20] = 255

MIXTURE = {"max_iter": 30, "batch_size": 65, "width": 8, "depth": 1}
BRIEF = {"max_iter": 30, "batch_size": 7, "width": 4}
FITS = {
    "mixture": ("mixture", COLOUR, MIXTURE),
    "series": ("mixture", SERIES, MIXTURE | {"temporal": True}),
    "rae": ("rae", SMALL, BRIEF | {"max_iter": 60}),
    "rae by sample": ("rae", SMALL, BRIEF | {"network": "dense", "ratio": "sample"}),
    "rda": ("rda", SMALL, BRIEF | {"n_rounds": 3}),
    "rae-cha": ("rae-cha", SMALL, BRIEF),
    "contrastive": ("contrastive", SMALL[:30], BRIEF | {"cleaning_steps": 10, "supervised": True}),
    "dae": ("dae", SMALL, BRIEF | {"n_components": 4}),
    "dae, one sample a step": ("dae", SMALL, BRIEF | {"n_components": 4, "batch_size": 1}),
    "dre": ("dre", SMALL, {"max_iter": 4, "n_steps": 1, "tol": 0, "n_components": 4}),
}


def fit(name, **more):
    method, X, options = FITS[name]
    model = class_of(method)(**{"device": "cpu"} | options | more)
    return model.fit(X, LABELS[: len(X)] if options.get("supervised") else None)


def arrays_of(model):
    return model.get_state()[1]


@contextmanager
def plain_descent():
    """Gives a list of each step's gradient. Adam and bfloat16 would magnify roundings, so they are left out."""
    gradients = []

    @torch.no_grad()
    def step(self, learning_rate):
        gradients.append(torch.cat([parameter.grad.flatten() for parameter in self.parameters]).numpy())
        for parameter in self.parameters:
            parameter -= learning_rate * parameter.grad
            parameter.grad = None

    with ExitStack() as stack:
        stack.enter_context(patch.object(Soap, "step", step))
        stack.enter_context(patch("unspeck.learning.fitting.NOVICE_STEPS", 5))
        stack.enter_context(patch("torch.cpu.get_capabilities", dict))
        yield gradients


def outcome(name):
    with plain_descent() as gradients:
        arrays = arrays_of(fit(name))
    return arrays | {f"gradient {step}": gradient for step, gradient in enumerate(gradients)}


def on_each_rank(folder):
    with ranks.joined(torch.device("cpu")):
        rank, group = torch.distributed.get_rank(), weakref.ref(torch.distributed.group.WORLD)
        for name in sorted(FITS.keys() - {"dre"}):
            np.savez(f"{folder}/{name} {rank}.npz", **outcome(name))

        widths, forward = [], torch.nn.functional.linear
        with patch("torch.nn.functional.linear", lambda x, *rest: widths.append(len(x)) or forward(x, *rest)):
            fit("dae")
        with patch("unspeck.learning.training.monotonic", count(0, 1 + 3 * rank).__next__):
            steps = fit("dae", max_seconds=20).n_iter_
        try:
            refusal = repr(fit("dae", random_state=rank))
        except ValueError as error:
            refusal = str(error)
        with ranks.counting(1):  # as for a caller with a process group of their own, which only one rank fits in
            alone = arrays_of(fit("dae")) if rank else {}
        np.savez(f"{folder}/facts {rank}.npz", widths=widths, steps=steps, refusal=refusal, **alone)
    assert group() is None, "the process group outlives its block"


if __name__ == "__main__":
    on_each_rank(sys.argv[1])
