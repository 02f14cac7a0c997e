"""The rounds of one inversion: search, refine, check, within a budget of runs."""

import time
from typing import Any, NamedTuple

import numpy as np
import xarray as xr
from rich.console import Console

from ..runs.runner import Runner, attempt
from ..runs.store import Run, key
from ..surrogates.base import Surrogate
from ..surrogates.gp import GP
from . import verdicts
from .chart import Chart
from .check import log_weights
from .density import Density
from .learning import Learner
from .sampling import Draws, sample
from .search import Mode
from .verdicts import CHECK_DRAWS, MIN_EFFICIENCY, Verdict

# The `Mode.doubt` below which posterior draws beat the normal approximation as a design.
_WORTH_SAMPLING = 1.0
# The variance of the log importance weights below which a check is worth its runs.
_WORTH_CHECKING = 0.1
_FIRST_HEAT = 3.0
# Rounds in a row in which most runs fail, before the posterior is taken to lie where they do.
_MAX_FAILING_ROUNDS = 3
# Chains that do not converge are run again, this many times longer, with smaller steps.
_EFFORTS = ((1, 0.9), (2, 0.95), (5, 0.98))


class Ledger:
    """Counts runs against the budget, and records and prints each round."""

    def __init__(self, runner: Runner, max_runs: int, progressbar: bool) -> None:
        self.runner, self.max_runs = runner, max_runs
        self.rounds: list[dict[str, Any]] = []
        #: Runs made outside the runner and its store.
        self.other_runs = 0
        self._console = Console(stderr=True, quiet=not progressbar, highlight=False)
        self._started = time.perf_counter()

    @property
    def left(self) -> int:
        return self.max_runs - self.runner.new_runs - self.other_runs

    @property
    def total(self) -> int:
        return len(self.runner.store.finished()) + self.other_runs

    def record(self, purpose: str, modes: int = 0, efficiency: float = np.nan) -> None:
        runs, seconds = self.total, time.perf_counter() - self._started
        self.rounds.append(
            dict(purpose=purpose, runs=runs, modes=modes, efficiency=efficiency, seconds=seconds)
        )
        self._console.print(
            f"round {len(self.rounds):2d}  {purpose:6s} {runs:4d} runs {seconds:5.0f} s"
            + f"  {modes} mode{'s' * (modes > 1)}" * bool(modes)
            + f"  efficiency {efficiency:.3f}" * bool(np.isfinite(efficiency))
        )


class Outcome(NamedTuple):
    """The last check: its surrogate, its draws with their inputs `x`, and what it found."""

    surrogate: Surrogate
    draws: Draws
    x: np.ndarray
    verdicts: list[Verdict]
    checked_rows: np.ndarray
    log_weights: np.ndarray


