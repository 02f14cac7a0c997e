"""A MODFLOW 6 model with its bindings, and how one run of it goes."""

import copy
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from ....site.slots import Slot, Values
from ...base import SimulationError, digest
from ...mf6_process import find_mf6, run_mf6
from ..arrays import BoundArrays, Changes
from ..flow_cache import flow_solution
from ..fortran import Files, write_files
from ..prepared import Description, PreparedDeck
from ..programs import RunSettings
from ..screens import Saved
from ..sources import HELD, LOADING, SourceSchedule, bind_sources
from ..units import DeckUnits
from .accuracy import TRUSTED, Budget, ImsFile, size_of_sources
from .boundaries import BoundBoundaries
from .discretisation import read_grid, stated
from .flow_model import FlowModel, budget_table, budget_term
from .gain import GAIN, amplify
from .grid_arrays import ArrayWriter, GridArrays
from .models import Models
from .output_control import OutputControl
from .source_packages import SourcePackages
from .timing import Timing

_BUDGET_TABLE = "gwsource_budget.csv"
#: Concentrations below this are multiplied up before MODFLOW solves for them.
SMALL = 1e-2
_SHORT = {"meters": "m", "feet": "ft", "centimeters": "cm", "seconds": "s", "minutes": "min",
          "hours": "h", "days": "d", "years": "y"}  # fmt: skip


class Stage(NamedTuple):
    """A run whose files are written but for those of the sources; separate flow is solved."""

    folder: Path
    flow_folder: Path
    arrays: Values


def _units(models: Models, given: Description) -> DeckUnits:
    timing, start = Timing(models.transport.deck), given.start_date
    length = given.length_unit or stated(models, "length_units")
    time = given.time_unit or _SHORT.get(timing.unit, timing.unit)
    if start is None and time:  # MODFLOW takes any text here, so it may be no date
        start = pd.to_datetime(timing.start, format="ISO8601", errors="coerce")
        start = None if pd.isna(start) else start
    return DeckUnits(given.concentration_unit, _SHORT.get(length, length), time, start)


