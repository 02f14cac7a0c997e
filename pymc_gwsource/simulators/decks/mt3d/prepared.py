"""An MT3D model with its bindings, and how one run of it goes."""

import re
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....site.mesh import RectangularMesh
from ....site.slots import Values
from ....site.units import factor
from ...base import SimulationError, digest
from ..arrays import OF_FLOW, BoundArrays, Stated
from ..flow_cache import flow_solution
from ..fortran import Files, number, write_files
from ..layers import Layers
from ..prepared import Description, PreparedDeck
from ..programs import RunSettings, check_balance, find_program, run_program
from ..screens import Saved
from ..sources import HELD, LOADING, BoundSource, SourceSchedule, bind_sources
from ..units import DeckUnits
from .binary import renumbered
from .flow_sources import ADVICE, SavedFlow, last_words, mapped_arrays
from .name_file import LISTING, NAME_FILE
from .sink_source import SinkSource, type_of
from .transport_model import Period, TransportModel

_LABELS = {"sec": "s", "hr": "h", "mete": "m", "metr": "m", "minu": "min", "seco": "s"}
_BUDGET_ROW = re.compile(r"(?m)^ +(\S[^:\n]*): +(\S+) +(?:[a-z]\S* +)?([-\dn]\S*)")
#: Particle methods do not conserve mass, so only a gross error marks a failed run.
_PARTICLE_IMBALANCE = 0.15


class Mt3dArrays:
    """The `ArrayFiles` of a transport model and its flows."""

    names: Sequence[str] = (
        *("k", "k33", "ss", "sy", "porosity", "strt", "alh", "trpt", "trpv", "diffc"),
        *("bulk_density", "distcoef", "sp2", "decay", "decay_sorbed"),
    )

    def __init__(self, model: TransportModel, flow: SavedFlow) -> None:
        self.model, self.flow, self.followers = model, flow, flow.followers

    def read(self, name: str) -> Stated:
        if name in OF_FLOW:
            return self.flow.read(name)
        for package in self.model.packages.values():
            if package.named(name):
                return package.stated(name, self.flow.active)
        raise ValueError(
            f"Binding {name} changes nothing: the model does not use it. Switch it on in the DSP "
            "or RCT package."
        )

    def refuse_unused(self, name: str) -> None:
        self.read(name)


class Mt3dResults(NamedTuple):
    concentrations: Saved
    #: As printed at each of its times.
    budgets: list[str]
    heads: Saved | None


def _unit(name: str, given: str | None, of_flow: str, label: str, like: str) -> str:
    """MT3D's unit is only a label, so it must not contradict the flow model's."""
    known = ""
    with suppress(ValueError):
        factor(label := _LABELS.get(label, label), like)
        known = label
    if not given and known and of_flow and not np.isclose(factor(known, of_flow), 1):
        raise ValueError(
            f"The flow model is in {of_flow!r}, but MT3D's in {known!r}. Give {name}=."
        )
    return given or of_flow or known


