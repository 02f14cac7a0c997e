"""One ridge regression of the stretched predictions on all runs so far."""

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


class Runs(NamedTuple):
    x: np.ndarray
    y: np.ndarray


@dataclass(frozen=True)
class Regression:
    """The stretched predictions are ``value + (features(x) - origin) @ slopes``.

    Args:
        noise: For each point, the stretched error that would matter to the likelihood.
        errors: For each of the nearest runs, what a fit without it misses it by, in `noise`.
    """

    features: Features
    stretch: Stretch
    origin: np.ndarray
    value: np.ndarray
    slopes: np.ndarray
    noise: np.ndarray
    errors: np.ndarray

    @classmethod
    def fitted(
        cls,
        runs: Runs,
        features: Features,
        stretch: Stretch,
        centre: np.ndarray,
        noise: np.ndarray,
        groups: list[np.ndarray],
    ) -> Self:
        """Runs count by how near their predictions lie to `centre`, in units of `noise`, which is
        stretched. Each of the `groups` of points learns which features matter to it."""
        t = stretch(runs.y)
        distance = (((t - stretch(centre)) / noise) ** 2).mean(axis=1)
        near = np.argsort(distance)[:_NEAR]
        # What a line misses grows as the squared distance, so its variance as that squared.
        weights = (distance + np.median(distance[near]) + 1e-12) ** -2
        weights /= weights.sum()
        phi = features(runs.x)
        origin, value = weights @ phi, weights @ t
        rows, targets = (np.sqrt(weights)[:, None] * each for each in (phi - origin, t - value))
        slopes, errors = np.empty((len(origin), len(value))), np.empty(t.shape)
        spread = (rows**2).sum(axis=0)
        for group in groups:
            first, _ = _ridge(rows, targets[:, group], features.variance, weights)
            found = ((first / noise[group]) ** 2).sum(axis=1)
            found /= found @ spread / (features.variance @ spread) + 1e-300
            variance = _KEPT_VARIANCE * features.variance + (1 - _KEPT_VARIANCE) * found
            slopes[:, group], errors[:, group] = _ridge(rows, targets[:, group], variance, weights)
        errors = (errors / np.sqrt(weights)[:, None])[near] / noise
        return cls(features, stretch, origin, value, slopes, noise, errors)

    @property
    def miss(self) -> float:
        """The root mean square of `errors`."""
        return float(np.sqrt(np.mean(self.errors**2)))

    def patterns(self, multiple: float) -> np.ndarray:
        """Independent errors, as (point, pattern), with `multiple` times its own variance."""
        _, sizes, shapes = np.linalg.svd(self.errors, full_matrices=False)
        sizes *= np.sqrt(multiple / len(self.errors))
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
