"""Turns a site into numbers per cell and time step: the one problem that both engines solve."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from ..site.aquifer import FIELDS, Part, Site, outer_edge
from ..site.grid import subdivide, whole_number

MAX_STEPS = 1_000_000
Values = Mapping[str, np.ndarray]


class Stress(NamedTuple):
    """Features of one kind. Entry e acts in ``cells[e]`` for the feature ``owners[e]``.

    Its strength in step k is ``weights[e] * series[k, owners[e]]``. Step 0 is the time before
    the start, which sets the first heads. `extra` is a second series, for those that need one.
    """

    cells: np.ndarray
    weights: np.ndarray
    owners: np.ndarray
    series: np.ndarray
    extra: np.ndarray


class Problem(NamedTuple):
    """A site with every number known. Fields are (rows, columns) arrays, in the site's units."""

    active: np.ndarray
    K: np.ndarray
    porosity: np.ndarray
    longitudinal_dispersivity: np.ndarray
    transverse_dispersivity: np.ndarray
    diffusion: np.ndarray
    retardation: np.ndarray
    decay: np.ndarray
    recharge: np.ndarray
    specific_storage: np.ndarray
    thickness: float
    background: float
    dx: float
    dy: float
    dt: float
    steps: int
    tvd: bool
    heads: Stress
    #: Volume per time; `extra` is the concentration of injected water.
    wells: Stress
    #: Concentration x volume per time.
    loads: Stress
    #: Fixed concentrations. `weights` and `extra` are the shares of the cell and step covered.
    held: Stress


class Probes(NamedTuple):
    """The cell values that an engine must return, sorted by step."""

    steps: np.ndarray
    cells: np.ndarray
    is_head: np.ndarray


