"""Boundaries, wells and sources as numbers per cell and time step, and the way back.

Something's *worth* is the derivative of a result by it, with a leading axis of results.
"""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import numpy as np

from ..site.aquifer import Part, Site
from ..site.grid import Grid, subdivide

type Values = Mapping[str, np.ndarray]


class Entries(NamedTuple):
    """One feature's part of a `Stress`."""

    cells: np.ndarray
    weights: np.ndarray
    series: np.ndarray | float
    extra: np.ndarray | float
    #: From the worth of `weights`, `series` and `extra` to that of the feature's numbers.
    pullback: Callable[[np.ndarray, np.ndarray, np.ndarray], dict[str, np.ndarray]]


def sum_by(groups: np.ndarray, values: np.ndarray, count: int) -> np.ndarray:
    """For each row of `values`, the sum in each of `count` groups."""
    keys = groups + count * np.arange(len(values))[:, None]
    return np.bincount(keys.ravel(), values.ravel(), count * len(values)).reshape(-1, count)


class Intervals:
    """How the intervals between `times` overlap the steps. Step 0 ends at time 0."""

    def __init__(self, times: np.ndarray, dt: float, steps: int, movable: bool) -> None:
        self.dt, self.count, self.movable = dt, steps + 1, movable
        self.edges = (times / dt + 1).round(9).clip(-1, self.count + 1)
        cuts = np.union1d(self.edges.clip(0, self.count), np.arange(self.count + 1))
        interval = np.searchsorted(self.edges, cuts[:-1], "right") - 1
        within = (interval >= 0) & (interval < len(times) - 1)
        self.step, self.interval = cuts[:-1][within].astype(int), interval[within]
        self.share = np.diff(cuts)[within]

    def means(self, values: np.ndarray) -> np.ndarray:
        """The mean in each step of a value that is constant in each interval, and 0 outside."""
        pieces = values[self.interval] if values.ndim else values
        return np.bincount(self.step, pieces * self.share, self.count)

    def pull_values(self, worth: np.ndarray) -> np.ndarray:
        """From the worth of `means` to that of each interval's value."""
        return sum_by(self.interval, worth[:, self.step] * self.share, len(self.edges) - 1)

    def pull_times(self, worth: np.ndarray, values: np.ndarray, inward: bool = False) -> np.ndarray:
        """From the worth of `means(values)` to that of the times.

        A time between two steps has a kink. It takes the mean of both sides, or with `inward`
        a side on which the feature is on.
        """
        if not self.movable:
            return np.zeros((len(worth), len(self.edges)))
        before, after = np.ceil(self.edges).astype(int) - 1, np.floor(self.edges).astype(int)
        if inward:
            before = after = np.r_[after[0], before[1:]]
        worth = np.pad(worth, [(0, 0), (0, 2)])  # the steps -2, -1 and past the end are worthless
        drop = -np.diff(np.broadcast_to(values, len(self.edges) - 1), prepend=0, append=0)
        return (worth[:, before] + worth[:, after]) * (drop / (2 * self.dt))


