"""Samples one surrogate posterior for only as long as it takes to converge."""

from typing import Any

import numpy as np
import xarray as xr

from ...checks.convergence import by_variable, convergence
from ...checks.verdicts import Verdict, Verdicts
from .chart import Chart
from .density import Density
from .learning import Learner
from .sampling import Draws, sample
from .search import Mode

_ROUGH_RHAT = 1.1
# Chains that mix more slowly than this tend to pass while they still slight a long tail.
_AMPLE_ESS_SHARE = 0.2
_PILOT_DRAWS = (300, 600, 1200)
# Chains that do not converge are extended by this many times their length, with smaller steps.
_EFFORTS = ((1, 0.9), (1, 0.95), (2, 0.95), (2, 0.97), (4, 0.98))


class Chains:
    """Each stretch is sampled in the coordinates that the draws before it suggest."""

    def __init__(self, learner: Learner, density: Density, modes: list[Mode]) -> None:
        self.learner, self.density = learner, density
        self._charts = [Chart.straight(mode.centre, mode.factor) for mode in modes]

    def trial(self, draws: int, chains: int, heat: float = 1.0) -> Draws:
        return self._sample(draws=draws, tune=min(draws, 150), chains=chains, heat=heat)

    def rough(self) -> Draws:
        """Draws that have roughly converged, which will do for a test that may well fail."""
        draws = self.trial(_PILOT_DRAWS[0], 4)
        for length in _PILOT_DRAWS:
            self._refit(draws)
            draws = self._sample(draws=length, tune=150, chains=4, target_accept=0.9)
            if self._verdicts(draws)[0].value <= _ROUGH_RHAT:
                break
        return draws

    def final(
        self, pilot: Draws, insist: bool, *, draws: int, **settings: Any
    ) -> tuple[Draws, list[Verdict]]:
        """`draws` per chain, thinned from longer chains if they need that and we `insist`."""
        stretches: list[Draws] = []
        seen, passed = pilot, None
        for length, accept in _EFFORTS if insist else _EFFORTS[:1]:
            self._refit(seen)
            new = self._sample(draws=length * draws, tune=300, target_accept=accept, **settings)
            seen = _joined([*stretches, new])
            kept = _thinned(seen, draws)
            found = self._verdicts(kept)
            if judged := Verdicts(found):
                passed = kept, found
                if judged.table["value"]["ess"] >= _AMPLE_ESS_SHARE * kept.mode.size:
                    break
            if self._is_sound(new):
                stretches.append(new)
        return passed or (kept, found)

    def _sample(self, **settings: Any) -> Draws:
        return sample(self.density, self._charts, self.learner.rng, **settings)

    def _refit(self, draws: Draws) -> None:
        self._charts = [
            chart.refitted(draws.u[draws.mode == k], self.learner.scale)
            for k, chart in enumerate(self._charts)
        ]

    def _is_sound(self, draws: Draws) -> bool:
        """Whether a stretch is merely too short. One that stuck or diverged would spoil others."""
        r_hat, _, *divergences = self._verdicts(draws)
        return r_hat.value <= _ROUGH_RHAT and all(verdict.passed for verdict in divergences)

    def _verdicts(self, draws: Draws) -> list[Verdict]:
        return convergence(by_variable(draws.u, self.learner.cut.owners), draws.stats)


def _joined(stretches: list[Draws]) -> Draws:
    u, mode, _ = zip(*stretches, strict=True)
    stats = [stretch.stats for stretch in stretches]
    return Draws(np.concatenate(u, axis=1), np.hstack(mode), xr.concat(stats, "draw"))


def _thinned(draws: Draws, count: int) -> Draws:
    kept = slice(None, None, draws.mode.shape[1] // count)
    stats = draws.stats.isel(draw=kept).assign_coords(draw=np.arange(count))
    return Draws(draws.u[:, kept], draws.mode[:, kept], stats)
