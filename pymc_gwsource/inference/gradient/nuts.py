"""Samples about some peaks for as long as convergence takes, learning their geometry on the way."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Self

import loky
import numpy as np
import xarray as xr

from ...checks.convergence import by_variable, convergence
from ...checks.verdicts import Verdict
from ...forward import unflatten
from ..laplace.climb import LogPosterior, Summit
from ..laplace.curvature import Curvature
from ..laplace.normal import LowRankNormal
from ..laplace.response import Response, predictions
from ..method import Task
from ..overlay import Draws, Overlay
from .chains import Chains

# The metric is the mean curvature over this many draws. It allows longer steps than the mode's.
_CURVATURE_DRAWS = 48
_PILOT_DRAWS, _TUNING_DRAWS, _BRIEF_DRAWS, _DRAWS = 24, 16, 40, 250
# Chains that have not converged grow by a third at a time, to at most ten times their length.
MOST_STRETCHES = 9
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
        self._normals = [peak.normal for peak in peaks]
        self.overlay = Overlay(self._density, self._normals)
        self._size, self._ended = len(peaks[0].normal.centre), False
        self._pool = ThreadPoolExecutor(cores or loky.cpu_count())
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

    def _started(self) -> Chains:
        self.task.ledger.doing = "tune"
        chains = Chains(self.overlay, (self.task.chains, self._size), self.task.rng, self._pool)
        self._adapt(chains, chains.tune(_PILOT_DRAWS, _ACCEPTANCES[0]), _ACCEPTANCES[0])
        self.task.ledger.doing = "sample"
        return chains

    def _adapt(self, chains: Chains, draws: Draws, acceptance: float) -> None:
        """Take the metric from `draws`, which end where the chains stand, and tune the step."""
        self._normals = [
            self._chart(draws.u[draws.mode == k], each) for k, each in enumerate(self._normals)
        ]
        self.overlay = Overlay(self._density, self._normals)
        ends = zip(draws.mode[:, -1], draws.u[:, -1], strict=True)
        chains.move_to(self.overlay, [self._normals[k].standardised(u) for k, u in ends])
        chains.tune(_TUNING_DRAWS, acceptance)

    def briefly(self) -> Draws:
        self.latest = self._started().draw(_BRIEF_DRAWS)
        self.task.ledger.record("sample", len(self._normals))
        return self.latest

    def converged(self) -> tuple[Draws, list[Verdict]]:
        """Extend the chains until they pass, with shorter steps if they diverge."""
        ledger, wanted, chains = self.task.ledger, self.task.draws, self._started()
        length, effort = wanted or _DRAWS, 0
        draws = self.latest = chains.draw(length)
        for left in reversed(range(MOST_STRETCHES)):
            kept = draws.thinned(wanted) if wanted else draws
            _, ess, smooth = verdicts = self._convergence(kept)
            ledger.record("sample", len(self._normals))
            unmet = [verdict.message.split(". ")[0] for verdict in verdicts if not verdict.passed]
            # No length of chain can mend an ESS that exceeds the draws wanted.
            if not (unmet and left) or (wanted and kept.mode.size < ess.limit):
                break
            ledger.say(f"{'':10}{'; '.join(unmet)}.")
            if not smooth.passed:
                effort = min(effort + 1, len(_ACCEPTANCES) - 1)
            if not smooth.passed or ess.value < ess.limit / 2:
                self._adapt(chains, draws, _ACCEPTANCES[effort])
            if smooth.value > _SPOILED * smooth.limit:
                draws = self.latest = chains.draw(length)
            else:
                self.latest = chains.draw(max(length, draws.u.shape[1]) // 3)
                draws = draws.then(self.latest)
        return kept, verdicts

    def predictions(self, draws: Draws) -> np.ndarray:
        return np.array(list(self._pool.map(lambda u: predictions(self._response, u), draws.u)))

    def _chart(self, draws: np.ndarray, before: LowRankNormal) -> LowRankNormal:
        """From the curvatures and gradients at some of a mode's `draws`."""

        def local(v: np.ndarray) -> tuple[LowRankNormal, np.ndarray]:
            tangent = self._response.at(v)
            assert tangent is not None
            return self._curvature.normal(v, tangent.y, tangent.jacobian()), self._density(v)[1]

        if not len(some := self.task.rng.permutation(draws)[:_CURVATURE_DRAWS]):
            return before
        normals, gradients = zip(*self._pool.map(local, some), strict=True)
        chart = LowRankNormal.averaged(some.mean(axis=0), normals)
        if len(draws) > draws.shape[1]:  # with fewer, the longest directions are mere chance
            chart = chart.widened(draws)
        # The mean gradient is zero in truth, so a Newton step removes most of the mean's noise.
        return replace(chart, centre=chart.point(chart.pull_back(None, np.mean(gradients, axis=0))))

    def _convergence(self, draws: Draws) -> list[Verdict]:
        """Of the unknowns, and of each source's summed rates and its share of them all."""
        cut, inputs = self._curvature.cut, self.task.ledger.runner.inputs
        u = draws.u[..., : len(cut.owners)]
        sums = {name: np.zeros(draws.mode.shape) for name in inputs if inputs[name].rate_of}
        for index in np.ndindex(draws.mode.shape):
            values = unflatten(inputs, self._curvature.derivatives.inputs(u[index]))
            for name, each in sums.items():
                each[index] = values[name].sum()
        sums = {name: each for name, each in sums.items() if np.ptp(each) > 0}
        judged = {f"the sum of {name}": each for name, each in sums.items()}
        if len(sums) > 1:
            judged |= {f"the share of {n}": each / sum(sums.values()) for n, each in sums.items()}
        answers = xr.Dataset({name: (("chain", "draw"), each) for name, each in judged.items()})
        return convergence(by_variable(u, cut.owners).merge(answers), draws.stats)
