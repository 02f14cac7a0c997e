"""The surrogate method, as `gw.invert` calls it: its options, and the first runs."""

from collections.abc import Mapping
from functools import partial

import numpy as np

from ...steps.chsip import CHSIP
from ...steps.isic import ISIC
from ...surrogates.base import MIN_RUNS, Surrogate
from ...surrogates.files import KINDS
from ..cut_model import CutModel
from ..ledger import Ledger
from ..method import InversionError, Task
from .constants import BATCH, FEWEST_FIRST_RUNS, FIRST_RUNS_PER_INPUT
from .knowledge import Knowledge
from .phases import Plan, SurrogateFit, examples_of
from .stand_in import StandIns
from .step_sampling import StepMaker

MAX_INPUTS, MAX_POINTS = 200, 20_000
_STEPS = {"nuts": None, "isic": ISIC, "chsip": CHSIP}


class SurrogateMethod:
    """All settings of the switches share its runs, its graphs and its latest guide."""

    def __init__(
        self, task: Task, surrogate: str | Surrogate | type[Surrogate], sampler: str | StepMaker
    ) -> None:
        if task.design.shape[1] > MAX_INPUTS:
            raise ValueError(
                f"The simulator has {task.design.shape[1]} input values, and the surrogate method "
                f"takes up to {MAX_INPUTS}. Leave method= and surrogate= out."
            )
        varying = int((np.ptp(task.design, axis=0) > 0).sum())
        batch = max(BATCH, varying // 2) if task.batch_size is None else task.batch_size
        if task.ledger.max_runs < MIN_RUNS or batch < 4:
            raise ValueError(
                f"max_runs is {task.ledger.max_runs} and batch_size {batch}. Give at least "
                f"{MIN_RUNS} and 4; an answer seldom takes under 70 runs, since its check alone "
                "takes 40."
            )
        first_runs = max(FEWEST_FIRST_RUNS, FIRST_RUNS_PER_INPUT * varying)
        self._task, self._stand_ins = task, StandIns()
        self._plan = Plan(_surrogate(surrogate), _step(sampler, varying), batch, first_runs)
        self._fits: list[SurrogateFit] = []

    def start(self, cut: CutModel) -> SurrogateFit:
        task = self._task
        if cut.size > MAX_POINTS:
            raise ValueError(
                f"The simulator gives {cut.size:,} values, and the surrogate method takes up to "
                f"{MAX_POINTS:,}. Thin or average the samples."
            )
        if not self._fits:
            task.ledger.doing = "prior"
            _first_runs(task.ledger, task.design, self._plan.first_runs)
        task.ledger.doing = "search"
        examples, earlier = examples_of(task.ledger.runner), [fit.known for fit in self._fits]
        known = Knowledge.first(cut, self._stand_ins, examples, earlier, task.rng)
        self._fits.append(SurrogateFit(task, self._plan, known))
        return self._fits[-1]


def _surrogate(given: str | Surrogate | type[Surrogate]) -> Surrogate:
    if isinstance(given, str):
        given = _choose("surrogate", given, {name.lower(): kind for name, kind in KINDS.items()})
    if not isinstance(made := given() if isinstance(given, type) else given, Surrogate):
        raise TypeError(f"surrogate is {given!r}. Give a name, or an object such as gw.DCN().")
    return made


def _step(given: str | StepMaker, unknowns: int) -> StepMaker | None:
    if not isinstance(given, str):
        return given
    # The modes are found and whitened already, so the steps need no search and few moves.
    step = _choose("sampler", given, _STEPS)
    return partial(step, walkers=1, moves=max(8, 2 * unknowns)) if step else None


def _choose[T](what: str, name: str, options: Mapping[str, T]) -> T:
    if name.lower() not in options:
        raise ValueError(f"{what} is {name!r}. Choose one of {list(options)}.")
    return options[name.lower()]


def _first_runs(ledger: Ledger, design: np.ndarray, wanted: int) -> None:
    """Finish what a stopped job had planned, then run prior draws until enough have succeeded."""
    runner, store = ledger.runner, ledger.runner.store
    runner.run(np.array(store.unfinished()[: ledger.left]))
    stored = np.array([run.inputs for run in store.finished() if run.output is not None])
    if len(stored) and store.find(design[0]) is None:
        # Runs of another job stand in for the first design only if they span these priors.
        low, high = np.quantile(design, [0.02, 0.98], axis=0)
        if (np.ptp(stored.clip(low, high), axis=0) < (high - low) / 2).any():
            wanted += len(stored)
    design = np.array([x for x in design if store.find(x) is None])
    successes = len(stored)
    while (count := min(wanted - successes, ledger.left, len(design))) > 0:
        batch, design = np.split(design, [count])
        successes += sum(run.output is not None for run in runner.run(batch))
    if successes < MIN_RUNS:
        reason = next(run.message for run in store.finished() if run.output is None)
        raise InversionError(f"Only {successes} runs from the prior succeeded. One said: {reason}")
    ledger.record("prior")