class Discretisation:
    """A site on its grid and time steps, both made `refine` times finer."""

    def __init__(self, site: Site, refine: int) -> None:
        self.site, self.refine = site, whole_number("refine", refine)
        self.steps = site.steps * self.refine
        if self.steps > MAX_STEPS:
            raise ValueError(f"{self.steps:,} steps are past the limit of {MAX_STEPS:,}.")
        self.grid, self.dt = site.grid.refined(self.refine), site.duration / self.steps
        self._zone_index = subdivide(site.zone_index, self.refine)
        masks = [part.mask for part in site.head_parts if part.mask is not None]
        self._fixed = (
            subdivide(np.any(masks, axis=0), refine) if masks else outer_edge(self.grid.active)
        )
        # A fixed head belongs to the centre of the cell that the user gave. Dividing K there
        # keeps the resistance from that centre to the cell's face, whatever the refinement.
        self._boundary_factor = np.where(self._fixed & bool(masks), 1 / refine, 1.0)
        self.loading = [part for part in site.source_parts if "rate" in part.slots]
        self.holding = [part for part in site.source_parts if "rate" not in part.slots]
        self._makers: dict[str, tuple[Callable[..., Any], list[Part]]] = {
            "heads": (Discretisation._head, site.head_parts),
            "wells": (Discretisation._well, site.well_parts),
            "loads": (Discretisation._load, self.loading),
            "held": (Discretisation._held, self.holding),
        }
        # Whatever holds no unknown is built once, which also refuses its faults early.
        self._footprints: dict[Part, tuple[np.ndarray, np.ndarray]] = {}
        self._known: dict[str, Any] = {
            name: self._field(name, {}) for name in FIELDS if not site.slots[name].unknowns
        }
        for name, (_, parts) in self._makers.items():
            slots = [slot for part in parts for slot in part.slots.values()]
            slots += [site.slots["background"]] * (name == "wells")
            if not any(slot.unknowns for slot in slots):
                self._known[name] = self._stress(name, {})

    def problem(self, values: Values) -> Problem:
        slots, arrays = self.site.slots, dict(self._known)
        for name in (*FIELDS, *self._makers):
            if name not in arrays:
                arrays[name] = (self._field if name in FIELDS else self._stress)(name, values)
        return Problem(
            active=self.grid.active,
            thickness=float(slots["thickness"].fill(values)),
            background=float(slots["background"].fill(values)),
            dx=float(self.grid.cell_size[0]),
            dy=float(self.grid.cell_size[1]),
            dt=self.dt,
            steps=self.steps,
            tvd=self.site.advection == "tvd",
            **arrays,
        )

    def probes(self, points: pd.DataFrame) -> tuple[Probes, np.ndarray, np.ndarray]:
        """Probes for `points`; and for each point, eight indices into them with their weights.

        Values are linear between step ends, and bilinear between the centres of active cells.
        """
        names = ("Well '" + points["well"] + "'").to_numpy()
        row, column = self.grid.locate(points["x"].to_numpy(), points["y"].to_numpy(), names)
        time = (self.site.clock.elapsed(points["time"].to_numpy()) / self.dt).round(9)
        if (outside := ~((time >= 0) & (time <= self.steps))).any():
            i = outside.argmax()
            raise ValueError(
                f"{names[i]} has the time {points['time'][i]}, outside the simulation, "
                f"{self.site.span()}. Leave that row out, or change the site's start or end."
            )
        place = np.stack([time, row - 0.5, column - 0.5])[..., None]
        last = np.array([self.steps, self.grid.rows - 1, self.grid.columns - 1])[:, None, None]
        place = place.clip(0, last)
        upper = np.indices((2, 2, 2)).reshape(3, 1, 8)
        steps, rows, columns = np.where(upper, np.ceil(place), np.floor(place)).astype(int)
        weights = np.where(upper, place % 1, 1 - place % 1).prod(axis=0)
        weights *= self.grid.active[rows, columns]
        is_head = (points["quantity"] == "head").to_numpy()[:, None]
        keys = (steps * self.grid.active.size + rows * self.grid.columns + columns) * 2 + is_head
        heaviest = np.take_along_axis(keys, weights.argmax(axis=1)[:, None], axis=1)
        keys, indices = np.unique(np.where(weights > 0, keys, heaviest), return_inverse=True)
        steps, cells = np.divmod(keys // 2, self.grid.active.size)
        probes = Probes(steps, cells, keys % 2 == 1)
        return probes, indices, weights / weights.sum(axis=1, keepdims=True)

    def _field(self, name: str, values: Values) -> np.ndarray:
        value = self.site.slots[name].fill(values)
        if value.ndim == 2:
            value = np.ascontiguousarray(subdivide(value, self.refine))
        else:
            value = value[self._zone_index] if value.ndim else np.full(self.grid.shape, value)
        if name == "recharge":
            return value * ~self._fixed
        return value * self._boundary_factor if name == "K" else value

    def _stress(self, name: str, values: Values) -> Stress:
        make, parts = self._makers[name]
        cells, weights = [np.empty(0, np.int64)], [np.empty(0)]
        series, extra = np.zeros((2, self.steps + 1, len(parts)))
        background = {"background": self.site.slots["background"].fill(values)}
        for owner, part in enumerate(parts):
            where, weight, series[:, owner], extra[:, owner] = make(
                self, part, part.fill(values) | background
            )
            cells.append(where)
            weights.append(weight)
        owners = np.repeat(np.arange(len(parts)), [len(each) for each in cells[1:]])
        return Stress(np.concatenate(cells), np.concatenate(weights), owners, series, extra)

    def _head(self, part: Part, numbers: Values) -> tuple[Any, ...]:
        head = numbers["head"]
        if part.mask is None:
            cells = np.flatnonzero(self._fixed)
            row, column = np.divmod(cells, self.grid.columns)
            x, y = self.grid.to_map(row + 0.5, column + 0.5)
            x0, y0 = self.grid.to_map(self.grid.rows / 2, self.grid.columns / 2)
            azimuth = np.radians(numbers["azimuth"])
            downstream = (x - x0) * np.sin(azimuth) + (y - y0) * np.cos(azimuth)
            return cells, head - numbers["gradient"] * downstream, 1.0, 0.0
        cells = np.flatnonzero(subdivide(part.mask, self.refine))
        if head.ndim == 2:
            return cells, subdivide(head, self.refine).flat[cells], 1.0, 0.0
        times = np.r_[-np.inf, numbers["times"][1:-1], np.inf]
        return cells, np.ones(cells.size), self._step_means(times, head), 0.0

    def _well(self, part: Part, numbers: Values) -> tuple[Any, ...]:
        cells, cover = self._footprint(part, numbers, self.grid.cell_size)
        cover = cover * ~self._fixed.flat[cells]
        if not cover.any():
            raise ValueError(
                f"{part.label} is in a fixed-head cell, where it would move no water. Move the "
                "well or the boundary."
            )
        times, rate = numbers["times"], numbers["rate"]
        injected = self._step_means(times, rate.clip(0))
        concentration = numbers.get("concentration", numbers["background"])
        solute = self._step_means(times, rate.clip(0) * concentration)
        return (
            cells[cover > 0],
            cover[cover > 0] / cover.sum(),
            self._step_means(times, rate),
            solute / np.where(injected > 0, injected, 1),
        )

    def _load(self, part: Part, numbers: Values) -> tuple[Any, ...]:
        size = np.maximum(numbers["size"], self.grid.cell_size)
        cells, cover = self._footprint(part, numbers, size)
        rate = self._step_means(self._release_times(part, numbers), numbers["rate"])
        return cells, cover / cover.sum(), rate * part.conversion, 0.0

    def _held(self, part: Part, numbers: Values) -> tuple[Any, ...]:
        times = self._release_times(part, numbers)
        share = self._step_means(times[[0, -1]], 1.0)
        mean = self._step_means(times, numbers["concentration"]) / np.where(share > 0, share, 1)
        return *self._footprint(part, numbers, numbers["size"]), mean * part.conversion, share

    def _release_times(self, part: Part, numbers: Values) -> np.ndarray:
        if numbers["times"][0] < 0:
            raise ValueError(
                f"{part.label} starts at {self.site.clock.labels(numbers['times'][0])}, outside "
                f"the simulation, {self.site.span()}. Start the simulation earlier."
            )
        return numbers["times"]

    def _step_means(self, times: np.ndarray, values: Any) -> np.ndarray:
        """The mean in each step of a value that is constant between `times`, and 0 outside."""
        edges = (times / self.dt + 1).round(9)
        values = values * np.ones(len(times) - 1)
        means = np.zeros(self.steps + 1)
        for low, high, value in zip(edges[:-1].tolist(), edges[1:].tolist(), values, strict=True):
            reached, shares = _overlap(low, high, self.steps + 1)
            means[reached] += value * shares
        return means

    def _footprint(self, part: Part, numbers: Values, size: Any) -> tuple[np.ndarray, np.ndarray]:
        """The active cells under a rectangle round a feature, and the share of each it covers."""
        if part in self._footprints:
            return self._footprints[part]
        (row,), (column,) = self.grid.locate(numbers["x"], numbers["y"], [part.label])
        width, height = size / self.grid.cell_size / 2
        rows, down = _overlap(row - height, row + height, self.grid.rows)
        columns, across = _overlap(column - width, column + width, self.grid.columns)
        cells = (rows[:, None] * self.grid.columns + columns).ravel()
        cover = (down[:, None] * across).ravel().round(12) * self.grid.active.flat[cells]
        footprint = cells[cover > 0], cover[cover > 0]
        if not any(part.slots[n].unknowns for n in ("x", "y", "size") if n in part.slots):
            self._footprints[part] = footprint
        return footprint


def _overlap(low: float, high: float, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Of `count` unit intervals, those that [low, high] reaches and the share of each."""
    low, high = min(max(low, 0), count), min(max(high, 0), count)
    reached = np.arange(int(low), -int(-high // 1))
    return reached, np.minimum(high - reached, 1) - np.maximum(low - reached, 0)


def concentration_scale(problem: Problem) -> float:
    """A rough size of the largest concentration, exactly proportional to the sources."""
    p, loads = problem, problem.loads
    scale = max(p.background, p.held.series.max(initial=0), p.wells.extra.max(initial=0))
    if loads.cells.size:
        pores = p.dx * p.dy * p.porosity.flat[loads.cells] * p.retardation.flat[loads.cells]
        fall = np.ptp(p.heads.weights * p.heads.series[1, p.heads.owners]) / max(p.K.shape)
        flushing = p.thickness * (pores / p.dt + p.K.min() * fall)
        scale = max(
            scale, (loads.weights * loads.series.max(axis=0)[loads.owners] / flushing).max()
        )
    return float(scale)


def strictness(problem: Problem) -> float:
    """By how much to tighten a tolerance that is a share of the highest concentration.

    Solute trapped in tight cells can be many orders above the plume in the open ones beside them.
    """
    K = problem.K[problem.active]
    return min(max(float(K.max() / K.min()) / 100, 1.0) ** 1.5, 1e6)


def divided(problem: Problem, scale: float) -> Problem:
    """The same problem, in a unit of concentration that is `scale` times as large."""
    return problem._replace(
        background=problem.background / scale,
        wells=problem.wells._replace(extra=problem.wells.extra / scale),
        loads=problem.loads._replace(series=problem.loads.series / scale),
        held=problem.held._replace(series=problem.held.series / scale),
    )