class PreparedMt3d(PreparedDeck):
    """Takes over `flow`, which it changes.

    Args:
        program: The usual name of the transport program.
    """

    def __init__(
        self, model: TransportModel, flow: SavedFlow, given: Description, program: str
    ) -> None:
        self.model, self.flow, self.given, self.program = model, flow, given, program
        used = flow.active.any(axis=0).reshape(model.shape[1:])
        origin, rotation = given.origin or (0.0, 0.0), given.rotation or 0.0
        mesh = RectangularMesh(model.widths, model.heights, origin, rotation, used)
        grid = self.grid = Layers(mesh, flow.top, flow.bottom, flow.active)
        flow.attach(grid)
        self.end, self.has_k = float(model.edges[-1]), not flow.why_fixed
        self._k = flow.read("k").values if self.has_k else np.ones(grid.size)
        length = _unit("length_unit", given.length_unit, flow.length_unit, model.length_label, "m")
        time = _unit("time_unit", given.time_unit, flow.time_unit, model.time_label, "d")
        self.units = DeckUnits(given.concentration_unit, length, time, given.start_date)
        files = Mt3dArrays(model, flow)
        self.arrays = BoundArrays(files, grid.shape, given.arrays, self.units, given.k_factor)
        flow.rewire([name for name in self.arrays.base if name in OF_FLOW])
        self.sources, self._ssm = bind_sources(given.sources, self.units, self.end), None
        if self.sources:
            self._ssm = self.sink_source()
            self._ssm.bind(self.sources, given.interpolate)
            model.split(np.concatenate([source.edges(None) for source in self.sources]))
        self._digests = [digest(flow.untouched), digest(model.model.files)]
        self._saved_times, self._needs_heads = model.saved_times, False

    def sink_source(self) -> SinkSource:
        return SinkSource(self.model, self.grid, self.flow.linked, self.program == "mt3dusgs")

    def _plan_output(self, times: np.ndarray) -> None:
        quantity = self.points["quantity"]
        if (quantity == "flow").any():
            raise ValueError(
                "points asks for flows, which gw.Mt3d does not give. Remove those rows."
            )
        if self.flow.program is None and self.screens.is_head.any():
            raise ValueError(
                "points asks for heads, but there are only saved flows. Give the flow model."
            )
        self._saved_times = self.model.times_to_save(times[quantity == "concentration"])
        self._needs_heads = bool(self.screens.needs_head(self.flow.unconfined).any())

    def fingerprint(self) -> str:
        sources = [(source.identity(), source.shares, type_of(source)) for source in self.sources]
        place = self.grid.mesh.centres() if any(source.moves for source in self.sources) else ()
        bindings = self.arrays.identity(), sources, place, [s.given.replaces for s in self.sources]
        return digest(self._digests, self.model.species, bindings, tuple(self.screens))

    def predict(self, values: Values, settings: RunSettings) -> np.ndarray:
        schedules, arrays = self.schedules(values), self.arrays.evaluate(values)
        with self.solved(arrays, values, schedules, settings) as outcome:
            self._check(outcome, schedules)
            k, unconfined = arrays.get("k", self._k), self.flow.unconfined
            result = self.screens.sample(
                self.points, self.grid, outcome.concentrations, outcome.heads, k, unconfined
            )
            del outcome  # an open map would keep Windows from removing the folder
        return result

    def _check(self, outcome: Mt3dResults, schedules: list[SourceSchedule]) -> None:
        budget = _terms(outcome.budgets[-1])
        limit = _PARTICLE_IMBALANCE if self.model.has_particles else 0.01
        negligible = 1e-8 * outcome.concentrations.highest() * self.grid.volume.sum()
        came, went = budget.get("[total]", (np.nan, np.nan))
        check_balance("MT3D", "mass", came, went, negligible, limit)
        pairs = list(zip(self.sources, schedules, strict=True))
        loaded = sum(
            schedule.dose(self.end) for source, schedule in pairs if source.kind == LOADING
        )
        for source, schedule in pairs:
            came, went = budget.get(type_of(source)[1], (0, 0))
            share = schedule.dose(self.end) / loaded if source.kind == LOADING and loaded else 1
            source.check_delivery(schedule, came * share, went)

    def _released(
        self, values: Values, schedules: list[SourceSchedule], settings: RunSettings
    ) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        def budgets(schedules: list[SourceSchedule]) -> tuple[np.ndarray, list[str]]:
            with self.solved(self.arrays.evaluate(values), values, schedules, settings) as outcome:
                self._check(outcome, schedules)
                return np.r_[0, outcome.concentrations.times], outcome.budgets

        def total(budgets: list[str], source: BoundSource) -> np.ndarray:
            rows = [_terms(budget).get(type_of(source)[1], (0, 0)) for budget in budgets]
            came, went = np.array([(0, 0), *rows]).T
            return came - went if source.kind == HELD else came

        (times, together), totals = budgets(schedules), {}
        for index, source in enumerate(self.sources):
            if source.kind != LOADING and self._ssm:
                released = total(together, source)
                if self._ssm.shares_term(source):
                    without = list(schedules)
                    without[index] = schedules[index]._replace(values=0 * schedules[index].values)
                    released = released - total(budgets(without)[1], source)
                totals[index] = times, released
        return totals

    def transport_files(
        self, arrays: Mapping[str, np.ndarray], schedules: list[SourceSchedule], strictness: float
    ) -> tuple[Files, list[Period]]:
        model, files = self.model, self.model.model.files
        periods = model.split(np.concatenate([[], *(schedule.times for schedule in schedules)]))
        if self._ssm:
            arrays = {
                **arrays,
                **self._ssm.arrays(arrays.get("strt", model.initial[model.species])),
            }
            files = files | self._ssm.files(periods, schedules)
        return files | model.files(arrays, periods, self._saved_times, strictness), periods

    @contextmanager
    def solved(
        self,
        arrays: Mapping[str, np.ndarray],
        values: Values | None,
        schedules: list[SourceSchedule],
        settings: RunSettings,
    ) -> Iterator[Mt3dResults]:
        flow, of_flow = self.flow, {name: arrays[name] for name in arrays if name in OF_FLOW}
        changed = flow.files(of_flow, self.arrays.terms(values), settings.strictness)

        def solve_flow(folder: Path) -> None:
            flow.run(flow.untouched | changed, folder, settings)
            flow.check_water(folder)

        solution = flow_solution(digest(self._digests[0], changed, settings.flow_program))
        solution.ensure(solve_flow)
        files, periods = self.transport_files(arrays, schedules, settings.strictness)
        with tempfile.TemporaryDirectory(prefix="gwsource-", ignore_cleanup_errors=True) as name:
            saved = self.run(files, periods, solution.folder, Path(name), settings)
            saved = saved._replace(initial=arrays.get("strt", saved.initial))
            budgets = self._budgets(Path(name), settings.strictness)
            yield Mt3dResults(
                saved, budgets, flow.heads(solution.folder) if self._needs_heads else None
            )

    def run(
        self, files: Files, periods: list[Period], flows: Path, folder: Path, settings: RunSettings
    ) -> Saved:
        """One run of MT3D in `folder`, on the results in `flows`."""
        steps = {
            (index, step): (period.own + 1, int(own) + 1)
            for index, period in enumerate(periods, start=1)
            for step, own in enumerate(period.steps, start=1)
        }
        for name, written in self.flow.links.items():
            content = (flows / written).read_bytes()
            if periods is not self.model.periods and not content.startswith(b"GRID"):
                content = renumbered(content, self.grid.shape, steps)
            (folder / name).write_bytes(content)
        write_files(files, folder)
        program = find_program(
            settings.transport_program or self.program, ADVICE.format("executable")
        )
        status, printed = run_program("MT3D", [program, NAME_FILE], folder, settings.timeout)
        if status or "program completed" not in printed.lower():  # its status is often 0 anyway
            fault = "did not converge" if "failed to converge" in printed.lower() else "failed"
            raise SimulationError(f"MT3D {fault}. It said: {last_words(printed, folder)}")
        return read_concentrations(
            folder / f"MT3D{self.model.species + 1:03}.UCN", self.model, self.grid
        )

    def _budgets(self, folder: Path, strictness: float) -> list[str]:
        listing = (folder / LISTING).read_text("latin-1").lower()
        # MT3D goes on in silence if the last transport step of a flow step does not converge.
        outer, inner, *_ = self.model.iterations
        if strictness == 1 and f" {outer * inner:.0f} total iterations" in listing:
            raise SimulationError(
                f"MT3D did not converge: a step used all {outer * inner:.0f} iterations of its GCG "
                "solver. Allow it more."
            )
        return listing.split("mass budgets at end")[1:][self.model.species :: self.model.count]


def _terms(budget: str) -> dict[str, tuple[float, float]]:
    """By term of a printed budget: all the mass that came, and that went."""
    rows = _BUDGET_ROW.findall(budget.partition("net (in - out)")[0])
    sizes = np.abs(np.array([list(map(number, row[1:])) for row in rows], float))
    return {row[0]: (came, went) for row, (came, went) in zip(rows, sizes.tolist(), strict=True)}


def read_concentrations(file: Path, model: TransportModel, grid: Layers) -> Saved:
    arrays = mapped_arrays(file, grid)
    times = arrays["time"][:, 0].astype(float)
    initial, steady = model.initial[model.species], np.zeros(len(times), bool)
    return Saved(times, arrays["values"], initial, steady, (model.blank,))
