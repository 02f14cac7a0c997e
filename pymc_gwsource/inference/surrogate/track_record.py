"""Foresees a check's outcome, since one that fails costs up to 40 poorly placed runs."""

from typing import cast

import numpy as np

from ...surrogates.gp import GP
from .stand_in import StandIn

# Each batch counts this much less with every later one, as the surrogate has changed since.
_MEMORY = 0.6


class TrackRecord:
    """How the errors of the log density in new runs have compared with those that were expected."""

    def __init__(self) -> None:
        self._log_ratios = self._runs = 0.0

    def add(self, local: StandIn, u: np.ndarray, log_weights: np.ndarray) -> None:
        """Take in runs at `u`, which the Gaussian process of `local` has not learned."""
        if (good := np.isfinite(log_weights)).sum() > 1:
            ratio = (np.var(log_weights[good], ddof=1) + 1e-30) / _expected(local, u[good])
            self._log_ratios = _MEMORY * self._log_ratios + good.sum() * np.log(ratio)
            self._runs = _MEMORY * self._runs + good.sum()

    def forecast(self, local: StandIn, u: np.ndarray) -> float:
        """The variance of the log importance weights, from posterior draws `u`."""
        return (
            np.exp(self._log_ratios / self._runs) * _expected(local, u[::2])
            if self._runs
            else np.inf
        )


def _expected(local: StandIn, u: np.ndarray) -> float:
    gp, slopes = cast(GP, local.surrogate), (local.evaluate(row, local.no_shift)[2:] for row in u)
    return (
        float(np.mean([((gp.error_patterns(x) @ by_y) ** 2).sum() for by_y, x in slopes])) + 1e-30
    )
