"""Makes a heavy-tailed prior light, for the chains and for the surrogate.

Where the data set no bound, the posterior keeps such a tail. It reaches thousands of times as far
as the bulk, which neither a chain nor a stationary kernel can follow.
"""

from typing import NamedTuple, Self

import numpy as np

from ..overlay import LogDensity

# Tails are heavy if the 1% and 99% quantiles lie this many `spread` apart. That is 4.7 for a
# normal, 6.2 for the logarithm of an exponential, and 35 for a Cauchy.
_HEAVY = 10.0
_FURTHEST = 300  # short of overflow


def spread(draws: np.ndarray) -> np.ndarray:
    """The standard deviation of each column if it is normal, and finite in any case."""
    return np.ptp(np.quantile(draws, [0.16, 0.84], axis=0), axis=0) / 2 + 1e-12


def _are_heavy(draws: np.ndarray) -> np.ndarray:
    return np.ptp(np.quantile(draws, [0.01, 0.99], axis=0), axis=0) > _HEAVY * spread(draws)


def bends(x: np.ndarray) -> np.ndarray:
    """`Focus.bends`, from prior draws of the inputs."""
    return np.where(_are_heavy(x), np.abs(np.median(x, axis=0)) + spread(x), np.inf)


class Tails(NamedTuple):
    """Coordinates `v`, of which `u` is the hyperbolic sine in the columns that are `heavy`."""

    heavy: np.ndarray
    middle: np.ndarray
    scale: np.ndarray

    @classmethod
    def of(cls, prior: np.ndarray) -> Self:
        heavy = np.flatnonzero(_are_heavy(prior))
        return cls(heavy, np.median(prior, axis=0)[heavy], spread(prior)[heavy])

    def u(self, v: np.ndarray) -> np.ndarray:
        u, far = v.copy(), v[..., self.heavy].clip(-_FURTHEST, _FURTHEST)
        u[..., self.heavy] = self.middle + self.scale * np.sinh(far)
        return u

    def v(self, u: np.ndarray) -> np.ndarray:
        v = u.copy()
        v[..., self.heavy] = np.arcsinh((u[..., self.heavy] - self.middle) / self.scale)
        return v

    def slopes(self, v: np.ndarray) -> np.ndarray:
        slopes = np.ones(v.size)
        slopes[self.heavy] = self.scale * np.cosh(v[self.heavy].clip(-_FURTHEST, _FURTHEST))
        return slopes

    def lightened(self, density: LogDensity) -> LogDensity:
        """The density of `v`, from that of `u`."""

        def of_v(v: np.ndarray) -> tuple[float, np.ndarray]:
            (logp, by_u), slopes = density(self.u(v)), self.slopes(v)
            by_v = by_u * slopes
            by_v[self.heavy] += np.tanh(v[self.heavy])
            return logp + np.log(slopes).sum(), by_v

        return of_v if len(self.heavy) else density
