"""A grid of equal rectangular cells, placed on the map."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from .mesh import RectangularMesh

MAX_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class Grid(RectangularMesh):
    """One layer of equal rectangular cells. In every array, row 0 is the northern row.

    Args:
        rows: Number of cells from north to south.
        columns: Number of cells from west to east.
        cell_size: The side of a cell, or its (width, height), in the site's length unit.
        origin: Map coordinates of the south-west corner.
        rotation: Degrees counter-clockwise about the origin.
        active: A (rows, columns) array that is false or 0 where there is no aquifer.
    """

    rows: int
    columns: int
    # These three take anything like an array, and hold an array.
    cell_size: Any
    _: KW_ONLY
    origin: Any = (0.0, 0.0)
    rotation: float = 0.0
    active: Any = None

    def __post_init__(self) -> None:
        cells = whole_number("rows", self.rows) * whole_number("columns", self.columns)
        if cells > MAX_CELLS:
            raise ValueError(
                f"A grid of {self.rows} x {self.columns} is past the limit of {MAX_CELLS:,} "
                "cells. Use larger cells, or less refinement."
            )
        size, origin = np.array(self.cell_size, float), np.array(self.origin, float)
        if size.shape not in ((), (2,)) or not (np.isfinite(size) & (size > 0)).all():
            raise ValueError(f"cell_size must be one or two positive lengths, not {size}.")
        if origin.shape != (2,) or not np.isfinite([*origin, self.rotation]).all():
            raise ValueError("origin must be a finite (x, y), and rotation a finite angle.")
        active = (
            np.ones(self.shape, bool)
            if self.active is None
            else self.array("active", self.active) > 0
        )
        if not active.any():
            raise ValueError("active is false everywhere, so the grid has no cells.")
        size = size * np.ones(2)
        widths, heights = np.full(self.columns, size[0]), np.full(self.rows, size[1])
        vars(self).update(
            cell_size=size, origin=origin, active=active, widths=widths, heights=heights
        )

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    def array(self, name: str, values: ArrayLike) -> np.ndarray:
        """A copy of `values`, which must hold one entry per cell."""
        values = np.array(values, order="C")
        if values.shape != self.shape:
            raise ValueError(
                f"{name} must have the grid's shape {self.shape}, but it has {values.shape}."
            )
        return values

    def refined(self, by: int) -> "Grid":
        """The same area, with each cell cut into `by` x `by`."""
        place = {"origin": self.origin, "rotation": self.rotation}
        shape = self.rows * by, self.columns * by, self.cell_size / by
        Grid(*shape, **place)  # refuses a size past the limit before `active` is cut up
        return Grid(*shape, **place, active=subdivide(self.active, by))


def subdivide(values: np.ndarray, by: int) -> np.ndarray:
    """Cell values on a grid that is `by` times finer."""
    return values if by == 1 else values.repeat(by, axis=0).repeat(by, axis=1)


def whole_number(name: str, value: object) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}.")
    return int(value)
