"""A model made ready for many runs: all that does not change is worked out once."""

import copy
import os
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ....site.slots import Values, inputs_of
from ...base import Release, SimulationError, digest
from ...mf6_process import run_mf6
from .accuracy import TRUSTED, Budget, Solver, size_of_sources
from .arrays import BoundArrays
from .deck import Files, write_files
from .flow_cache import flow_solution
from .gain import GAIN, amplify
from .grid import Grid
from .models import Model, Models
from .sampling import Output, Probes, highest, locate, values_at
from .sources import BoundSources, Schedule, Source
from .timing import Timing, steady_periods
from .units import Units

_BUDGET_TABLE = "gwsource_budget.csv"
#: Concentrations below this are multiplied up before MODFLOW solves for them.
_SMALL = 1e-2


@dataclass(frozen=True)
class Description:
    """What the user told `Modflow6` about the model, and what to change in it."""

    concentration_unit: str
    length_unit: str | None
    time_unit: str | None
    start_date: Any
    origin: tuple[float, float] | None
    rotation: float | None
    arrays: Mapping[str, Any]
    sources: list[Source]


class Engine(NamedTuple):
    executable: str
    timeout: float | None
    #: Multiplies the solver tolerances.
    strictness: float


class _Flow:
    """What sampling needs to know of the flow model."""

    def __init__(self, model: Model, grid: Grid, transport: Timing, separate: bool) -> None:
        self.output = Output(model, "head", feeds_transport=separate)
        self.solver = Solver(model.solver())
        timing, properties = self.output.timing, model.required("npf")
        self.k = properties.array("k", grid.size)
        kinds = np.zeros(grid.size)
        if "icelltype" in properties.arrays():
            kinds = properties.array("icelltype", grid.size, stored_as="<i4")
        self.unconfined = kinds != 0 if properties.setting("thickstrt") is None else kinds > 0
        self.initial = model.required("ic").array("strt", grid.size)
        self.steady = steady_periods(model, len(timing.steps))
        # MODFLOW pairs separate simulations by period, whatever their lengths.
        shared = min(len(timing.steps), len(transport.steps))
        self._edges = np.r_[transport.edges[:shared], transport.end], timing.edges[: shared + 1]
        self.height = float(np.abs(np.r_[grid.top[grid.active], grid.bottom[grid.active]]).max())

    def own_time(self, times: np.ndarray) -> np.ndarray:
        return np.interp(times, *self._edges)

    def solver_files(self, strictness: float) -> Files:
        reachable = min(self.solver.outer, 1e-10 * self.height)
        return self.solver.files(max(self.solver.outer * strictness, reachable))


