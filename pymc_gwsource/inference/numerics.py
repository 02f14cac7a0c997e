"""Whether the simulator's own numerical error matters to a posterior. It costs a run or two."""

import numpy as np

from ..runs.runner import attempt
from ..runs.store import Run
from . import verdicts
from .learning import Learner
from .rounds import Ledger, Outcome
from .verdicts import Verdict

# The prior's standard deviation for the grid's error, in changes on halving the cells. A
# first-order scheme's whole error is twice that change.
_GRID_ERROR = 2.0


def numerical_verdicts(learner: Learner, ledger: Ledger, outcome: Outcome) -> list[Verdict]:
    """Repeat one of the check's runs with tighter tolerances, and on a finer grid."""
    runner, found = learner.runner, []
    usual = next((run for run in outcome.runs if run.output is not None), None)
    tests = ((runner.simulator.tightened(), _tolerances), (runner.simulator.halved(), _grid))
    for stricter, judge in tests:
        if stricter is not None and usual is not None and ledger.left > 1:
            ledger.other_runs += 1
            again = attempt(stricter, runner.inputs, usual.inputs)
            found.append(judge(learner, outcome, usual, again))
    return found


def _tolerances(learner: Learner, outcome: Outcome, usual: Run, tight: Run) -> Verdict:
    if tight.output is None:
        return verdicts.solver_tolerance(0.0, f"fail ({tight.message})")
    change = tight.output - usual.output
    rows = learner.rng.choice(len(outcome.x), min(len(outcome.x), 200), replace=False)
    u = outcome.draws.u.reshape(len(outcome.x), -1)[rows]
    y = outcome.surrogate.predict(outcome.x[rows])
    value = verdicts.efficiency(learner.cut.logp_at(u, y + change) - learner.cut.logp_at(u, y))
    return verdicts.solver_tolerance(value, f"move a prediction by {abs(change).max():.3g}")


def _grid(learner: Learner, outcome: Outcome, usual: Run, fine: Run) -> Verdict:
    """Fit the data again with a free multiple of what the finer grid changes."""
    if fine.output is None:
        message = f"A run on a grid twice as fine fails: {fine.message}"
        return Verdict("grid", False, np.nan, verdicts.MAX_GRID_SHIFT, message)
    pattern = _GRID_ERROR * (fine.output - usual.output)
    before, after, factor, gain = learner.search.freed(learner.modes[0].centre, pattern)
    gain = gain if factor > 0 else 0.0
    if gain >= verdicts.GRID_EVIDENCE:
        gain = _confirmed(learner, after, factor * pattern, gain)
    spread = outcome.x.std(axis=0) + 1e-9 * np.abs(outcome.x).max(axis=0) + 1e-300
    shift = np.diff(learner.density.inputs_at(np.array([before, after])), axis=0)[0] / spread
    # The Mahalanobis distance is the largest shift of any sum of inputs, such as a total mass.
    correlation = np.atleast_2d(np.cov(outcome.x / spread, rowvar=False))
    distance = np.sqrt(shift @ np.linalg.pinv(correlation, 1e-6, hermitian=True) @ shift)
    return verdicts.grid(gain, float(distance))


def _confirmed(learner: Learner, u: np.ndarray, change: np.ndarray, gain: float) -> float:
    """`gain` as a run at `u` has it. Far from all runs, the surrogate can promise anything."""
    [run] = learner.run(u[None])
    if run.output is None:
        return 0.0
    y = np.array([learner.density.surrogate.predict(run.inputs), run.output])
    gain += np.diff(learner.cut.logp_at(np.array([u, u]), y + change))[0]
    return gain if np.isfinite(gain) else 0.0
