"""Finds the peaks of a surrogate posterior, allowing for the surrogate's own error."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

from ...surrogates.gp import GP
from .constants import MOST_PEAKS, SAME_PEAK
from .stand_in import StandIn

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_MOST_ERROR_PATTERNS = 24
# No direction is taken as wider than this many prior standard deviations.
_WIDEST = 1.5
# The objective's value where the density is zero or undefined.
_BARRIER = 1e100


@dataclass(frozen=True, eq=False)
class Peak:
    """A normal approximation to one mode, widened by the surrogate's error there.

    Args:
        centre: Its position in `u`.
        factor: The Cholesky factor of its covariance.
        height: The highest log density that the surrogate's error leaves plausible.
        log_mass: The expected integral of the density over it.
        doubt: The expected squared error of the predictions, summed in units of the noise.
        predictions: Those that give `height`.
    """

    centre: np.ndarray
    factor: np.ndarray
    height: float
    log_mass: float
    doubt: float
    predictions: np.ndarray

    def holds(self, u: np.ndarray) -> bool:
        standard = solve_triangular(self.factor, u - self.centre, lower=True)
        return bool(np.linalg.norm(standard) < SAME_PEAK)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.centre + rng.standard_normal((count, self.centre.size)) @ self.factor.T


def find_peaks(
    guide: StandIn, starts: Iterable[np.ndarray], scale: np.ndarray, noise: np.ndarray
) -> list[Peak]:
    """The distinct peaks uphill of `starts`, largest first. `scale` is the prior's spread."""
    plain = _objective(guide, scale, np.zeros((0, noise.size)))
    optima = sorted((_minimise(plain, u / scale) for u in starts), key=lambda found: found[0])
    peaks: list[Peak] = []
    tried: list[np.ndarray] = []
    for value, optimum in optima:
        repeated = any(np.abs(optimum - other).max() < 0.05 for other in tried)
        if value >= _BARRIER or repeated or any(peak.holds(optimum * scale) for peak in peaks):
            continue
        tried.append(optimum)
        new = _laplace(guide, optimum * scale, scale, noise)
        if not any(peak.holds(new.centre) for peak in peaks):
            peaks.append(new)
        if len(tried) == MOST_PEAKS:
            break
    return sorted(peaks, key=lambda peak: -peak.log_mass)


def _laplace(guide: StandIn, u: np.ndarray, scale: np.ndarray, noise: np.ndarray) -> Peak:
    """Laplace's method over the unknowns and the surrogate's error together."""
    size = u.size
    for _ in range(2):  # the error depends on the place, which depends on the error
        patterns = _error_patterns(guide, u, noise)
        objective = _objective(guide, scale, patterns)
        value, v = _minimise(objective, np.r_[u / scale, np.zeros(len(patterns))])
        value, v, curvatures, axes = _polish(objective, value, v)
        u = v[:size] * scale
    root = np.linalg.qr((axes / np.sqrt(curvatures))[:size].T, mode="r").T
    log_volume = np.log(np.sqrt(2 * np.pi) * scale).sum() - np.log(curvatures).sum() / 2
    return Peak(
        centre=u,
        factor=root * np.sign(np.diag(root)) * scale[:, None],
        height=-value,
        log_mass=log_volume - value,
        doubt=float(((patterns / noise) ** 2).sum()),
        predictions=guide.predict(u) + v[size:] @ patterns,
    )


def _error_patterns(guide: StandIn, u: np.ndarray, noise: np.ndarray) -> np.ndarray:
    patterns = cast(GP, guide.surrogate).error_patterns(guide.inputs_at(u)) / noise
    _, sizes, shapes = np.linalg.svd(patterns, full_matrices=False)
    return (sizes[:, None] * shapes)[:_MOST_ERROR_PATTERNS] * noise


def _objective(guide: StandIn, scale: np.ndarray, patterns: np.ndarray) -> Objective:
    """Minus the log density of the scaled unknowns, followed by a factor per error pattern."""
    size = scale.size

    def objective(v: np.ndarray) -> tuple[float, np.ndarray]:
        factors = v[size:]
        logp, by_u, by_y, _ = guide.evaluate(v[:size] * scale, factors @ patterns)
        gradient = np.concatenate([-by_u * scale, factors - patterns @ by_y])
        if not np.isfinite(gradient.sum()):
            return _BARRIER, np.zeros_like(v)
        # The gradient goes on past a hard constraint, so a peak against one keeps its curvature.
        return (factors @ factors / 2 - float(logp) if np.isfinite(logp) else _BARRIER), gradient

    return objective


def _minimise(objective: Objective, start: np.ndarray) -> tuple[float, np.ndarray]:
    if (first := objective(start)[0]) == _BARRIER:
        return first, start

    # The line search needs a finite, moderate value to back away from.
    def capped(v: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(v)
        return (
            (first + abs(first) + 1, np.zeros_like(v)) if value == _BARRIER else (value, gradient)
        )

    options = {"maxfun": 300, "maxcor": 30, "ftol": 1e-7, "gtol": 1e-2}
    end = minimize(capped, start, jac=True, method="L-BFGS-B", options=options).x
    return objective(end)[0], end


def _polish(
    objective: Objective, value: float, v: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """Newton steps, which finish what a long thin ridge denies L-BFGS.

    Also returns the eigenvalues and eigenvectors of the curvature.
    """
    for _ in range(20):
        gradient = objective(v)[1]
        hessian = np.array([objective(v + step)[1] - gradient for step in 1e-5 * np.eye(v.size)])
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2e-5)
        curvatures = np.clip(np.abs(curvatures), _WIDEST**-2, 1e13)
        step = axes @ (gradient @ axes / curvatures)
        gain = 0.0
        for length in 0.5 ** np.arange(10):
            if (gain := value - objective(v - length * step)[0]) > 0:
                value, v = value - gain, v - length * step
                break
        if gain < 1e-3:
            break
    return value, v, curvatures, axes


def doubt_at(guide: StandIn, u: np.ndarray, noise: np.ndarray) -> float:
    return float(
        ((cast(GP, guide.surrogate).error_patterns(guide.inputs_at(u)) / noise) ** 2).sum()
    )
