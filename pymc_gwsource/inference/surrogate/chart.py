"""Coordinates in which one mode of a posterior looks like a standard normal."""

from dataclasses import dataclass
from typing import Any

import numpy as np

# The narrow directions bend as quadratic functions of this many of the widest.
_WIDE_DIRECTIONS = 6
_MIN_DRAWS_PER_UNKNOWN, _MIN_DRAWS = 10, 200


@dataclass(frozen=True)
class Chart:
    """The map u = centre + axes (z + bend(z)), which straightens a curved ridge.

    Each element of `bend(z)` depends on earlier elements of `z` only, so the map stretches
    volume by the same factor everywhere.
    """

    centre: np.ndarray
    axes: np.ndarray
    #: Symmetric quadratic forms, as (unknown, wide direction, wide direction).
    bends: np.ndarray

    @classmethod
    def straight(cls, centre: np.ndarray, axes: np.ndarray) -> "Chart":
        return cls(centre, axes, np.zeros((centre.size, 1, 1)))

    def refitted(self, u: np.ndarray, scale: np.ndarray) -> "Chart":
        """A chart of the draws `u`, if there are enough. Widths are judged against `scale`."""
        count, size = u.shape
        if count < max(_MIN_DRAWS, _MIN_DRAWS_PER_UNKNOWN * size):
            return self
        covariance = np.atleast_2d(np.cov(u.T)) + 0.01 * self.axes @ self.axes.T
        variances, directions = np.linalg.eigh(covariance / np.outer(scale, scale))
        axes = (scale[:, None] * directions * np.sqrt(np.abs(variances)))[:, ::-1]
        z = np.linalg.solve(axes, (u - u.mean(axis=0)).T).T
        wide = min(size, _WIDE_DIRECTIONS)
        bends, shift, width = np.zeros((size, wide, wide)), np.zeros(size), np.ones(size)
        for i in range(1, size):
            first, second = np.triu_indices(min(i, wide))
            products = z[:, first] * z[:, second]
            centred = products - products.mean(axis=0)
            gram = centred.T @ centred + 0.05 * count * np.eye(len(first))
            slopes = np.linalg.solve(gram, centred.T @ z[:, i])
            z[:, i] -= centred @ slopes
            shift[i], width[i] = -products.mean(axis=0) @ slopes, z[:, i].std() + 1e-3
            z[:, i] /= width[i]
            bends[i, first, second] = slopes / width[i]
        return Chart(u.mean(axis=0) + axes @ shift, axes * width, (bends + bends.mT) / 2)

    def point(self, z: Any) -> Any:
        """`u` for a NumPy or PyTensor vector `z`."""
        wide = z[: self.bends.shape[1]]
        return self.centre + self.axes @ (z + self.bends @ wide @ wide)

    def pull_back(self, z: np.ndarray, by_u: np.ndarray) -> np.ndarray:
        """A gradient by `u` as one by `z`."""
        by_z, wide = by_u @ self.axes, self.bends.shape[1]
        by_z[:wide] += 2 * by_z @ (self.bends @ z[:wide])
        return by_z
