"""A Matérn process as a sum of waves with standard normal coefficients.

The waves are periodic on a padded box, so unknown lengths and directions only change their
amplitudes. They are summed axis by axis on a lattice: 100,000 cells cost a few small matrix
products, where `pm.gp.HSGP` would keep a matrix of cells by waves.
"""

from collections.abc import Sequence
from itertools import product
from math import prod

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorVariable

from ..ops import INTERPRETED, draw_values

MOST_TERMS = 2000
_VARIANCE_KEPT = 0.99
# The box is this many lengths wider than the places. Opposite edges then correlate by under 0.05.
_PADDING = 3.0
_PRIOR_DRAWS = 20
# A lattice may have this many points for each place; irregular places are interpolated instead,
# on this many points to the shortest wave.
_LATTICE_EXCESS, _POINTS_PER_WAVE = 8, 8


class Waves:
    """A process of variance 1 at fixed places.

    Args:
        places: The coordinates of each place, as (axis, place).
        counts: About how many distinct places lie along each axis.
        metric: The matrix, which may be unknown, whose rows are the principal axes times
            their correlation lengths. Only the first two axes may be rotated.
        smoothness: Matérn's ν.
        terms: The number of waves; by default those that hold 99% of the variance.
    """

    def __init__(
        self,
        places: np.ndarray,
        counts: Sequence[int],
        metric: TensorVariable,
        smoothness: float,
        terms: int | None,
    ) -> None:
        self._places = places - places.min(axis=1, keepdims=True)
        self._smoothness = smoothness
        [metrics] = draw_values([metric], _PRIOR_DRAWS, 0)
        extents = self._places.max(axis=1)
        periods = extents + _PADDING * np.quantile(np.linalg.norm(metrics, axis=1), 0.9, axis=0)
        # Waves shorter than two spacings cannot be told from longer ones.
        highest = np.ceil(periods * (np.array(counts) - 1) / np.where(extents, 2 * extents, 1))
        if prod(2 * highest + 1) > 1e6:  # long lengths pad much, and need no short waves
            highest = np.minimum(highest, np.ceil(1e6 ** (1 / len(highest)) / 2))
        orders = np.indices((2 * highest + 1).astype(int)).reshape(len(counts), -1).T - highest
        self._steps = 2 * np.pi / periods
        spectra = (self._spectrum(orders * self._steps, each) for each in metrics)
        power = np.mean([spectrum / spectrum.sum() for spectrum in spectra], axis=0)
        ranked = np.argsort(-power, kind="stable")
        if terms is None:
            terms = min(int(np.searchsorted(power[ranked].cumsum(), _VARIANCE_KEPT)), MOST_TERMS)
        # A wave and its opposite rank side by side, and only both together are stationary.
        self._orders = orders[ranked[: terms | 1]].astype(int)
        spectrum = self._spectrum(self._orders * self._steps, metric)
        #: The standard deviation of each wave.
        self.amplitudes = evaluated(pt.sqrt(spectrum / spectrum.sum()))

    def __len__(self) -> int:
        return len(self._orders)

    def _spectrum(self, frequencies: np.ndarray, metric: TensorVariable) -> TensorVariable:
        squares = ((frequencies @ metric.T) ** 2).sum(axis=-1)
        return (1 + squares / (2 * self._smoothness)) ** -(self._smoothness + len(self._steps) / 2)

    def shapes_at(self, places: np.ndarray) -> np.ndarray:
        """Each wave at the places with these numbers, as (place, wave)."""
        phases = self._places[:, places, None] * (self._orders * self._steps).T[:, None]
        return _cas(phases[:2].sum(axis=0)) * _cas(phases[2:]).prod(axis=0)

    def summed(self, coefficients: TensorVariable) -> TensorVariable:
        """`shapes_at` all places, times `coefficients`."""
        highest = np.abs(self._orders).max(axis=0)
        shape = tuple(2 * highest + 1)
        slots = np.ravel_multi_index(tuple((self._orders + highest).T), shape)
        values = pt.zeros(prod(shape))[slots].set(coefficients).reshape(shape)
        if len(shape) > 1:  # turns cas(a + b) into products of cas(a) and cas(b)
            values = (values + values[::-1] + values[:, ::-1] - values[::-1, ::-1]) / 2
        marks = self._lattice(highest)
        for axis, own in enumerate(marks):
            frequencies = np.arange(-highest[axis], highest[axis] + 1) * self._steps[axis]
            values = values.reshape((len(frequencies), -1)).T @ _cas(np.outer(frequencies, own))
        return _interpolated(values.ravel(), marks, self._places)

    def _lattice(self, highest: np.ndarray) -> list[np.ndarray]:
        """For each axis, the places' own coordinates; or even ones, where those are too many."""
        marks = [np.unique(each.round(6)) for each in self._places]
        for axis in np.argsort([-len(each) for each in marks]):
            count = _POINTS_PER_WAVE * highest[axis] + 2
            crowded = prod(map(len, marks)) > _LATTICE_EXCESS * self._places.shape[1]
            if crowded and count < len(marks[axis]):
                marks[axis] = np.linspace(0, marks[axis][-1], count)
        return marks


def _cas(phases: np.ndarray) -> np.ndarray:
    return np.cos(phases) + np.sin(phases)


def _interpolated(
    values: TensorVariable, marks: list[np.ndarray], places: np.ndarray
) -> TensorVariable:
    """Flattened `values` on the lattice `marks`, linearly at `places`."""
    sides = []
    for own, coordinate in zip(marks, places, strict=True):
        position = np.interp(coordinate.round(6), own, np.arange(len(own)))
        below, beyond = np.floor(position).astype(int), position % 1
        sides.append([(below, 1 - beyond)])
        if beyond.any():
            sides[-1].append((np.ceil(position).astype(int), beyond))
    corners = []
    for corner in product(*sides):
        indices, weights = zip(*corner, strict=True)
        corners.append(
            values[np.ravel_multi_index(indices, tuple(map(len, marks)))] * prod(weights)
        )
    return sum(corners)


def evaluated(expression: TensorVariable) -> TensorVariable:
    """A constant in place of `expression`, if nothing in it can change."""
    if all(isinstance(each, Constant) for each in graph_inputs([expression])):
        return pt.constant(expression.eval(mode=INTERPRETED))
    return expression
