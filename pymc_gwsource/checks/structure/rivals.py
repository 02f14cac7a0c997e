"""Models with one thing more than the user's, fitted with the simulator linearised at the mode."""

from dataclasses import dataclass
from itertools import product
from typing import NamedTuple

import numpy as np

from ...inference.laplace.climb import Summit, climb
from ...inference.laplace.curvature import Curvature
from ...inference.laplace.response import LinearResponse, LinearTangent

# Of the grid's error, in changes on halving the cells; a first-order scheme's whole error is 2.
_GRID_ERROR_SD = 2.0
# A missing source is sought in this many cells at most. They and their intervals make about
# `_DISTINCT_SOURCES` plumes that wells could tell apart, which share the prior's probability.
_MOST_PLACES, _DISTINCT_SOURCES = 1500, 500
# Each is screened at these peaks, as shares of the highest concentration. The best few are fitted.
_PEAK_SHARES, _FITTED_PLACES = (0.03, 0.1, 0.3, 1.0), 3
_OTHER_INTERVALS, _MASS_LOG_SD = 0.1, 2.0
# In stretched predictions: an sd that leaves them free, and a usual error.
_FREEDOM, _USUAL_ERROR = 3.0, 0.2
# Evidence is judged in whole units.
_SETTLED = 0.3


class Rival(NamedTuple):
    """`log_evidence` is comparable between rivals; `cause` and `repair` are words for the user."""

    response: LinearResponse
    peak: Summit
    log_evidence: float
    cause: str = ""
    repair: str = ""

    @property
    def extensible(self) -> bool:
        """Whether another rival can be built on this one; nothing linear adds to a new plume."""
        return not isinstance(self.response, _WithSource)


def fitted(curvature: Curvature, response: LinearResponse, start: np.ndarray, *words: str) -> Rival:
    """`start` may lack the latest extras."""
    start = np.r_[start, np.zeros(len(response.origin) - len(start))]
    peak = climb(curvature, response, start, settled=_SETTLED)
    assert peak is not None  # the extras start at no effect
    return Rival(response, peak, peak.log_mass, *words)


def finer_grid(curvature: Curvature, base: Rival, change: np.ndarray) -> Rival:
    """`change` is what halving the cells does to the predictions."""
    response, y = base.response, base.peak.tangent.y
    pattern = _GRID_ERROR_SD * change / response.stretch.slope(y)
    rival = fitted(curvature, response.with_errors(pattern[:, None]), base.peak.normal.centre)
    if rival.response.slopes[:, -1] @ pattern * rival.peak.normal.centre[-1] > 0:
        return rival._replace(cause="a finer grid", repair="Raise refine= in aquifer.simulator.")
    repair = "Let the dispersivities be unknown, and K a gw.Field."
    return rival._replace(cause="more spreading than the model has", repair=repair)


@dataclass(frozen=True)
class _WithSource(LinearResponse):
    """The last extras are the logarithms of multiples of `plumes`, which add to the predictions."""

    plumes: np.ndarray

    def at(self, v: np.ndarray) -> LinearTangent:
        y, gains, slopes = super().at(v)
        added = self.plumes * np.exp(_MASS_LOG_SD * v[-self.plumes.shape[1] :].clip(max=10))
        slopes = gains[:, None] * slopes
        slopes[:, -added.shape[1] :] = _MASS_LOG_SD * added
        return LinearTangent(y + added.sum(axis=1), np.ones(len(y)), slopes)


def missing_source(
    curvature: Curvature, base: Rival, spread: np.ndarray, release: np.ndarray, places: np.ndarray
) -> Rival | None:
    """The source that explains most, if any would help.

    Args:
        spread: Takes the points of `release` to all points.
        release: Their slopes by the mass released, as (point, interval, cell).
        places: The x and y of each cell.
    """
    kept = np.linspace(0, len(places) - 1, min(len(places), _MOST_PLACES)).astype(int)
    places, release = places[kept], release[..., kept].clip(0)
    line, intervals = base.response, release.shape[1]
    # Mostly in one interval, or evenly in all.
    timings = np.vstack([np.eye(intervals) + _OTHER_INTERVALS, np.ones(intervals)])
    costs, masses = _screened(curvature, base, spread, np.einsum("ti,pic->ptc", timings, release))
    found = []
    for cell in np.argsort(costs.min(axis=0))[:_FITTED_PLACES]:
        if not np.isfinite(costs[timing := costs[:, cell].argmin(), cell]):
            break
        response = _WithSource(
            line.stretch, np.r_[line.origin, np.zeros(intervals)], line.value,
            np.pad(line.slopes, [(0, 0), (0, intervals)]),
            spread @ release[..., cell] * timings[timing] * masses[timing, cell],
        )  # fmt: skip
        start = np.r_[base.peak.normal.centre, np.zeros(intervals)]
        if peak := climb(curvature, response, start, settled=_SETTLED):
            cause = "another source, near ({:.7g}, {:.7g})".format(*places[cell])
            evidence = peak.log_mass - np.log(_DISTINCT_SOURCES)
            found.append(Rival(response, peak, evidence, cause, "Add a gw.Source there."))
    return max(found, key=lambda rival: rival.log_evidence, default=None)


def _screened(
    curvature: Curvature, base: Rival, spread: np.ndarray, plumes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each timing and place, the least squared misfit that its plume leaves, and its mass.

    Least squares, because a heavy-tailed likelihood writes off the very wells that show a source.
    The misfit is infinite where the plume does not help.
    """
    line, y = base.response, base.peak.tangent.y
    stretch, gains = line.stretch, line.stretch.slope(y)
    # The predictions that the likelihood would like best stand in for the data.
    freed = line.with_errors(_FREEDOM * spread / gains[:, None] * gains[spread.argmax(axis=0)])
    wanted = fitted(curvature, freed, base.peak.normal.centre).peak.tangent.y
    scale = base.peak.normal.scale
    shapes, sizes, _ = np.linalg.svd((line.slopes * scale)[stretch.bent], full_matrices=False)
    absorbed = shapes * sizes / np.hypot(sizes, _USUAL_ERROR)  # by the other unknowns

    def misfit(predictions: np.ndarray) -> np.ndarray:
        gaps = (stretch(wanted) - stretch(predictions))[..., stretch.bent]
        return (gaps**2).sum(axis=-1) - ((gaps @ absorbed) ** 2).sum(axis=-1)

    costs, masses = np.full(plumes.shape[1:], np.inf), np.zeros(plumes.shape[1:])
    for timing, share in product(range(len(costs)), _PEAK_SHARES):
        each = (spread @ plumes[:, timing]).T
        mass = share * wanted[stretch.bent].max(initial=0) / (each.max(axis=1) + 1e-300)
        cost = misfit(y + mass[:, None] * each)
        better = (cost < costs[timing]) & (cost < misfit(y))
        costs[timing, better], masses[timing, better] = cost[better], mass[better]
    return costs, masses