class Footprint:
    """The active cells under a rectangle round a feature, and the part of each that it covers.

    One that can move also lists the cells that it only touches, since it has a derivative there.
    """

    def __init__(
        self, grid: Grid, part: Part, numbers: Values, size: np.ndarray, movable: bool
    ) -> None:
        self.grid, self.movable = grid, movable
        x, y = float(numbers["x"]), float(numbers["y"])
        (row,), (column,) = grid.locate(x, y, [part.label])
        self.cells, self.cover = covered, cover = grid.cover(x, y, size)
        if movable:
            half = np.outer((size / grid.cell_size)[::-1], [-0.5, 0.5])
            #: The low and high edge, in rows and in columns.
            self._edges = (np.array([[row], [column]]) + half).round(9)
            rows, columns = (
                np.arange(max(np.ceil(low) - 1, 0), min(high // 1 + 1, count), dtype=int)
                for (low, high), count in zip(self._edges, grid.shape, strict=True)
            )
            touched = np.union1d(rows[:, None] * grid.columns + columns, covered)
            self.cells = touched[grid.active.flat[touched]]
            self.cover = np.bincount(np.searchsorted(self.cells, covered), cover, self.cells.size)

    def pullback(self, worth: np.ndarray) -> dict[str, np.ndarray]:
        """From the worth of `cover` to that of `x`, `y` and `size`."""
        if not self.movable:
            return {}
        past = self._edges[..., None] - np.array(np.divmod(self.cells, self.grid.columns))[:, None]
        down, across = np.diff(past.clip(0, 1), axis=1)[:, 0]
        slopes = (np.sign(past) - np.sign(past - 1)) / 2  # on a kink, the mean of both sides
        dx, dy = self.grid.cell_size
        north, south = (slopes[0] * across / dy) @ worth.T
        west, east = (slopes[1] * down / dx) @ worth.T
        on_map = (east - west + 1j * (north - south)) * np.exp(1j * np.radians(self.grid.rotation))
        size = np.column_stack([west + east, north + south]) / 2
        return {"x": on_map.real, "y": on_map.imag, "size": size}


class StressMaker:
    """Makes the entries of each kind of feature, on a refined grid with these `fixed` heads."""

    def __init__(self, site: Site, grid: Grid, refine: int, fixed: np.ndarray) -> None:
        self.site, self.grid, self.refine, self.fixed = site, grid, refine, fixed
        self.steps = site.steps * refine
        self.dt = site.duration / self.steps
        self._known_footprints: dict[Part, Footprint] = {}
        self._known_intervals: dict[Part, Intervals] = {}

    def heads(self, part: Part, numbers: Values) -> Entries:
        if part.mask is None:
            return self._regional_flow(numbers)
        head, cells = numbers["head"], np.flatnonzero(subdivide(part.mask, self.refine))
        if head.ndim == 2:
            row, column = np.divmod(cells, self.grid.columns)
            given = row // self.refine * head.shape[1] + column // self.refine

            def by_cell(weights: np.ndarray, *_: np.ndarray) -> dict[str, np.ndarray]:
                return {"head": sum_by(given, weights, head.size).reshape(-1, *head.shape)}

            return Entries(cells, head.flat[given], 1.0, 0.0, by_cell)
        when = self._intervals(part, np.r_[-np.inf, numbers["times"][1:-1], np.inf])

        def by_time(_: np.ndarray, series: np.ndarray, __: np.ndarray) -> dict[str, np.ndarray]:
            return {"head": when.pull_values(series), "times": when.pull_times(series, head)}

        return Entries(cells, np.ones(cells.size), when.means(head), 0.0, by_time)

    def _regional_flow(self, numbers: Values) -> Entries:
        cells, gradient = np.flatnonzero(self.fixed), numbers["gradient"]
        row, column = np.divmod(cells, self.grid.columns)
        x, y = self.grid.to_map(row + 0.5, column + 0.5)
        x0, y0 = self.grid.to_map(self.grid.rows / 2, self.grid.columns / 2)
        sin, cos = np.sin(np.radians(numbers["azimuth"])), np.cos(np.radians(numbers["azimuth"]))
        downstream = (x - x0) * sin + (y - y0) * cos

        def pullback(weights: np.ndarray, *_: np.ndarray) -> dict[str, np.ndarray]:
            return {
                "head": weights.sum(axis=1),
                "gradient": -weights @ downstream,
                "azimuth": -np.radians(gradient * weights @ ((x - x0) * cos - (y - y0) * sin)),
            }

        return Entries(cells, numbers["head"] - gradient * downstream, 1.0, 0.0, pullback)

    def wells(self, part: Part, numbers: Values) -> Entries:
        where = self._footprint(part, numbers, self.grid.cell_size)
        free = ~self.fixed.flat[where.cells]
        if not (total := where.cover[free].sum()):
            raise ValueError(
                f"{part.label} is in a fixed-head cell, where it would move no water. Move the "
                "well or the boundary."
            )
        shares, when = where.cover[free] / total, self._intervals(part, numbers["times"])
        carries = "concentration" if "concentration" in numbers else "background"
        rate, concentration = numbers["rate"], numbers[carries]
        injection = np.maximum(rate, 0)
        injected = when.means(injection)
        injected[injected == 0] = 1
        mixed = when.means(injection * concentration) / injected

        def pullback(
            weights: np.ndarray, series: np.ndarray, extra: np.ndarray
        ) -> dict[str, np.ndarray]:
            of_cover = np.zeros((len(weights), free.size))
            of_cover[:, free] = (weights - (weights @ shares)[:, None]) / total
            solute, water = extra / injected, -extra * mixed / injected
            of_injection = when.pull_values(solute) * concentration + when.pull_values(water)
            of_times = when.pull_times(series, rate, inward=True)
            of_times += when.pull_times(solute, injection * concentration, inward=True)
            of_times += when.pull_times(water, injection, inward=True)
            return where.pullback(of_cover) | {
                "rate": when.pull_values(series) + np.where(rate > 0, of_injection, 0),
                carries: when.pull_values(solute) * injection,
                "times": of_times,
            }

        return Entries(where.cells[free], shares, when.means(rate), mixed, pullback)

    def loads(self, part: Part, numbers: Values) -> Entries:
        where = self._footprint(part, numbers, np.maximum(numbers["size"], self.grid.cell_size))
        when, rate = self._release_intervals(part, numbers), numbers["rate"]
        total = where.cover.sum()
        shares = where.cover / total

        def pullback(
            weights: np.ndarray, series: np.ndarray, _: np.ndarray
        ) -> dict[str, np.ndarray]:
            series = series * part.conversion
            worth = {"rate": when.pull_values(series), "times": when.pull_times(series, rate)}
            if where.movable:
                worth |= where.pullback((weights - (weights @ shares)[:, None]) / total)
                worth["size"] = np.where(numbers["size"] > self.grid.cell_size, worth["size"], 0)
            return worth

        return Entries(where.cells, shares, when.means(rate) * part.conversion, 0.0, pullback)

    def held(self, part: Part, numbers: Values) -> Entries:
        where = self._footprint(part, numbers, numbers["size"])
        when, concentration = self._release_intervals(part, numbers), numbers["concentration"]
        on = np.array(1.0)
        share = when.means(on).round(12)  # so that the parts of a step add up to all of it
        divisor = np.where(share > 0, share, 1)
        mean = when.means(concentration) / divisor

        def pullback(
            weights: np.ndarray, series: np.ndarray, extra: np.ndarray
        ) -> dict[str, np.ndarray]:
            series = series * part.conversion / divisor
            of_share = when.pull_times(extra - series * mean, on, inward=True)
            return where.pullback(weights) | {
                "concentration": when.pull_values(series),
                "times": when.pull_times(series, concentration, inward=True) + of_share,
            }

        return Entries(where.cells, where.cover, mean * part.conversion, share, pullback)

    def _release_intervals(self, part: Part, numbers: Values) -> Intervals:
        if numbers["times"][0] < 0:
            raise ValueError(
                f"{part.label} starts at {self.site.clock.labels(numbers['times'][0])}, outside "
                f"the simulation, {self.site.span()}. Start the simulation earlier."
            )
        return self._intervals(part, numbers["times"])

    def _intervals(self, part: Part, times: np.ndarray) -> Intervals:
        if (intervals := self._known_intervals.get(part)) is None:
            movable = part.has_unknown("times", "start", "stop", "duration")
            intervals = Intervals(times, self.dt, self.steps, movable)
            if not movable:
                self._known_intervals[part] = intervals
        return intervals

    def _footprint(self, part: Part, numbers: Values, size: np.ndarray) -> Footprint:
        if (footprint := self._known_footprints.get(part)) is None:
            footprint = Footprint(
                self.grid, part, numbers, size, part.has_unknown("x", "y", "size")
            )
            if not footprint.movable:
                self._known_footprints[part] = footprint
        return footprint
