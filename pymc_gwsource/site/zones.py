"""The one meaning of zones: a label for each cell, and values by label or in the labels' order."""

from collections.abc import Mapping

import numpy as np


class Zones:
    """The zones of the cells that are `used`.

    Attributes:
        labels: The distinct labels, sorted.
        index: For each cell, the position of its label; 0 where it is not used.
    """

    def __init__(self, cells: np.ndarray, used: np.ndarray, name: str = "zones") -> None:
        if (cells[used] != cells[used]).any():
            raise ValueError(f"{name} has gaps in active cells. Give every one a zone.")
        self.index = np.zeros(cells.shape, int)
        labels, self.index[used] = np.unique(cells[used], return_inverse=True)
        self.labels: list[object] = labels.tolist()

    def ordered(self, name: str, given: object) -> object:
        """`given`, as a list in the order of the labels if it is a mapping from them."""
        if not isinstance(given, Mapping):
            return given
        if set(given) != set(self.labels):
            raise ValueError(f"{name} is given for {list(given)}, but the zones are {self.labels}.")
        return [given[label] for label in self.labels]
