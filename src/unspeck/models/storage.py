"""Model files: safetensors, with JSON in the header. Loading runs no code from the file."""

import json
import os
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from unspeck.data.errors import InputError
from unspeck.estimators.model import Model
from unspeck.io.atomic import new_file, refuse_existing
from unspeck.io.image_file import reading
from unspeck.models.methods import METHODS, class_of, method_of

FORMAT_VERSION = 1
OF_ONE_RUN = ("device", "verbose")
PARAMETER = "parameter."  # the prefix of an array that is a parameter, such as a defect map


def save(model: Model, path: str | os.PathLike[str], *, overwrite: bool = False) -> None:
    """Write a fitted model to one file."""
    if (method := method_of(model)) is None:
        raise InputError(
            f"A {type(model).__name__} cannot be saved. Give a fitted unspeck model, such as result.model."
        )
    refuse_existing(Path(path), overwrite)
    facts, arrays = model.get_state()
    parameters = {name: value for name, value in model.get_params().items() if name not in OF_ONE_RUN}
    for name in [name for name, value in parameters.items() if np.ndim(value) > 1]:
        arrays[PARAMETER + name] = np.asarray(parameters.pop(name))
    header = {"format_version": FORMAT_VERSION, "method": method, "parameters": parameters, "fitted": facts}
    # NumPy's scalars become Python's. A live random generator is no seed, and is dropped.
    text = json.dumps(header, default=lambda value: value.item() if isinstance(value, np.generic) else None)
    # safetensors would silently scramble an array that is not in C order.
    content = safetensors.numpy.save(
        {name: np.ascontiguousarray(array) for name, array in arrays.items()}, {"unspeck": text}
    )
    with new_file(Path(path), overwrite) as stream:
        stream.write(content)


def load(path: str | os.PathLike[str]) -> Model:
    """Read a model that `save` wrote."""
    path = Path(path)
    if not path.is_file():
        raise InputError(f"There is no model file {path}. Check its name, or make one with `unspeck fit`.")
    with reading(path), safetensors.safe_open(path, "numpy") as file:
        text = (file.metadata() or {}).get("unspeck")
        if text is None:
            raise InputError(f"{path} is not an unspeck model. Make one with `unspeck fit`.")
        header = json.loads(text)
        if header["format_version"] > FORMAT_VERSION or header["method"] not in METHODS:
            raise InputError(f"{path} was written by a later unspeck. Upgrade unspeck to open it.")
        arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 - it is no dict
        try:
            if not all(np.isfinite(array).all() for array in arrays.values()):
                raise ValueError("some weights are not numbers")
            given = {name.removeprefix(PARAMETER): arrays[name] for name in arrays if name.startswith(PARAMETER)}
            return class_of(header["method"])(**header["parameters"], **given).set_state(header["fitted"], arrays)
        except (ValueError, RuntimeError, KeyError, TypeError) as error:
            raise InputError(
                f"{path} is damaged: its weights or settings are not valid. Copy or fit it again."
            ) from error
