"""Sources whose strength follows the user's dates, as MODFLOW time series."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from ....site.slots import Slot, Values
from ....site.unknown import Unknown
from ...base import SimulationError
from .deck import Block, Files, Package, joined, render
from .grid import Grid
from .inflow import Inflow
from .models import SERIES_PREFIX, Models, largest, list_rows
from .timing import Timing, start_period_at
from .units import Units


@dataclass(frozen=True, kw_only=True, eq=False)
class Source:
    """A release. It takes the place of the model's own source of the same kind in its cells.

    Give `rate` or `concentration`, and `cells` or a position; with neither, it is where the
    model's own source is.

    Args:
        times: The n + 1 edges of n intervals, as dates or model times. It is off outside them.
        rate: Mass per time (SRC) in each interval, summed over the cells.
        concentration: In each interval. Held in the cells (CNC), unless `package` is given.
        package: The name of a WEL, RCH, CHD, GHB or RIV package whose inflow has this
            concentration.
        unit: Such as ``"kg/d"``. Defaults to the model's own units.
        cells: Zero-based cell ids, as in FloPy, or a mask on the grid. A mask on one layer
            means the uppermost active cells or, with `package`, its cells in any layer.
        x: Map position.
        y: Map position.
        z: Elevation. Without it the position is read as a mask on one layer is.
        name: For results. Defaults to ``"source 1"``, ``"source 2"`` and so on.
    """

    times: Any
    rate: Any = None
    concentration: Any = None
    package: str | None = None
    unit: str | None = None
    cells: Any = None
    x: float | None = None
    y: float | None = None
    z: float | None = None
    name: str | None = None


class Schedule(NamedTuple):
    """A source in one run: n values, in the model's units, between n + 1 times."""

    times: np.ndarray
    values: np.ndarray

    def at(self, time: np.ndarray) -> np.ndarray:
        return np.r_[0, self.values, 0][np.searchsorted(self.times, time, "right")]

    def masses(self, steps: np.ndarray, rates: np.ndarray, is_held: bool) -> np.ndarray:
        """By interval, the mass from MODFLOW's `rates` in the time steps with edges `steps`."""
        released = np.r_[0, np.cumsum(rates * np.diff(steps))]
        if is_held:
            return np.diff(np.interp(np.r_[0, self.times[1:-1], steps[-1]], steps, released))
        # Within a step, inflow carries mass in proportion to its concentration.
        dose = np.r_[0, np.cumsum(np.abs(self.values) * np.diff(self.times))]
        return np.diff(np.interp(dose, np.interp(steps, self.times, dose), released))


@dataclass
class BoundSource:
    name: str
    #: ``src``, ``cnc`` or ``inflow``.
    kind: str
    times: Slot
    strength: Slot
    conversion: float
    cells: np.ndarray
    #: Its package in MODFLOW's budget, and whether other mass comes in through that.
    term: str = ""
    shares_term: bool = False
    series_file: str = ""
    #: The concentration that a unit of its strength brings about, roughly.
    potency: float = 1.0

    def schedule(self, values: Values) -> Schedule:
        times = self.times.fill(values)
        if (np.diff(times) < 0).any():
            raise ValueError(f"The times of {self.name} must rise, but they are {times}.")
        strength = np.broadcast_to(self.strength.fill(values), len(times) - 1)
        return Schedule(times, strength * self.conversion)


