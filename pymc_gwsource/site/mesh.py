"""Cells seen from above: which of them a well samples, and which a source feeds."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

Names = Sequence[str] | np.ndarray


class Mesh(ABC):
    """One layer of cells on the map. A cell's number is its flat index in `active`."""

    active: np.ndarray
    #: Of the grid's axes, in degrees counter-clockwise.
    rotation: float

    @abstractmethod
    def centres(self) -> tuple[np.ndarray, np.ndarray]:
        """The map coordinates x and y of every cell's centre, in the shape of `active`."""

    @abstractmethod
    def polygons(self) -> Sequence[np.ndarray] | np.ndarray:
        """The corners of each active cell, as rows of x and y."""

    @abstractmethod
    def areas(self) -> np.ndarray:
        """By cell number."""

    @abstractmethod
    def _holders(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        """The cell under each place, or -1. On an edge, the first active one."""

    @abstractmethod
    def _linear(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """As `weights`, but with inactive cells taking part."""

    @abstractmethod
    def _under(self, x: float, y: float, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The cells under a rectangle, and numbers in proportion to its area in each."""

    def cells_at(self, x: ArrayLike, y: ArrayLike, names: Names) -> np.ndarray:
        """The cell under each place. One that is in no active cell is refused by its name."""
        x, y = np.atleast_1d(np.asarray(x, float), np.asarray(y, float))
        cells = self._holders(x, y)
        if (wrong := (cells < 0) | ~self.active.flat[cells]).any():
            i = int(wrong.argmax())
            corners = np.concatenate(self.polygons())
            (west, south), (east, north) = corners.min(axis=0), corners.max(axis=0)
            raise ValueError(
                f"{names[i]} at ({x[i]:.10g}, {y[i]:.10g}) is "
                f"{'outside the grid' if cells[i] < 0 else 'in an inactive cell'}. The grid spans "
                f"x from {west:.10g} to {east:.10g} and y from {south:.10g} to {north:.10g}, with "
                "row 0 in the north. Correct the position, or the grid's origin and rotation."
            )
        return cells

    def weights(self, x: ArrayLike, y: ArrayLike, names: Names) -> tuple[np.ndarray, np.ndarray]:
        """A row for each place: the cells round it, and their weights, which add up to 1.

        Values are linear between the centres of active cells, and level beyond the last.
        """
        x, y = np.atleast_1d(np.asarray(x, float), np.asarray(y, float))
        own = self.cells_at(x, y, names)
        cells, weights = self._linear(x, y)
        weights = weights * self.active.flat[cells]
        # Beside much smaller cells, a cell may be none of those round a place within it.
        alone = ~weights.any(axis=1)
        cells[alone, 0], weights[alone, 0] = own[alone], 1
        return cells, weights / weights.sum(axis=1, keepdims=True)

    def footprint(
        self, x: float, y: float, size: ArrayLike, name: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """The active cells that a loading feeds, and its share in each; continuous in x and y.

        A point is shared as `weights` has it. `size` is a side, or (width, height) along the grid.
        """
        (cells,), (shares,) = self.weights(x, y, [name])
        if np.any(size):
            cells, shares = self._under(x, y, np.asarray(size) * np.ones(2))
        cells, place = np.unique(cells, return_inverse=True)
        shares = np.bincount(place, shares) * self.active.flat[cells]
        return cells[shares > 0], shares[shares > 0] / shares.sum()

    def centred_under(self, x: float, y: float, size: ArrayLike, name: str) -> np.ndarray:
        """The cell at a place, and the active ones whose centres lie under a rectangle round it."""
        own, (width, height) = self.cells_at(x, y, [name]), np.asarray(size) * np.ones(2)
        east, north = self.centres()
        local = (east - x + 1j * (north - y)) * np.exp(-1j * np.radians(self.rotation))
        under = (2 * np.abs(local.real) < width) & (2 * np.abs(local.imag) < height)
        return np.union1d(own, np.flatnonzero(under & self.active))


class RectangularMesh(Mesh):
    """Rows and columns of any widths. Row 0 is the northern one.

    Args:
        origin: Map position of the south-west corner.
        rotation: Degrees counter-clockwise about it.
    """

    def __init__(
        self,
        widths: np.ndarray,
        heights: np.ndarray,
        origin: ArrayLike,
        rotation: float,
        active: np.ndarray,
    ) -> None:
        self.widths, self.heights, self.active = widths, heights, active
        self.origin, self.rotation = origin, rotation

    @cached_property
    def _edges(self) -> tuple[np.ndarray, np.ndarray]:
        """Of rows and of columns, as distances from the north-west corner."""
        return np.r_[0, self.heights.cumsum()], np.r_[0, self.widths.cumsum()]

    @cached_property
    def _frame(self) -> tuple[complex, complex]:
        return complex(*np.asarray(self.origin)), np.exp(1j * np.radians(self.rotation))

    def _distances(self, x: ArrayLike, y: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        origin, turn = self._frame
        local = (np.asarray(x) + 1j * np.asarray(y) - origin) / turn
        return self._edges[0][-1] - local.imag, local.real

    def _counted(self, x: ArrayLike, y: ArrayLike) -> list[np.ndarray]:
        """Row and column, counted in cells from the north-west corner; NaN outside."""
        counted = []
        for distance, edges in zip(self._distances(x, y), self._edges, strict=True):
            inside = np.abs(distance - edges[-1] / 2) <= edges[-1] * (0.5 + 1e-9)
            counted.append(np.where(inside, _index(distance, edges), np.nan))
        return counted

    def to_map(self, row: ArrayLike, column: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Map coordinates of a place counted in cells from the north-west corner."""
        down, across = (
            np.interp(np.asarray(count), np.arange(len(edges)), edges)
            for count, edges in zip((row, column), self._edges, strict=True)
        )
        origin, turn = self._frame
        place = origin + (across + 1j * (self._edges[0][-1] - down)) * turn
        return place.real, place.imag

    def locate(self, x: ArrayLike, y: ArrayLike, names: Names) -> list[np.ndarray]:
        """The inverse of `to_map`. A place that is in no active cell is refused by its name."""
        self.cells_at(x, y, names)
        return self._counted(np.atleast_1d(x), np.atleast_1d(y))

    def centres(self) -> tuple[np.ndarray, np.ndarray]:
        """The map coordinates x and y of every cell's centre, as (rows, columns) arrays."""
        return self.to_map(*(np.indices(self.active.shape) + 0.5))

    def polygons(self) -> np.ndarray:
        row, column = np.nonzero(self.active)
        corners = self.to_map(row[:, None] + [0, 0, 1, 1], column[:, None] + [0, 1, 1, 0])
        return np.stack(corners, axis=-1)

    def areas(self) -> np.ndarray:
        return np.outer(self.heights, self.widths).ravel()

    def cover(self, x: float, y: float, size: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """The active cells under a rectangle along the grid, and the part of each it covers."""

        def reached(low: float, high: float, edges: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            low, high = _index(np.array([low, high]), edges)
            return overlap(low, high, len(edges) - 1)

        halves = np.asarray(size) * np.ones(2) / 2
        (rows, down), (columns, across) = (
            reached(distance - half, distance + half, edges)
            for distance, half, edges in zip(
                self._distances(x, y), halves[::-1], self._edges, strict=True
            )
        )
        cells = (rows[:, None] * len(self.widths) + columns).ravel()
        cover = np.outer(down, across).ravel() * self.active.flat[cells]
        return cells[cover > 0], cover[cover > 0]

    def _holders(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        counted = np.array(self._counted(x, y))
        row, column = np.nan_to_num(counted)
        cells = self._corners(np.ceil([row - 1, column - 1]), np.floor([row, column]))
        first = cells[np.arange(len(cells)), self.active.flat[cells].argmax(axis=1)]
        return np.where(np.isnan(counted).any(axis=0), -1, first)

    def _linear(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        place = np.array(
            [
                _index(distance, (edges[:-1] + edges[1:]) / 2)
                for distance, edges in zip(self._distances(x, y), self._edges, strict=True)
            ]
        )
        down, across = np.stack([1 - place % 1, place % 1], axis=-1)
        weights = (down[:, :, None] * across[:, None, :]).reshape(-1, 4)
        return self._corners(np.floor(place), np.ceil(place)), weights

    def _corners(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """The four cells in two rows and two columns, each given as (row, column) by place."""
        rows, columns = np.stack([first, second], axis=-1).astype(int)
        pairs = rows[:, :, None], columns[:, None, :]
        return np.ravel_multi_index(pairs, self.active.shape, "clip").reshape(-1, 4)

    def _under(self, x: float, y: float, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        # No smaller than a cell, or it could move within one and change nothing.
        height, width = (
            np.interp(distance, (edges[:-1] + edges[1:]) / 2, np.diff(edges))
            for distance, edges in zip(self._distances(x, y), self._edges, strict=True)
        )
        cells, cover = self.cover(x, y, np.maximum(size, [width, height]))
        row, column = np.divmod(cells, len(self.widths))
        return cells, cover * self.heights[row] * self.widths[column]


def _index(distance: np.ndarray, marks: np.ndarray) -> np.ndarray:
    # Rounded, so that a cell's centre stays its centre on a rotated grid far from (0, 0).
    return np.interp(distance, marks, np.arange(len(marks))).round(9)


def overlap(low: float, high: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Of `count` unit intervals, those that [low, high] reaches and the share of each."""
    low, high = min(max(low, 0), count), min(max(high, 0), count)
    reached = np.arange(int(low), -int(-high // 1))
    return reached, np.minimum(high - reached, 1) - np.maximum(low - reached, 0)
