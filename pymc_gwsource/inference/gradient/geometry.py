"""Learns a chart for one mode, from the curvatures and slopes at draws about it."""

from concurrent.futures import Executor
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ..laplace.climb import LogPosterior
from ..laplace.curvature import Curvature
from ..laplace.normal import LowRankNormal
from ..laplace.response import Response, Stretch
from .ridge import Ridge, Shear

#: Draws at which a chart's slopes are taken.
SLOPE_DRAWS = 240
# The metric is the mean curvature at one in so many of those; it allows longer steps.
_SLOPES_PER_CURVATURE = 8
# The shear moves up to this many directions, of those a fifth of the prior's width or less.
_MOST_STIFF, _STIFF = 12, 25.0


class _Place(NamedTuple):
    """The curvature at a draw, which is the centre of `normal`."""

    normal: LowRankNormal
    y: np.ndarray
    jacobian: np.ndarray


@dataclass(frozen=True)
class Geometry:
    curvature: Curvature
    response: Response
    pool: Executor
    rng: np.random.Generator

    def about(self, normal: LowRankNormal, count: int) -> Ridge:
        """Before any chain has run, from `count` draws of the normal approximation at a mode."""
        centre, draws = self._places(normal.centre[None]), normal.draws(count, self.rng)
        shear, some = self._shear(normal, centre, draws), draws[::_SLOPES_PER_CURVATURE]
        places = self._places(some - shear.shift(some)) or centre
        straight = shear.straightened([place.normal for place in places])
        return Ridge(replace(straight, centre=normal.centre), shear)

    def through(self, draws: np.ndarray, answers: np.ndarray) -> Ridge:
        """From a chain's `draws`. It is as long as they are in each column of `answers`."""
        some = self.rng.permutation(draws)[:SLOPE_DRAWS]
        places = self._places(some[: SLOPE_DRAWS // _SLOPES_PER_CURVATURE])
        normals = [place.normal for place in places]
        shear = self._shear(LowRankNormal.averaged(some.mean(axis=0), normals), places, some)
        straight = draws + shear.shift(draws)
        normal = replace(shear.straightened(normals), centre=straight.mean(axis=0))
        return Ridge(normal.widened(straight, answers), shear)

    def _places(self, draws: np.ndarray) -> list[_Place]:
        """At those of the draws where the density is not zero."""
        density = LogPosterior(self.curvature.derivatives, self.response)

        def place(v: np.ndarray) -> _Place | None:
            if not (np.isfinite(density(v)[0]) and (tangent := self.response.at(v))):
                return None
            jacobian = tangent.jacobian()
            return _Place(self.curvature.normal(v, tangent.y, jacobian), tangent.y, jacobian)

        return list(filter(None, self.pool.map(place, draws)))

    def _shear(self, normal: LowRankNormal, places: list[_Place], draws: np.ndarray) -> Shear:
        stiffest = np.argsort(-normal.precisions)[: min(_MOST_STIFF, len(normal.centre) // 2)]
        stiffest = stiffest[normal.precisions[stiffest] > _STIFF]
        stiff, stretch = (
            normal.directions[stiffest],
            Stretch.about(places[0].y, self.curvature.points),
        )

        def gains(place: _Place) -> np.ndarray:
            """How far each stiff direction gives way to a change in the stretched predictions."""
            root = self.curvature.root(place.normal.centre[: len(self.curvature.scale)], place.y)
            pulls = root.T @ (root @ (place.jacobian @ (stiff * normal.scale).T))
            return (pulls / normal.precisions[stiffest]).T * stretch.slope(place.y)

        gain = np.mean([gains(place) for place in places], axis=0)

        def slopes(v: np.ndarray) -> np.ndarray:
            tangent = self.response.at(v) if len(stiff) else None
            if tangent is None:
                return np.full(stiff.shape, np.nan)
            return tangent.pull_back(gain / stretch.slope(tangent.y))

        found = np.array(list(self.pool.map(slopes, draws)))
        sound = np.isfinite(found).all(axis=(1, 2))
        return Shear.fitted(normal, stiff, draws[sound], found[sound])
