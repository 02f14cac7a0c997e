"""One checked run of the built-in engine."""

from math import isqrt

import numpy as np

from ..base import SimulationError
from ..discrete import Probes, Problem, strictness
from .discretise import Equations, assemble, flow_factor
from .layout import positions
from .march import BUDGET, FINAL, INITIAL, Solution, StateTape, Timetable, march
from .solve import new_solver

#: The solver's last correction, as a share of the concentrations.
TOLERANCE = 1e-7
#: A run whose every step would take more memory than this keeps checkpoints instead.
TAPE_BYTES = 2**28
NO_PROBES = Probes(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, bool))
_BALANCE_TOLERANCE = 1e-5


class EngineRun:
    """Solves a problem whose concentrations are of order 1, or raises `SimulationError`.

    With `taped`, it keeps the states that the adjoint needs.
    """

    def __init__(self, p: Problem, probes: Probes, tolerance: float, taped: bool = False) -> None:
        self.problem, self.tolerances = p, (tolerance / strictness(p), tolerance)
        self.probes = self._placed(probes)
        equations = assemble(p)
        flow, t = equations.flow, equations.transport
        stressed = _changes(p.heads.series) | _changes(p.wells.series)
        elastic = bool(stressed.any() and flow.capacity.any())
        steady = flow_factor(p, flow, transient=False)
        later = flow_factor(p, flow, transient=True) if elastic else steady
        switched, settled = _changes(p.held.extra), 100 * min(tolerance, TOLERANCE)
        self.timetable = Timetable(stressed, switched, elastic, settled, steady, later)

        stride = 1
        if p.steps * t.active.nbytes * (2 if stressed.any() else 1) > TAPE_BYTES:
            stride = isqrt(p.steps) + 1
        self.tape = self._new_tape(0, stride, p.steps // stride + 1 if taped else 0, t.active.size)
        c = p.background * t.active
        self.solution = self._march(equations, c, p.steps, self.probes, self.tape)
        budget, probed = self.solution.budget, self.solution.probed
        unexplained, total = abs(budget.sum()), np.abs(budget).sum() / 2
        if not unexplained <= max(_BALANCE_TOLERANCE, 100 * tolerance) * total + 1e-20:
            raise failure(equations, f"Transport lost {unexplained / total:.1e} of the solute")
        probed[np.abs(probed) < 1e-40] = 0.0  # the solver's floor is no plume

    def replay(self, last: int) -> StateTape:
        """Every state from the checkpoint before step `last` up to that step."""
        if self.tape.stride == 1:
            return self.tape
        row = max(last - 1, 0) // self.tape.stride
        first, c = row * self.tape.stride, self.tape.concentration[row]
        equations, tape = assemble(self.problem), self._new_tape(first, 1, last - first + 1, c.size)
        equations.flow.head[:] = self.tape.head[min(row, len(self.tape.head) - 1)]
        self._march(equations, c, last, self._placed(NO_PROBES), tape)
        return tape

    def _placed(self, probes: Probes) -> Probes:
        return probes._replace(cells=positions(probes.cells, self.problem.active.shape[1]))

    def _new_tape(self, first: int, stride: int, rows: int, size: int) -> StateTape:
        fields = rows if self.timetable.stressed.any() else min(rows, 1)
        return StateTape(first, stride, np.empty((rows, size)), np.empty((fields, size)))

    def _march(
        self, equations: Equations, c: np.ndarray, last: int, probes: Probes, tape: StateTape
    ) -> Solution:
        p, t, recent = self.problem, equations.transport, np.array([c, c, c])
        by_entry = np.zeros((2, p.steps + 1, p.held.cells.size))
        out = Solution(np.empty(probes.cells.size), np.zeros(len(BUDGET)), *by_entry)
        solver = new_solver(t, *self.tolerances)
        failed, lost = march(equations, self.timetable, solver, recent, last, probes, tape, out)
        lost *= sum(p.active.shape)  # the faces that a drop passes, roughly
        if not lost <= _BALANCE_TOLERANCE:
            K = p.K[p.active]
            raise SimulationError(
                f"The water balance is off by {lost:.1e} of the flow, because K spans "
                f"{K.min():.3g} to {K.max():.3g}. Narrow it, or make the tightest cells inactive."
            )
        if failed:
            raise failure(equations, f"Transport did not converge in step {failed} of {p.steps}")
        out.budget[INITIAL], out.budget[FINAL] = t.storage @ c * p.dt, -t.storage @ recent[0] * p.dt
        return out


def solve(problem: Problem, probes: Probes = NO_PROBES, tolerance: float = TOLERANCE) -> Solution:
    return EngineRun(problem, probes, tolerance).solution


def failure(equations: Equations, fault: str) -> SimulationError:
    flow, t = equations.flow, equations.transport
    active = t.active > 0
    courant = ((abs(flow.east) + abs(flow.south))[active] / t.storage[active]).max()
    return SimulationError(
        f"{fault}, at a Courant number of {courant:.3g}. Give the site more steps, or use "
        "advection='upstream'."
    )


def _changes(series: np.ndarray) -> np.ndarray:
    changes = np.zeros(len(series), bool)
    changes[1:] = (series[1:] != series[:-1]).any(axis=1)
    return changes
