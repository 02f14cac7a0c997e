"""ISIC, the informed search iterative course."""

import warnings
from collections.abc import Iterator
from itertools import count
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.logprob.transforms import IntervalTransform, LogOddsTransform
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from scipy.special import boxcox, expit, logit

from .base import CourseStep, Stats, Variables, checked_count
from .tuning import SearchStep, declared_stats

Numbers = float | np.ndarray

#: The paper's Tsallis exponent, first temperature and attenuation factor.
H, T1, C = 6.0, 10.0, 0.98
#: The search radius as a share of each unknown's range. The paper gives no values.
R_MAX, R_MIN = 0.5, 0.01


def vrfs(rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
    """Free-search steps for a radius and a range of 1. Their standard deviation is 1/3."""
    return rng.random(shape) * rng.uniform(-1, 1, shape)


def tsallis_allowance(u: Numbers, h: Numbers, temperature: Numbers) -> np.ndarray:
    """The worsening that the Tsallis rule accepts with probability `u`; Metropolis at h = 1."""
    return temperature * boxcox(1 / u, h - 1)


def vfsa_temperature(level: int, size: int) -> float:
    return T1 * np.exp(-C * level ** (1 / size))


class ISIC(SearchStep):
    """The informed search iterative course, as an exact sampler that needs no gradient.

    Tuning begins with the paper's search: free-search steps (VRFS) of shrinking radius, Tsallis
    acceptance and VFSA cooling. It then learns whitened coordinates for each mode found. Kept
    draws come from a frozen Metropolis-Hastings kernel of VRFS steps and jumps.

    Args:
        vars: The continuous variables to sample; by default all of the model's.
        moves: Moves in each PyMC step. By default four for each unknown, between 16 and 400;
            one if the model holds a simulator.
        walkers: Walkers with which each chain looks for modes during tuning. By default 16;
            one if the model holds a simulator. With one, a chain only learns the mode it is in.
        jumps: The largest share of moves that propose a fresh draw from the learned modes.
        **kwargs: PyMC's ``model``, ``initial_point``, ``compile_kwargs``, ``rng`` and ``blocked``.

    Example:
        >>> with model:
        ...     idata = pm.sample(step=gw.ISIC(), chains=5)
    """

    name = "isic"
    _radius_stat = "radius"
    stats_dtypes_shapes = declared_stats(_radius_stat)

    @staticmethod
    def as_published(vars: Variables | None = None, **kwargs: Any) -> "PublishedISIC":
        """The paper's algorithm, for comparison studies. Its draws are not a posterior.

        One chain is one walker and one PyMC step is one iteration, tuning or not. Every variable
        needs two fixed bounds.

        Args:
            vars: The variables to sample; by default all of the model's.
            **kwargs: ``radius``, the first and last radius as shares of each range, by default
                ``(0.5, 0.01)``; ``level_length``, the iterations at each temperature, by default
                100; and PyMC's step arguments.
        """
        warnings.warn(
            "ISIC.as_published() follows the paper, and its draws are not a posterior. "
            "Use ISIC() for inference.",
            stacklevel=2,
        )
        return PublishedISIC(**kwargs) if vars is None else PublishedISIC(vars, **kwargs)

    @staticmethod
    def _propose(rng: np.random.Generator, n: int, archive: np.ndarray) -> np.ndarray:
        return 3 * vrfs(rng, (n, archive.shape[1]))

    def _search_moves(self, progress: np.ndarray) -> tuple[np.ndarray, np.ndarray, Stats]:
        size = self.density.size
        radius = R_MAX - progress * (R_MAX - R_MIN)
        # The VFSA curve, with its levels rescaled so that it ends at 1, as h does.
        temperature = T1 ** (1 - progress ** (1 / size))
        h = 1 + (H - 1) * (1 - progress) ** 4
        ranges = 4 * self._scales
        steps = radius[:, None] * ranges * vrfs(self.rng, (len(progress), size))
        allowances = tsallis_allowance(1 - self.rng.random(len(progress)), h, temperature)
        return steps, allowances, {"radius": radius[0], "temperature": temperature[0]}


class PublishedISIC(CourseStep):
    """See `ISIC.as_published`."""

    name = "isic_as_published"
    _jacobian = False
    stats_dtypes_shapes = {
        name: ISIC.stats_dtypes_shapes[name]
        for name in ("acceptance", "radius", "temperature", "evaluations")
    }

    def __init__(
        self,
        vars: Variables | None = None,
        *,
        radius: tuple[float, float] = (R_MAX, R_MIN),
        level_length: int = 100,
        model: pm.Model | None = None,
        **kwargs: Any,
    ) -> None:
        if np.shape(radius) != (2,) or not 0 < radius[1] <= radius[0] < np.inf:
            raise ValueError(f"radius must be (first, last) with first >= last > 0, not {radius}.")
        self.radius, self.level_length = radius, checked_count("level_length", level_length)
        model = pm.modelcontext(model)
        super().__init__(vars, model=model, **kwargs)
        rvs = [model.values_to_rvs[value] for value in self.vars]
        if unbounded := [rv.name for rv in rvs if not _has_fixed_range(rv, model)]:
            raise ValueError(
                f"The published ISIC steps by shares of each unknown's range, but {unbounded} lack "
                "two fixed bounds. Give them Uniform or truncated priors, or use ISIC()."
            )

    def _course(self, start: np.ndarray) -> Iterator[Stats]:
        self._place(start, 1)
        (walker,), size = self._walkers, self.density.size
        (first, last), total = self.radius, self._n_tune + self._n_draws
        for k in count():
            radius = first - min((k + 1) / total, 1) * (first - last)
            temperature = vfsa_temperature(1 + k // self.level_length, size)
            # PyMC holds a bounded variable as the log odds of its place within its range.
            place, accepted = expit(walker.x) + radius * vrfs(self.rng, (size,)), False
            if place.min() > 0 and place.max() < 1:
                level = self._level(logit(place))
                allowance = tsallis_allowance(1 - self.rng.random(), H, temperature)
                # As printed, densities are compared and not their logarithms.
                worsening = np.exp(min(walker.level, 700)) - np.exp(min(level, 700))
                if accepted := level > -np.inf and worsening < allowance:
                    walker.x, walker.level = logit(place), level
            yield {"acceptance": float(accepted), "radius": radius, "temperature": temperature}


def _has_fixed_range(rv: TensorVariable, model: pm.Model) -> bool:
    transform = model.rvs_to_transforms[rv]
    if not isinstance(transform, IntervalTransform):
        return isinstance(transform, LogOddsTransform)
    return all(
        bound is not None
        and set(model.free_RVs).isdisjoint(ancestors([pt.as_tensor(bound)]))
        and np.isfinite(pt.as_tensor(bound).eval(mode="FAST_COMPILE")).all()
        for bound in transform.args_fn(*rv.owner.inputs)
    )
