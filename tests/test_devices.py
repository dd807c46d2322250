"""An ordinary training step never makes the host wait for the device. With no GPU, its calls are checked instead."""

import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from fits import FITS, arrays_of, fit
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import unspeck
from unspeck.learning.training import Run

LOOPED = sorted(FITS.keys() - {"dre"})
# No pass over the data starts in these steps, and no basis is renewed. In those that do, the host waits once.
ORDINARY = {"contrastive": (6, 7)} | dict.fromkeys(set(LOOPED) - {"contrastive"}, (21, 22))
WAITING = {
    *("_local_scalar_dense", "is_nonzero", "equal", "allclose", "nonzero", "masked_select", "masked_scatter"),
    *("_unique2", "unique_consecutive", "unique_dim", "bincount", "repeat_interleave", "_linalg_eigh"),
}
CROSSING = {"tolist", "numpy", "cpu", "__array__", "tensor", "as_tensor", "new_tensor"}
FACTORIES = {"rand", "randn", "randint", "randperm", "arange", "linspace", "eye", "zeros", "ones", "full", "empty"}

cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")


def caller():
    """The innermost function of the package that is running, as file:name."""
    frame = sys._getframe()
    while frame and Path(unspeck.__file__).parent not in Path(frame.f_code.co_filename).parents:
        frame = frame.f_back
    return f"{Path(frame.f_code.co_filename).name}:{frame.f_code.co_name}" if frame else "elsewhere"


@contextmanager
def noting_waits(found):
    """Note each call that would, on a GPU, read a result back or copy from the host."""

    class Operators(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            name = function.overloadpacket.__name__
            indices = args[1] if name in ("index", "index_put", "index_put_") else ()
            masked = any(index is not None and index.dtype == torch.bool for index in indices)
            if name in WAITING or masked or (name == "lift_fresh" and args[0].ndim):
                found.append(caller())
            return function(*args, **kwargs or {})

    class Functions(TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            if function.__name__ in CROSSING or (function.__name__ in FACTORIES and "device" not in (kwargs or {})):
                found.append(caller())
            return function(*args, **kwargs or {})

    with Functions(), Operators():
        yield


def fit_watching(name, watch, monkeypatch, **options):
    """Fit, with the ordinary steps taken whole inside `watch()`. Return how many those were."""
    descend, watched = Run.descend, []

    def and_more(run, loss, schedule):
        descend(run, loss, schedule)
        while run.steps in ORDINARY[name]:
            with watch():
                descend(run, run.objective(run.steps), schedule)
            watched.append(run.steps)

    monkeypatch.setattr(Run, "descend", and_more)
    monkeypatch.setattr("unspeck.learning.fitting.NOVICE_STEPS", 5)
    monkeypatch.setattr("unspeck.learning.objectives.SHORTEST_WARM_UP", 5)
    fit(name, batch_size=min(FITS[name][2]["batch_size"], 2 if name == "contrastive" else 16), **options)
    return len(watched)


@pytest.mark.parametrize(
    "wait",
    [
        *(lambda x: x.sum().item(), lambda x: bool(x[0]), lambda x: x[x > 0], lambda x: x.nonzero()),
        *(lambda x: x.tolist(), lambda x: x.numpy(), lambda x: x.new_tensor(1), lambda x: x[np.arange(2)]),
        *(lambda x: torch.rand(2).to(x.device), lambda x: torch.from_numpy(np.ones(2))),
    ],
)
def test_each_kind_of_wait_is_noticed(wait):
    x, found = torch.ones(3), []
    with noting_waits(found):
        wait(x)
    assert found


@pytest.mark.parametrize("name", LOOPED)
def test_an_ordinary_step_has_nothing_that_would_wait(name, monkeypatch):
    found = []
    assert fit_watching(name, lambda: noting_waits(found), monkeypatch) >= 2
    assert not found


@cuda
@pytest.mark.parametrize("name", LOOPED)
def test_an_ordinary_step_does_not_wait_for_cuda(name, monkeypatch):
    @contextmanager
    def forbidding():
        torch.cuda.set_sync_debug_mode("error")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode("default")

    assert fit_watching(name, forbidding, monkeypatch, device="cuda") >= 2


@cuda
@pytest.mark.parametrize("name", FITS)
def test_a_fit_on_cuda_goes_on_from_its_checkpoint(name, tmp_path):
    def fit_and_fail():
        with unspeck.checkpoint(tmp_path / "checkpoint", seconds=0):
            raise KeyboardInterrupt(fit(name, device="cuda"))

    with pytest.raises(KeyboardInterrupt) as stopped:
        fit_and_fail()
    with unspeck.checkpoint(tmp_path / "checkpoint"):
        resumed = fit(name, device="cuda")
    # Some of CUDA's kernels add in no fixed order, so a last step may differ a little.
    for key, expected in arrays_of(stopped.value.args[0]).items():
        np.testing.assert_allclose(arrays_of(resumed)[key], expected, rtol=0.01, atol=0.01)
