"""One ridge regression of the stretched predictions on all runs so far."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from ..laplace.derivatives import Derivatives
from ..laplace.response import Stretch
from .features import Features

# This many runs, the nearest, set the reach of the weights and measure the error.
_NEAR = 150
# Of a slope's prior variance, this share stays however little the first fit made of its feature.
_KEPT_VARIANCE = 0.2
_NEGLIGIBLE_ERROR = 0.1  # in units of the noise
_RIDGES = np.logspace(-7, 1, 17)
# Predictions this far off, in squared noise, make a run as remote as a posterior draw's site does.
_APART = 33.0
# A rough field shifts the predictions on average. The exact posterior avoids the fields that shift
# them most, and on patchy aquifers it acts as if it felt this share of the shift: mean and sd.
_SCATTER_FELT = (0.55, 0.2)
_SCATTER_VARIANCE, _LEAST_SCATTER = 3.0, 0.3


class Runs(NamedTuple):
    x: np.ndarray
    y: np.ndarray


class Aim(NamedTuple):
    """Where a regression should be right.

    Args:
        y: The predictions there.
        noise: For each point, the stretched error that would matter to the likelihood.
        groups: Points that learn together which features matter to them.
        scatter: For rows of inputs, the squared distance of their sites from the posterior's
            centre. Its draws have 1 on average. All are zero as long as there are no draws.
    """

    y: np.ndarray
    noise: np.ndarray
    groups: list[np.ndarray]
    scatter: Callable[[np.ndarray], np.ndarray]


def unscattered(x: np.ndarray) -> np.ndarray:
    return np.zeros(len(x))


def scatter_among(draws: np.ndarray, by: "Regression") -> Callable[[np.ndarray], np.ndarray]:
    """For `Aim`, from the inputs at posterior `draws`."""
    features, relevance = by.features, by.relevance
    centre, usual = features(draws).mean(axis=0), features(draws).var(axis=0) @ relevance
    return (lambda x: (features(x) - centre) ** 2 @ relevance / usual) if usual else unscattered


@dataclass(frozen=True)
class Regression:
    """The stretched predictions are ``value + (features(x) - origin) @ slopes``.

    Args:
        noise: As in `Aim`.
        errors: For each of the nearest runs, what a fit without it misses it by, in `noise`.
        by_scatter: The mean change in the stretched predictions, from the posterior's centre to
            its draws. No line can give it, so part of it is in `value`.
    """

    features: Features
    stretch: Stretch
    origin: np.ndarray
    value: np.ndarray
    slopes: np.ndarray
    noise: np.ndarray
    errors: np.ndarray
    by_scatter: np.ndarray

    @classmethod
    def fitted(cls, runs: Runs, features: Features, stretch: Stretch, aim: Aim) -> Self:
        """Runs count by how near they lie to `aim`."""
        t, phi = stretch(runs.y), features(runs.x)
        apart = (((t - stretch(aim.y)) / aim.noise) ** 2).mean(axis=1) / _APART
        scatter = aim.scatter(runs.x)
        distance = apart + scatter
        # What a line misses grows as the squared distance, so its variance as that squared.
        weights = (distance + np.median(np.sort(distance)[:_NEAR]) + 1e-12) ** -2
        weights /= weights.sum()
        phi = np.column_stack([phi, scatter - _SCATTER_FELT[0]])
        origin, value = weights @ phi, weights @ t
        rows, targets = (np.sqrt(weights)[:, None] * each for each in (phi - origin, t - value))
        slopes, errors = np.empty((len(origin), len(value))), np.empty(t.shape)
        prior, spread = np.r_[features.variance, _SCATTER_VARIANCE], (rows**2).sum(axis=0)
        for group in aim.groups:
            first, _ = _ridge(rows, targets[:, group], prior, weights)
            found = ((first / aim.noise[group]) ** 2).sum(axis=1)
            found /= found @ spread / (prior @ spread) + 1e-300
            variance = _KEPT_VARIANCE * prior + (1 - _KEPT_VARIANCE) * found
            variance[-1] = _SCATTER_VARIANCE
            slopes[:, group], errors[:, group] = _ridge(rows, targets[:, group], variance, weights)
        errors /= np.sqrt(weights)[:, None] * aim.noise
        if scatter.any():  # the runs most like posterior draws, as if they were just as scattered
            errors /= scatter.clip(_LEAST_SCATTER)[:, None]
            apart += np.abs(np.log(scatter + 1e-12))
        return cls(
            features, stretch, origin[:-1], value - origin[-1] * slopes[-1], slopes[:-1],
            aim.noise, errors[np.argsort(apart)[:_NEAR]], slopes[-1],
        )  # fmt: skip

    @property
    def miss(self) -> float:
        """The root mean square of `errors`."""
        return float(np.sqrt(np.mean(self.errors**2)))

    @property
    def relevance(self) -> np.ndarray:
        """How much each feature of the site moves the predictions; zero for release rates."""
        found = ((self.slopes / self.noise) ** 2).sum(axis=1) * self.features.of_site
        return found + _KEPT_VARIANCE * found.mean() * self.features.of_site

    def patterns(self, multiple: float) -> np.ndarray:
        """Independent errors, as (point, pattern), with `multiple` times its own variance."""
        own = self.errors * np.sqrt(multiple / len(self.errors))
        errors = np.vstack([own, _SCATTER_FELT[1] * self.by_scatter / self.noise])
        _, sizes, shapes = np.linalg.svd(errors, full_matrices=False)
        return (sizes[:, None] * shapes * self.noise)[sizes > _NEGLIGIBLE_ERROR].T

    def stretched(self, x: np.ndarray) -> np.ndarray:
        return self.value + (self.features(x) - self.origin) @ self.slopes


def _ridge(
    rows: np.ndarray, targets: np.ndarray, variance: np.ndarray, weights: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Slopes and leave-one-out errors, each target with the penalty that makes those least."""
    scaled = rows * np.sqrt(variance)
    if len(rows) <= rows.shape[1]:
        sizes, axes = np.linalg.eigh(scaled @ scaled.T)
    else:
        sizes, turns = np.linalg.eigh(scaled.T @ scaled)
        axes = scaled @ turns / np.sqrt(np.abs(sizes) + 1e-300)
    kept = sizes > 1e-13 * sizes[-1]
    sizes, axes = sizes[kept], axes[:, kept]
    along, squares = axes.T @ targets, axes**2
    best, penalty, errors = np.inf, np.zeros(targets.shape[1]), np.zeros(targets.shape)
    for ridge in _RIDGES * sizes.mean():
        shrink = sizes / (sizes + ridge)
        leverage = squares @ shrink + weights  # the mean has its share too
        missed = (targets - (axes * shrink) @ along) / np.maximum(1 - leverage, 1e-12)[:, None]
        better = (loss := (missed**2).sum(axis=0)) < best
        best, penalty[better], errors[:, better] = np.minimum(loss, best), ridge, missed[:, better]
    slopes = (rows * variance).T @ (axes @ (along / (sizes[:, None] + penalty)))
    return slopes, errors


