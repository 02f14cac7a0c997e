"""A differentiable simulator's response to the unknowns."""

from functools import cached_property

import numpy as np
import pandas as pd

from ...forward import flatten, unflatten
from ...simulators.base import SimulationError
from ...simulators.gradient import Linearisation
from ..laplace.derivatives import Derivatives
from ..laplace.response import Stretch
from ..ledger import Ledger
from ..method import InversionError

# The gradient only steers: NUTS stays exact if it is a little off, and a curvature needs less.
_GRADIENT_TOLERANCE, _CURVATURE_TOLERANCE = 1e-3, 1e-2
# With more points, each well's stretched series is taken as linear between a few of its samples.
_MOST_COTANGENTS = 400


class AdjointResponse:
    """Each `at` is one run, which the ledger counts."""

    def __init__(self, derivatives: Derivatives, ledger: Ledger) -> None:
        self.derivatives, self.ledger = derivatives, ledger
        self.simulator, self.inputs = ledger.runner.simulator, ledger.runner.inputs
        #: The message of the latest run that failed.
        self.failure = ""

    def values(self, v: np.ndarray) -> dict[str, np.ndarray]:
        return unflatten(self.inputs, self.derivatives.inputs(v))

    def through_values(self, v: np.ndarray, by_values: dict[str, np.ndarray]) -> np.ndarray:
        """Gradients by the inputs as a gradient by `v`; or a row of each."""
        return self.derivatives.through_inputs(v, flatten(self.inputs, by_values))

    def at(self, v: np.ndarray) -> "AdjointTangent | None":
        if self.ledger.left <= 0:
            raise InversionError(
                f"The {self.ledger.max_runs:,} runs of max_runs are spent. The gradient method "
                "takes hundreds for a quick look, and tens of thousands to sample: leave it out."
            )
        try:
            run = self.simulator.linearise(**self.values(v))  # type: ignore[attr-defined]
        except (SimulationError, ValueError) as error:
            self.ledger.count(failed=True)
            self.failure = str(error)
            return None
        self.ledger.count()
        return AdjointTangent(self, v, run)


class AdjointTangent:
    def __init__(self, response: AdjointResponse, u: np.ndarray, run: Linearisation) -> None:
        self._response, self._u, self.run, self.y = response, u, run, run.predictions

    def pull_back(self, by_y: np.ndarray) -> np.ndarray:
        tolerance = _GRADIENT_TOLERANCE if by_y.ndim == 1 else _CURVATURE_TOLERANCE
        try:
            by_values = self.run.pullback(by_y, tolerance)
        except SimulationError:
            return np.full((*by_y.shape[:-1], len(self._u)), np.nan)
        return self._response.through_values(self._u, by_values)

    def jacobian(self) -> np.ndarray:
        return self._jacobian

    def by_release(self, intervals: int) -> tuple[np.ndarray, np.ndarray]:
        """A matrix that spreads a few of the predictions over all points, and the slopes of those
        few by the mass released in each interval and cell."""
        cotangents, spread = self._summaries
        return spread, self.run.sensitivities(cotangents, intervals, _CURVATURE_TOLERANCE).release

    @cached_property
    def _jacobian(self) -> np.ndarray:
        cotangents, spread = self._summaries
        by_values = self.run.pullback(cotangents, _CURVATURE_TOLERANCE)
        return spread @ np.nan_to_num(self._response.through_values(self._u, by_values))

    @cached_property
    def _summaries(self) -> tuple[np.ndarray, np.ndarray]:
        points = self._response.simulator.points
        assert points is not None
        knots, shares = _knots(points)
        gains = Stretch.about(self.y, points).slope(self.y)
        cotangents = np.zeros((len(knots), len(points)))
        cotangents[np.arange(len(knots)), knots] = 1
        return cotangents, gains[:, None] * shares / gains[knots]


def _knots(points: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Some of the points, and each point's share in them, as (point, knot)."""
    if len(points) <= _MOST_COTANGENTS:
        return np.arange(len(points)), np.eye(len(points))
    place = [name for name in ("well", "quantity", "x", "y") if name in points]
    wells = points.groupby(place, dropna=False).indices.values()
    times = points["time"].rank(method="dense").to_numpy()
    knots, columns = [], []
    for rows in wells:
        distinct, firsts = np.unique(times[rows], return_index=True)
        count = min(len(distinct), max(3, _MOST_COTANGENTS * len(rows) // len(points)))
        chosen = np.linspace(0, len(distinct) - 1, count).round().astype(int)
        for knot, unit in zip(rows[firsts[chosen]], np.eye(count), strict=True):
            knots.append(knot)
            columns.append(np.zeros(len(points)))
            columns[-1][rows] = np.interp(times[rows], distinct[chosen], unit)
    return np.array(knots), np.array(columns).T
