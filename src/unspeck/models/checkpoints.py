"""Checkpoint files: safetensors, with JSON in the header. Reading one runs no code from the file."""

import json
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path

import safetensors
import safetensors.torch
import torch

from unspeck.data.errors import InputError
from unspeck.estimators.inputs import check_number
from unspeck.io.atomic import new_file, writing
from unspeck.learning import ranks
from unspeck.learning.checkpoints import CHECKPOINT, Checkpoint, Saved, digest

SECONDS = 30.0
KEY = "unspeck checkpoint"

logger = logging.getLogger(__name__)


@contextmanager
def checkpoint(path: str | os.PathLike[str], *, seconds: float = SECONDS) -> Iterator[None]:
    """Within this block, a network's training is saved to `path` every so many `seconds`.

    If the file is there already, training goes on from it. It is removed when the block ends with no error.
    """
    check_number("seconds", seconds, 0, 10**9)
    path, writes = Path(path), ranks.is_first()
    saved = read(path) if os.path.exists(path) else Saved([], [])
    if not ranks.all_have(digest(saved.stages)):
        raise InputError(f"Not every rank sees the same {path}. Put it in a folder that all machines share.")
    if saved.stages and writes:
        logger.warning("Going on from %s", path)
    keeper = Checkpoint(str(path), saved, partial(write, path), seconds if writes else float("inf"))
    token = CHECKPOINT.set(keeper)
    try:
        yield
    finally:
        CHECKPOINT.reset(token)
    if not keeper.stages:
        logger.warning("No network was trained, so there was no checkpoint.")
    elif writes and is_checkpoint(path):  # and not a model that was saved under the same name
        with writing(path):
            path.unlink(missing_ok=True)


def is_checkpoint(path: Path) -> bool:
    with suppress(OSError, safetensors.SafetensorError), safetensors.safe_open(path, "pt") as file:
        return KEY in (file.metadata() or {})
    return False


def write(path: Path, saved: Saved) -> None:
    copies = [tensor.to("cpu", copy=True, memory_format=torch.contiguous_format) for tensor in saved.tensors]
    text = json.dumps(saved.stages)
    header = {KEY: text, "digest": digest([text, copies])}
    with new_file(path, overwrite=True) as stream:
        stream.write(safetensors.torch.save({str(place): copy for place, copy in enumerate(copies)}, header))
        stream.flush()
        os.fsync(stream.fileno())  # or a power cut could take this checkpoint and the one before


def read(path: Path) -> Saved:
    try:
        with safetensors.safe_open(path, "pt") as file:
            header = file.metadata() or {}
            text = header[KEY]
            tensors = [file.get_tensor(str(place)).clone() for place in range(len(file.keys()))]
        if digest([text, tensors]) != header["digest"]:
            raise ValueError("its digest differs")
        return Saved(json.loads(text), tensors)
    except (OSError, KeyError, TypeError, ValueError, safetensors.SafetensorError) as error:
        raise InputError(
            f"Cannot go on from {path}: it is damaged, unreadable or no checkpoint. Move it away to start afresh."
        ) from error