class RegressionResponse:
    """The regression at a model's unknowns, with an extra for each pattern of its own error."""

    def __init__(
        self, derivatives: Derivatives, regression: Regression, patterns: np.ndarray
    ) -> None:
        self.derivatives, self.regression, self.patterns = derivatives, regression, patterns
        self.unknowns = len(derivatives.cut.owners)

    def at(self, v: np.ndarray) -> "RegressionTangent":
        u, extras = v[: self.unknowns], v[self.unknowns :]
        x = self.derivatives.inputs(u)
        t = self.regression.stretched(x) + self.patterns @ extras
        return RegressionTangent(self.regression.stretch.undone(t), self, u, x)


class RegressionTangent(NamedTuple):
    y: np.ndarray
    response: RegressionResponse
    u: np.ndarray
    x: np.ndarray

    def pull_back(self, by_y: np.ndarray) -> np.ndarray:
        regression = self.response.regression
        by_t = by_y * regression.stretch.slope(self.y)
        return np.hstack([self._by_u(by_t @ regression.slopes.T), by_t @ self.response.patterns])

    def jacobian(self) -> np.ndarray:
        regression = self.response.regression
        by_v = np.hstack([self._by_u(regression.slopes.T), self.response.patterns])
        return regression.stretch.slope(self.y)[:, None] * by_v

    def _by_u(self, by_feature: np.ndarray) -> np.ndarray:
        by_x = self.response.regression.features.pull_back(self.x, by_feature)
        return self.response.derivatives.through_inputs(self.u, by_x)
