"""Pictures that store a number for each colour. Their colours are cleaned, since the numbers have no order."""

import numpy as np
from numpy.typing import NDArray

OPACITY_WEIGHT = 1000  # one step of alpha outweighs any difference of colour


class Palette:
    """`colours` is (entries, channels): grey if every entry is, and with alpha if any entry has it."""

    def __init__(self, colours: NDArray[np.uint8], opacity: bytes = b"") -> None:
        colours = colours[:, :1] if (colours == colours[:, :1]).all() else colours
        alpha = np.frombuffer(opacity.ljust(len(colours), b"\xff"), np.uint8, len(colours))
        self.alpha = int((alpha < 255).any())
        self.colours = np.column_stack([colours, alpha]) if self.alpha else colours
        self.channels = self.colours.shape[1]

    def nearest(self, pixels: NDArray) -> NDArray[np.intp]:
        from scipy.spatial import KDTree  # slow to import, and headers do not need it

        weights = np.array([1] * (self.channels - self.alpha) + [OPACITY_WEIGHT] * self.alpha)
        return KDTree(self.colours * weights).query(pixels * weights)[1]

    def renumber(self, numbers: NDArray, frame: NDArray) -> NDArray:
        """The numbers for `frame`. An unchanged pixel keeps its own, though another may give the same colour."""
        changed, numbers = (self.colours[numbers] != frame).any(axis=-1), numbers.copy()
        numbers[changed] = self.nearest(frame[changed])
        return numbers
