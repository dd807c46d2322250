"""Making a defect map from a collection, or from dark frames."""

import logging
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from unspeck.data.errors import InputError
from unspeck.data.sampling import OnError
from unspeck.data.source import Source, common_kind
from unspeck.estimators.detector import FEWEST_FRAMES, LARGEST_FRAME, SMALLEST_SIDE, map_defects, planes_of
from unspeck.io.discovery import Collection, find_images
from unspeck.workflow.arrays import array_sources

logger = logging.getLogger(__name__)


def stacks_in(found: Collection) -> list[Source]:
    if not found.stacks:
        raise InputError(
            f"{found.root} has one bit a value, in which no speck can be told. Give grey or colour pictures."
        )
    return found.stacks


def defects_of(sources: list[Source], dark: bool, bayer: bool, on_error: OnError | None) -> NDArray[np.uint8]:
    common_kind(sources)
    if len({source.shape[1:3] for source in sources}) > 1:
        raise InputError("The frames are of several sizes, and a map serves one. Give each size on its own.")
    defects = map_defects(planes_of(sources, bayer, on_error), bayer, dark)
    if defects is None:
        raise InputError(
            f"A map takes frames of {SMALLEST_SIDE} x {SMALLEST_SIDE} pixels to {LARGEST_FRAME:,} values, and at least "
            f"{FEWEST_FRAMES} of them. Give more frames, or dark frames with --dark (dark=True)."
        )
    return defects[..., 0] if defects.shape[2] == 1 else defects


def find_defects(images: Any, *, dark: bool = False, bayer: bool = False, axes: str | None = None) -> NDArray[np.uint8]:
    """A map of one frame's shape: 255 where a pixel is always bad, 128 where it is at times, and else 0.

    Parameters
    ----------
    images : frames of one detector, as `clean_images` takes them, or the path of a file or folder.
    dark : whether they are dark frames or flat fields, in which any speck is a defect. Then one is enough,
        though it takes three to leave passing hits out.
    bayer : whether they are raw colour mosaics.
    axes : a letter for each axis, such as "TCYX".

    A file that cannot be read is logged and left out.
    """
    if not isinstance(images, str | os.PathLike):
        return defects_of(list(array_sources(images, axes=axes)), dark, bayer, None)
    found = find_images(images, axes)
    try:
        return defects_of(stacks_in(found), dark, bayer, found.note_failure)
    finally:
        for reason in found.failures.values():
            logger.warning("%s", reason)
