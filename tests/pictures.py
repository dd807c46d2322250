"""Passing files through their readers and writers, and through a cleaner that takes no time."""

import numpy as np

from unspeck.data.census import Corruption, Histogram
from unspeck.data.repair import ALONE, Rule, replace_flagged
from unspeck.estimators.cleaner import Cleaner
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


class Capper(Cleaner):
    """A cleaner that costs nothing. A multiple of 37 gives way to the value above it."""

    corruption_ = Corruption({"random": Histogram(*np.array([[[0]], [[1]], [[1 / 37]]]))}, 0)

    def repair(self, blocks, beyond=ALONE):
        colours = [block[..., : self.kind_.channels] for block in blocks]
        return [
            replace_flagged(
                block, np.float32(own // 1 % 37 == 0), np.concatenate([own[:, :1], own[:, :-1]], 1), Rule(0.5)
            )
            for block, own in zip(blocks, colours, strict=True)
        ]

    def _fit(self, sources, on_error):
        return 0

    def _reconstruct(self, blocks):
        raise NotImplementedError
