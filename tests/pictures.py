"""Passing files through their readers and writers."""

import numpy as np

from unspeck.io import open_image


def noise(shape, dtype="uint16"):
    return (np.random.default_rng(0).random(shape) * (250 if np.dtype(dtype).itemsize == 1 else 30_000)).astype(dtype)


def frames_of(file):
    return (
        frame
        for source in file.sources
        for index in range(len(source))
        for frame in source.read_as_is(slice(index, index + 1))
    )


def beside(file, prefix, suffix):
    path = file.path.with_name(prefix + file.path.name)
    return path.with_suffix(suffix or path.suffix)


def rewrite(path, axes=None, change=lambda frame: frame + 1):
    """A copy of a file with every frame changed, by default by adding one to each value."""
    file = open_image(path, axes)
    file.write(copy := beside(file, "copy of ", file.output_suffix), map(change, frames_of(file)))
    return copy


def masks_of(path, axes=None):
    """A mask file that marks the odd values."""
    file = open_image(path, axes)
    marks = (frame[..., : file.sources[0].kind.channels] % 2 == 1 for frame in frames_of(file))
    file.write_mask(mask := beside(file, "mask of ", file.mask_suffix), marks)
    return mask