class PreparedModflow6(PreparedDeck):
    """Takes over `models`, which it changes."""

    def __init__(self, models: Models, given: Description) -> None:
        grid = self.grid = read_grid(models, given.origin, given.rotation)
        self.given, self.units = given, _units(models, given)
        self.end, self.has_k = Timing(models.transport.deck).end, models.flow is not None
        self._own_size = size_of_sources(models, grid)
        self.sources = bind_sources(given.sources, self.units, self.end)
        self._packages = SourcePackages(models, grid, self.sources, given.interpolate)
        self._other_size, self.separate = size_of_sources(models, grid), models.separate
        self.output = OutputControl(models.transport, grid, "concentration", False)
        self.output.steady &= "porosity" not in given.arrays
        self._own_size = max(self._own_size, self._highest_initial({}))
        self.solver, edges = ImsFile(models.transport.solver()), self.output.timing.edges
        self.flow = FlowModel(models.flow, grid, edges, self.separate) if models.flow else None
        files = GridArrays(models.flow, models.transport, grid)
        self.arrays = BoundArrays(files, grid.shape, given.arrays, self.units, given.k_factor)
        self._writer = ArrayWriter(files, self.arrays.base)
        self._boundaries = BoundBoundaries(models.flow, grid, given, self.units)
        self._links = models.transport.deck.links
        self._files = [deck.files() for deck in models.decks]
        self._extra_series = amplify(models, grid, self._packages.rewired, "strt" in given.arrays)
        self.can_amplify = self._extra_series is not None
        #: The transport files that differ when sources are multiplied by `GAIN`.
        self._amplified = dict(models.transport.deck.files().items() - self._files[-1].items())
        self._digests = [digest(files) for files in self._files]
        self._controls: Files = {}
        self._flow_controls: Files = {}
        self._observed: list[str] = []

    def slots(self) -> list[Slot]:
        return super().slots() + self._boundaries.slots()

    def changes(self) -> list[Changes]:
        return super().changes() + self._boundaries.changes()

    def settled(self) -> Description:
        return replace(super().settled(), boundaries=self._boundaries.settled(), recharge=None)

    def _plan_output(self, times: np.ndarray) -> None:
        screens, quantity = self.screens, self.points["quantity"]
        self._times, self._observed = times, sorted(set(self._flow_names()))
        if self.flow is None and (quantity != "concentration").any():
            raise ValueError(
                "points asks for heads or flows, but only the flow model's output was found. Give "
                "the flow simulation too: gw.Modflow6([flow_folder, transport_folder])."
            )
        if self.flow and self.flow.skips_steps and screens.is_head.any():
            raise ValueError(
                "points asks for heads, but the flow model saves only the first step of a "
                "transient period. Have it save all, and give transport the same time steps."
            )
        needs_head = screens.needs_head(self.flow.unconfined) if self.flow else screens.is_head
        self.save_at(screens.time[~screens.is_head], screens.time[needs_head])

    def _flow_names(self) -> pd.Series:
        return self.points["well"][self.points["quantity"] == "flow"].str.lower()

    def save_at(self, times: np.ndarray, head_times: np.ndarray) -> None:
        # And at a few steps throughout, to see how high concentrations get.
        self._controls = self.output.files(np.r_[times, np.linspace(0, self.end, 5)[1:]])
        if self.flow:
            self._flow_controls = self.flow.control_files(head_times, self._observed)

    def fingerprint(self) -> str:
        sources = [source.identity() for source in self.sources]
        arrays = [self.arrays.base, self._packages.arrays]
        parts = [self._digests, self.arrays.identity(), sources, arrays, self.screens.identity()]
        # What format 1 lacked, or got wrong, is there only if it is used.
        newer: list[object] = [changes.identity() for changes in self._boundaries.changes()]
        newer += [template.file for template in self._writer.varying]
        newer += ["first steps"] if self.flow and self.flow.skips_steps else []
        return digest(*parts, TRUSTED, *newer)

    def written(self, values: Values) -> str:
        """A digest of the model that these inputs give."""
        return digest(self._digests, self.arrays.evaluate(values), self._packages.arrays)

    def predict(self, values: Values, settings: RunSettings) -> np.ndarray:
        k, unconfined, heads = np.ones(self.grid.size), np.zeros(self.grid.size, bool), None
        with self.staged(values, settings) as stage:
            saved = self._solve_transport(stage, self.schedules(values), settings)
            if self.flow:
                k, unconfined = stage.arrays.get("k", self.flow.k), self.flow.unconfined
                if self.screens.needs_head(unconfined).any():
                    heads = self.flow.heads(stage.flow_folder)
            result = self.screens.sample(self.points, self.grid, saved, heads, k, unconfined)
            del saved, heads  # an open map would keep Windows from removing the folder
            if self.flow and self._observed:
                for name, rows in (names := self._flow_names()).groupby(names).groups.items():
                    where = stage.flow_folder, self._observed, str(name)
                    result[rows] = self.flow.flows(*where, self._times[rows])
        return result

    def _released(
        self, values: Values, schedules: list[SourceSchedule], settings: RunSettings
    ) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        other = copy.copy(self)
        other._controls = self.output.files(np.array([self.end]), _BUDGET_TABLE)

        def budget(schedules: list[SourceSchedule]) -> pd.DataFrame:
            with other.staged(values, settings) as stage:
                gain = other._solve_transport(stage, schedules, settings).gain
                return budget_table(stage.folder / _BUDGET_TABLE) / gain

        table, totals = budget(schedules), {}
        steps = np.r_[0, table.index]
        for index, (source, term) in enumerate(
            zip(self.sources, self._packages.terms, strict=True)
        ):
            rate = budget_term(table, term, "in")
            if source.kind == HELD:
                rate = rate - budget_term(table, term, "out")
            elif source.kind != LOADING and self._packages.shares_term[index]:
                without = list(schedules)
                without[index] = schedules[index]._replace(values=0 * schedules[index].values)
                rate = rate - budget_term(budget(without), term, "in")
            totals[index] = steps, np.r_[0, np.cumsum(rate * np.diff(steps))]
        return totals

    def _highest_initial(self, arrays: Values) -> float:
        return float(
            np.abs(arrays.get("strt", self.output.initial)[self.grid.active.ravel()]).max()
        )

    @contextmanager
    def staged(self, values: Values | None, settings: RunSettings) -> Iterator[Stage]:
        """Without `values`, arrays and boundaries have the model's own."""
        arrays, terms = self.arrays.evaluate(values), self.arrays.terms(values)
        files, changed = self._files[-1] | self._controls, self._flow_controls.copy()
        if flow := self.flow:
            changed |= self._writer.flow_files(arrays, terms) | self._boundaries.files(values)
            changed |= flow.solver_files(settings.strictness)
            changed |= flow.observing(self._files[0] | changed, self._observed)
        with tempfile.TemporaryDirectory(prefix="gwsource-", ignore_cleanup_errors=True) as name:
            folder = flow_folder = Path(name)
            if flow and self.separate:
                solution = flow_solution(digest(self._digests[0], changed, settings.flow_program))
                solution.ensure(lambda into: flow.solve(self._files[0] | changed, into, settings))
                flow_folder = solution.folder
                copy_flows(self._links, flow_folder, folder)
            else:
                files |= changed
            write_files(files, folder)
            yield Stage(folder, flow_folder, arrays)

    def run_transport(
        self,
        stage: Stage,
        schedules: list[SourceSchedule],
        settings: RunSettings,
        tolerance: float,
        shrinkage: float,
        gain: float,
    ) -> Saved:
        """One run of MODFLOW, with the solver that `ImsFile.files` gives."""
        arrays = {n: each * gain if n == "strt" else each for n, each in stage.arrays.items()}
        files = self._packages.files(schedules, gain) | self._writer.files(arrays, of_flow=False)
        if gain != 1:
            files |= self._amplified
            for series in self._extra_series or ():
                files |= series.files(schedules, self.end, gain)
        write_files(files | self.solver.files(tolerance, shrinkage, gain), stage.folder)
        run_mf6(stage.folder, find_mf6(settings.transport_program), settings.timeout)
        return self._concentrations(stage, gain)

    def _concentrations(self, stage: Stage, gain: float) -> Saved:
        saved = self.output.read(stage.folder)
        return saved._replace(initial=stage.arrays.get("strt", saved.initial), gain=gain)

    def _solve_transport(
        self, stage: Stage, schedules: list[SourceSchedule], settings: RunSettings
    ) -> Saved:
        volume, own_size, gain = self.grid.volume.sum(), self._own_size, 1.0
        initial = self._highest_initial(stage.arrays)
        size = max(self._packages.size(schedules), self._other_size, initial)
        for is_last in (False, True):
            tolerance = self.solver.tolerance_for(size, own_size)
            tolerance = max(tolerance * settings.strictness, min(tolerance, 1e-10 * size))
            if self.can_amplify and (tolerance < self.solver.outer or 0 < size < SMALL):
                gain = GAIN
            shrinkage = min(size / own_size, 1) if size and own_size else 1
            peak = self.run_transport(
                stage, schedules, settings, tolerance, shrinkage, gain
            ).highest()
            budget = Budget(stage.folder / self.output.listing, "mass", gain)
            # The guess at the size can be far too high, or miss a source. The mass that came
            # in keeps the new one sane where the plume has been flushed out.
            size = max(peak, 0.01 * budget.came / volume)
            may_stall = self.can_amplify and gain == 1 and size < SMALL / 100
            if is_last or size == 0 or (tolerance <= 4 * TRUSTED * size and not may_stall):
                break
            own_size = 0
        if self.flow and not self.separate:
            self.flow.check_water(stage.folder)
        budget.check(1e-10 * size * volume)
        for source, schedule, term in zip(
            self.sources, schedules, self._packages.terms, strict=True
        ):
            source.check_delivery(
                schedule, budget.inflows.get(term, 0), budget.outflows.get(term, 0)
            )
        return self._concentrations(stage, gain)


def copy_flows(links: dict[str, str], flow_folder: Path, folder: Path) -> None:
    """Not linked: MODFLOW opens them for writing, which Windows allows one run at a time."""
    for link, written in links.items():
        if not (flow_folder / written).exists():
            raise SimulationError(f"Transport reads {written}; flow did not write it.")
        shutil.copyfile(flow_folder / written, folder / link)
