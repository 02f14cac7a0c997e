"""Steps flow and transport through time, and keeps the accounts."""

from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..base import SimulationError, digest
from ..discrete import Probes, Problem, strictness
from .cholesky import dissection_order
from .flow import advance_flow, flow_factor, new_flow
from .iteration import HISTORY, converge, factor_incompletely
from .layout import ONE, entry_point, index, inner, kernel, position
from .transport import (
    apply_stresses,
    exchange_rate,
    follow_flow,
    imbalance,
    new_faces,
    new_transport,
)

BUDGET = ("initial", "entered", "held", "left", "decayed", "elastic_storage", "final")
# The solver's last correction, as a share of the concentrations.
TOLERANCE = 1e-7
NO_PROBES = Probes(np.empty(0, np.int64), np.empty(0, np.int64), np.empty(0, bool))
_BALANCE_TOLERANCE = 1e-5
# Heads are left alone once all further steps could move them by only this share of the jolt
# that the last change in stress gave them.
_SETTLED = 1e-5
# numba's cache notices edits to this file only, so the other kernels' text joins the signature.
_SOURCE = digest(*(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py"))))


class Solution(NamedTuple):
    """Amounts of solute are concentration x volume."""

    probed: np.ndarray
    #: The terms named in `BUDGET`, gains positive and losses negative; they add up to zero.
    budget: np.ndarray
    #: What each fixed-concentration source added in each step.
    released: np.ndarray
    #: By step and entry of `held`: the water swapped per time; infinite if the cell is held.
    exchange: np.ndarray


def solve(problem: Problem, probes: Probes = NO_PROBES, tolerance: float = TOLERANCE) -> Solution:
    """Run a problem whose concentrations are of order 1, or raise `SimulationError`."""
    solution = Solution(
        np.empty(probes.cells.size),
        np.zeros(len(BUDGET)),
        np.zeros(problem.held.series.shape),
        np.zeros((problem.steps + 1, problem.held.cells.size)),
    )
    order = dissection_order(*problem.active.shape)
    tolerances = tolerance / strictness(problem), tolerance
    failed_step, water_error, courant = _march(problem, order, probes, tolerances, solution)
    if not water_error <= _BALANCE_TOLERANCE:
        K = problem.K[problem.active]
        raise SimulationError(
            f"The water balance is off by {water_error:.1e} of the flow, because K spans "
            f"{K.min():.3g} to {K.max():.3g}. Narrow it, or make the tightest cells inactive."
        )
    unexplained, total = abs(solution.budget.sum()), np.abs(solution.budget).sum() / 2
    if failed_step or not unexplained <= _BALANCE_TOLERANCE * total + 1e-20:
        fault = (
            f"did not converge in step {failed_step} of {problem.steps}"
            if failed_step
            else f"lost {unexplained / total:.1e} of the solute"
        )
        raise SimulationError(
            f"Transport {fault}, at a Courant number of {courant:.3g}. Give the site more "
            "steps, or use advection='upstream'."
        )
    solution.probed[np.abs(solution.probed) < 1e-40] = 0.0  # the solver's floor is no plume
    return solution


@kernel
def _changes(series: np.ndarray, step: int) -> bool:
    changed = False
    for owner in range(series.shape[1]):
        changed |= series[step, owner] != series[step - 1, owner]
    return changed


@kernel
def _hold(t: Any, x: Any, y: Any, p: Any, step: int, c: np.ndarray, exchange: np.ndarray) -> None:
    """Apply the fixed concentrations. Where two hold the same cell, the higher one does."""
    held = p.held
    for e in range(held.cells.size):
        i, owner = index(position(held.cells[e], t.width)), held.owners[e]
        value, share = held.series[step, owner], held.extra[step, owner]
        if share * held.weights[e] > 1 - 1e-6:
            c[i] = value if t.free[i] else max(value, c[i])
            t.free[i], exchange[e] = 0.0, np.inf
        elif share > 0:
            exchange[e] = exchange_rate(t, x, y, i, held.weights[e], share, p.steps)
            t.sink[i] += exchange[e]
            t.supply[i] += exchange[e] * value


@kernel
def _count_held(t: Any, p: Any, step: int, c: np.ndarray, residual: np.ndarray, out: Any) -> None:
    """Credit each fixed-concentration source with what it added in this step."""
    held = p.held
    for e in range(held.cells.size):
        i, owner = position(held.cells[e], t.width), held.owners[e]
        value, rate = held.series[step, owner], out.exchange[step, e]
        if rate < np.inf:
            added = rate * (value - max(c[i], 0.0))
            out.budget[3] += rate * max(c[i], 0.0) * p.dt  # it was counted with the other sinks
        else:
            added = -residual[i] if value >= c[i] - 1e-30 else 0.0
            residual[i] += added
        out.released[step, owner] += added * p.dt
        out.budget[2] += added * p.dt


@entry_point
def _march(
    p: Any, order: np.ndarray, probes: Any, tolerances: Any, out: Any, source: str = _SOURCE
) -> tuple[int, float, float]:
    """Returns the step that failed or 0, the water balance's error, and the Courant number."""
    flow = new_flow(p, order)
    width, size, budget = flow.width, flow.head.size, out.budget
    t = new_transport(p, width)
    x = new_faces(t.active, flow.east, width, ONE, p.dx, p.dy * p.thickness)
    y = new_faces(t.active, flow.south, width, width, p.dy, p.dx * p.thickness)
    lu, history = np.zeros((5, size)), np.zeros((2, HISTORY + 1, size))
    c, old, older, change = np.zeros(size), np.zeros(size), np.zeros(size), np.zeros(size)
    elastic = flow.capacity.max() > 0
    for i in inner(c, width):
        c[i] = old[i] = older[i] = p.background * t.active[i]
        budget[0] += t.storage[i] * c[i] * p.dt
    transient = settling = False
    probe = failed_step = iterations = 0
    factor = flow_factor(flow, np.bool_(transient))  # a literal False would compile it twice
    most_lost = most_flowing = jolt = 0.0
    for step in range(p.steps + 1):
        stressed = step > 0 and (_changes(p.heads.series, step) or _changes(p.wells.series, step))
        if stressed and elastic and not transient:
            transient = elastic
            factor = flow_factor(flow, elastic)
        new_field = step == 0 or stressed or settling
        if new_field:
            moved, lost, flowing = advance_flow(flow, factor, p, step, np.bool_(transient))
            most_lost, most_flowing = max(lost, most_lost), max(flowing, most_flowing)
            jolt = moved + jolt * settling if stressed else jolt
            settling = transient and moved * (p.steps - step) > _SETTLED * jolt
            follow_flow(t, x, y)
        else:
            flow.released[:] = 0.0
        if step > 0:
            for i in inner(c, width):  # the guess continues the last three steps
                now = c[i]
                c[i] = 3 * (now - old[i]) + older[i]
                older[i], old[i] = old[i], now
            apply_stresses(t, flow, p, step)
            entered = swelled = left = decayed = 0.0
            for i in inner(c, width):
                elastic_gain = t.shrinkage[i] * flow.released[i] * old[i]
                entered += t.supply[i]
                swelled += elastic_gain
                t.supply[i] += t.storage[i] * old[i] + elastic_gain
            _hold(t, x, y, p, step, c, out.exchange[step])
            # While heads only settle, the old factors serve until convergence slows.
            stale = stressed or (new_field and iterations > 8) or _changes(p.held.extra, step)
            if step == 1 or stale:
                factor_incompletely(t, x, y, lu)
            iterations = converge(t, x, y, lu, c, change, history, tolerances)
            if not iterations:
                failed_step = step
                break
            for i in inner(c, width):
                left += (t.sink[i] - t.decay[i]) * max(c[i], 0.0)
                decayed += t.decay[i] * max(c[i], 0.0)
            for term, rate in ((1, entered), (3, -left), (4, -decayed), (5, swelled)):
                budget[term] += rate * p.dt
            if p.held.cells.size:
                imbalance(t, x, y, c, change)
                _count_held(t, p, step, c, change, out)
        while probe < probes.steps.size and probes.steps[probe] == step:
            at = position(probes.cells[probe], width)
            out.probed[probe] = flow.head[at] + flow.datum if probes.is_head[probe] else c[at]
            probe += 1
    courant = 0.0
    for i in inner(c, width):
        budget[6] -= t.storage[i] * c[i] * p.dt
        if t.active[i]:
            courant = max(courant, (abs(flow.east[i]) + abs(flow.south[i])) / t.storage[i])
    crossings = p.active.shape[0] + p.active.shape[1]  # faces that a drop passes, roughly
    return failed_step, most_lost * crossings / (most_flowing + 1e-300), courant
