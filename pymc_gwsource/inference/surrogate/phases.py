"""The phases of the surrogate method, for one setting of the switches.

`survey` runs *search* until the leading peak is known, *mirrors* once, and *rivals* until no other
peak is in doubt. `sample` runs *refine* until a *check* on fresh runs passes. All but the check
end in new `Knowledge`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice
from typing import cast

import numpy as np
import xarray as xr
from scipy.special import softmax

from ...checks import agreement
from ...checks.verdicts import not_checked
from ...runs.dataset import Examples, input_variables, points_or_default
from ...runs.runner import Runner
from ...runs.store import Run
from ...surrogates.base import Surrogate
from ...surrogates.gp import GP
from ..method import Posterior, Sketch, Task
from ..overlay import Draws
from . import mirrors
from .constants import (
    FAILING_ROUNDS,
    FIRST_HEAT,
    HOPELESS,
    KNOWN_DOUBT,
    WORTH_CHECKING,
    WORTH_CHECKING_AGAIN,
)
from .fresh_runs import Trial, try_out
from .knowledge import Knowledge
from .peak_sampler import PeakSampler
from .peaks import Peak
from .stand_in import StandIn
from .step_sampling import StepMaker

_DRAWS, _GLANCE_DRAWS = 1000, 250


@dataclass(frozen=True)
class Plan:
    """What the user chose. `step` is None for NUTS."""

    surrogate: Surrogate
    step: StepMaker | None
    batch: int
    first_runs: int


def examples_of(runner: Runner) -> Examples:
    runs = [run for run in runner.store.finished() if run.output is not None]
    y = np.array([run.output for run in runs])
    points = points_or_default(runner.simulator.points, y.shape[1])
    return Examples(runner.inputs, points, np.array([run.inputs for run in runs]), y)


class SurrogateFit:
    def __init__(self, task: Task, plan: Plan, known: Knowledge) -> None:
        self.task, self.plan, self.known = task, plan, known
        self._ledger, self._rng = task.ledger, task.rng
        # A guide can always imagine a peak where it is unsure, so rivals get no more runs than
        # the leader has had.
        self._runs_for_rivals = plan.first_runs
        self._looked_for_mirrors, self._failing_rounds = False, 0
        # It picks the runs at the posterior, whatever kind of surrogate is checked in the end.
        self._local: Surrogate = GP()

    def survey(self, floor: float) -> Sketch | None:
        self._learn()
        self._explore(floor)
        known = self.known
        if known.log_evidence < floor:
            return None
        centre, steps = known.peaks[0].centre, 1e-4 * np.diag(known.scale)

        def jacobian() -> np.ndarray:
            change = known.guide.predict(centre + steps) - known.guide.predict(centre - steps)
            return change.T / (2 * np.diag(steps))

        return Sketch(centre, known.peaks[0].predictions, jacobian, known.log_evidence)

    def glance(self) -> Posterior:
        known, peaks = self.known, self.known.weighty()
        shape = self.task.chains, self.task.draws or _GLANCE_DRAWS
        count = 4 * shape[0] * shape[1]
        mode = self._rng.choice(len(peaks), count, p=softmax([peak.log_mass for peak in peaks]))
        u = np.empty((count, known.scale.size))
        for k, peak in enumerate(peaks):
            u[mode == k] = peak.draw(int((mode == k).sum()), self._rng)
        allowed = (row for row in range(count) if np.isfinite(known.guide(u[row])[0]))
        rows = np.resize(list(islice(allowed, count // 4)), shape)
        return Posterior(
            u[rows],
            known.guide.predict(u[rows]),
            xr.Dataset({"mode": (("chain", "draw"), mode[rows])}),
            [not_checked("simulator", "the draws come from normal approximations to the modes.")],
            known.log_evidence,
            approximate=True,
            groups={"surrogate": known.guide.surrogate.to_dataset()},
        )

    def sample(self) -> Posterior:
        miss, bar, heat = np.inf, WORTH_CHECKING, FIRST_HEAT
        if len(examples_of(self._ledger.runner).x) > len(self.known.guide.surrogate.trained_on):
            self._learn()  # from the runs of other settings
        while True:
            self._explore(-np.inf)
            if miss > bar and self._can_go_on():
                miss, heat = self._refine(heat), 1.0
                continue
            self._ledger.doing, last = "check", not self._can_go_on()
            kind = self._local if type(self.plan.surrogate) is GP else self.plan.surrogate
            density = self.known.trained(kind, examples_of(self._ledger.runner))
            sampler = PeakSampler(self.known, density, self._rng)
            pilot = sampler.rough()
            trial = try_out(
                self.known.cut, density, pilot, self._ledger, self.plan.batch, last, self._rng
            )
            self._record("check", trial.runs, trial.agreed.value)
            # More runs cannot mend a posterior that lies where the simulator fails.
            pressing = trial.agreed.value >= agreement.MIN_EFFICIENCY and not trial.succeeded.passed
            if trial.agreed.passed or pressing or last:
                return self._answer(sampler, pilot, density, trial)
            miss, bar = _variance(trial.log_weights), WORTH_CHECKING_AGAIN
            self._learn()

    def _explore(self, floor: float) -> None:
        evidence = [self.known.log_evidence]
        while self._can_go_on() and not _hopeless(evidence, floor):
            if self.known.peaks[0].doubt > KNOWN_DOUBT:
                self._search()
            elif not self._looked_for_mirrors:
                self._mirrors()
            elif self._open_rivals():
                self._rivals()
            else:
                return
            evidence.append(self.known.log_evidence)

    def _search(self) -> None:
        self._run("search", self._probes(self.known.peaks[:1]))
        self._runs_for_rivals += self.plan.batch * (not self._looked_for_mirrors)
        self._learn()

    def _mirrors(self) -> None:
        self._looked_for_mirrors = True
        u = mirrors.stations(self.known, self._ledger.runner.inputs)
        if len(u := u[: self._ledger.left - agreement.CHECK_DRAWS]):
            self._run("mirrors", u)
            self._learn(list(u))

    def _rivals(self) -> None:
        self._run("rivals", self._probes(self.known.rivals()))
        self._runs_for_rivals -= self.plan.batch
        self._learn()

    def _refine(self, heat: float) -> float:
        """Run the posterior draws that teach the most. Returns the variance of their weights."""
        self._ledger.doing = "refine"
        if heat > 1:
            density = self.known.guide
        else:
            density = self.known.trained(self._local, examples_of(self._ledger.runner))
            self._local = density.surrogate
        u = np.vstack(list(PeakSampler(self.known, density, self._rng).trial(100, 2, heat).u))
        u = u[cast(GP, density.surrogate).most_informative(density.inputs_at(u), self.plan.batch)]
        runs = self._ledger.runner.run(density.inputs_at(u))
        weights = agreement.log_weights(self.known.cut, u, runs, density.predict(u))
        self._record("refine", runs, agreement.efficiency(weights[~np.isnan(weights)]))
        self._learn()
        return _variance(weights)

    def _answer(
        self, sampler: PeakSampler, pilot: Draws, density: StandIn, trial: Trial
    ) -> Posterior:
        self._ledger.doing = "sampling"
        draws, converged, log_evidence = sampler.final(
            pilot, self.task.draws or _DRAWS, self.task.chains, self.plan.step, trial.agreed.passed
        )
        modes = agreement.modes(draws.mode, len(self._open_rivals()))
        surrogate = density.surrogate
        x = np.reshape([run.inputs for run in trial.runs], (-1, surrogate.trained_on.shape[1]))
        checked = xr.Dataset(input_variables(surrogate.inputs, x, ("run",)))
        return Posterior(
            draws.u,
            density.predict(draws.u),
            draws.stats,
            [*converged, trial.agreed, trial.succeeded, modes],
            log_evidence + trial.correction,
            groups={
                "surrogate": surrogate.to_dataset(),
                "check_runs": checked.assign(log_weight=("run", trial.log_weights)),
            },
        )

    def _can_go_on(self) -> bool:
        """Whether another round would leave enough runs for a check, and could succeed."""
        enough = self._ledger.left > self.plan.batch + agreement.CHECK_DRAWS
        return enough and self._failing_rounds < FAILING_ROUNDS

    def _open_rivals(self) -> list[Peak]:
        return self.known.rivals() if self._runs_for_rivals > 0 else []

    def _probes(self, peaks: list[Peak]) -> np.ndarray:
        """A batch shared out between `peaks`: near the centre of each, then draws around it."""
        counts = np.bincount(np.arange(self.plan.batch) % len(peaks), minlength=len(peaks))
        points = [peak.draw(int(n), self._rng) for peak, n in zip(peaks, counts, strict=True)]
        for peak, own in zip(peaks, points, strict=True):
            own[:1] = peak.centre + 0.1 * (own[:1] - peak.centre)
        return np.concatenate(points)

    def _run(self, phase: str, u: np.ndarray) -> None:
        self._ledger.doing = phase
        self._record(phase, self._ledger.runner.run(self.known.guide.inputs_at(u)))

    def _record(self, phase: str, runs: list[Run], efficiency: float = np.nan) -> None:
        failing = sum(run.output is not None for run in runs) <= len(runs) / 4
        self._failing_rounds = self._failing_rounds + 1 if failing else 0
        self._ledger.record(phase, len(self.known.weighty()), efficiency)

    def _learn(self, hints: Sequence[np.ndarray] = ()) -> None:
        self.known = self.known.updated(examples_of(self._ledger.runner), self._rng, hints)


def _hopeless(evidence: list[float], floor: float) -> bool:
    recent = np.abs(np.diff(evidence[-3:]))
    return len(recent) == 2 and floor - evidence[-1] > HOPELESS * (1 + recent.max())


def _variance(log_weights: np.ndarray) -> float:
    good = log_weights[~np.isnan(log_weights)]
    return float(np.var(good, ddof=1)) if len(good) > 1 and np.isfinite(good).all() else np.inf
