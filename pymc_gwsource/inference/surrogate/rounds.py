"""The rounds of one inversion: search, refine, check, within a budget of runs."""

from typing import Any, NamedTuple

import numpy as np

from ...checks import agreement as verdicts
from ...checks.agreement import CHECK_DRAWS, MIN_EFFICIENCY, log_weights
from ...checks.verdicts import Verdict
from ...runs.store import Run
from ...surrogates.base import Surrogate
from ...surrogates.gp import GP
from ..ledger import Ledger
from .chains import Chains
from .density import Density
from .learning import Learner
from .sampling import Draws
from .search import Mode

# The `Mode.doubt` below which posterior draws beat the normal approximation as a design.
_WORTH_SAMPLING = 1.0
# The variance of the log importance weights below which a check is worth its runs, at first and
# after one has failed. A pass needs about 0.04, but each batch also improves the surrogate.
_WORTH_CHECKING, _WORTH_CHECKING_AGAIN = 0.1, 0.06
_FIRST_HEAT = 3.0
# Rounds in a row in which most runs fail, before the posterior is taken to lie where they do.
_MAX_FAILING_ROUNDS = 3


class Outcome(NamedTuple):
    """The last check: its surrogate, its draws with their inputs `x`, and what it found."""

    surrogate: Surrogate
    draws: Draws
    x: np.ndarray
    verdicts: list[Verdict]
    runs: list[Run]
    log_weights: np.ndarray


