"""Samples all peaks of one surrogate posterior, for only as long as it takes to converge."""

import numpy as np

from ...checks.convergence import by_variable, convergence
from ...checks.verdicts import Verdict, Verdicts
from ...internals import nuts
from ...steps.frame import Frame, fit
from ..overlay import Draws, Overlay
from .constants import AMPLE_ESS_SHARE, EFFORTS, ROUGH_RHAT
from .knowledge import Knowledge
from .stand_in import StandIn
from .step_sampling import StepMaker, sample_by_step
from .tails import Tails, spread

_PILOT_DRAWS = (300, 600, 1200)
_FEWEST_DRAWS_FOR_A_FRAME = 100
_EVIDENCE_DRAWS = 600


class PeakSampler:
    """Each stretch of draws is made in the frames that the draws before it suggest."""

    def __init__(self, known: Knowledge, density: StandIn, rng: np.random.Generator) -> None:
        self._rng, self._owners = rng, known.cut.owners
        self._tails = tails = Tails.of(known.prior)
        self._density, self._scale = tails.lightened(density), spread(tails.v(known.prior))
        centres = [tails.v(peak.centre) for peak in known.weighty()]
        self._frames = [
            Frame.linear(centre, peak.factor / tails.slopes(centre)[:, None])
            for centre, peak in zip(centres, known.weighty(), strict=True)
        ]
        probes = np.vstack([known.prior, *(peak.draw(100, rng) for peak in known.weighty())])
        self._walled = any(density(u)[0] == -np.inf for u in probes)

    def trial(self, draws: int, chains: int, heat: float = 1.0) -> Draws:
        return self._stretch(draws, chains, tune=100, heat=heat)

    def rough(self) -> Draws:
        draws = self.trial(200, 3)
        for length in _PILOT_DRAWS:
            self._refit(draws)
            draws = self._stretch(length, 4, tune=100, accept=0.9)
            if self._verdicts(draws)[0].value <= ROUGH_RHAT:
                break
        return draws

    def final(
        self, pilot: Draws, draws: int, chains: int, step: StepMaker | None, insist: bool
    ) -> tuple[Draws, list[Verdict], float]:
        """`draws` per chain, thinned from longer chains if they need that and we `insist`.

        Also returns the verdicts on them, and the log evidence.
        """
        seen, sound, passed = pilot, None, None
        for length, accept in EFFORTS if insist else EFFORTS[:1]:
            self._refit(seen)
            new = self._stretch(length * draws, chains, tune=200, accept=accept, step=step)
            seen = sound.then(new) if sound else new
            kept = seen.thinned(draws)
            found = self._verdicts(kept)
            if judged := Verdicts(found):
                passed = kept, found
                if judged.table["value"]["ess"] >= AMPLE_ESS_SHARE * kept.mode.size:
                    break
            # A stretch that is merely too short is kept. One that stuck or diverged is not.
            r_hat, _, *divergences = self._verdicts(new)
            if r_hat.value <= ROUGH_RHAT and all(verdict.passed for verdict in divergences):
                sound = seen
        z = new.thinned(_EVIDENCE_DRAWS // chains + 1).z.reshape(-1, self._scale.size)
        return *(passed or (kept, found)), Overlay(self._density, self._frames).log_evidence(
            z, self._rng
        )

    def _stretch(
        self, draws: int, chains: int, tune: int, accept: float = 0.8,
        step: StepMaker | None = None, heat: float = 1.0,
    ) -> Draws:  # fmt: skip
        overlay, seed = Overlay(self._density, self._frames), int(self._rng.integers(2**31))
        starts = np.array([self._start(overlay) for _ in range(chains)])

        def heated(z: np.ndarray) -> tuple[float, np.ndarray]:
            a, b = overlay(z)
            return a / heat, b / heat

        if step is None:
            z, stats = nuts(
                overlay if heat == 1 else heated,
                starts,
                draws=draws,
                tune=tune,
                seed=seed,
                target_accept=accept - 0.2 * self._walled,
            )
            if self._walled:
                # A path that ends at a hard constraint is simply rejected, and biases nothing.
                stats["diverging"] &= ~stats["left_support"]
        else:
            z, stats = sample_by_step(step, overlay, starts, draws, seed)
        made = overlay.draws(z, stats, self._rng)
        return made._replace(u=self._tails.u(made.u))

    def _start(self, overlay: Overlay) -> np.ndarray:
        """A dispersed start that the model allows."""
        for reach in 0.9 ** np.arange(100):
            if np.isfinite(overlay(z := reach * self._rng.normal(size=self._scale.size))[0]):
                break
        return z

    def _refit(self, draws: Draws) -> None:
        for k, frame in enumerate(self._frames):
            if len(own := self._tails.v(draws.u[draws.mode == k])) >= _FEWEST_DRAWS_FOR_A_FRAME:
                self._frames[k] = fit(own, frame.axes, self._scale)

    def _verdicts(self, draws: Draws) -> list[Verdict]:
        return convergence(by_variable(draws.u, self._owners), draws.stats)
