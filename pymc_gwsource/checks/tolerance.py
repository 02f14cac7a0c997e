"""Whether the tolerances of the simulator's solver matter to a posterior. It costs one run."""

from ..inference.cut_model import CutModel
from ..inference.ledger import Ledger
from ..inference.method import Posterior
from ..runs.runner import attempt
from .agreement import MIN_EFFICIENCY, efficiency
from .verdicts import Verdict, not_checked

_DRAWS = 200


def solver_tolerance(cut: CutModel, posterior: Posterior, ledger: Ledger) -> list[Verdict]:
    """Repeat the latest run, which lies at the posterior, with tighter tolerances."""
    runner = ledger.runner
    if (stricter := runner.simulator.tightened()) is None:
        return []
    usual = next((run for run in reversed(runner.store.finished()) if run.output is not None), None)
    if usual is None or ledger.left < 1:
        return [not_checked("solver_tolerance", "no run was left for it. Raise max_runs.")]
    tight = attempt(stricter, runner.inputs, usual.inputs)
    ledger.count(failed=tight.output is None)
    value, effect = 0.0, f"fail ({tight.message})"
    if tight.output is not None:
        change = tight.output - usual.output
        u, y = (each.reshape(-1, each.shape[-1]) for each in (posterior.u, posterior.y))
        u, y = (each[:: max(1, len(each) // _DRAWS)] for each in (u, y))
        value = efficiency(cut.logp_at(u, y + change) - cut.logp_at(u, y))
        effect = f"move a prediction by {abs(change).max():.3g}"
    passed = value >= MIN_EFFICIENCY
    message = f"Tighter solver tolerances {effect}, for an efficiency of {value:.3f}."
    advice = "" if passed else " Revise the model's solver settings."
    return [Verdict("solver_tolerance", passed, value, MIN_EFFICIENCY, message + advice)]