class BoundSources:
    """Rewires the models to read sources from time series, and writes those for each run."""

    def __init__(self, models: Models, grid: Grid, given: list[Source], units: Units) -> None:
        self.each = [_described(source, i, units) for i, source in enumerate(given, start=1)]
        if len({source.name for source in self.each}) < len(given):
            raise ValueError("Two sources have the same name. Give each its own.")
        timing = Timing(models.transport.deck)
        self.end = timing.end
        self.slots = [slot for each in self.each for slot in (each.strength, each.times)]
        for bound in self.each:
            _refuse_idle_times(bound, timing)
            if bound.kind == "cnc":
                start_period_at(models, bound.times.known[0])
                start_period_at(models, bound.times.known[-1])

        own = {kind: list(models.transport.packages(kind).values()) for kind in ("src", "cnc")}
        inflows: dict[str, Inflow] = {}
        for index, (source, bound) in enumerate(zip(given, self.each, strict=True)):
            cells, by_column = _chosen_cells(source, bound.name, grid)
            if source.package is None:
                if cells is not None and by_column:
                    cells = grid.active[:, cells].argmax(axis=0) * grid.columns + cells
                _add_package(models, grid, bound, cells, own[bound.kind], index)
            else:
                name = bound.term = source.package.lower()
                if name not in inflows:
                    inflows[name] = Inflow(models, grid, name)
                bound.cells = inflows[name].claim(index, bound.name, cells, by_column)
                if not inflows[name].is_array:
                    bound.series_file = models.transport.deck.unused(f"source{index}.ts")
        self._other_inflow = 0.0
        for name, inflow in inflows.items():
            inflow.rewire({index: self.each[index].series_file for index in inflow.claims})
            other = inflow.size()
            self._other_inflow = max(self._other_inflow, other)
            for index in inflow.claims:
                self.each[index].term = f"ssm_{name}"
                self.each[index].shares_term = other > 0 or len(inflow.claims) > 1
        self.rewired = list(inflows)
        self.arrays = [inflow.array_series() for inflow in inflows.values() if inflow.is_array]
        self._refuse_held_cells(grid, own["cnc"])

    def _refuse_held_cells(self, grid: Grid, held: list[Package]) -> None:
        always: set[int] = set()
        for package in held:
            periods = {
                period: {grid.cell_in(row) for row in list_rows(package, block, len(grid.shape))}
                for period, block in package.periods().items()
            }
            always |= set.intersection(*periods.values()) if 0 in periods else set()
        for source in self.each:
            if source.kind != "cnc" and always.issuperset(source.cells.tolist()):
                raise ValueError(
                    f"Binding {source.name} changes nothing: the model holds its cells at a fixed "
                    "concentration (CNC). Give the source concentration= and no package."
                )

    def schedules(self, values: Values) -> list[Schedule]:
        return [source.schedule(values) for source in self.each]

    def files(self, schedules: list[Schedule], gain: float) -> Files:
        files = {}
        for index, (source, schedule) in enumerate(zip(self.each, schedules, strict=True)):
            if source.kind == "cnc":  # it is switched by period, and must not dip towards 0
                schedule = Schedule(np.r_[-np.inf, schedule.times[1:-1], np.inf], schedule.values)
            if source.series_file:
                times = np.unique(np.clip(np.r_[0, schedule.times, np.inf], 0, 2 * self.end))
                rows = [
                    f"{t} {value * gain}"
                    for t, value in zip(times, schedule.at(times), strict=True)
                ]
                attributes = [f"NAMES {SERIES_PREFIX}{index}", "METHODS STEPWISE"]
                files[source.series_file] = render(
                    [Block("attributes", attributes), Block("timeseries", rows)]
                )
        for series in self.arrays:
            files |= series.files(schedules, self.end, gain)
        return files

    def check_delivery(self, schedules: list[Schedule], moved: dict[str, float]) -> None:
        """Refuse a run in which a source had no effect; `moved` is the mass by package."""
        for source, (times, values) in zip(self.each, schedules, strict=True):
            planned = np.abs(values) @ np.diff(np.clip(times, 0, self.end))
            got = moved.get(source.term, 0)
            if source.kind == "src" and got < 0.99 * planned and values.min() >= 0:
                raise SimulationError(
                    f"Only {got / planned:.0%} of the mass of {source.name} reached the aquifer: "
                    "its cells are dry or held at a fixed concentration. Choose deeper cells."
                )
            if planned and not got and source.kind == "inflow":
                raise SimulationError(
                    f"Binding {source.name} changes nothing: no water came in through its cells "
                    "while it was on. Check its cells and times."
                )

    def size(self, schedules: list[Schedule]) -> float:
        """The highest concentration that these sources bring about, roughly."""
        pairs = zip(self.each, schedules, strict=True)
        sizes = [source.potency * np.abs(schedule.values).max() for source, schedule in pairs]
        return max([*sizes, self._other_inflow])


def potency_of_loading(models: Models, grid: Grid) -> np.ndarray:
    """By cell, the concentration that a unit rate adds in one average time step."""
    timing = Timing(models.transport.deck)
    pores = grid.volume * models.transport.required("mst").array("porosity", grid.size)
    return np.divide(timing.end / len(timing.ends), pores, np.zeros(grid.size), where=pores > 0)


def _described(source: Source, number: int, units: Units) -> BoundSource:
    if not isinstance(source, Source):
        raise TypeError(f"sources must hold gw.Modflow6.Source objects, not {source!r}.")
    name = source.name or f"source {number}"
    is_rate = source.rate is not None
    if is_rate == (source.concentration is not None) or (is_rate and source.package):
        raise TypeError(f"Give {name} a rate, a concentration, or a concentration and a package.")
    if isinstance(source.times, Unknown | str) or np.size(source.times) < 2:
        raise ValueError(f"The times of {name} must be a list of at least its start and its stop.")
    count = len(source.times) - 1
    unit, conversion = units.rate(source.unit) if is_rate else units.content(source.unit)
    return BoundSource(
        name,
        "src" if is_rate else "inflow" if source.package else "cnc",
        Slot(
            f"The times of {name}",
            list(source.times),
            ((count + 1,),),
            units.clock.unit,
            clock=units.clock,
        ),
        Slot(
            f"The {'rate' if is_rate else 'concentration'} of {name}",
            source.rate if is_rate else source.concentration,
            ((count,), ()) if count > 1 else ((), (1,)),
            unit,
            rate_of=name,
        ),
        conversion,
        np.empty(0, int),
    )


