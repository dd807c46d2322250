"""Uneven lighting, which makes two things under one lamp more alike than one thing under two.

Pictures are (n, channels, height, width), with black at 0.
"""

import torch
from torch import Tensor
from torch.nn import functional

UNEVEN = 0.2  # turning objects and digits gave 0.06 or less, and faces under a moving lamp 0.35


def is_unevenly_lit(pictures: Tensor) -> bool:
    """Whether the centre of brightness wanders far from picture to picture, as a share of the way to the edge."""
    if min(pictures.shape[2:]) < 8:
        return False
    profiles = pictures.sum((1, 2)), pictures.sum((1, 3))
    centres = [part @ torch.linspace(-1, 1, part.shape[1]) / part.sum(1).clamp_min(1e-12) for part in profiles]
    # The same wandering comes from a small bright thing that moves in the dark, but then no usual picture is lit.
    return bool(max(centre.std() for centre in centres) > UNEVEN and pictures.median() > 0.25 * pictures.mean())


def local_mean(pictures: Tensor, size: int) -> Tensor:
    return functional.avg_pool2d(functional.pad(pictures, [size // 2] * 4, "replicate"), size, 1)


def even_out(pictures: Tensor) -> Tensor:
    """Each value relative to its local level, at unit local contrast. The floors keep shadows from turning to noise."""
    level = local_mean(pictures, 5)
    detail = (pictures - level) / (level + 0.03 * pictures.mean((1, 2, 3), True) + 1e-12)
    contrast = local_mean(detail.abs(), 7)
    return (detail / (contrast + 0.3 * contrast.mean((1, 2, 3), True) + 1e-6)).clamp(-2, 2)
