"""The phases of the surrogate method, for one setting of the switches.

`survey` runs *search* until the leading peak is known, then *mirrors*, then *rivals* until no other
peak is in doubt. `sample` runs *refine* until a *check* on fresh runs passes, and goes back to
those three whenever its runs show a new peak. Every round ends in new `Knowledge`.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import xarray as xr

from ...checks import agreement
from ...runs.dataset import Examples, input_variables, points_or_default
from ...runs.runner import Runner
from ...runs.store import Run
from ...surrogates.base import Surrogate
from ...surrogates.gp import GP
from ..method import Posterior, Sketch, Task
from . import mirrors
from .constants import (
    FAILING_ROUNDS,
    HOPELESS,
    KNOWN_DOUBT,
    MIRROR_ROUNDS,
    RIVAL_MARGIN,
    SETTLED_DOUBT,
    WORTH_CHECKING,
    WORTH_CHECKING_AGAIN,
)
from .fresh_runs import Trial, try_out
from .knowledge import Knowledge
from .peak_sampler import PeakSampler
from .peaks import Peak
from .quick_look import glance, sketch
from .stand_in import StandIn
from .step_sampling import StepMaker
from .track_record import TrackRecord

_DRAWS = 1000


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
        self.known = known
        self._task, self._plan, self._ledger, self._rng = task, plan, task.ledger, task.rng
        # A guide can always imagine a peak where it is unsure, so rivals get no more runs than it
        # took to find the first leader.
        self._runs_for_rivals = plan.first_runs
        # The height of the leader whose mirrors were looked for.
        self._mirrored = -np.inf
        self._failing_rounds = 0

    def survey(self, floor: float) -> Sketch | None:
        self._learn()
        self._explore(floor)
        return sketch(self.known) if self.known.log_evidence >= floor else None

    def glance(self) -> Posterior:
        return glance(self.known, self._task)

    def sample(self) -> Posterior:
        runner, record, gp = self._ledger.runner, TrackRecord(), cast(Surrogate, GP())
        if len(examples_of(runner).x) > len(self.known.guide.surrogate.trained_on):
            self._learn()  # from the runs of other settings
        bar = WORTH_CHECKING
        while True:
            self._explore(-np.inf)
            self._ledger.doing, last = "refine", not self._can_go_on(self._plan.batch)
            # A Gaussian process picks the runs, whatever kind of surrogate is checked in the end.
            local = self.known.trained(gp, examples_of(runner))
            gp, sampler = local.surrogate, PeakSampler(self.known, local, self._rng)
            if not last and record.forecast(local, sampler.u) > bar:
                record.add(local, *self._refine(local, sampler.u))
            else:
                sampler, trial = self._check(sampler, last)
                if trial.settles or last:
                    return self._answer(sampler, trial)
                record.add(local, trial.u, trial.log_weights)
                bar = WORTH_CHECKING_AGAIN
            self._learn()

    def _explore(self, floor: float) -> None:
        evidence = [self.known.log_evidence]
        while self._can_go_on(self._plan.batch) and not _hopeless(evidence, floor):
            leader = self.known.peaks[0]
            if leader.doubt > KNOWN_DOUBT:
                self._search()
            elif leader.height > self._mirrored + RIVAL_MARGIN:
                self._mirrored = leader.height
                self._mirrors()
            elif rivals := self._open_rivals():
                self._runs_for_rivals -= self._plan.batch
                self._run("rivals", self._probes(rivals))
            else:
                return
            evidence.append(self.known.log_evidence)

    def _search(self) -> None:
        if self._mirrored == -np.inf:
            self._runs_for_rivals += self._plan.batch
        self._run("search", self._probes(self.known.peaks[:1]))

    def _mirrors(self) -> None:
        if not (stations := mirrors.stations(self.known, self._ledger.runner.inputs)):
            return
        u = [each.u for each in stations if self.known.finder.doubt(each.u) > SETTLED_DOUBT]
        for _ in range(1 + MIRROR_ROUNDS):
            if not self._can_go_on(1):
                return
            hints = [each.u for each in stations]
            if u:
                self._run("mirrors", u[: self._ledger.left - agreement.CHECK_DRAWS], hints)
            else:  # earlier runs cover the stations, but no search has started from them yet
                self._learn(hints)
            stations, returning = mirrors.follow(self.known, stations)
            if not returning:
                return
            u = self._probes(returning[: self._plan.batch // 2])

    def _refine(self, local: StandIn, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Run those of the draws `u` that teach the most. Returns them, and their log weights."""
        u = _most_informative(local, u, self._plan.batch)
        runs = self._ledger.runner.run(local.inputs_at(u))
        weights = agreement.log_weights(self.known.cut, u, runs, local.predict(u))
        self._record("refine", runs, agreement.efficiency(weights[~np.isnan(weights)]))
        return u, weights

    def _check(self, sampler: PeakSampler, last: bool) -> tuple[PeakSampler, Trial]:
        self._ledger.doing = "check"
        if type(self._plan.surrogate) is not GP:
            chosen = self.known.trained(self._plan.surrogate, examples_of(self._ledger.runner))
            sampler = PeakSampler(self.known, chosen, self._rng)
        trial = try_out(
            self.known.cut, sampler.stand_in, sampler.rough(), self._task, self._plan.batch, last
        )
        self._record("check", trial.runs, trial.agreed.value)
        return sampler, trial

    def _answer(self, sampler: PeakSampler, trial: Trial) -> Posterior:
        self._ledger.doing, stand_in = "sampling", sampler.stand_in
        draws, converged, log_evidence = sampler.final(
            self._task.draws or _DRAWS, self._task.chains, self._plan.step, trial.agreed.passed
        )
        modes = agreement.modes(draws.mode, len(self._open_rivals()))
        checked = input_variables(stand_in.surrogate.inputs, stand_in.inputs_at(trial.u), ("run",))
        return Posterior(
            draws.u,
            stand_in.predict(draws.u),
            draws.stats,
            [*converged, trial.agreed, trial.succeeded, modes],
            log_evidence + trial.correction,
            groups={
                "surrogate": stand_in.surrogate.to_dataset(),
                "check_runs": xr.Dataset(checked).assign(log_weight=("run", trial.log_weights)),
            },
        )

    def _can_go_on(self, runs: int) -> bool:
        """Whether that many more would leave enough for a check, and could succeed."""
        enough = self._ledger.left >= runs + agreement.CHECK_DRAWS
        return enough and self._failing_rounds < FAILING_ROUNDS

    def _open_rivals(self) -> list[Peak]:
        return self.known.rivals() if self._runs_for_rivals > 0 else []

    def _probes(self, peaks: list[Peak]) -> list[np.ndarray]:
        """A batch shared out between `peaks`: near the centre of each, then the most telling."""
        chosen, batch = [], self._plan.batch
        for peak, count in zip(peaks, np.bincount(np.arange(batch) % len(peaks)), strict=False):
            u = peak.draw(10 * batch, self._rng, wide=True)
            chosen.append(peak.centre + 0.1 * (u[0] - peak.centre))
            chosen.extend(_most_informative(self.known.guide, u[1:], int(count) - 1))
        return chosen

    def _run(self, phase: str, u: list[np.ndarray], hints: Sequence[np.ndarray] = ()) -> None:
        self._ledger.doing = phase
        self._record(phase, self._ledger.runner.run(self.known.guide.inputs_at(np.array(u))))
        self._learn(hints)

    def _record(self, phase: str, runs: list[Run], efficiency: float = np.nan) -> None:
        failing = sum(run.output is not None for run in runs) <= len(runs) / 4
        # A search for mirrors goes far afield, where failures say nothing of the posterior.
        self._failing_rounds = self._failing_rounds + 1 if failing and phase != "mirrors" else 0
        self._ledger.record(phase, len(self.known.weighty()), efficiency)

    def _learn(self, hints: Sequence[np.ndarray] = ()) -> None:
        self.known = self.known.updated(examples_of(self._ledger.runner), self._rng, hints)


def _most_informative(gp: StandIn, u: np.ndarray, count: int) -> np.ndarray:
    return u[cast(GP, gp.surrogate).most_informative(gp.inputs_at(u), count)]


def _hopeless(evidence: list[float], floor: float) -> bool:
    recent = np.abs(np.diff(evidence[-3:]))
    return len(recent) == 2 and floor - evidence[-1] > HOPELESS * (1 + recent.max())
