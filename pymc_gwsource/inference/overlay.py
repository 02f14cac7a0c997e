"""Samples every mode of a posterior at once, with the right weights, and finds its integral.

The modes are laid over one another (Warp-U; Wang, Jones and Meng 2022): one standardised vector
`z` stands for a point in each, and its density sums theirs. Any sampler can explore that, and
each draw then picks its mode in proportion to the terms of the sum. This is exact whatever the
approximations to the modes, which only affect how well the chains mix.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, Protocol

import numpy as np
import xarray as xr
from scipy.optimize import brentq
from scipy.special import expit, softmax

#: The log density at a vector, and its gradient.
LogDensity = Callable[[np.ndarray], tuple[float, np.ndarray]]

#: Each mode claims the points near it as a Student-t would; heavy tails leave no sharp edges.
TAIL_DEGREES = 5
# A bridge on which this many draws stand has an error of about 0.3.
_LEAST_OVERLAP = 20


class Chart(Protocol):
    """A map from `z` to `u` that makes one mode look like a standard normal."""

    @property
    def log_volume(self) -> float:
        """The log determinant of the map, which is the same everywhere."""

    def point(self, z: np.ndarray) -> np.ndarray:
        """The `u` that `z` stands for."""

    def pull_back(self, z: np.ndarray, by_u: np.ndarray) -> np.ndarray:
        """A gradient by `u` as one by `z`."""

    def remoteness(self, u: np.ndarray) -> tuple[float, np.ndarray]:
        """The squared distance of `u` from the mode, in standard deviations, and its gradient."""


class Draws(NamedTuple):
    """`z` and `u` as (chain, draw, unknown), and statistics that include each draw's ``mode``."""

    z: np.ndarray
    u: np.ndarray
    stats: xr.Dataset

    @property
    def mode(self) -> np.ndarray:
        return self.stats["mode"].to_numpy()

    def then(self, later: "Draws") -> "Draws":
        parts = [each.drop_vars("draw", errors="ignore") for each in (self.stats, later.stats)]
        stats = xr.concat(parts, "draw")
        return Draws(np.hstack([self.z, later.z]), np.hstack([self.u, later.u]), stats)

    def thinned(self, count: int) -> "Draws":
        """At most `count` draws a chain, evenly spaced."""
        length = self.u.shape[1]
        kept = np.arange(min(count, length)) * length // min(count, length)
        stats = self.stats.isel(draw=kept).assign_coords(draw=np.arange(len(kept)))
        return Draws(self.z[:, kept], self.u[:, kept], stats)


class Overlay:
    """The log density of `z`, whose integral is that of `density` over `u`."""

    def __init__(self, density: LogDensity, charts: Sequence[Chart]) -> None:
        self.density, self.charts = density, charts
        self.log_volumes = np.array([chart.log_volume for chart in charts])

    def __call__(self, z: np.ndarray) -> tuple[float, np.ndarray]:
        values, gradients = self.terms(z)
        if len(values) == 1 or not np.isfinite(values.max()):
            return values.max(), gradients[0]
        total = np.logaddexp.reduce(values)
        return total, np.exp(values - total) @ gradients

    def terms(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The log of each mode's term, and its gradient."""
        values, gradients = np.full(len(self.charts), -np.inf), np.zeros((len(self.charts), z.size))
        for k, chart in enumerate(self.charts):
            u = chart.point(z)
            logp, by_u = self.density(u)
            if not np.isfinite(logp):
                continue
            if len(self.charts) > 1:
                shares, slopes = self._claims(u)
                logp, by_u = logp + shares[k], by_u + slopes[k] - np.exp(shares) @ slopes
            values[k], gradients[k] = logp + self.log_volumes[k], chart.pull_back(z, by_u)
        return values, gradients

    def _claims(self, u: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each mode's log share of the point `u`, and the gradient of its unnormalised claim."""
        squares, slopes = map(np.array, zip(*(c.remoteness(u) for c in self.charts), strict=True))
        power, spread = (TAIL_DEGREES + u.size) / 2, TAIL_DEGREES + squares
        claims = -power * np.log(spread) - self.log_volumes
        return claims - np.logaddexp.reduce(claims), -power * slopes / spread[:, None]

    def draws(self, z: np.ndarray, stats: xr.Dataset, rng: np.random.Generator) -> Draws:
        """Give each of the draws `z` a mode, and the point that it stands for there."""
        rows = z.reshape(-1, z.shape[-1])
        mode = np.zeros(len(rows), dtype=int)
        if len(self.charts) > 1:
            odds = softmax([self.terms(row)[0] for row in rows], axis=1).cumsum(axis=1)
            mode = (rng.random((len(rows), 1)) > odds[:, :-1]).sum(axis=1)
        u = np.array([self.charts[k].point(row) for k, row in zip(mode, rows, strict=True)])
        stats = stats.assign(mode=(("chain", "draw"), mode.reshape(z.shape[:2])))
        return Draws(z, u.reshape(z.shape), stats)

    def log_evidence(self, z: np.ndarray, rng: np.random.Generator) -> float:
        """By bridge sampling (Meng and Wong 1996) from the rows of `z` to a standard normal.

        NaN if the two overlap too little, as they do for a curved posterior in many dimensions.
        """

        def log_ratios(rows: np.ndarray) -> np.ndarray:
            normal = -0.5 * (rows**2 + np.log(2 * np.pi)).sum(axis=1)
            return np.array([np.logaddexp.reduce(self.terms(row)[0]) for row in rows]) - normal

        at_posterior, at_normal = log_ratios(z), log_ratios(rng.standard_normal(z.shape))

        def imbalance(level: float) -> float:
            return expit(at_normal - level).sum() - expit(level - at_posterior).sum()

        both = np.r_[at_posterior, at_normal[np.isfinite(at_normal)]]
        margin = np.log(len(z)) + 1
        if not imbalance(both.min() - margin) > 0:  # no normal draw lies where the density does
            return np.nan
        level = brentq(imbalance, both.min() - margin, both.max() + margin)
        return level if expit(at_normal - level).sum() >= _LEAST_OVERLAP else np.nan
