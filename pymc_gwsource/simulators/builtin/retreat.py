"""Steps the adjoint back through time, for several cotangents at once."""

from typing import NamedTuple

import numpy as np

from ..discrete import Probes
from .chain_rule import (
    Worth,
    pull_cells,
    pull_dispersion,
    pull_flow,
    pull_fluxes,
    pull_held,
    pull_stresses,
)
from .cholesky import Factor
from .discretise import Equations
from .flow import Flow, update_faces
from .layout import add, copy, entry_point, inner, kernel
from .march import MODULES, Solution, StateTape, Timetable
from .solve import SLOW, StepSolver, factor_incompletely, iteration_for
from .transport import Transport, apply_stresses, follow_flow, hold
from .transposed import Transposed, linearise, transposed_imbalance

_converge = iteration_for(transposed_imbalance)


class Cotangents(NamedTuple):
    """What each probe is worth, and how far each row has been carried back."""

    probes: Probes
    #: Where each step's probes start.
    starts: np.ndarray
    seeds: np.ndarray
    #: The steps since a concentration was last probed; -1 as long as none has been.
    age: np.ndarray
    #: The worth of the present concentrations, through later steps.
    carried: np.ndarray
    #: The adjoints of the last three steps.
    recent: np.ndarray
    #: The adjoint, summed over the steps of each interval, if there are any; each step's interval.
    summed: np.ndarray
    interval: np.ndarray


@kernel
def _load_field(flow: Flow, tape: StateTape, step: int, fall: np.ndarray) -> None:
    row = min(step - tape.first, tape.head.shape[0] - 1)
    head, before = tape.head[row], tape.head[max(row - 1, 0)]
    for i in inner(head, flow.width):
        flow.head[i], fall[i] = head[i], before[i] - head[i]
        flow.released[i] = flow.capacity[i] * fall[i]
    update_faces(flow)


@kernel
def _seed(rows: Cotangents, k: int, step: int, head: np.ndarray) -> None:
    """Add the worth of this step's probes."""
    for probe in range(rows.starts[step], rows.starts[step + 1]):
        i, seed = rows.probes.cells[probe], rows.seeds[k, probe]
        if rows.probes.is_head[probe]:
            head[i] += seed
        elif seed:
            rows.carried[k, i] += seed
            rows.age[k] = 0


@kernel
def _guess(t: Transport, recent: np.ndarray, age: int) -> None:
    """Continue the last steps' adjoints, as far as no probe has disturbed them."""
    adjoint, old, older = recent[0], recent[1], recent[2]
    slope, bend = 1.0 if age > 1 else 0.0, 1.0 if age > 2 else 0.0
    for i in inner(adjoint, t.width):
        now = adjoint[i]
        guess = now + slope * (now - old[i]) + bend * (now - 2 * old[i] + older[i])
        adjoint[i], older[i], old[i] = guess * t.free[i], old[i], now


@kernel
def _pull_transport(
    equations: Equations,
    transposed: Transposed,
    worth: Worth,
    k: int,
    step: int,
    c: np.ndarray,
    old: np.ndarray,
    adjoint: np.ndarray,
    carried: np.ndarray,
) -> None:
    """Credit a step's coefficients, and set the worth `carried` to the step before."""
    flow, t, x, y = equations
    pull_fluxes(x, worth.x, k, transposed.by_x.carried, y.gradient, c, adjoint, t.width)
    pull_fluxes(y, worth.y, k, transposed.by_y.carried, x.gradient, c, adjoint, t.width)
    pull_cells(t, worth.cells, k, c, old, adjoint)
    pull_stresses(t, flow, worth, k, step, c, adjoint)
    for i in inner(c, t.width):
        carried[i] = adjoint[i] * (t.storage[i] + t.shrinkage[i] * flow.released[i])


@kernel
def _pull_field(
    equations: Equations,
    factor: Factor,
    worth: Worth,
    k: int,
    step: int,
    old: np.ndarray,
    adjoint: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Carry all that the present flow field is worth back through the flow equations."""
    flow, t, x, y = equations
    fall, released, water = scratch[0], scratch[1], scratch[2]
    for i in inner(old, t.width):
        of_capacity = adjoint[i] * old[i] if step else 0.0
        released[i] = of_capacity * t.shrinkage[i]
        worth.cells.shrinkage[k, i] += of_capacity * flow.released[i]
    pull_dispersion(t, x, y, worth, k, scratch[3:])
    pull_flow(flow, factor, worth, k, step, fall, released, water)


@entry_point(*MODULES, "transposed", "chain_rule", "retreat")
def retreat(
    equations: Equations,
    timetable: Timetable,
    solver: StepSolver,
    transposed: Transposed,
    tape: StateTape,
    last: int,
    solution: Solution,
    rows: Cotangents,
    worth: Worth,
    scratch: np.ndarray,
    exchange: np.ndarray,
) -> int:
    """Go back from step `last` to the tape's first. Returns the step that failed, or 0.

    The flow's adjoint is solved in step 0, and in the steps that `timetable` marks as stressed.
    """
    flow, t, x, y = equations
    fall, spare, slowest = scratch[0], scratch[1], 0
    for step in range(last, tape.first if tape.first else -1, -1):
        new_field = step == last or timetable.stressed[step + 1]
        if new_field:
            _load_field(flow, tape, step, fall)
            follow_flow(t, x, y)
        c, old = tape.concentration[step - tape.first], tape.concentration[step - tape.first - 1]
        if step:
            apply_stresses(t, flow, step)
            hold(t, x, y, step, spare, exchange)
            if step == last or timetable.switched[step + 1] or (new_field and slowest > SLOW):
                factor_incompletely(t, x, y, solver.lu, -1.0)
            linearise(t, transposed, c)
        slowest = 0
        for k in range(rows.age.size):
            _seed(rows, k, step, worth.cells.head[k])
            adjoint, carried = rows.recent[k, 0], rows.carried[k]
            if step and rows.age[k] >= 0:
                copy(transposed.worth, carried)
                _guess(t, rows.recent[k], rows.age[k])
                iterations = _converge(transposed, solver, adjoint)
                if not iterations:
                    return step
                slowest = max(iterations, slowest)
                rows.age[k] += 1
                _pull_transport(equations, transposed, worth, k, step, c, old, adjoint, carried)
                if t.held.cells.size:
                    left, added = solver.change, solution.added[step]
                    transposed_imbalance(transposed, adjoint, left)
                    pull_held(t, x, y, worth, k, step, c, adjoint, left, exchange, added)
                if rows.summed.shape[1]:
                    add(rows.summed[k, rows.interval[step]], np.float64(1), adjoint)
            if step == 0 or timetable.stressed[step]:
                factor = timetable.later if step else timetable.steady
                _pull_field(equations, factor, worth, k, step, old, adjoint, scratch)
    return 0
