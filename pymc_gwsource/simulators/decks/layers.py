"""The cells of a user's model: a mesh, and layers beneath it."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from ...site.mesh import Mesh


class Layers:
    """Cells are numbered from 0, layer by layer. A column is the stack of cells at one place.

    Args:
        mesh: Active wherever any layer is.
        top: Elevations by layer and column, as are `bottom` and `active`.

    Attributes:
        shape: As FloPy has it: (layers, rows, columns) or (layers, cells in a layer).
    """

    def __init__(self, mesh: Mesh, top: np.ndarray, bottom: np.ndarray, active: np.ndarray) -> None:
        self.mesh, self.top, self.bottom, self.active = mesh, top, bottom, active
        self.layers, self.columns = active.shape
        self.shape, self.size = (self.layers, *mesh.active.shape), active.size
        self.volume = (mesh.areas() * (top - bottom) * active).ravel()

    def layer_at(self, column: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The active layer at each elevation, or -1. On a boundary, the upper one."""
        top, bottom = self.top[:, column], self.bottom[:, column]
        slack = 1e-9 * (top - bottom)
        holds = self.active[:, column] & (bottom - slack <= z) & (z <= top + slack)
        return np.where(holds.any(axis=0), holds.argmax(axis=0), -1)

    def uppermost(self, columns: np.ndarray) -> np.ndarray:
        """The highest active cell of each column."""
        return self.active[:, columns].argmax(axis=0) * self.columns + columns

    def centre(self, cells: np.ndarray) -> tuple[float, float]:
        x, y = (float(each.flat[cells % self.columns].mean()) for each in self.mesh.centres())
        return x, y

    def cell_in(self, row: Sequence[str]) -> int:
        """The cell whose indices, counted from 1, start a row of a file."""
        cell = 0
        for word, length in zip(row, self.shape, strict=False):
            cell = cell * length + int(word) - 1
        return cell

    def indices(self, cells: np.ndarray) -> list[list[int]]:
        """The inverse of `cell_in`."""
        return (np.transpose(np.unravel_index(cells, self.shape)) + 1).tolist()


def spread(values: ArrayLike, shape: tuple[int, ...], what: str) -> np.ndarray:
    """A value for each cell, from an array over the whole grid or over one layer."""
    values = np.asarray(values)
    if values.shape not in (shape, shape[1:]):
        raise ValueError(
            f"{what} has shape {values.shape}. Give it the grid's shape, {shape}, or that of one "
            f"layer, {shape[1:]}."
        )
    return np.broadcast_to(values, shape).ravel()
