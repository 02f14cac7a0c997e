"""The surrogate method, as `gw.invert` calls it."""

import copy
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from ...runs.dataset import input_variables
from ...steps.chsip import CHSIP
from ...steps.isic import ISIC
from ...surrogates.base import MIN_RUNS, Surrogate
from ...surrogates.files import KINDS
from ..cut_model import CutModel
from ..ledger import Ledger
from ..method import InversionError, Posterior, Sketch, Task
from .learning import Learner
from .rounds import Rounds

MAX_INPUTS, MAX_POINTS = 200, 20_000
# The modes are already found, so the step methods need no search of their own.
_SAMPLERS = {"nuts": None, "isic": partial(ISIC, walkers=1), "chsip": partial(CHSIP, walkers=1)}


class SurrogateMethod:
    def __init__(self, task: Task, surrogate: Any, sampler: Any) -> None:
        self.task = task
        self.step = _choose("sampler", sampler, _SAMPLERS) if isinstance(sampler, str) else sampler
        if isinstance(surrogate, str):
            surrogate = _choose("surrogate", surrogate, {k.lower(): v for k, v in KINDS.items()})
        self.surrogate = surrogate() if isinstance(surrogate, type) else copy.copy(surrogate)
        assert isinstance(self.surrogate, Surrogate)
        if task.design.shape[1] > MAX_INPUTS:
            raise ValueError(
                f"The simulator has {task.design.shape[1]} input values, and the surrogate method "
                f"takes up to {MAX_INPUTS}. Leave method= and surrogate= out."
            )
        self.varying = int((np.ptp(task.design, axis=0) > 0).sum())
        self.batch = max(6, self.varying // 2) if task.batch_size is None else task.batch_size
        if task.ledger.max_runs < MIN_RUNS or self.batch < 4:
            raise ValueError(
                f"max_runs is {task.ledger.max_runs} and batch_size {self.batch}. Give at least "
                f"{MIN_RUNS} and 4; an answer seldom takes under 70 runs, since its check alone "
                "takes 40."
            )

    def start(self, cut: CutModel) -> "SurrogateFit":
        _first_runs(self.task.ledger, self.task.design, max(12, 4 * self.varying))
        return SurrogateFit(self, Learner(cut, self.task.ledger.runner, self.task.rng))


class SurrogateFit:
    def __init__(self, method: SurrogateMethod, learner: Learner) -> None:
        self.method, self.learner = method, learner

    def survey(self, floor: float) -> Sketch:
        mode = self.learner.modes[0]
        return Sketch(mode.centre, mode.predictions, self._jacobian, mode.log_mass)

    def _jacobian(self) -> np.ndarray:
        learner = self.learner
        steps = 1e-4 * np.diag(learner.scale)
        up, down = (
            learner.guide.predict(learner.cut.inputs_at(learner.modes[0].centre + side * steps))
            for side in (1, -1)
        )
        return (up - down).T / (2 * np.diag(steps))

    def glance(self) -> Posterior:
        raise NotImplementedError

    def sample(self) -> Posterior:
        method, task = self.method, self.method.task
        outcome = Rounds(
            self.learner, task.ledger, method.batch, method.surrogate,
            step=method.step, draws=task.draws or 1000, chains=task.chains,
        ).run()  # fmt: skip
        draws, surrogate = outcome.draws, outcome.surrogate
        tested = np.reshape([run.inputs for run in outcome.runs], (-1, outcome.x.shape[-1]))
        checked = xr.Dataset(input_variables(surrogate.inputs, tested, ("run",)))
        return Posterior(
            draws.u,
            surrogate.predict(outcome.x).reshape(*draws.mode.shape, -1),
            draws.stats.assign(mode=(("chain", "draw"), draws.mode)),
            outcome.verdicts,
            np.nan,
            groups={
                "surrogate": surrogate.to_dataset(),
                "check_runs": checked.assign(log_weight=("run", outcome.log_weights)),
            },
        )


def _choose(what: str, name: str, options: dict[str, Any]) -> Any:
    if name.lower() not in options:
        raise ValueError(f"{what} is {name!r}. Choose one of {list(options)}.")
    return options[name.lower()]


def _first_runs(ledger: Ledger, design: np.ndarray, wanted: int) -> None:
    """Finish what a stopped job had planned, then run prior draws until enough have succeeded."""
    runner, store = ledger.runner, ledger.runner.store
    runner.run(np.array(store.unfinished()[: ledger.left]))
    stored = np.array([run.inputs for run in store.finished() if run.output is not None])
    if len(stored):
        # Stored runs stand in for the first design only if they span these priors.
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
