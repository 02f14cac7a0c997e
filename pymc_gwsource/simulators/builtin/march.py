"""Steps flow and transport through time, and keeps the accounts."""

from typing import NamedTuple

import numpy as np

from ..discrete import Probes
from .cholesky import Factor
from .discretise import Equations
from .flow import Flow, advance_flow, update_faces
from .layout import copy, entry_point, fill, inner, kernel
from .solve import SLOW, StepSolver, factor_incompletely, iteration_for
from .transport import Transport, apply_stresses, follow_flow, hold, imbalance

BUDGET = ("initial", "entered", "held", "left", "decayed", "elastic_storage", "final")
INITIAL, ENTERED, HELD, LEFT, DECAYED, ELASTIC_STORAGE, FINAL = range(len(BUDGET))
MODULES = ("layout", "cholesky", "flow", "transport", "solve", "march")
_converge = iteration_for(imbalance)


class Timetable(NamedTuple):
    """When the equations change, and the flow equations' factors."""

    #: By step: fixed heads or wells differ from the step before.
    stressed: np.ndarray
    #: By step: a fixed concentration is on for another share of it than of the step before.
    switched: np.ndarray
    #: Heads take time to follow a change in stress.
    elastic: bool
    #: Heads are left alone once all further steps could move them by only this share of the jolt
    #: that the last change in stress gave them.
    settled: float
    #: For step 0, and for the others.
    steady: Factor
    later: Factor


class Solution(NamedTuple):
    """Amounts of solute are concentration x volume."""

    probed: np.ndarray
    #: The terms named in `BUDGET`, gains positive and losses negative; they add up to zero.
    budget: np.ndarray
    #: By step and entry of `held`: the solute added per time.
    added: np.ndarray
    #: By step and entry of `held`: the water swapped per time; infinite if the cell is held.
    exchange: np.ndarray


class StateTape(NamedTuple):
    """The state in step `first` and in every `stride`-th after it, as far as there are rows."""

    first: int
    stride: int
    concentration: np.ndarray
    #: One row will do if the flow never changes.
    head: np.ndarray


@kernel
def _begin_step(t: Transport, flow: Flow, recent: np.ndarray, budget: np.ndarray) -> None:
    """Guess the concentrations from the last three steps, and carry the solute over."""
    c, old, older = recent[0], recent[1], recent[2]
    for i in inner(c, t.width):
        now = c[i]
        c[i] = 3 * (now - old[i]) + older[i]
        older[i], old[i] = old[i], now
    entered = swelled = 0.0
    for i in inner(c, t.width):
        elastic_gain = t.shrinkage[i] * flow.released[i] * old[i]
        entered += t.supply[i]
        swelled += elastic_gain
        t.supply[i] += t.storage[i] * old[i] + elastic_gain
    budget[ENTERED] += entered * t.dt
    budget[ELASTIC_STORAGE] += swelled * t.dt


@kernel
def _count_losses(t: Transport, c: np.ndarray, budget: np.ndarray) -> None:
    left = decayed = 0.0
    for i in inner(c, t.width):
        left += (t.sink[i] - t.decay[i]) * max(c[i], 0.0)
        decayed += t.decay[i] * max(c[i], 0.0)
    budget[LEFT] -= left * t.dt
    budget[DECAYED] -= decayed * t.dt


@kernel
def _count_held(t: Transport, step: int, c: np.ndarray, gains: np.ndarray, out: Solution) -> None:
    """Credit each fixed concentration with what it added. `gains` is the cells' imbalance."""
    held = t.held
    for e in range(held.cells.size):
        i, value, rate = held.cells[e], held.series[step, held.owners[e]], out.exchange[step, e]
        if rate < np.inf:
            added = rate * (value - max(c[i], 0.0))
            out.budget[LEFT] += rate * max(c[i], 0.0) * t.dt  # it was counted with the sinks
        else:
            added = -gains[i] if value >= c[i] - 1e-30 else 0.0
            gains[i] += added
        out.added[step, e] = added
        out.budget[HELD] += added * t.dt


@kernel
def _record(tape: StateTape, step: int, c: np.ndarray, head: np.ndarray) -> None:
    row, between = divmod(step - tape.first, tape.stride)
    for rows, state in ((tape.concentration, c), (tape.head, head)):
        if row < rows.shape[0] and not between:
            copy(rows[row], state)


@kernel
def _read_probes(
    probes: Probes, probe: int, step: int, c: np.ndarray, flow: Flow, probed: np.ndarray
) -> int:
    """Read those of this step, which start at `probe`. Returns where the next step's start."""
    while probe < probed.size and probes.steps[probe] == step:
        i = probes.cells[probe]
        probed[probe] = flow.head[i] + flow.datum if probes.is_head[probe] else c[i]
        probe += 1
    return probe


@entry_point(*MODULES)
def march(
    equations: Equations,
    timetable: Timetable,
    solver: StepSolver,
    recent: np.ndarray,
    last: int,
    probes: Probes,
    tape: StateTape,
    out: Solution,
) -> tuple[int, float]:
    """Go from the end of step `tape.first` to that of `last`.

    The three rows of `recent` hold the concentrations to start from, and after step 0 the flow
    holds the heads.

    Returns:
        The step that failed, or 0; and the water lost in a step, as a share of the flows.
    """
    flow, t, x, y = equations
    c, first, transport = recent[0], tape.first, (t, x, y)
    most_lost = most_flowing = jolt = 0.0
    if first == 0:
        _, most_lost, most_flowing = advance_flow(flow, timetable.steady, first)
    else:
        update_faces(flow)
    follow_flow(t, x, y)
    _record(tape, first, c, flow.head)
    probe = _read_probes(probes, np.int64(0), first, c, flow, out.probed)
    settling, iterations = first > 0 and timetable.elastic, 0
    for step in range(first + 1, last + 1):
        stressed = timetable.stressed[step]
        stale = step == first + 1 or stressed or timetable.switched[step]
        if stressed or settling:
            stale |= iterations > SLOW
            moved, lost, flowing = advance_flow(flow, timetable.later, step)
            most_lost, most_flowing = max(lost, most_lost), max(flowing, most_flowing)
            if stressed:
                jolt = moved + (jolt if settling else 0.0)
            settling = timetable.elastic and moved * (t.steps - step) > timetable.settled * jolt
            follow_flow(t, x, y)
        else:
            fill(flow.released, 0.0)
        apply_stresses(t, flow, step)
        _begin_step(t, flow, recent, out.budget)
        hold(t, x, y, step, c, out.exchange[step])
        if stale:
            factor_incompletely(t, x, y, solver.lu, 1.0)
        iterations = _converge(transport, solver, c)
        if not iterations:
            return step, most_lost / (most_flowing + 1e-300)
        _count_losses(t, c, out.budget)
        if t.held.cells.size:
            imbalance(transport, c, solver.change)
            _count_held(t, step, c, solver.change, out)
        _record(tape, step, c, flow.head)
        probe = _read_probes(probes, probe, step, c, flow, out.probed)
    return 0, most_lost / (most_flowing + 1e-300)
