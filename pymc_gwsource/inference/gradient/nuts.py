"""Samples about some peaks for as long as convergence takes, learning their geometry on the way."""

from concurrent.futures import ThreadPoolExecutor
from math import ceil
from typing import Self

import loky
import numpy as np

from ...checks.convergence import by_variable, convergence
from ...checks.verdicts import Verdict
from ..cut_model import FEW_ELEMENTS
from ..laplace.climb import LogPosterior, Summit
from ..laplace.curvature import Curvature
from ..laplace.response import Response, predictions
from ..laplace.suspects import totals
from ..method import Task
from ..overlay import Draws, Overlay
from .chains import Chains
from .geometry import SLOPE_DRAWS, Geometry

_PILOT_DRAWS, _TUNING_DRAWS, _DRAWS = 60, 12, 250
# A mode with fewer of the chains' draws keeps the chart that it has.
_FEWEST_TO_LEARN_FROM = 30
# Chains that have not converged grow by a third at a time, to at most 24 times their length.
_MOST_STRETCHES, _GROWTH = 12, 4 / 3
# After this many, they are given up if even that length would not bring the ESS.
_FAIR_TRIAL = 3
# A chain that still needs more draws than this loses little by keeping every other one.
_MOST_KEPT = 2000
# Divergences call for the next acceptance; this many times their limit, for a fresh start too.
_ACCEPTANCES, _SPOILED = (0.85, 0.93, 0.98), 5


class Sampler:
    """A context manager, whose threads end with it."""

    def __init__(
        self,
        task: Task,
        curvature: Curvature,
        response: Response,
        peaks: list[Summit],
        cores: int = 0,
    ) -> None:
        self.task, self._curvature, self._response = task, curvature, response
        self._log_posterior = LogPosterior(curvature.derivatives, response)
        self._peaks, self._ended = peaks, False
        self._pool = ThreadPoolExecutor(cores or loky.cpu_count())
        self._geometry = Geometry(curvature, response, self._pool, task.rng)
        self.overlay: Overlay
        #: The last stretch of draws, whose `z` belong to the present `overlay`.
        self.latest: Draws

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._ended = True  # or, after Ctrl-C, the threads would finish their chains
        self._pool.shutdown()

    def _density(self, v: np.ndarray) -> tuple[float, np.ndarray]:
        if self._ended:
            raise InterruptedError
        return self._log_posterior(v)

    def _started(self, pilot: int, slope_draws: int) -> tuple[Chains, Draws]:
        """Chains on the first charts, and the draws of their pilot."""
        self.task.ledger.doing = "tune"
        self._ridges = [self._geometry.about(peak.normal, slope_draws) for peak in self._peaks]
        self.overlay = Overlay(self._density, self._ridges)
        shape = self.task.chains, len(self._peaks[0].normal.centre)
        chains = Chains(self.overlay, shape, self.task.rng, self._pool)
        return chains, chains.tune(pilot, _ACCEPTANCES[0])

    def _adapt(self, chains: Chains, draws: Draws, acceptance: float) -> None:
        """Take the charts from `draws`, which end where the chains stand, and tune the step."""
        self.task.ledger.doing = "tune"
        owners = self._curvature.cut.owners
        names, counts = np.unique(owners, return_counts=True)
        singles = np.flatnonzero(np.isin(owners, names[counts <= FEW_ELEMENTS]))
        answers = np.dstack([draws.u[..., singles], *self._answers(draws).values()])
        for k in range(len(self._peaks)):
            if (here := draws.mode == k).sum() >= _FEWEST_TO_LEARN_FROM:
                self._ridges[k] = self._geometry.through(draws.u[here], answers[here])
        self.overlay = Overlay(self._density, list(self._ridges))
        ends = zip(draws.mode[:, -1], draws.u[:, -1], strict=True)
        chains.move_to(self.overlay, [self._ridges[k].standardised(u) for k, u in ends])
        chains.tune(_TUNING_DRAWS, acceptance)
        self.task.ledger.doing = "sample"

    def briefly(self, count: int) -> Draws:
        """At least `count` draws in all, from short chains that nothing checks."""
        chains, _ = self._started(_TUNING_DRAWS, SLOPE_DRAWS // 4)
        self.latest = chains.draw(ceil(count / self.task.chains))
        return self.latest

    def converged(self) -> tuple[Draws, list[Verdict]]:
        """Extend the chains until they pass, with shorter steps if they diverge."""
        ledger, wanted = self.task.ledger, self.task.draws
        length, effort, spacing = wanted or _DRAWS, 0, 1
        chains, pilot = self._started(min(_PILOT_DRAWS, _TUNING_DRAWS + length // 3), SLOPE_DRAWS)
        self._adapt(chains, pilot, _ACCEPTANCES[0])
        draws = self.latest = chains.draw(length)
        for done, left in enumerate(reversed(range(_MOST_STRETCHES))):
            kept = draws.thinned(wanted) if wanted else draws
            _, ess, smooth = verdicts = self._convergence(kept)
            ledger.record("sample", len(self._peaks))
            unmet = [verdict.message.split(". ")[0] for verdict in verdicts if not verdict.passed]
            too_few = wanted and kept.mode.size <= ess.limit  # which no length of chain can mend
            too_slow = done >= _FAIR_TRIAL and ess.value * _GROWTH**left < ess.limit
            if not (unmet and left) or too_few or too_slow:
                break
            ledger.say(f"{'':10}{'; '.join(unmet)}.")
            if not smooth.passed:
                effort = min(effort + 1, len(_ACCEPTANCES) - 1)
            if not smooth.passed or ess.value < ess.limit / 2:
                self._adapt(chains, draws, _ACCEPTANCES[effort])
            if smooth.value > _SPOILED * smooth.limit:
                draws = self.latest = chains.draw(length, spacing)
                continue
            if draws.u.shape[1] > max(_MOST_KEPT, 2 * length):
                draws, spacing = draws.thinned(draws.u.shape[1] // 2), 2 * spacing
            self.latest = chains.draw(round((_GROWTH - 1) * draws.u.shape[1]), spacing)
            draws = draws.then(self.latest)
        return kept, verdicts

    def predictions(self, draws: Draws) -> np.ndarray:
        return np.array(list(self._pool.map(lambda u: predictions(self._response, u), draws.u)))

    def _answers(self, draws: Draws) -> dict[str, np.ndarray]:
        """Each source's summed rates and its share of them all, by chain and draw."""
        u = draws.u[..., : len(self._curvature.cut.owners)]
        x = np.array([self._curvature.derivatives.inputs(row) for chain in u for row in chain])
        sums = totals(self.task.ledger.runner.inputs, x)
        sums = {name: each.reshape(draws.mode.shape) for name, each in sums.items()}
        answers = {f"the sum of {name}": each for name, each in sums.items()}
        if len(sums) > 1:
            answers |= {f"the share of {n}": each / sum(sums.values()) for n, each in sums.items()}
        return answers

    def _convergence(self, draws: Draws) -> list[Verdict]:
        owners = self._curvature.cut.owners
        answers = {name: (("chain", "draw"), each) for name, each in self._answers(draws).items()}
        return convergence(
            by_variable(draws.u[..., : len(owners)], owners).assign(answers), draws.stats
        )
