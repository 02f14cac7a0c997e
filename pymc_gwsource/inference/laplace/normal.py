"""A normal distribution that differs from a diagonal one in a few directions only."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import linalg, special, stats

# No direction is taken as wider than this many prior standard deviations.
_WIDEST = 1.5
# A direction whose precision is this close to the prior's is dropped.
_UNINFORMED = 0.01


def rank_basis(answers: np.ndarray) -> np.ndarray:
    """Orthonormal columns that span the normal scores of those of `answers`."""
    scores = special.ndtri(stats.rankdata(answers, axis=0) / (len(answers) + 1))
    return linalg.orth(scores - scores.mean(axis=0))


@dataclass(frozen=True)
class LowRankNormal:
    """In units of `scale`, it has `precisions` along the orthonormal rows of `directions`, and 1
    across them. It serves the overlay as a chart."""

    centre: np.ndarray
    scale: np.ndarray
    directions: np.ndarray
    precisions: np.ndarray

    @classmethod
    def from_update(
        cls, centre: np.ndarray, scale: np.ndarray, rows: np.ndarray, weights: np.ndarray
    ) -> Self:
        """The precision in units of `scale` is the identity plus ``rows.T * weights @ rows``."""
        basis, small = None, rows.T
        if len(rows) < rows.shape[1]:
            basis, small = np.linalg.qr(rows.T)
        gains, axes = np.linalg.eigh(small * weights @ small.T)
        kept = np.abs(gains) > _UNINFORMED
        directions = axes[:, kept] if basis is None else basis @ axes[:, kept]
        precisions = np.maximum(np.abs(1 + gains[kept]), _WIDEST**-2)
        return cls(centre, scale, np.ascontiguousarray(directions.T), precisions)

    @classmethod
    def averaged(cls, centre: np.ndarray, normals: Sequence[Self]) -> Self:
        """With the mean precision of `normals`, which share their `scale`."""
        rows = np.vstack([each.directions for each in normals])
        gains = np.concatenate([each.precisions - 1 for each in normals]) / len(normals)
        return cls.from_update(centre, normals[0].scale, rows, gains)

    def widened(self, draws: np.ndarray, answers: np.ndarray) -> Self:
        """As long as `draws` are, in the directions along which the columns of `answers` vary.

        Those few can be told from a few hundred draws, where a whole covariance cannot.
        """
        z = self.standardised(draws) / np.sqrt(len(draws))
        along = rank_basis(answers).T @ z
        _, sizes, axes = np.linalg.svd(along, full_matrices=False)
        by_chance = z.var(axis=0).sum()
        rows = np.vstack([self.directions, self.stretched(axes, 0.5)])
        weights = np.r_[self.precisions - 1, 1 / (sizes**2 - by_chance).clip(1) - 1]
        return self.from_update(self.centre, self.scale, rows, weights)

    @property
    def log_volume(self) -> float:
        return float(np.log(self.scale).sum() - np.log(self.precisions).sum() / 2)

    def point(self, z: np.ndarray) -> np.ndarray:
        """The point for a standard normal vector `z`, or for each of its rows."""
        return self.centre + self.scale * self.stretched(z, -0.5)

    def standardised(self, u: np.ndarray) -> np.ndarray:
        """The inverse of `point`."""
        return self.stretched((u - self.centre) / self.scale, 0.5)

    def pull_back(self, z: np.ndarray | None, by_u: np.ndarray) -> np.ndarray:
        return self.stretched(by_u * self.scale, -0.5)

    def remoteness(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        z = self.standardised(u)
        return float(z @ z), 2 * self.stretched(z, 0.5) / self.scale

    def draws(self, count: int, rng: np.random.Generator) -> np.ndarray:
        return self.point(rng.standard_normal((count, self.centre.size)))

    def stretched(self, vectors: np.ndarray, power: float) -> np.ndarray:
        """Each of the `vectors`, times this power of the precision matrix."""
        along = vectors @ self.directions.T
        return vectors + along * (self.precisions**power - 1) @ self.directions
