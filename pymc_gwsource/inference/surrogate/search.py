"""Finds the modes of a surrogate posterior, allowing for the surrogate's own error."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular
from scipy.optimize import minimize

from ...surrogates.gp import GP
from .density import Density

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]

_STARTS, _SCREENED, _MAX_MODES = 16, 100, 8
_MAX_ERROR_PATTERNS = 24
# Optima closer than this, in standard deviations, are one mode.
_SAME_MODE = 3.0
# No direction is taken as wider than this many prior standard deviations.
_WIDEST = 1.5
# The objective's value where the density is zero or undefined.
_BARRIER = 1e100


@dataclass
class Mode:
    """A normal approximation to one mode, widened by the surrogate's error there.

    Args:
        centre: Its position in `u`.
        factor: The Cholesky factor of its covariance.
        height: The highest log density that the surrogate's error leaves plausible.
        log_mass: Its expected log posterior mass.
        doubt: The expected squared error of the predictions, in units of the noise.
        predictions: Those that give `height`.
    """

    centre: np.ndarray
    factor: np.ndarray
    height: float
    log_mass: float
    doubt: float
    predictions: np.ndarray

    def distance(self, u: np.ndarray) -> float:
        return float(np.linalg.norm(solve_triangular(self.factor, u - self.centre, lower=True)))

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.centre + rng.standard_normal((count, self.centre.size)) @ self.factor.T


class Search:
    """Local optimisation from many starts, in units of the prior's spread."""

    def __init__(self, density: Density, guide: GP, prior: np.ndarray, scale: np.ndarray) -> None:
        self.density, self.guide, self.prior, self.scale = density, guide, prior, scale

    def modes(self, known: list[Mode], noise: np.ndarray, rng: np.random.Generator) -> list[Mode]:
        """Distinct modes, largest first, from `known` ones and from fresh prior draws."""
        pool = rng.permutation(self.prior)[:_SCREENED]
        heights = np.nan_to_num([self.density(u)[0] for u in pool], nan=-np.inf)
        starts = [mode.centre for mode in known]
        starts += [*pool[np.argsort(-heights)[: _STARTS // 2]], *pool[: _STARTS // 2]]
        plain = self._objective(np.zeros((0, noise.size)))
        optima = sorted((_minimise(plain, u / self.scale) for u in starts), key=lambda o: o[0])
        if not optima[0][0] < _BARRIER:
            raise ValueError(
                "The model's log density is not finite at any prior draw. Check the observed "
                "values and the likelihood; it must stay finite for predictions at or a little "
                "below zero, as gw.Measurements does."
            )
        modes: list[Mode] = []
        tried: list[np.ndarray] = []
        for value, optimum in optima:
            u = optimum * self.scale
            repeated = any(np.abs(optimum - other).max() < 0.05 for other in tried)
            if value >= _BARRIER or repeated or any(m.distance(u) < _SAME_MODE for m in modes):
                continue
            tried.append(optimum)
            mode = self._approximate(u, noise)
            if all(other.distance(mode.centre) > _SAME_MODE for other in modes):
                modes.append(mode)
            if len(tried) == _MAX_MODES:
                break
        return sorted(modes, key=lambda mode: -mode.log_mass)

    def freed(
        self, u: np.ndarray, pattern: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray, float, float]:
        """Let the predictions at the mode near `u` move by a standard normal factor of `pattern`.

        Returns the mode before and after, the factor, and the gain in log density.
        """
        plain, free = self._objective(np.zeros((0, pattern.size))), self._objective(pattern[None])
        low, before, _ = _polish(plain, *_minimise(plain, u / self.scale), u.size)
        high, after, _ = _polish(free, *_minimise(free, np.r_[before, 0]), u.size)
        # What the unknowns could have gained alone is no evidence for the pattern.
        low = min(low, _minimise(plain, after[:-1])[0])
        return before * self.scale, after[:-1] * self.scale, after[-1], low - high

    def _objective(self, patterns: np.ndarray) -> Objective:
        """Minus the log density of the scaled unknowns, followed by a factor per error pattern."""
        size = self.scale.size

        def objective(v: np.ndarray) -> tuple[float, np.ndarray]:
            factors = v[size:]
            logp, by_u, by_y, _ = self.density(v[:size] * self.scale, factors @ patterns)
            gradient = np.concatenate([-by_u * self.scale, factors - patterns @ by_y])
            if not np.isfinite(logp + gradient.sum()):
                return _BARRIER, np.zeros_like(v)
            return factors @ factors / 2 - float(logp), gradient

        return objective

    def _patterns(self, u: np.ndarray, noise: np.ndarray) -> np.ndarray:
        patterns = self.guide.error_patterns(self.density(u)[3]) / noise
        _, sizes, shapes = np.linalg.svd(patterns, full_matrices=False)
        return (sizes[:, None] * shapes)[:_MAX_ERROR_PATTERNS] * noise

    def _approximate(self, u: np.ndarray, noise: np.ndarray) -> Mode:
        """Laplace's method over the unknowns and the surrogate's error together."""
        size = u.size
        for _ in range(2):  # the error depends on the place, which depends on the error
            patterns = self._patterns(u, noise)
            objective = self._objective(patterns)
            value, v = _minimise(objective, np.r_[u / self.scale, np.zeros(len(patterns))])
            value, v, curvature = _polish(objective, value, v, size)
            u = v[:size] * self.scale
        covariance = np.linalg.inv(curvature)[:size, :size]
        factor = np.linalg.cholesky((covariance + covariance.T) / 2) * self.scale[:, None]
        return Mode(
            centre=u,
            factor=factor,
            height=-value,
            log_mass=-value - np.linalg.slogdet(curvature)[1] / 2,
            doubt=float(((patterns / noise) ** 2).sum()),
            predictions=self.guide.predict(self.density(u)[3]) + v[size:] @ patterns,
        )


def _minimise(objective: Objective, start: np.ndarray) -> tuple[float, np.ndarray]:
    # The line search needs a finite, moderate value to back away from.
    first = objective(start)[0]

    def capped(v: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = objective(v)
        return (first + abs(first) + 1 if value == _BARRIER != first else value), gradient

    options = {"maxfun": 300, "maxcor": 30, "ftol": 1e-7, "gtol": 1e-2}
    result = minimize(capped, start, jac=True, method="L-BFGS-B", options=options)
    return result.fun, result.x


def _polish(
    objective: Objective, value: float, v: np.ndarray, size: int
) -> tuple[float, np.ndarray, np.ndarray]:
    """Newton steps, which finish what a long thin ridge denies L-BFGS; also the curvature."""
    for _ in range(20):
        gradient = objective(v)[1]
        hessian = np.array([objective(v + step)[1] - gradient for step in 1e-5 * np.eye(v.size)])
        sizes, axes = np.linalg.eigh((hessian + hessian.T) / 2e-5)
        sizes = np.clip(np.abs(sizes), _WIDEST**-2, 1e13)
        step = axes @ (gradient @ axes / sizes)
        gain = 0.0
        for length in 0.5 ** np.arange(10):
            if (gain := value - objective(v - length * step)[0]) > 0:
                value, v = value - gain, v - length * step
                break
        if gain < 1e-3:
            break
    return value, v, axes * sizes @ axes.T
