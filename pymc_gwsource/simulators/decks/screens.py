"""From points on the map to cells, and from a program's saved arrays to predictions."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from ..base import SimulationError
from .layers import Layers

#: The programs write ±1e30 for cells that are dry or inactive, unless told otherwise.
_NO_VALUE = 1e29


class Saved(NamedTuple):
    """Heads or concentrations, as a program saved them."""

    times: np.ndarray
    #: By time, layer and column; often mapped from the file.
    values: np.ndarray
    #: By cell, at time 0.
    initial: np.ndarray
    #: By time: whether the values have held since the time before.
    steady: np.ndarray
    #: Further values that stand for none.
    blanks: tuple[float, ...] = ()
    #: What the values must be divided by.
    gain: float = 1.0

    def at(self, cells: np.ndarray, times: np.ndarray) -> np.ndarray:
        """Values in `cells`, linear in time between those saved; NaN if dry."""
        layer, column = np.divmod(cells, self.values.shape[2])
        ends = np.r_[0, self.times]
        step = np.searchsorted(self.times, times - 1e-9 * ends[-1]).clip(max=len(self.times) - 1)
        after = self._cleaned(self.values[step, layer, column])
        before = self._cleaned(self.values[step - 1, layer, column])
        before = np.where(step > 0, before, self.initial[cells])
        length = ends[step + 1] - ends[step]
        share = np.divide(times - ends[step], length, np.ones(length.shape), where=length > 0)
        settled = (share > 1 - 1e-9) | np.isnan(before) | self.steady[step]
        return np.where(settled, after, before + share * (after - before))

    def highest(self) -> float:
        """The largest magnitude at a dozen or so of the times."""
        values = self._cleaned(self.values[:: 1 + len(self.times) // 16])
        return float(np.nanmax(np.abs(values), initial=0))

    def _cleaned(self, values: np.ndarray) -> np.ndarray:
        blank = np.abs(values) > _NO_VALUE
        for each in self.blanks:
            blank |= np.abs(values - each) < 1e-6 * abs(each)
        return np.where(blank, np.nan, values.astype(float) / self.gain)


class Screens(NamedTuple):
    """One entry for each layer that a point draws from."""

    row: np.ndarray
    cell: np.ndarray
    time: np.ndarray
    is_head: np.ndarray
    #: The part of the cell that is sampled: the point's screen, or all of it.
    top: np.ndarray
    bottom: np.ndarray
    #: A row for each entry: the cells of its layer round the point, and their weights.
    around: np.ndarray
    weights: np.ndarray

    def identity(self) -> tuple[np.ndarray, ...]:
        """For fingerprints. Wells at cell centres leave out the weights, as format 1 stores do."""
        at_centres = ((self.around == self.cell[:, None]) | (self.weights == 0)).all()
        return tuple(self[:-2] if at_centres else self)

    def needs_head(self, unconfined: np.ndarray) -> np.ndarray:
        return self.is_head | unconfined[self.around].any(axis=1)

    def sample(
        self,
        points: pd.DataFrame,
        grid: Layers,
        concentrations: Saved,
        heads: Saved | None,
        k: np.ndarray,
        unconfined: np.ndarray,
    ) -> np.ndarray:
        """By point, the mean of its layers' values, weighted by saturated transmissivity."""
        times = np.broadcast_to(self.time[:, None], self.around.shape)
        head, values = np.full((2, *self.around.shape), np.inf)
        if heads and (rows := self.needs_head(unconfined)).any():
            head[rows] = values[rows] = heads.at(self.around[rows], times[rows])
        rows = ~self.is_head
        values[rows] = concentrations.at(self.around[rows], times[rows])
        dry = np.isnan(values) | unconfined[self.around] & ~(head > grid.bottom.flat[self.around])
        weights = np.where(dry, 0, self.weights)
        wet = weights.sum(axis=1)

        def between(known: np.ndarray) -> np.ndarray:
            return (np.where(weights > 0, known, 0) * weights).sum(axis=1) / np.where(wet, wet, 1)

        water = np.where(unconfined[self.cell], between(head), np.inf)
        saturated = np.where(wet, np.minimum(self.top, water) - self.bottom, 0).clip(0)
        weight = k[self.cell] * saturated
        total = np.bincount(self.row, weight, len(points))
        if (empty := total[self.row] == 0).any():
            row = self.row[empty].min()
            raise SimulationError(
                f"points row {row} (well {points['well'][row]!r}) is dry at time "
                f"{points['time'][row]}. Check its elevation, or remove the row."
            )
        return np.bincount(self.row, weight / total[self.row] * between(values), len(points))


def locate(
    points: pd.DataFrame, times: np.ndarray, grid: Layers, needs_height: bool, interpolate: bool
) -> Screens:
    """Find each point's cells. A point without a height samples the whole column."""
    names = [f"points row {row} (well {well!r})" for row, well in points["well"].items()]

    def refuse(wrong: np.ndarray, fault: str) -> None:
        if wrong.any():
            raise ValueError(f"{names[wrong.argmax()]} {fault}")

    place = points.reindex(columns=["x", "y", "z", "depth", "screen_top", "screen_bottom"])
    x, y, z, depth, upper, lower = place.to_numpy(float).T
    column = grid.mesh.cells_at(x, y, names)
    refuse(np.isnan(upper) != np.isnan(lower), "needs both screen_top and screen_bottom.")
    refuse(upper < lower, "has screen_top below screen_bottom. Give them as elevations.")
    z = np.where(upper == lower, upper, np.where(np.isnan(z), grid.top[0, column] - depth, z))
    is_point = ~np.isnan(z) & ~(upper > lower)
    refuse(
        ~is_point & np.isnan(upper) & (needs_height and grid.layers > 1),
        f"has no height, and the model has {grid.layers} layers. Give it z, depth, or "
        "screen_top and screen_bottom.",
    )
    upper, lower = np.where(is_point, np.nan, [upper, lower])
    top, bottom = np.fmin(grid.top[:, column], upper), np.fmax(grid.bottom[:, column], lower)
    draws = grid.active[:, column] & (top > bottom)
    draws &= ~is_point | (np.arange(grid.layers)[:, None] == grid.layer_at(column, z))
    if (wrong := ~draws.any(axis=0)).any():
        at = column[wrong.argmax()]
        refuse(
            wrong,
            f"is in no active cell; the model's elevations there are {grid.bottom[-1, at]:g} to "
            f"{grid.top[0, at]:g}. Check its position and height.",
        )
    columns, weights = column[:, None], np.ones((len(column), 1))
    if interpolate and len(column):
        columns, weights = grid.mesh.weights(x, y, names)
    layer, row = np.nonzero(draws)
    cell = layer * grid.columns + column[row]
    around = layer[:, None] * grid.columns + columns[row]
    # A well whose coordinates were rounded still counts as being at its cell's centre.
    weights = np.where(grid.active.flat[around] & (weights[row] > 1e-7), weights[row], 0)
    around = np.where(weights > 0, around, cell[:, None])
    is_head = (points["quantity"] == "head").to_numpy()[row]
    rows = points.index.to_numpy()[row]
    return Screens(rows, cell, times[row], is_head, top[draws], bottom[draws], around, weights)
