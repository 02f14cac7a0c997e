"""A chart that follows a curved ridge.

Data on a patchy aquifer pin down a dozen directions, but where they pin them depends on the rest
of the field, by many times their width. A quadratic shear moves those stiff directions with the
soft ones. It keeps volumes, so it adds no term to the log density.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from ..laplace.normal import LowRankNormal

# Each soft direction that bends the ridge takes this many draws to learn.
_DRAWS_PER_DIRECTION = 3


@dataclass(frozen=True)
class Shear:
    """In units of `scale` about `centre`, a point moves back along each orthonormal row of `stiff`
    by ``x @ bend @ x / 2``. Its coordinates `x`, by the rows of `soft`, do not change with that."""

    centre: np.ndarray
    scale: np.ndarray
    stiff: np.ndarray
    soft: np.ndarray
    bends: np.ndarray

    @classmethod
    def fitted(
        cls, normal: LowRankNormal, stiff: np.ndarray, draws: np.ndarray, slopes: np.ndarray
    ) -> Self:
        """`slopes`, as (draw, stiff direction, unknown), are those of how far the ridge lies back.

        What changes in them from draw to draw is regressed on the draws.
        """
        centre = draws.mean(axis=0)
        changes = normal.pull_back(None, slopes - slopes.mean(axis=0))
        axes = np.linalg.svd(changes.reshape(-1, len(centre)), full_matrices=False)[2]
        axes = axes[: len(draws) // _DRAWS_PER_DIRECTION]
        soft = normal.stretched(axes, 0.5)
        x = (draws - centre) / normal.scale @ soft.T
        # Least squares among symmetric matrices is diagonal on the principal axes of `x`. One more
        # unit of spread keeps an axis straight if the draws hardly vary along it.
        spreads, turn = np.linalg.eigh(x.T @ x)
        products = (x @ turn).T @ (changes @ axes.T @ turn).swapaxes(0, 1)
        bends = (products + products.swapaxes(1, 2)) / (spreads[:, None] + spreads + 1)
        soft = turn.T @ soft
        return cls(centre, normal.scale, stiff, soft - soft @ stiff.T @ stiff, bends)

    def shift(self, u: np.ndarray) -> np.ndarray:
        """How far the ridge lies back at `u`, or at each of its rows."""
        x = (u - self.centre) / self.scale @ self.soft.T
        return self.scale * ((x @ self.bends * x).sum(axis=-1).T @ self.stiff) / 2

    def through_shift(self, u: np.ndarray, by_shift: np.ndarray) -> np.ndarray:
        """A gradient by the `shift` as one by `u`."""
        return self.stiff @ (by_shift * self.scale) @ self._tilts(u) @ self.soft / self.scale

    def straightened(self, normals: Sequence[LowRankNormal]) -> LowRankNormal:
        """With the mean precision that these normals have before the shear."""
        rows, weights, ones = [self.stiff], [-np.ones(len(self.stiff))], np.ones(len(self.stiff))
        for each in normals:
            tilts = self._tilts(each.centre) @ self.soft
            rows += [self.stiff - tilts, each.directions - each.directions @ self.stiff.T @ tilts]
            weights += [ones / len(normals), (each.precisions - 1) / len(normals)]
        centres = np.array([each.centre for each in normals])
        centre = (centres + self.shift(centres)).mean(axis=0)
        return LowRankNormal.from_update(centre, self.scale, np.vstack(rows), np.hstack(weights))

    def _tilts(self, u: np.ndarray) -> np.ndarray:
        return self.bends @ (self.soft @ ((u - self.centre) / self.scale))


@dataclass(frozen=True)
class Ridge:
    """A normal distribution, sheared. It serves the overlay as a chart."""

    normal: LowRankNormal
    shear: Shear

    @property
    def log_volume(self) -> float:
        return self.normal.log_volume

    def point(self, z: np.ndarray) -> np.ndarray:
        straight = self.normal.point(z)
        return straight - self.shear.shift(straight)

    def standardised(self, u: np.ndarray) -> np.ndarray:
        """The inverse of `point`."""
        return self.normal.standardised(u + self.shear.shift(u))

    def pull_back(self, z: np.ndarray, by_u: np.ndarray) -> np.ndarray:
        return self.normal.pull_back(z, by_u - self.shear.through_shift(self.normal.point(z), by_u))

    def remoteness(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        square, slope = self.normal.remoteness(u + self.shear.shift(u))
        return square, slope + self.shear.through_shift(u, slope)
