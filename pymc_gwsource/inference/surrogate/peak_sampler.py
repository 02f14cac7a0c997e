"""Samples all peaks of one surrogate posterior, for only as long as it takes to converge."""

import numpy as np

from ...checks.convergence import by_variable, convergence
from ...checks.verdicts import Verdict, Verdicts
from ...internals import nuts
from ...steps.frame import Frame, fit
from ..overlay import Draws, Overlay
from .constants import AMPLE_ESS_SHARE, EFFORTS, ROUGH_RHAT, WALL_ALLOWANCE
from .knowledge import Knowledge
from .stand_in import StandIn
from .step_sampling import StepMaker, sample_by_step
from .tails import Tails, spread

_FIRST_DRAWS, _PILOT_DRAWS, _EVIDENCE_DRAWS = 100, (300, 600, 1200), 600
_FEWEST_DRAWS_FOR_A_FRAME = 50


class PeakSampler:
    """Each stretch of draws is made in the frames that the draws before it suggest.

    Attributes:
        u: A few first draws, enough to choose runs from.
    """

    def __init__(self, known: Knowledge, stand_in: StandIn, rng: np.random.Generator) -> None:
        self.stand_in, self._rng, self._owners = stand_in, rng, known.cut.owners
        peaks, tails = known.weighty(), Tails.of(known.prior)
        self._tails, self._scale = tails, spread(tails.v(known.prior))
        self._density = tails.lightened(stand_in)
        self._frames = [
            Frame.linear(v := tails.v(peak.centre), peak.factor / tails.slopes(v)[:, None])
            for peak in peaks
        ]
        probes = np.vstack([known.prior[:100], *(peak.draw(100, rng) for peak in peaks)])
        self._walled = any(stand_in(u)[0] == -np.inf for u in probes)
        self._seen = self._stretch(_FIRST_DRAWS, 2, tune=100, accept=0.8)
        self.u = self._seen.u.reshape(-1, self._scale.size)

    def rough(self) -> Draws:
        """Draws that have roughly converged."""
        for length in _PILOT_DRAWS:
            self._refit()
            self._seen = self._stretch(length, 4, tune=100, accept=0.9)
            if self._verdicts(self._seen)[0].value <= ROUGH_RHAT:
                break
        return self._seen

    def final(
        self, draws: int, chains: int, step: StepMaker | None, insist: bool
    ) -> tuple[Draws, list[Verdict], float]:
        """`draws` per chain, thinned from longer chains if they need that and we `insist`.

        Also returns the verdicts on them, and the log evidence.
        """
        sound, passed = None, None
        for length, accept in EFFORTS if insist else EFFORTS[:1]:
            self._refit()
            new = self._stretch(length * draws, chains, tune=200, accept=accept, step=step)
            self._seen = sound.then(new) if sound else new
            kept = self._seen.thinned(draws)
            found = self._verdicts(kept)
            if judged := Verdicts(found):
                passed = kept, found
                if judged.table["value"]["ess"] >= AMPLE_ESS_SHARE * kept.mode.size:
                    break
            # A stretch that is merely too short is kept. One that stuck or diverged is not.
            r_hat, _, *divergences = self._verdicts(new)
            if r_hat.value <= ROUGH_RHAT and all(verdict.passed for verdict in divergences):
                sound = self._seen
        z = new.thinned(_EVIDENCE_DRAWS // chains + 1).z.reshape(-1, self._scale.size)
        evidence = Overlay(self._density, self._frames).log_evidence(z, self._rng)
        return *(passed or (kept, found)), evidence

    def _stretch(
        self, draws: int, chains: int, tune: int, accept: float, step: StepMaker | None = None
    ) -> Draws:
        overlay, seed = Overlay(self._density, self._frames), int(self._rng.integers(2**31))
        starts = np.array([self._start(overlay) for _ in range(chains)])
        if self._walled:
            accept -= WALL_ALLOWANCE
        density = overlay if len(self._frames) > 1 else self._alone
        if step is None:
            z, stats = nuts(
                density, starts, draws=draws, tune=tune, seed=seed, target_accept=accept
            )
        else:
            z, stats = sample_by_step(step, density, starts, draws, seed)
        made = overlay.draws(z, stats, self._rng)
        return made._replace(u=self._tails.u(made.u))

    def _alone(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        """The overlay of one frame, in a third less time."""
        (frame,) = self._frames
        logp, by_v = self._density(frame.point(z))
        return logp + frame.log_volume, frame.pull_back(z, by_v)

    def _start(self, overlay: Overlay) -> np.ndarray:
        """A dispersed start that the model allows."""
        for reach in 0.9 ** np.arange(100):
            if np.isfinite(overlay(z := reach * self._rng.normal(size=self._scale.size))[0]):
                break
        return z

    def _refit(self) -> None:
        for k, frame in enumerate(self._frames):
            own = self._tails.v(self._seen.u[self._seen.mode == k])
            if len(own) >= _FEWEST_DRAWS_FOR_A_FRAME:
                self._frames[k] = fit(own, frame.axes, self._scale)

    def _verdicts(self, draws: Draws) -> list[Verdict]:
        return convergence(by_variable(draws.u, self._owners), draws.stats)
