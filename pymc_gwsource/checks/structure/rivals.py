"""Models with one thing more than the user's, fitted with the simulator linearised at the mode."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...inference.laplace.climb import Summit, climb
from ...inference.laplace.curvature import Curvature
from ...inference.laplace.response import LinearResponse, LinearTangent

# Of the grid's error, in changes on halving the cells; a first-order scheme's whole error is 2.
_GRID_ERROR_SD = 2.0
# A missing source is sought in this many cells at most. They and their intervals make about
# `_DISTINCT_SOURCES` plumes that wells could tell apart, which share the prior's probability.
_MOST_PLACES, _DISTINCT_SOURCES = 3000, 500
_MASS_LOG_SD, _RELOCATIONS = 2.0, 4
# Evidence is judged in whole units.
_SETTLED = 0.3


class Rival(NamedTuple):
    """`log_evidence` is comparable between rivals; `cause` and `repair` are words for the user."""

    response: LinearResponse
    peak: Summit
    log_evidence: float
    cause: str = ""
    repair: str = ""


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
        spread: Takes the sums in `release` to all points.
        release: The slopes of those sums by the mass released, as (sum, interval, cell).
        places: The x and y of each cell.
    """
    kept = np.linspace(0, len(places) - 1, min(len(places), _MOST_PLACES)).astype(int)
    places, release = places[kept], release[..., kept].clip(0)
    # A release in each interval, and one that lasts throughout.
    options = np.concatenate([release, release.mean(axis=1, keepdims=True)], axis=1)
    size, intervals = len(base.response.origin), release.shape[1]
    best, current, tried = None, base, set()
    for _ in range(_RELOCATIONS):
        scores, masses = _screened(
            curvature, base, current, spread, options.reshape(len(options), -1)
        )
        option, cell = divmod(int(scores.argmax()), len(places))
        if scores.max() <= 0 or cell in tried:
            break
        tried.add(cell)
        # The other intervals start at a tenth of the one chosen.
        shares = np.where(
            np.arange(intervals) == option, 1, 0.1 if option < intervals else 1 / intervals
        )
        plumes = spread @ release[..., cell] * shares * masses[scores.argmax()]
        response = _WithSource(
            base.response.stretch, np.r_[base.response.origin, np.zeros(intervals)],
            base.response.value, np.pad(base.response.slopes, [(0, 0), (0, intervals)]), plumes,
        )  # fmt: skip
        start = np.r_[current.peak.normal.centre[:size], np.zeros(intervals)]
        if (peak := climb(curvature, response, start, settled=_SETTLED)) is None:
            break
        x, y = places[cell]
        current = Rival(
            response, peak, peak.log_mass - np.log(_DISTINCT_SOURCES),
            f"another source, near ({x:.7g}, {y:.7g})", "Add a gw.Source there, with a switch.",
        )  # fmt: skip
        if best is None or current.log_evidence > best.log_evidence:
            best = current
    return best


def _screened(
    curvature: Curvature, base: Rival, current: Rival, spread: np.ndarray, options: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """To second order, how well each plume would serve instead of that of `current`, with the
    other unknowns free to follow; and the mass that it would need."""
    v, y = current.peak.normal.centre[: len(base.response.origin)], current.peak.tangent.y
    u, without = v[: len(curvature.scale)], base.response.at(v)
    root, normal = curvature.root(u, y), curvature.normal(v, y, without.jacobian())
    absorbed = normal.pull_back(None, root @ without.jacobian())
    stiffness = np.eye(len(y)) - absorbed @ absorbed.T
    weighted = root @ spread
    pull = curvature.derivatives(u, y)[2] @ spread + (root @ (y - without.y)) @ stiffness @ weighted
    pulls = pull @ options
    bends = (weighted.T @ stiffness @ weighted @ options * options).sum(axis=0)
    bends = np.maximum(bends, 1e-9 * np.abs(bends).max() + 1e-300)
    return pulls / np.sqrt(bends), pulls / bends
