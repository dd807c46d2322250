"""How `unspeck fit` meets a kill, and `torchrun`."""

import logging
import os
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import click


def under_torchrun() -> bool:
    """Whether this is one of several ranks. Other launchers set WORLD_SIZE too, for jobs that are not ours."""
    return "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1"


def refuse_torchrun(job: str) -> None:
    if under_torchrun():
        raise click.UsageError(f"{job} cannot be shared between processes. Run it without torchrun.")


@contextmanager
def across_ranks(model: Any) -> Iterator[bool]:
    """Join the other ranks, if there are any. Gives whether this is the one that writes and prints."""
    import torch

    from unspeck.estimators.trained import TrainedModel
    from unspeck.learning import ranks
    from unspeck.learning.devices import choose_device

    if not isinstance(model, TrainedModel):
        refuse_torchrun(f"The fit of {type(model).__name__}")
    if not under_torchrun():
        yield True
        return
    device = choose_device(model.device)
    if device.index is not None:
        raise click.UsageError("Under torchrun each process takes its own GPU. Give --device cuda, with no number.")
    if device.type == "cuda" and int(os.environ["LOCAL_WORLD_SIZE"]) > torch.cuda.device_count():
        raise click.UsageError("There are more processes than GPUs. Lower --nproc-per-node, or give --device cpu.")
    with ranks.joined(device):
        if not ranks.is_first():
            model.verbose = False
            logging.disable(logging.WARNING)
        yield ranks.is_first()


def checkpointed(model: Any, output: Path, resume: bool) -> AbstractContextManager:
    from unspeck.estimators.trained import NetworkModel
    from unspeck.models.checkpoints import checkpoint

    if not isinstance(model, NetworkModel):
        if resume:
            raise click.UsageError(f"{type(model).__name__} has no network, and so no checkpoint. Leave --resume out.")
        return nullcontext()
    path = Path(f"{output}.checkpoint")
    if os.path.exists(path) and not resume:
        raise click.UsageError(f"{path} is left from an unfinished fit. Add --resume, or delete it to start afresh.")
    return checkpoint(path)
