"""A grid of equal rectangular cells, placed on the map."""

from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

MAX_CELLS = 2_000_000


@dataclass(frozen=True, eq=False)
class Grid:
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
        vars(self).update(cell_size=size * np.ones(2), origin=origin, active=active)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    def array(self, name: str, values: Any) -> np.ndarray:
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

    def to_map(self, row: Any, column: Any) -> tuple[np.ndarray, np.ndarray]:
        """Map coordinates of a place counted in cells from the north-west corner."""
        local = column * self.cell_size[0] + 1j * (self.rows - row) * self.cell_size[1]
        place = complex(*self.origin) + local * np.exp(1j * np.radians(self.rotation))
        return place.real, place.imag

    def centres(self) -> tuple[np.ndarray, np.ndarray]:
        """The map coordinates x and y of every cell's centre, as (rows, columns) arrays."""
        return self.to_map(*(np.indices(self.shape) + 0.5))

    def polygons(self) -> np.ndarray:
        """The four corners of each active cell."""
        row, column = np.nonzero(self.active)
        corners = self.to_map(row[:, None] + [0, 0, 1, 1], column[:, None] + [0, 1, 1, 0])
        return np.stack(corners, axis=-1)

    def locate(self, x: Any, y: Any, names: Any) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `to_map`. A place that is in no active cell is refused by its name."""
        x, y = np.atleast_1d(x, y)
        local = (x + 1j * y - complex(*self.origin)) * np.exp(-1j * np.radians(self.rotation))
        # Rounded, so that a cell's centre stays its centre on a rotated grid far from (0, 0).
        row = (self.rows - local.imag / self.cell_size[1]).round(9)
        column = (local.real / self.cell_size[0]).round(9)
        inside = (row >= 0) & (row <= self.rows) & (column >= 0) & (column <= self.columns)
        usable = inside & self.active.flat[self.cell_at(row * inside, column * inside)]
        if not usable.all():
            i = usable.argmin()
            xs, ys = self.to_map(np.array([[0], [self.rows]]), np.array([0, self.columns]))
            fault = "in an inactive cell" if inside[i] else "outside the grid"
            raise ValueError(
                f"{names[i]} at ({x[i]:.10g}, {y[i]:.10g}) is {fault}. The grid spans x from "
                f"{xs.min():.10g} to {xs.max():.10g} and y from {ys.min():.10g} to "
                f"{ys.max():.10g}, with row 0 in the north. Correct the position or the grid."
            )
        return row, column

    def cell_at(self, row: np.ndarray, column: np.ndarray) -> np.ndarray:
        """Flat index of the cell nearest to a place counted in cells."""
        return np.ravel_multi_index((row.astype(int), column.astype(int)), self.shape, "clip")


def subdivide(values: np.ndarray, by: int) -> np.ndarray:
    """Cell values on a grid that is `by` times finer."""
    return values if by == 1 else values.repeat(by, axis=0).repeat(by, axis=1)


def whole_number(name: str, value: Any) -> int:
    if not isinstance(value, int | np.integer) or value < 1:
        raise ValueError(f"{name} must be a whole number, 1 or more, not {value!r}.")
    return int(value)
