"""Climbs to a mode, and approximates it by Laplace's method."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.optimize import minimize

from .curvature import Curvature
from .derivatives import Derivatives
from .normal import LowRankNormal
from .response import Response, Tangent

# Quasi-Newton steps between fresh curvatures; together they cost about as much as one of those.
_STEPS, _MOST_CURVATURES = 25, 15
#: A climb ends when a stretch gains less log density than this.
SETTLED = 0.05
# A climb is hopeless if it would stay below the floor after this many more stretches like the last.
_PATIENCE = 5


class Summit(NamedTuple):
    """`height` is the log density at the centre of `normal`, and `tangent` the predictions."""

    normal: LowRankNormal
    height: float
    tangent: Tangent

    @property
    def log_mass(self) -> float:
        return self.height + self.normal.log_volume + len(self.normal.scale) * np.log(2 * np.pi) / 2


class LogPosterior:
    """The log density of a vector `v`: the unknowns `u`, then the response's extras."""

    def __init__(self, derivatives: Derivatives, response: Response) -> None:
        self.derivatives, self.response = derivatives, response
        self._unknowns = len(derivatives.cut.owners)

    def __call__(self, v: np.ndarray) -> tuple[float, np.ndarray]:
        """The log density, which is minus infinity where anything fails, and its gradient."""
        u, extras = v[: self._unknowns], v[self._unknowns :]
        if (tangent := self.response.at(v)) is not None:
            logp, by_u, by_y = self.derivatives(u, tangent.y)
            if np.isfinite(logp + by_y.sum()):
                gradient = np.concatenate([by_u, -extras]) + tangent.pull_back(by_y)
                if np.isfinite(gradient.sum()):
                    return logp - (extras @ extras + extras.size * np.log(2 * np.pi)) / 2, gradient
        return -np.inf, np.zeros(len(v))


def climb(
    curvature: Curvature,
    response: Response,
    start: np.ndarray,
    floor: float = -np.inf,
    settled: float = SETTLED,
    curvatures: int = _MOST_CURVATURES,
) -> Summit | None:
    """None if the density is zero at `start`, or the mode's log mass must lie below `floor`."""
    density = LogPosterior(curvature.derivatives, response)
    v, height = start, density(start)[0]
    if not np.isfinite(height):
        return None
    for left in reversed(range(curvatures)):
        tangent = response.at(v)
        assert tangent is not None
        peak = Summit(curvature.normal(v, tangent.y, tangent.jacobian()), height, tangent)
        if not left:
            break
        v, height = _ascend(density, peak, settled)
        if (gain := height - peak.height) < settled:  # so short a way changes no curvature
            return Summit(replace(peak.normal, centre=v), height, response.at(v) or tangent)
        if peak.log_mass + (1 + _PATIENCE) * (gain + 1) < floor:
            return None
    return peak


def _ascend(density: LogPosterior, peak: Summit, settled: float) -> tuple[np.ndarray, float]:
    normal = peak.normal
    best = normal.centre, peak.height

    def loss(z: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best
        height, gradient = density(v := normal.point(z))
        if height > best[1]:
            best = v, height
        # The line search needs a finite, moderate value to back away from.
        return min(peak.height - height, 1 + abs(peak.height)), -normal.pull_back(z, gradient)

    # A slope of this size in standard units leaves little to gain, even in many directions.
    options = {"maxfun": _STEPS, "maxcor": _STEPS, "ftol": 0, "gtol": settled / 10}
    minimize(loss, np.zeros(len(normal.centre)), jac=True, method="L-BFGS-B", options=options)
    return best
