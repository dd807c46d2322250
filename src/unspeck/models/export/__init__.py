"""ONNX files, recorded from the code that cleans and encodes.

That code runs once on a `Symbol`, which stands in for an array of unknown size and notes each operation as a node.
So a method is written only once. What cannot be recorded raises an error, and is never frozen at one size or value.
"""

import copy
import os
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from unspeck.data.errors import OutputError
from unspeck.data.extras import require
from unspeck.data.source import ArraySource
from unspeck.estimators.model import Model
from unspeck.io.atomic import new_file, refuse_existing


def export_onnx(model: Model, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a fitted cleaner or encoder, with its present settings, as one ONNX file.

    Its input, "images", is (batch, height, width, channels) in the dtype and the units of the fit. A cleaner's outputs
    are "cleaned", "mask" and "score", and an encoder's is "features". The default cleaner's file does not search for
    dead lines, long tracks, large blobs or flat dust.
    """
    write_graph(model, Path(path), overwrite)


def write_graph(model: Model, path: Path, overwrite: bool) -> dict[str, Any]:
    """Export, and describe the file's inputs and outputs."""
    require("onnx", "onnx", job="Export")
    from unspeck.models.export.graph import described
    from unspeck.models.export.outputs import check_exportable, input_shape, limits_of, outputs_of
    from unspeck.models.export.recording import record

    check_exportable(model)
    check_is_fitted(model)
    model = copy.copy(model)
    if "device" in model.get_params():
        model.set_params(device="cpu")
    shape = input_shape(model)
    sample = np.zeros([1 if isinstance(length, str) else length for length in shape], model.kind_.dtype)
    model.check_sources([ArraySource(sample, -1)])  # settings that `transform` would refuse
    if path.suffix.lower() != ".onnx":
        raise OutputError(f"{path} is not named like an ONNX file. End its name in .onnx.")
    refuse_existing(path, overwrite)
    graph = record(partial(outputs_of, model), type(model).__name__, model.kind_.dtype, shape)
    graph.producer_name, graph.producer_version = "unspeck", version("unspeck")
    graph.doc_string = " ".join(limits := limits_of(model))
    with new_file(path, overwrite) as stream:
        stream.write(graph.SerializeToString())
    return {"inputs": described(graph.graph.input), "outputs": described(graph.graph.output), "limits": limits}
