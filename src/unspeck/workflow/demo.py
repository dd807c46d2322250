"""The main job from end to end, on pictures that come with scikit-image."""

from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage import data

from unspeck.corruption import salt_and_pepper
from unspeck.estimators.cleaner import Cleaner
from unspeck.io.atomic import new_file
from unspeck.io.discovery import Collection, open_image
from unspeck.io.png import encode
from unspeck.metrics import psnr
from unspeck.workflow.destinations import check_targets
from unspeck.workflow.files import clean_files
from unspeck.workflow.findings import Summary

RATE = 0.2
SIZE = 256
# The top left corner of each crop. These are public domain or CC0, and need no download.
PICTURES = {"astronaut": (20, 100), "chelsea": (20, 100), "coffee": (40, 160)}


def run_demo(folder: Path, overwrite: bool, model: Cleaner) -> tuple[Summary, dict[str, float]]:
    """Corrupt three photographs, clean them, and return the PSNR of each stage beside a median filter's."""
    inputs, outputs = ([folder / stage / f"{name}.png" for name in PICTURES] for stage in ("corrupted", "cleaned"))
    report, comparison = folder / "report.html", folder / "before-after.png"
    check_targets([*inputs, *outputs, report, comparison], Collection(), overwrite)

    clean = np.stack(
        [getattr(data, name)()[top : top + SIZE, left : left + SIZE] for name, (top, left) in PICTURES.items()]
    )
    corrupted = salt_and_pepper(clean, RATE, random_state=0)
    for path, picture in zip(inputs, corrupted, strict=True):
        with new_file(path, overwrite) as stream:
            stream.write(encode(picture))
    summary = clean_files(inputs[0].parent, outputs[0].parent, model, report=report, overwrite=overwrite)
    cleaned = np.concatenate([open_image(path).sources[0].read(slice(None)) for path in outputs])

    # Each photograph is shown corrupted on its left half and cleaned on its right.
    halves = np.concatenate([corrupted[:, :, : SIZE // 2], cleaned[:, :, SIZE // 2 :]], axis=2)
    with new_file(comparison, overwrite) as stream:
        stream.write(encode(np.hstack(list(halves))))
    stages = {
        "corrupted": corrupted,
        "3 x 3 median": ndimage.median_filter(corrupted, 3, axes=(1, 2)),
        "unspeck": cleaned,
    }
    return summary, {name: psnr(pictures, clean, data_range=255) for name, pictures in stages.items()}