def _refuse_idle_times(source: BoundSource, timing: Timing) -> None:
    times = source.times.known.copy()
    times[[index for _, index in source.times.unknowns]] = np.nan
    if source.kind == "cnc":
        if np.isnan(times[[0, -1]]).any():
            raise ValueError(
                f"MODFLOW switches a fixed concentration by stress period, so the first and last "
                f"time of {source.name} cannot be unknown. Give it a rate, or fixed times."
            )
        for end in (0, -1):
            times[end] = np.r_[0, timing.ends][timing.nearest_step(times[end])]
    idle = (times[1:] <= times[:-1]) | (times[1:] <= 0) | (times[:-1] >= timing.end)
    if idle.any():
        raise ValueError(
            f"Interval {idle.argmax() + 1} of {source.name} changes nothing: it is empty"
            f"{', under one time step,' * (source.kind == 'cnc')} or outside the simulation (0 to "
            f"{timing.end:g}). Its times are {source.times.known}; correct them."
        )


def _chosen_cells(source: Source, name: str, grid: Grid) -> tuple[np.ndarray | None, bool]:
    """The cells that the user chose, if any, and whether they are columns with no layer."""
    if source.x is not None or source.y is not None:
        if source.cells is not None or source.x is None or source.y is None:
            raise TypeError(f"Give {name} both x and y, or cells.")
        cells = grid.column_at(np.array([source.x], float), np.array([source.y], float))
        if cells[0] < 0:
            raise ValueError(f"The position of {name} is outside the grid, {grid.extent()}.")
        if not (by_column := source.z is None):
            layer = grid.layer_at(cells, np.array([source.z], float))
            if layer[0] < 0:
                raise ValueError(f"No active cell holds {name} at the elevation {source.z}.")
            cells = layer * grid.columns + cells
    elif source.cells is None:
        return None, False
    elif (given := np.asarray(source.cells)).dtype == bool:
        by_column = given.shape == grid.shape[1:]
        cells = np.flatnonzero(given if by_column else grid.spread(given, f"The mask of {name}"))
    else:
        try:
            cells = np.unique(np.ravel_multi_index(tuple(np.atleast_2d(given).T), grid.shape))
        except (TypeError, ValueError):
            raise ValueError(
                f"The cells of {name} must be zero-based ids within the grid's shape, "
                f"{grid.shape}, or a mask of booleans. They are {source.cells}."
            ) from None
        by_column = False
    active = (grid.active.any(axis=0) if by_column else grid.active.ravel())[cells]
    is_mask = np.asarray(source.cells).dtype == bool
    if not active.any() or not (is_mask or active.all()):
        raise ValueError(f"Binding {name} changes nothing in inactive cells. Choose active ones.")
    return cells[active], by_column


def _add_package(
    models: Models,
    grid: Grid,
    source: BoundSource,
    cells: np.ndarray | None,
    own: list[Package],
    index: int,
) -> None:
    """Move the source's cells out of the model's `own` SRC or CNC packages, into a new one."""
    wanted = None if cells is None else set(cells.tolist())
    strengths: dict[int, float] = {}
    tables = [
        (package, block, list_rows(package, block, len(grid.shape)))
        for package in own
        for block in package.periods().values()
    ]
    for package, _, rows in tables:
        for row in rows:
            cell = grid.cell_in(row)
            size = largest(package, row[len(grid.shape)])
            strengths[cell] = max(strengths.get(cell, 0), size)
    if wanted is None:
        wanted = {cell for cell, size in strengths.items() if size}
        if not wanted:
            raise ValueError(
                f"The model has no {source.kind.upper()} source for {source.name} to take over. "
                "Give it cells=, or x= and y=; for a well or recharge, give package=."
            )
    for _, block, rows in tables:
        kept = [row for row in rows if grid.cell_in(row) not in wanted]
        if len(kept) < len(rows):
            block.lines = list(map(joined, kept))

    source.cells = np.array(sorted(wanted))
    source.term = f"{SERIES_PREFIX}{index}"
    source.series_file = models.transport.deck.unused(f"source{index}.ts")
    options = [f"TS6 FILEIN {source.series_file}"]
    rows_ = [f"{' '.join(str(i + 1) for i in grid.indices(c))} {source.term}" for c in source.cells]
    if source.kind == "src":
        shares = np.array([strengths.get(cell, 0) for cell in source.cells.tolist()])
        shares = shares / shares.sum() if shares.all() else np.full(len(shares), 1 / len(shares))
        source.potency = (shares * potency_of_loading(models, grid)[source.cells]).max()
        options += ["AUXILIARY share", "AUXMULTNAME share"]
        rows_ = [f"{row} {share}" for row, share in zip(rows_, shares, strict=True)]
        periods = [Block("period", rows_, "1")]
    else:
        timing = Timing(models.transport.deck)
        on, off = (np.abs(timing.edges - time).argmin() for time in source.times.known[[0, -1]])
        periods = [Block("period", rows_, str(on + 1))]
        periods += [Block("period", [], str(off + 1))] * int(off < len(timing.steps))
    dimensions = Block("dimensions", [f"MAXBOUND {len(rows_)}"])
    models.transport.add(
        source.kind, source.term, [Block("options", options), dimensions, *periods]
    )
