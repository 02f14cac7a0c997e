"""The discrete adjoint: derivatives of weighted sums of a run's probes, by all of its problem."""

import numpy as np

from ..discrete import Problem, Stress
from .chain_rule import CellWorth, FaceWorth, StressWorth, Worth
from .discretise import assemble, flow_factor, geometry_of
from .engine import EngineRun, failure
from .layout import cropped
from .retreat import Cotangents, retreat
from .solve import new_solver
from .transposed import new_transposed


class Adjoint:
    """Carries rows of `seeds`, one weight per probe, back through a taped run.

    Args:
        run: The forward run.
        seeds: (rows, probes).
        tolerance: As the forward solver's.
        every_step: Give the derivatives by heads and wells step by step. Otherwise those of a
            stretch of steady flow are all credited to its first step.
        edges: Steps that bound intervals, for `release`.
    """

    def __init__(
        self,
        run: EngineRun,
        seeds: np.ndarray,
        tolerance: float,
        every_step: bool,
        edges: np.ndarray,
    ) -> None:
        p = self.problem = run.problem
        self.equations = flow, t, x, y = assemble(p)
        count, size, self.columns = len(seeds), t.active.size, p.active.shape[1]
        self.worth = _no_worth(p, count, size)
        self.rows = Cotangents(
            run.probes,
            starts=np.searchsorted(run.probes.steps, np.arange(p.steps + 2)),
            seeds=seeds,
            age=np.full(count, -1),
            carried=np.zeros((count, size)),
            recent=np.zeros((count, 3, size)),
            summed=np.zeros((count, max(edges.size - 1, 0), size)),
            interval=np.searchsorted(edges, np.arange(p.steps + 1)) - 1,
        )
        timetable = run.timetable._replace(switched=run.timetable.switched | run.timetable.stressed)
        if every_step or timetable.elastic:
            if flow.capacity.any() and not timetable.elastic:
                timetable = timetable._replace(later=flow_factor(p, flow, transient=True))
            timetable = timetable._replace(stressed=np.ones(p.steps + 1, bool))
        solver, transposed = new_solver(t, tolerance, tolerance), new_transposed(t, x, y)
        scratch = np.zeros((6, size)), np.zeros(p.held.cells.size)
        last = int(run.probes.steps[seeds.any(axis=0)].max(initial=0))
        while True:
            tape = run.replay(last)
            state = run.solution, self.rows, self.worth, *scratch
            if failed := retreat(self.equations, timetable, solver, transposed, tape, last, *state):
                raise failure(self.equations, f"The gradient did not converge in step {failed}")
            if not (last := tape.first):
                break

    def release(self) -> np.ndarray:
        """(rows, intervals, grid): by a constant loading of each cell during each interval."""
        return cropped(self.rows.summed, self.columns)

    def by(self, name: str) -> np.ndarray:
        """By a field of the problem, `thickness` or `background`, with a leading axis of rows."""
        p, worth, flow = self.problem, self.worth, self.equations.flow
        volume, free = p.dx * p.dy * p.thickness, cropped(geometry_of(p).free, self.columns)

        def cells(kind: str) -> np.ndarray:
            return cropped(getattr(worth.cells, kind), self.columns) * p.active

        def capacity() -> np.ndarray:
            return (cells("storage") / p.dt + cells("decay") * p.decay) * volume

        match name:
            case "K":
                return self._by_conductivity()
            case "porosity":
                others = cells("shrinkage") * (p.retardation - 1) + cells("diffusion") * p.diffusion
                return capacity() * p.retardation + others
            case "retardation":
                return (capacity() + cells("shrinkage")) * p.porosity
            case "longitudinal_dispersivity" | "transverse_dispersivity":
                return cells(name.removesuffix("_dispersivity"))
            case "diffusion":
                return cells("diffusion") * p.porosity
            case "decay":
                return cells("decay") * (p.porosity * p.retardation * volume)
            case "recharge":
                return (cells("water") + cells("solute") * p.background) * (free * p.dx * p.dy)
            case "specific_storage":
                return cells("capacity") * (free * volume / p.dt)
            case "background":
                initial = self.rows.carried @ self.equations.transport.active
                return worth.background + initial + worth.cells.solute @ flow.recharge
            case "thickness":  # a thicker aquifer acts as weaker recharge, wells and loadings do
                total = np.tensordot(self.by("recharge"), p.recharge)
                total += np.tensordot(worth.wells.series, p.wells.series)
                return -(total + np.tensordot(worth.loads.series, p.loads.series)) / p.thickness
        raise KeyError(name)

    def by_stress(self, name: str) -> StressWorth:
        return getattr(self.worth, name)

    def _by_conductivity(self) -> np.ndarray:
        p, (flow, _, x, y) = self.problem, self.equations
        resistivity = np.zeros(self.worth.x.hydraulic.shape)
        for faces, worth, conductance in (
            (x, self.worth.x, flow.east_conductance),
            (y, self.worth.y, flow.south_conductance),
        ):
            by_face = worth.hydraulic * (conductance**2 * (faces.spacing / (2 * faces.area)))
            resistivity -= by_face
            resistivity[:, int(faces.stride) :] -= by_face[:, : -int(faces.stride)]
        return -cropped(resistivity, self.columns) / p.K**2


def _no_worth(p: Problem, count: int, size: int) -> Worth:
    def of(stress: Stress) -> StressWorth:
        arrays = (stress.weights, stress.series, stress.extra)
        return StressWorth(*(np.zeros((count, *array.shape)) for array in arrays))

    x, y = (FaceWorth(*np.zeros((len(FaceWorth._fields), count, size))) for _ in "xy")
    cells = CellWorth(*np.zeros((len(CellWorth._fields), count, size)))
    return Worth(x, y, cells, np.zeros(count), of(p.heads), of(p.wells), of(p.loads), of(p.held))