class Rounds:
    """Spends runs where the posterior is, until fresh ones bear the surrogate out."""

    def __init__(
        self, learner: Learner, ledger: Ledger, batch: int, surrogate: Surrogate, **sampling: Any
    ) -> None:
        self.learner, self.ledger, self.batch = learner, ledger, batch
        self.cut, self.rng = learner.cut, learner.rng
        self._surrogate, self._sampling = surrogate, sampling
        self._density = learner.density if isinstance(surrogate, GP) else None
        # The variance of the log importance weights in the latest runs at the posterior.
        self._miss = np.inf
        # Runs left for rival modes. A surrogate can always imagine one where it is unsure, so
        # once the leading mode is known they get as many runs again as that took.
        self._patience = np.inf
        self._failing_rounds = self._effort = 0

    def run(self) -> Outcome:
        while True:
            self.learner.update()
            if self._mode_is_known() and self._patience == np.inf:
                self._patience = self.ledger.total
            rivals = self.learner.rivals() if self._patience > 0 else []
            last = self.ledger.left <= self.batch + CHECK_DRAWS
            last |= self._failing_rounds >= _MAX_FAILING_ROUNDS
            if not last and (rivals or self._miss > _WORTH_CHECKING):
                self._learn(rivals)
                continue
            outcome, runs = self._check(last)
            found = {verdict.check: verdict for verdict in outcome.verdicts}
            agreed = found["simulator"]
            pressing = agreed.value >= MIN_EFFICIENCY and not found["failed_runs"].passed
            if agreed.passed or pressing or last:
                outcome.verdicts.append(verdicts.modes(outcome.draws.mode, len(rivals)))
                outcome.verdicts.extend(self._tolerances(outcome, runs))
                return outcome

    def _mode_is_known(self) -> bool:
        return self.learner.modes[0].doubt < _WORTH_SAMPLING

    def _learn(self, rivals: list[Mode]) -> None:
        """One batch: at the posterior as far as it is known, and at modes that might matter."""
        learner, modes = self.learner, self.learner.weighty_modes()
        if self._miss <= _WORTH_CHECKING:
            learner.run(learner.probes(rivals, self.batch))
            self._patience -= self.batch
            return self.ledger.record("rivals", len(modes))
        extra = min(self.batch // 2, 3 * len(rivals))
        own = self.batch - extra
        purpose = "refine" if self._mode_is_known() else "search"
        if purpose == "search":
            u = learner.probes(modes[:1], own)
        else:
            # A newly found mode is first explored hot, for a higher one may lie just beyond it.
            heat = _FIRST_HEAT if self.ledger.rounds[-1]["purpose"] in ("prior", "search") else 1
            trial = sample(
                learner.density, _charts(modes), self.rng, draws=100, tune=100, chains=2, heat=heat
            )
            u = trial.u.reshape(trial.mode.size, -1)
            u = u[learner.guide.most_informative(learner.density.inputs_at(u), own)]
        runs = learner.run(np.concatenate([u, learner.probes(rivals, extra)]) if extra else u)[:own]
        self._patience -= extra
        y = learner.guide.predict(learner.density.inputs_at(u))
        good = self._note(log_weights(self.cut, u, runs, y))
        self.ledger.record(purpose, len(modes), verdicts.efficiency(good))

    def _note(self, weights: np.ndarray) -> np.ndarray:
        """Take in a batch's log weights, and return those of the runs that succeeded."""
        good = weights[~np.isnan(weights)]
        self._failing_rounds = self._failing_rounds + 1 if len(good) <= len(weights) / 4 else 0
        usable = len(good) > 1 and np.isfinite(good).all()
        self._miss = float(np.var(good, ddof=1)) if usable else np.inf
        return good

    def _check(self, last: bool) -> tuple[Outcome, list[Run]]:
        if self._density is not self.learner.density:
            self.learner.train(self._surrogate)
            self._density = self._density or Density(self.cut, self._surrogate)
            self._density.refill()
        density, modes = self._density, self.learner.weighty_modes()
        charts = _charts(modes)
        draws = sample(density, charts, self.rng, draws=400, tune=150, chains=4)
        while True:
            charts = [
                chart.refitted(draws.u[draws.mode == k], self.learner.scale)
                for k, chart in enumerate(charts)
            ]
            thin, accept = _EFFORTS[self._effort]
            draws = sample(
                density, charts, self.rng, tune=300 * thin, thin=thin, target_accept=accept,
                **self._sampling,
            )  # fmt: skip
            found = verdicts.convergence(self._by_variable(draws.u), draws.stats)
            hopeless = self._effort == len(_EFFORTS) - 1 or not self._mode_is_known()
            if hopeless or all(verdict.passed for verdict in found):
                break
            self._effort += 1
        u = draws.u.reshape(draws.mode.size, -1)
        x = self.learner.density.inputs_at(u)
        rows, runs, weights = self._fresh_runs(draws.mode, u, x, density.surrogate, last)
        mode = draws.mode.ravel()
        shares = np.bincount(mode)[mode[rows]] / np.bincount(mode[rows])[mode[rows]]
        found += verdicts.agreement(runs, weights, shares)
        self._note(weights)
        self.ledger.record("check", len(modes), found[-2].value)
        return Outcome(density.surrogate, draws, x, found, rows, weights), runs

    def _by_variable(self, u: np.ndarray) -> xr.Dataset:
        """Unconstrained draws by name; R-hat and ESS use ranks, which a transform leaves alone."""
        owners = self.cut.owners
        return xr.Dataset(
            {
                name: (("chain", "draw", f"{name}_"), u[..., owners == name])
                for name in np.unique(owners).tolist()
            }
        )

    def _fresh_runs(
        self, mode: np.ndarray, u: np.ndarray, x: np.ndarray, surrogate: Surrogate, last: bool
    ) -> tuple[np.ndarray, list[Run], np.ndarray]:
        """Runs at new posterior draws, stopping early once the check is all but sure to fail."""
        runner = self.learner.runner
        order, needed = _spread_over_modes(mode, CHECK_DRAWS, self.rng)
        distinct = order[np.sort(np.unique(x[order], axis=0, return_index=True)[1])]
        seen = {key(run.inputs) for run in runner.store.finished()}
        order = np.array([row for row in distinct if key(x[row]) not in seen][: 2 * needed], int)
        runs: list[Run] = []
        weights = good = np.zeros(0)
        while last or not len(good) or verdicts.efficiency(good) > MIN_EFFICIENCY - 0.01:
            count = min(needed - len(good), max(self.batch, CHECK_DRAWS // 3 + 1), self.ledger.left)
            rows = order[len(runs) : len(runs) + max(count, 0)]
            if not len(rows):
                break
            new = runner.run(x[rows])
            runs += new
            weights = np.r_[
                weights, log_weights(self.cut, u[rows], new, surrogate.predict(x[rows]))
            ]
            good = weights[~np.isnan(weights)]
        return order[: len(runs)], runs, weights

    def _tolerances(self, outcome: Outcome, runs: list[Run]) -> list[Verdict]:
        """Whether stricter solver tolerances would move the posterior."""
        runner = self.learner.runner
        strict = runner.simulator.tightened()
        usual = next((run for run in runs if run.output is not None), None)
        if strict is None or usual is None or self.ledger.left <= 0:
            return []
        self.ledger.other_runs += 1
        tight = attempt(strict, runner.inputs, usual.inputs)
        if tight.output is None:
            return [verdicts.solver_tolerance(0.0, f"fail ({tight.message})")]
        change = tight.output - usual.output
        rows = self.rng.choice(len(outcome.x), min(len(outcome.x), 200), replace=False)
        u = outcome.draws.u.reshape(len(outcome.x), -1)[rows]
        y = outcome.surrogate.predict(outcome.x[rows])
        value = verdicts.efficiency(self.cut.logp_at(u, y + change) - self.cut.logp_at(u, y))
        return [verdicts.solver_tolerance(value, f"move a prediction by {abs(change).max():.3g}")]


def _charts(modes: list[Mode]) -> list[Chart]:
    return [Chart.straight(mode.centre, mode.factor) for mode in modes]


def _spread_over_modes(
    mode: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Draws in random order, but with a few of every mode first; and how many to use."""
    mode = mode.ravel()
    order = rng.permutation(mode.size)
    own = [order[mode[order] == k][: max(1, count // 10)] for k in np.unique(mode)]
    leading = np.concatenate(own)
    return np.r_[leading, order[~np.isin(order, leading)]], max(count, len(leading))
