"""What each kind of model gives for a batch of images."""

from functools import singledispatch
from typing import Any

import numpy as np
import torch

from unspeck.data.defects import CERTAIN, DOUBTFUL
from unspeck.data.errors import InputError
from unspeck.data.repair import Repair, Rule, replace_flagged
from unspeck.estimators.autoencoder import AutoencoderCleaner
from unspeck.estimators.contrastive import ContrastiveEncoder
from unspeck.estimators.encoder import Encoder
from unspeck.estimators.mixture import MixtureAutoencoder
from unspeck.estimators.model import Model
from unspeck.models.export.mixture import RecordedMixture
from unspeck.models.export.recording import Shape, if_given

Outputs = dict[str, Any]
NO_SEARCH = (
    "Unlike unspeck, this file does not search each frame for dead lines, long tracks, large blobs or flat dust."
)


def named(repair: Repair) -> Outputs:
    return {"cleaned": repair.data, "mask": repair.mask, "score": repair.score.astype(np.float32)}


def check_exportable(model: object) -> None:
    if not isinstance(model, AutoencoderCleaner | MixtureAutoencoder | Encoder):
        raise InputError(
            f"A {type(model).__name__} cannot be exported. Give a fitted autoencoder or encoder, such as the default "
            "cleaner of pictures."
        )
    if getattr(model, "occlusions", False):
        raise InputError(
            "The search for occlusions cannot be exported. To export the rest of the model, which leaves them in, "
            "give --set occlusions=false (model.set_params(occlusions=False))."
        )


def limits_of(model: Model) -> list[str]:
    """What whoever runs the file must know."""
    return [NO_SEARCH] * isinstance(model, MixtureAutoencoder | ContrastiveEncoder)


def input_shape(model: Model) -> Shape:
    """A defect map that was given fixes the size, as it does for `transform`."""
    size = getattr(model, "frame_shape_", None) or np.shape(getattr(model, "defects", False)) or ("height", "width")
    return ("batch", *size[:2], model.kind_.channels)


@singledispatch
def outputs_of(model: Model, images: Any) -> Outputs:
    raise NotImplementedError


@outputs_of.register
def _(model: AutoencoderCleaner, images: Any) -> Outputs:
    scaled = model._forward(torch.as_tensor(model.scaling_.apply(images)))
    estimate = model.scaling_.undo(scaled.numpy())
    score = model.residual_law_.chances(images, estimate, float(model.fill_missing)).astype(np.float32)
    repair = replace_flagged(images, score, estimate, Rule(model.threshold, model.polarity))
    return named(repair) | {"reconstruction": estimate}


@outputs_of.register
def _(model: Encoder, images: Any) -> Outputs:
    return {"features": model.features(images).astype(np.float64)}


@outputs_of.register
def _(model: MixtureAutoencoder, images: Any) -> Outputs:
    marks = np.zeros_like(images, dtype=np.uint8)
    for given in if_given("marks", np.uint8, input_shape(model)):
        marks[...] = np.where(given == DOUBTFUL, DOUBTFUL, (given != 0) * CERTAIN)
    return named(RecordedMixture().take_over(model, marks).repair([images])[0])


@outputs_of.register
def _(model: ContrastiveEncoder, images: Any) -> Outputs:
    model.cleaner_ = RecordedMixture().take_over(model.cleaner_, np.zeros_like(images, dtype=np.uint8))
    return outputs_of.dispatch(Encoder)(model, images)