class Rounds:
    """Spends runs where the posterior is, until fresh ones bear the surrogate out."""

    def __init__(
        self, learner: Learner, ledger: Ledger, batch: int, surrogate: Surrogate, **sampling: Any
    ) -> None:
        self.learner, self.ledger, self.batch = learner, ledger, batch
        self.cut, self.rng = learner.cut, learner.rng
        self._surrogate, self._sampling = surrogate, sampling
        # It picks the runs at the posterior, whatever kind of surrogate is checked in the end.
        self._local = surrogate if isinstance(surrogate, GP) else GP()
        self._densities: dict[type, Density] = {GP: learner.density}
        # The variance of the log importance weights in the latest runs at the posterior.
        self._miss, self._bar = np.inf, _WORTH_CHECKING
        # Runs left for rival modes. A surrogate can always imagine one where it is unsure, so
        # once the leading mode is known they get as many runs again as that took.
        self._patience = np.inf
        self._failing_rounds = 0

    def run(self) -> Outcome:
        while True:
            self.learner.update()
            if self._mode_is_known() and self._patience == np.inf:
                self._patience = self.ledger.total
            rivals = self.learner.rivals() if self._patience > 0 else []
            last = self.ledger.left <= self.batch + CHECK_DRAWS
            last |= self._failing_rounds >= _MAX_FAILING_ROUNDS
            if not last and (rivals or self._miss > self._bar):
                self._learn(rivals)
            elif outcome := self._check(last):
                outcome.verdicts.append(verdicts.modes(outcome.draws.mode, len(rivals)))
                return outcome

    def _mode_is_known(self) -> bool:
        return self.learner.modes[0].doubt < _WORTH_SAMPLING

    def _trained(self, surrogate: Surrogate) -> Density:
        self.learner.train(surrogate)
        if type(surrogate) not in self._densities:
            self._densities[type(surrogate)] = Density(self.cut, surrogate)
        self._densities[type(surrogate)].refill(surrogate)
        return self._densities[type(surrogate)]

    def _learn(self, rivals: list[Mode]) -> None:
        """One batch: at the posterior as far as it is known, and at modes that might matter."""
        learner, modes = self.learner, self.learner.weighty_modes()
        if self._miss <= self._bar:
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
            heat = _FIRST_HEAT if self.ledger.rounds[-1].purpose in ("prior", "search") else 1
            gp = learner.guide if heat > 1 else self._local
            density = learner.density if heat > 1 else self._trained(gp)
            trial = Chains(learner, density, modes).trial(100, 2, heat)
            u = trial.u.reshape(trial.mode.size, -1)
            u = u[gp.most_informative(learner.density.inputs_at(u), own)]
        runs = learner.run(np.concatenate([u, learner.probes(rivals, extra)]) if extra else u)[:own]
        self._patience -= extra
        y = learner.density.surrogate.predict(learner.density.inputs_at(u))
        good = self._note(log_weights(self.cut, u, runs, y))
        self.ledger.record(purpose, len(modes), verdicts.efficiency(good))

    def _note(self, weights: np.ndarray) -> np.ndarray:
        """Take in a batch's log weights, and return those of the runs that succeeded."""
        good = weights[~np.isnan(weights)]
        self._failing_rounds = self._failing_rounds + 1 if len(good) <= len(weights) / 4 else 0
        usable = len(good) > 1 and np.isfinite(good).all()
        self._miss = float(np.var(good, ddof=1)) if usable else np.inf
        return good

    def _check(self, last: bool) -> Outcome | None:
        """Sample, and test on fresh runs. None if the test fails and more runs could mend that."""
        surrogate, modes = self._surrogate, self.learner.weighty_modes()
        chains = Chains(self.learner, self._trained(surrogate), modes)
        draws = chains.rough()
        runs, weights, shares = self._fresh_runs(draws, surrogate, last)
        agreed, succeeded = verdicts.agreement(runs, weights, shares)
        self._note(weights)
        self.ledger.record("check", len(modes), agreed.value)
        pressing = agreed.value >= MIN_EFFICIENCY and not succeeded.passed
        if not (agreed.passed or pressing or last):
            self._bar = _WORTH_CHECKING_AGAIN
            return None
        draws, found = chains.final(draws, agreed.passed, **self._sampling)
        x = self.learner.density.inputs_at(draws.u.reshape(draws.mode.size, -1))
        return Outcome(surrogate, draws, x, [*found, agreed, succeeded], runs, weights)

    def _fresh_runs(
        self, draws: Draws, surrogate: Surrogate, last: bool
    ) -> tuple[list[Run], np.ndarray, np.ndarray]:
        """Runs at new draws, their log weights, and each one's share of the posterior.

        It stops early once the check is all but sure to fail.
        """
        runner, mode = self.learner.runner, draws.mode.ravel()
        order, needed = _spread_over_modes(mode, CHECK_DRAWS, self.rng)
        u = draws.u.reshape(mode.size, -1)[order[: 4 * needed]]
        x = self.learner.density.inputs_at(u)
        firsts = np.sort(np.unique(x, axis=0, return_index=True)[1])
        fresh = np.array([row for row in firsts if runner.store.find(x[row]) is None], int)
        runs: list[Run] = []
        weights = good = np.zeros(0)
        while last or not len(good) or verdicts.efficiency(good) > MIN_EFFICIENCY - 0.01:
            count = min(needed - len(good), max(self.batch, CHECK_DRAWS // 3 + 1), self.ledger.left)
            rows = fresh[: 2 * needed][len(runs) : len(runs) + max(count, 0)]
            if not len(rows):
                break
            new = runner.run(x[rows])
            runs += new
            weights = np.r_[
                weights, log_weights(self.cut, u[rows], new, surrogate.predict(x[rows]))
            ]
            good = weights[~np.isnan(weights)]
        checked = mode[order[fresh[: len(runs)]]]
        return runs, weights, np.bincount(mode)[checked] / np.bincount(checked)[checked]


def _spread_over_modes(
    mode: np.ndarray, count: int, rng: np.random.Generator
) -> tuple[np.ndarray, int]:
    """Draws in random order, but with a few of every mode first; and how many to use."""
    mode = mode.ravel()
    order = rng.permutation(mode.size)
    own = [order[mode[order] == k][: max(1, count // 10)] for k in np.unique(mode)]
    leading = np.concatenate(own)
    return np.r_[leading, order[~np.isin(order, leading)]], max(count, len(leading))
