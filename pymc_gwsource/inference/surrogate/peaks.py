"""Finds the peaks of a surrogate posterior, allowing for the surrogate's own error."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import cast

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

from ...surrogates.gp import GP
from .constants import CAUTION, MOST_PEAKS, SAME_PEAK
from .stand_in import StandIn

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_MOST_ERROR_PATTERNS = 24
# A damped step takes the whole way to its goal to be worth this many log units, and pays for its
# length as under a normal prior of this many prior standard deviations.
_STEP_GAIN, _STEP = 20.0, 0.5
# No direction is taken as wider than this many prior standard deviations.
_WIDEST = 1.5
# The objective's value where the density is zero or undefined.
_BARRIER = 1e100


@dataclass(frozen=True, eq=False)
class Peak:
    """A normal approximation to one mode, widened by the surrogate's error there.

    Args:
        centre: Its position in `u`.
        factor: A triangular factor of its covariance.
        reach: The same for the runs to make there. It is wider by as much as the peak misses the
            data, since runs that all miss alike would show no way toward them.
        height: The highest log density that the surrogate's error leaves plausible.
        log_mass: The expected integral of the density over it.
        doubt: The expected squared error of the predictions, summed in units of the noise.
        predictions: Those that give `height`.
    """

    centre: np.ndarray
    factor: np.ndarray
    reach: np.ndarray
    height: float
    log_mass: float
    doubt: float
    predictions: np.ndarray

    def holds(self, u: np.ndarray) -> bool:
        standard = solve_triangular(self.reach, u - self.centre, lower=True)
        return bool(np.linalg.norm(standard) < SAME_PEAK)

    def draw(self, count: int, rng: np.random.Generator, wide: bool = False) -> np.ndarray:
        factor = self.reach if wide else self.factor
        return self.centre + rng.standard_normal((count, self.centre.size)) @ factor.T


@dataclass(frozen=True)
class PeakFinder:
    """Optimises the posterior as a guide sees it.

    Args:
        guide: Holds a Gaussian process.
        scale: The prior's spread in each unknown.
        noise: For each point, the error that would move the likelihood by about one unit.
    """

    guide: StandIn
    scale: np.ndarray
    noise: np.ndarray

    def peaks(self, starts: Iterable[np.ndarray]) -> list[Peak]:
        """The distinct peaks uphill of `starts`, largest first."""
        plain = self._objective(np.zeros((0, self.noise.size)))
        optima = sorted((_minimise(plain, u / self.scale) for u in starts), key=lambda o: o[0])
        peaks: list[Peak] = []
        tried: list[np.ndarray] = []
        for value, optimum in optima:
            u, seen = optimum * self.scale, any(np.allclose(optimum, v, 0, 0.05) for v in tried)
            if value == _BARRIER or seen or any(peak.holds(u) for peak in peaks):
                continue
            tried.append(optimum)
            new = self._peak_near(u)
            if not any(peak.holds(new.centre) for peak in peaks):
                peaks.append(new)
            if len(tried) == MOST_PEAKS:
                break
        return sorted(peaks, key=lambda peak: -peak.log_mass)

    def _peak_near(self, u: np.ndarray) -> Peak:
        """Laplace's method over the unknowns and the surrogate's error together."""
        size, scale = u.size, self.scale
        for _ in range(2):  # the error depends on the place, which depends on the error
            patterns = self._error_patterns(u)
            objective = self._objective(patterns)
            value, v = _minimise(objective, np.r_[u / scale, np.zeros(len(patterns))])
            u = v[:size] * scale
        value, v, curvatures, axes = _polish(objective, value, v)
        u, shift = v[:size] * scale, v[size:] @ patterns

        misfit = np.mean(np.nan_to_num(self.guide.evaluate(u, shift)[2] * self.noise) ** 2)
        return Peak(
            centre=u,
            factor=self._factor(curvatures, axes),
            reach=self._factor(np.maximum(curvatures / max(misfit, 1), _WIDEST**-2), axes),
            height=-value,
            log_mass=np.log(np.sqrt(2 * np.pi) * scale).sum()
            - np.log(curvatures).sum() / 2
            - value,
            doubt=self.doubt(u),
            predictions=self.guide.predict(u) + shift,
        )

    def step(self, u: np.ndarray, bounds: np.ndarray | None, goal: float) -> Peak | None:
        """A damped step uphill from `u` on the guide's mean, toward the height `goal`.

        `bounds` has a row of two for each unknown. None if the model forbids `u`.
        """
        plain, start = self._objective(np.zeros((0, self.noise.size))), u / self.scale
        if (value := plain(start)[0]) == _BARRIER:
            return None
        heat = max((goal + value) / _STEP_GAIN, 1)

        def damped(v: np.ndarray) -> tuple[float, np.ndarray]:
            (value, gradient), pull = plain(v), (v - start) / _STEP
            if value == _BARRIER:
                return value, gradient
            return value / heat + pull @ pull / 2, gradient / heat + pull / _STEP

        v = _minimise(damped, start, None if bounds is None else bounds / self.scale[:, None])[1]
        u, factor = v * self.scale, self._factor(*_curvature(damped, v))
        return Peak(u, factor, factor, -plain(v)[0], np.nan, self.doubt(u), self.guide.predict(u))

    def _factor(self, curvatures: np.ndarray, axes: np.ndarray) -> np.ndarray:
        root = (axes / np.sqrt(curvatures))[: self.scale.size] * self.scale[:, None]
        return np.linalg.qr(root.T, mode="r").T

    def doubt(self, u: np.ndarray) -> float:
        return float(((self._error_patterns(u) / self.noise) ** 2).sum())

    def _error_patterns(self, u: np.ndarray) -> np.ndarray:
        patterns = cast(GP, self.guide.surrogate).error_patterns(self.guide.inputs_at(u))
        _, sizes, shapes = np.linalg.svd(patterns / self.noise, full_matrices=False)
        return CAUTION * (sizes[:, None] * shapes)[:_MOST_ERROR_PATTERNS] * self.noise

    def _objective(self, patterns: np.ndarray) -> Objective:
        """Minus the log density of the scaled unknowns, followed by a factor per error pattern."""
        size, scale = self.scale.size, self.scale

        def objective(v: np.ndarray) -> tuple[float, np.ndarray]:
            u, factors = v[:size] * scale, v[size:]
            logp, by_u, by_y, _ = self.guide.evaluate(u, factors @ patterns)
            value = factors @ factors / 2 - float(logp)
            gradient = np.concatenate([-by_u * scale, factors - patterns @ by_y])
            if not np.isfinite(gradient.sum()):
                return _BARRIER, np.zeros_like(v)
            # The gradient goes on past a hard constraint, so a peak against one has a curvature.
            return (value if np.isfinite(value) else _BARRIER), gradient

        return objective


def _minimise(
    objective: Objective, start: np.ndarray, bounds: np.ndarray | None = None
) -> tuple[float, np.ndarray]:
    if (first := objective(start)[0]) == _BARRIER:
        return first, start

    # The line search needs a finite, moderate value to back away from.
    def capped(v: np.ndarray) -> tuple[float, np.ndarray]:
        found = objective(v)
        return (first + abs(first) + 1, np.zeros_like(v)) if found[0] == _BARRIER else found

    options = {"maxfun": 300, "maxcor": 30, "ftol": 1e-7, "gtol": 1e-2}
    end = minimize(capped, start, jac=True, method="L-BFGS-B", bounds=bounds, options=options).x
    return objective(end)[0], end


def _polish(
    objective: Objective, value: float, v: np.ndarray
) -> tuple[float, np.ndarray, np.ndarray, np.ndarray]:
    """Newton steps, which finish what a long thin ridge denies L-BFGS.

    Also returns the eigenvalues and eigenvectors of the curvature.
    """
    for _ in range(20):
        gradient, (curvatures, axes) = objective(v)[1], _curvature(objective, v)
        step = axes @ (gradient @ axes / curvatures)
        gain = 0.0
        for length in 0.5 ** np.arange(10):
            if (gain := value - objective(v - length * step)[0]) > 0:
                value, v = value - gain, v - length * step
                break
        if gain < 1e-2:
            break
    return value, v, curvatures, axes


def _curvature(objective: Objective, v: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    gradient = objective(v)[1]
    hessian = np.array([objective(v + step)[1] - gradient for step in 1e-5 * np.eye(v.size)])
    curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2e-5)
    return np.clip(np.abs(curvatures), _WIDEST**-2, 1e13), axes