class Job:
    """Takes over `models`, and keeps only bytes and arrays, so it is safe to share and pickle."""

    points: pd.DataFrame
    probes: Probes

    def __init__(self, models: Models, given: Description) -> None:
        grid = self.grid = Grid(models, given.origin, given.rotation)
        units = self.units = Units(
            Timing(models.transport.deck),
            given.concentration_unit,
            given.length_unit or grid.length_unit,
            given.time_unit,
            given.start_date,
        )
        self.initial = models.transport.required("ic").array("strt", grid.size)
        self._own_size = max(size_of_sources(models, grid), self._highest_initial({}))
        self.sources = BoundSources(models, grid, given.sources, units)
        self._other_size = size_of_sources(models, grid)
        self.separate = models.separate
        # A porosity of 0 is how MODFLOW is asked for steady transport.
        porosity = models.transport.required("mst").array("porosity", grid.size)
        self._is_steady = not porosity.any() and "porosity" not in given.arrays
        self.output = Output(models.transport, "concentration")
        self.solver = Solver(models.transport.solver())
        self.flow = models.flow and _Flow(models.flow, grid, self.output.timing, self.separate)
        names = {"length": units.length, "time": units.clock.unit}
        names["concentration"] = units.concentration
        self.arrays = BoundArrays(models, grid, given.arrays, names)
        self.inputs = inputs_of(self.arrays.slots + self.sources.slots)
        self._links = models.transport.deck.links
        self._files = [deck.files() for deck in models.decks]
        self._extra_series = amplify(models, grid, self.sources.rewired, "strt" in given.arrays)
        #: The transport files that differ when sources are multiplied by `GAIN`.
        self._amplified = dict(models.transport.deck.files().items() - self._files[-1].items())
        self._digests = [digest(files) for files in self._files]

    def at(self, points: pd.DataFrame, needs_height: bool) -> Self:
        job = copy.copy(self)
        times, end = self.units.clock.elapsed(points["time"].to_numpy()), self.output.timing.end
        job.points, job.probes = points, locate(points, times, self.grid, end, needs_height)
        job._plan_output()
        return job

    def _plan_output(self) -> None:
        probes = self.probes
        # A few steps throughout, to see how high concentrations get.
        spread = np.linspace(0, self.output.timing.end, 5)[1:]
        self._controls = self.output.files(np.r_[probes.time[~probes.is_head], spread])
        self._flow_controls: Files = {}
        self._needs_head = probes.is_head
        if self.flow:
            self._needs_head = probes.is_head | self.flow.unconfined[probes.cell]
            times = self.flow.own_time(probes.time[self._needs_head])
            self._flow_controls = self.flow.output.files(times)
        elif probes.is_head.any():
            raise ValueError(
                "points asks for heads, but only the flow model's output was found. Give the "
                "flow simulation too: gw.Modflow6([flow_folder, transport_folder])."
            )

    def fingerprint(self) -> str:
        changes = [
            (name, each.slot.known, each.slot.unknowns, each.multiplies, each.cells, each.zone)
            for name, changes in self.arrays.changes.items()
            for each in changes
        ]
        sources = [
            [(slot.known, slot.unknowns) for slot in (each.times, each.strength)]
            + [each.conversion, each.cells]
            for each in self.sources.each
        ]
        arrays = [self.arrays.base, self.sources.arrays]
        return digest(self._digests, changes, sources, arrays, tuple(self.probes), TRUSTED)

    def written(self, values: Values) -> str:
        """A digest of the model that these inputs give."""
        return digest(self._digests, self.arrays.evaluate(values), self.sources.arrays)

    def predict(self, values: Values, engine: Engine) -> np.ndarray:
        arrays, probes = self.arrays.evaluate(values), self.probes
        with self._solved(arrays, self.sources.schedules(values), engine) as solved:
            folder, flow_folder, gain = solved
            saved = self.output.read(folder, self.grid)
            initial = arrays.get("strt", self.initial) * gain
            result, k = np.empty(len(probes.cell)), np.ones(len(probes.cell))
            water = np.full(len(probes.cell), np.inf)
            if self.flow:
                k = arrays.get("k", self.flow.k)[probes.cell]
            if self.flow and (rows := self._needs_head).any():
                result[rows] = values_at(
                    self.flow.output.read(flow_folder, self.grid),
                    self.flow.initial,
                    probes.cell[rows],
                    self.flow.own_time(probes.time[rows]),
                    self.flow.steady,
                )
                water = np.where(self.flow.unconfined[probes.cell], result, np.inf)
            rows = ~probes.is_head
            steady = np.full(len(self.output.timing.steps), self._is_steady)
            cells, times = probes.cell[rows], probes.time[rows]
            result[rows] = values_at(saved, initial, cells, times, steady) / gain
            del saved  # an open map would keep Windows from removing the folder
        return probes.average(result, k, water, self.points)

    def releases(self, values: Values, engine: Engine) -> dict[str, Release]:
        arrays, schedules = self.arrays.evaluate(values), self.sources.schedules(values)
        releases, budget = {}, None
        for index, (source, schedule) in enumerate(zip(self.sources.each, schedules, strict=True)):
            times = np.clip(schedule.times, 0, self.sources.end)
            if source.kind == "src":
                masses = schedule.values * np.diff(times)
            else:
                budget = self._budget(arrays, schedules, engine) if budget is None else budget
                rate = _term(budget, source.term, "in")
                if source.kind == "cnc":
                    rate = rate - _term(budget, source.term, "out")
                elif source.shares_term:
                    without = list(schedules)
                    without[index] = Schedule(schedule.times, 0 * schedule.values)
                    rate = rate - _term(self._budget(arrays, without, engine), source.term, "in")
                masses = schedule.masses(np.r_[0, budget.index], rate, source.kind == "cnc")
            x, y = self.grid.centre(source.cells)
            releases[source.name] = Release(times, masses * self.units.mass_per_volume, x, y)
        return releases

    def _budget(self, arrays: Values, schedules: list[Schedule], engine: Engine) -> pd.DataFrame:
        job = copy.copy(self)
        job._controls = self.output.files(np.array([self.sources.end]), _BUDGET_TABLE)
        with job._solved(arrays, schedules, engine) as (folder, _, gain):
            return pd.read_csv(folder / _BUDGET_TABLE, index_col=0).rename(columns=str.lower) / gain

    def _highest_initial(self, arrays: Values) -> float:
        return float(np.abs(arrays.get("strt", self.initial)[self.grid.active.ravel()]).max())

    @contextmanager
    def _solved(
        self, arrays: Values, schedules: list[Schedule], engine: Engine
    ) -> Iterator[tuple[Path, Path, float]]:
        """Run MODFLOW; gives the folders of transport and flow output, and the sources' gain."""
        files = self._files[-1] | self._controls
        flow_files = self._flow_controls | self.arrays.files(arrays, of_flow=True)
        flow_files |= self.flow.solver_files(engine.strictness) if self.flow else {}

        def solve_flow(folder: Path) -> None:
            write_files(self._files[0] | flow_files, folder)
            run_mf6(folder, engine.executable, engine.timeout)
            self._check_water(folder)

        with tempfile.TemporaryDirectory(prefix="gwsource-", ignore_cleanup_errors=True) as name:
            folder = flow_folder = Path(name)
            if self.separate:
                solution = flow_solution(digest(self._digests[0], flow_files, engine.executable))
                solution.ensure(solve_flow)
                flow_folder = solution.folder
                for link, written in self._links.items():
                    if not (flow_folder / written).exists():
                        raise SimulationError(f"Transport reads {written}; flow did not write it.")
                    os.link(flow_folder / written, folder / link)
            else:
                files |= flow_files
            write_files(files, folder)
            yield folder, flow_folder, self._solve_transport(folder, arrays, schedules, engine)

    def _transport_files(self, arrays: Values, schedules: list[Schedule], gain: float) -> Files:
        arrays = {name: each * gain if name == "strt" else each for name, each in arrays.items()}
        files = self.sources.files(schedules, gain) | self.arrays.files(arrays, of_flow=False)
        if gain != 1:
            files |= self._amplified
            for series in self._extra_series or ():
                files |= series.files(schedules, self.sources.end, gain)
        return files

    def _solve_transport(
        self, folder: Path, arrays: Values, schedules: list[Schedule], engine: Engine
    ) -> float:
        volume, own_size = self.grid.volume.sum(), self._own_size
        size = max(self.sources.size(schedules), self._other_size, self._highest_initial(arrays))
        can_amplify, gain = self._extra_series is not None, 1.0
        for is_last in (False, True):
            tolerance = self.solver.tolerance_for(size, own_size)
            tolerance = max(tolerance * engine.strictness, min(tolerance, 1e-10 * size))
            if can_amplify and (tolerance < self.solver.outer or 0 < size < _SMALL):
                gain = GAIN
            shrinkage = min(size / own_size, 1) if size and own_size else 1
            files = self._transport_files(arrays, schedules, gain)
            write_files(files | self.solver.files(tolerance, shrinkage, gain), folder)
            run_mf6(folder, engine.executable, engine.timeout)
            budget = Budget(folder / self.output.listing, "mass", gain)
            # The guess at the size can be far too high, or miss a source. The mass that came
            # in keeps the new one sane where the plume has been flushed out.
            peak = highest(self.output.read(folder, self.grid)) / gain
            size = max(peak, 0.01 * budget.came / volume)
            may_stall = can_amplify and gain == 1 and size < _SMALL / 100
            if is_last or size == 0 or (tolerance <= 4 * TRUSTED * size and not may_stall):
                break
            own_size = 0
        if not self.separate:
            self._check_water(folder)
        budget.check(1e-10 * size * volume)
        self.sources.check_delivery(schedules, budget.inflows)
        return gain

    def _check_water(self, folder: Path) -> None:
        if self.flow:
            Budget(folder / self.flow.output.listing, "water").check(1e-9 * self.grid.volume.sum())


def _term(budget: pd.DataFrame, package: str, way: str) -> np.ndarray:
    return budget.filter(like=f"({package})_{way}").to_numpy(float).sum(axis=1)
