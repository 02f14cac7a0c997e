"""The cells of a DIS or DISV grid, and where they lie on the map."""

from itertools import chain
from math import prod
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from .deck import Package, number
from .models import Model, Models


def _numbers(row: list[str]) -> list[Any]:
    return [number(word) for word in row]


class Grid:
    """Cells are numbered from 0, layer by layer. A column is the stack of cells at one place.

    Attributes:
        shape: As FloPy has it: (layers, rows, columns) or (layers, cells in a layer).
        corners: Map coordinates by column; a polygon with fewer corners repeats its last.
        top: Elevations, by layer and column, as are `bottom` and `active`.
    """

    def __init__(
        self, models: Models, origin: tuple[float, float] | None, rotation: float | None
    ) -> None:
        package = models.transport.required("dis", "disv")
        sizes = {row[0].lower(): int(row[1]) for row in package.rows("dimensions")}
        names = ("nlay", "nrow", "ncol") if package.kind == "dis" else ("nlay", "ncpl")
        self.shape = tuple(sizes[name] for name in names)
        self.layers, self.columns, self.size = self.shape[0], prod(self.shape[1:]), prod(self.shape)
        self.bottom = package.array("botm", self.size).reshape(self.layers, -1)
        self.top = np.vstack([package.array("top", self.columns), self.bottom[:-1]])
        self.active = self.active_in(models.transport).reshape(self.layers, -1)

        # Often only one of the two models says where the grid lies.
        both = [package, *([models.flow.required("dis", "disv")] if models.flow else [])]

        def stated(key: str, blank: tuple[str, ...] = ()) -> list[str]:
            given = [(each.setting(key) or [""])[0] for each in both]
            return [word for word in given if word and word not in blank and number(word) != 0]

        x, y, angle = _numbers([[*stated(key), "0"][0] for key in ("xorigin", "yorigin", "angrot")])
        self.length_unit = [*stated("length_units", ("unknown", "undefined")), ""][0]
        local = self._rectangles(package) if package.kind == "dis" else self._polygons(package)
        turn = np.exp(1j * np.radians(angle if rotation is None else rotation))
        self.corners = complex(*((x, y) if origin is None else origin)) + turn * local
        self.area = np.abs((local.conj() * np.roll(local, -1, axis=1)).imag.sum(axis=1)) / 2
        self.volume = (self.area * (self.top - self.bottom) * self.active).ravel()

    def active_in(self, model: Model) -> np.ndarray:
        package = model.required("dis", "disv")
        if "idomain" not in package.arrays():
            return np.ones(self.size, bool)
        return package.array("idomain", self.size, stored_as="<i4") > 0

    def _rectangles(self, package: Package) -> np.ndarray:
        x = np.r_[0, np.cumsum(package.array("delr", self.shape[2]))]
        y = np.r_[0, np.cumsum(package.array("delc", self.shape[1])[::-1])][::-1]
        nodes = x + 1j * y[:, None]
        corners = [nodes[:-1, :-1], nodes[:-1, 1:], nodes[1:, 1:], nodes[1:, :-1]]
        return np.stack(corners, axis=-1).reshape(-1, 4)

    def _polygons(self, package: Package) -> np.ndarray:
        nodes = {int(row[0]): complex(*_numbers(row[1:3])) for row in package.rows("vertices")}
        rings = {
            int(row[0]): [nodes[int(word)] for word in row[4 : 4 + int(row[3])]]
            for row in package.rows("cell2d")
        }
        most = max(map(len, rings.values()))
        return np.array(
            [ring + ring[-1:] * (most - len(ring)) for _, ring in sorted(rings.items())]
        )

    def column_at(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The column under each map position, or -1. On an edge, the first active one."""
        places, back = np.unique(np.asarray(x) + 1j * np.asarray(y), return_inverse=True)
        centre = self.corners.mean(axis=1)
        reach = np.abs(self.corners - centre[:, None]).max(axis=1) * 1.001
        near = KDTree(np.c_[places.real, places.imag]).query_ball_point(
            np.c_[centre.real, centre.imag], reach
        )
        column = np.repeat(np.arange(self.columns), list(map(len, near)))
        place = np.fromiter(chain.from_iterable(near), int)
        # Each cell is grown a little, so that a place on its edge is inside.
        start = (self.corners[column] - centre[column, None]) * (1 + 1e-7)
        start -= (places[place] - centre[column])[:, None]
        turns = np.angle(np.roll(start, -1, axis=1) * start.conj()).sum(axis=1)
        inside = np.abs(turns) > np.pi
        rank = column + self.columns * ~self.active.any(axis=0)[column]
        best = np.full(len(places), 2 * self.columns)
        np.minimum.at(best, place[inside], rank[inside])
        return np.where(best < 2 * self.columns, best % self.columns, -1)[back]

    def layer_at(self, column: np.ndarray, z: np.ndarray) -> np.ndarray:
        """The active layer at each elevation, or -1. On a boundary, the upper one."""
        top, bottom = self.top[:, column], self.bottom[:, column]
        slack = 1e-9 * (top - bottom)
        holds = self.active[:, column] & (bottom - slack <= z) & (z <= top + slack)
        return np.where(holds.any(axis=0), holds.argmax(axis=0), -1)

    def centre(self, cells: np.ndarray) -> tuple[float, float]:
        corners = self.corners[cells % self.columns]
        middle = (corners.mean(where=corners != np.roll(corners, 1, axis=1), axis=1)).mean()
        return float(middle.real), float(middle.imag)

    def extent(self) -> str:
        x, y = self.corners.real, self.corners.imag
        return f"x {x.min():.10g} to {x.max():.10g} and y {y.min():.10g} to {y.max():.10g}"

    def cell_in(self, row: list[str]) -> int:
        """The cell with which a row of a list package starts."""
        cell = 0
        for word, length in zip(row, self.shape, strict=False):
            cell = cell * length + int(word) - 1
        return cell

    def indices(self, cell: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(cell, self.shape)))

    def spread(self, values: Any, what: str) -> np.ndarray:
        """A value for each cell, from an array over the whole grid or over one layer."""
        values = np.asarray(values)
        if values.shape not in (self.shape, self.shape[1:]):
            raise ValueError(
                f"{what} has shape {values.shape}. Give it the grid's shape, {self.shape}, or "
                f"that of one layer, {self.shape[1:]}."
            )
        return np.broadcast_to(values, self.shape).ravel()
