"""From points on the map to cells and time steps, and from MODFLOW's output to predictions."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ...base import SimulationError
from .deck import HEADER, Block, Files, render
from .grid import Grid
from .models import Model
from .timing import Timing

#: MODFLOW writes ±1e30 for cells that are dry or inactive.
_NO_VALUE = 1e29
_STEPS_ON_A_LINE = 30


class Output:
    """Takes over a model's output control, to save the steps that we need and no others."""

    def __init__(self, model: Model, variable: str, feeds_transport: bool = False) -> None:
        self.timing, self.variable = Timing(model.deck), variable
        self.feeds_transport = feeds_transport
        self.listing = str(Path(model.names.file).with_suffix(".lst"))
        control = model.package("oc") or model.add("oc", "gwsource_oc", [])
        self.control = control.file
        rows = control.rows("options") if feeds_transport else []
        named = {row[0].lower(): row[2] for row in rows if row[1].lower() == "fileout"}
        self.file = named.setdefault(variable, model.deck.unused(f"{variable}.out"))
        self.options = [f"{what} FILEOUT {file}" for what, file in named.items()]

    def files(self, times: np.ndarray, budget_table: str | None = None) -> Files:
        timing = self.timing
        after = np.searchsorted(timing.ends, np.unique(times) - 1e-9 * timing.end)
        steps = np.unique(np.clip(np.r_[after - 1, after], 0, len(timing.ends) - 1))
        firsts = timing.first_steps()
        blocks = [
            Block(
                "options", self.options + [f"BUDGETCSV FILEOUT {budget_table}"] * bool(budget_table)
            )
        ]
        for period, chosen in enumerate(np.split(steps, np.searchsorted(steps, firsts[1:-1]))):
            lines = ["PRINT BUDGET LAST"] * (period == len(timing.steps) - 1)
            if self.feeds_transport:
                lines += ["SAVE HEAD ALL", "SAVE BUDGET ALL"]
            elif chosen.size > _STEPS_ON_A_LINE or (timing.adaptive and times.size):
                lines += [f"SAVE {self.variable} ALL"]
            elif chosen.size:
                listed = " ".join(map(str, chosen - firsts[period] + 1))
                lines += [f"SAVE {self.variable} STEPS {listed}"]
            blocks.append(Block("period", lines, str(period + 1)))
        return {self.control: render(blocks)}

    def read(self, folder: Path, grid: Grid) -> np.ndarray:
        """The saved arrays, by step and layer, without loading them."""
        record = np.dtype([("header", HEADER), ("values", "<f8", grid.columns)])
        return np.asarray(np.memmap(folder / self.file, record, "r")).reshape(-1, grid.layers)


def values_at(
    saved: np.ndarray,
    initial: np.ndarray,
    cells: np.ndarray,
    times: np.ndarray,
    steady: np.ndarray,
) -> np.ndarray:
    """Values in `cells`, linear in time between steps; NaN if dry. `steady` is by period."""
    headers, values = saved["header"][:, 0], saved["values"]
    layer, column = np.divmod(cells, values.shape[2])
    ends = np.r_[0, headers["time"]]
    step = np.minimum(np.searchsorted(ends[1:], times - 1e-9 * ends[-1]), len(saved) - 1)
    after = values[step, layer, column]
    before = np.where(step > 0, values[step - 1, layer, column], initial[cells])
    length = ends[step + 1] - ends[step]
    share = np.divide(times - ends[step], length, np.ones(len(times)), where=length > 0)
    settled = (share > 1 - 1e-9) | (np.abs(before) > _NO_VALUE)
    settled |= steady[headers["step"][step, 1] - 1]
    result = np.where(settled, after, before + share * (after - before))
    return np.where(np.abs(after) > _NO_VALUE, np.nan, result)


def highest(saved: np.ndarray) -> float:
    """The largest concentration in a dozen or so of the saved steps."""
    values = np.abs(saved["values"][:: 1 + len(saved) // 16])
    return float(values.max(initial=0, where=values < _NO_VALUE))


class Probes(NamedTuple):
    """One entry for each cell that a point draws from."""

    row: np.ndarray
    cell: np.ndarray
    time: np.ndarray
    is_head: np.ndarray
    #: The part of the cell that is sampled: the point's screen, or all of it.
    top: np.ndarray
    bottom: np.ndarray

    def average(
        self, values: np.ndarray, k: np.ndarray, water: np.ndarray, points: pd.DataFrame
    ) -> np.ndarray:
        """By point, the mean of its cells' `values`, weighted by transmissivity below `water`."""
        weight = k * (np.minimum(self.top, water) - self.bottom)
        wet = (weight > 0) & ~np.isnan(values)
        total = np.bincount(self.row[wet], weight[wet], len(points))
        if not total.all():
            raise SimulationError(
                f"{_named(points, total == 0)} is dry at time {points['time'][total.argmin()]}. "
                "Check its elevation, or remove the row."
            )
        return np.bincount(self.row[wet], weight[wet] / total[self.row[wet]] * values[wet])


def _named(points: pd.DataFrame, wrong: np.ndarray) -> str:
    row = int(wrong.argmax())
    return f"points row {row} (well {points['well'][row]!r})"


def locate(
    points: pd.DataFrame, times: np.ndarray, grid: Grid, end: float, needs_height: bool
) -> Probes:
    """Find each point's cells. A point without a height samples the whole column."""

    def refuse(wrong: np.ndarray, fault: str) -> None:
        if wrong.any():
            raise ValueError(f"{_named(points, wrong)} {fault}")

    refuse(
        (times < 0) | (times > end * (1 + 1e-9)),
        f"is outside the simulation, which runs from time 0 to {end:g}. Check its time and the "
        "start date, or lengthen the model's last period.",
    )
    column = grid.column_at(points["x"].to_numpy(), points["y"].to_numpy())
    refuse(
        column < 0,
        f"is outside the grid, which lies within {grid.extent()}. Check its coordinates, or "
        "give origin= and rotation=.",
    )
    heights = points.reindex(columns=["z", "depth", "screen_top", "screen_bottom"])
    z, depth, upper, lower = heights.to_numpy(float).T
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
    layer, row = np.nonzero(draws)
    is_head = (points["quantity"] == "head").to_numpy()
    cell = layer * grid.columns + column[row]
    return Probes(row, cell, np.minimum(times, end)[row], is_head[row], top[draws], bottom[draws])
