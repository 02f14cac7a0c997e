"""Tests a surrogate on runs at draws of its own posterior."""

from typing import NamedTuple

import numpy as np

from ...checks.agreement import CHECK_DRAWS, MIN_EFFICIENCY, agreement, efficiency, log_weights
from ...checks.verdicts import Verdict
from ...runs.store import Run
from ..cut_model import CutModel
from ..method import Task
from ..overlay import Draws
from .stand_in import StandIn

# A check stops early once its efficiency so far is below this.
_LOST = MIN_EFFICIENCY - 0.01


class Trial(NamedTuple):
    """`log_weights` is the simulator's log density less the surrogate's; NaN for a failed run."""

    u: np.ndarray
    runs: list[Run]
    log_weights: np.ndarray
    agreed: Verdict
    succeeded: Verdict
    #: The log of the simulator's evidence over the surrogate's.
    correction: float

    @property
    def settles(self) -> bool:
        """It passed, or the posterior lies where the simulator fails, which no run can mend."""
        return self.agreed.passed or (
            self.agreed.value >= MIN_EFFICIENCY and not self.succeeded.passed
        )


def try_out(
    cut: CutModel,
    density: StandIn,
    draws: Draws,
    task: Task,
    batch: int,
    to_the_end: bool,
) -> Trial:
    """Run new `draws` until enough have succeeded, or the check is all but sure to fail."""
    ledger, mode = task.ledger, draws.mode.ravel()
    order = _every_mode_first(mode, task.rng)
    x = density.inputs_at(u := draws.u.reshape(mode.size, -1)[order])
    firsts = np.sort(np.unique(x, axis=0, return_index=True)[1])
    fresh = [row for row in firsts if ledger.runner.store.find(x[row]) is None][: 2 * CHECK_DRAWS]
    runs: list[Run] = []
    weights = good = np.zeros(0)
    while to_the_end or not len(good) or efficiency(good) > _LOST:
        count = min(CHECK_DRAWS - len(good), max(batch, CHECK_DRAWS // 3 + 1), ledger.left)
        if not (rows := fresh[len(runs) : len(runs) + max(count, 0)]):
            break
        runs += (new := ledger.runner.run(x[rows]))
        weights = np.r_[weights, log_weights(cut, u[rows], new, density.surrogate.predict(x[rows]))]
        good = weights[~np.isnan(weights)]
    checked = mode[order[fresh[: len(runs)]]]
    shares = np.bincount(mode)[checked] / np.bincount(checked)[checked]
    own = shares[~np.isnan(weights)]
    correction = np.logaddexp.reduce(good + np.log(own / own.sum())) if len(good) else 0.0
    agreed, succeeded = agreement(runs, weights, shares)
    return Trial(u[fresh[: len(runs)]], runs, weights, agreed, succeeded, correction)


def _every_mode_first(mode: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The draws in random order, but for a few of every mode."""
    order = rng.permutation(mode.size)
    first = np.concatenate([order[mode[order] == k][: CHECK_DRAWS // 10] for k in np.unique(mode)])
    return np.r_[first, order[~np.isin(order, first)]][: 4 * CHECK_DRAWS]
