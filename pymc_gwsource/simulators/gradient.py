"""What a differentiable simulator offers."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike


class Sensitivities(NamedTuple):
    """Derivatives of weighted sums of the predictions, by things that need not be inputs.

    Both arrays are on the unrefined grid, and have a leading axis if the cotangents had one.
    """

    #: (rows, columns): by the natural logarithm of each cell's K.
    log_k: np.ndarray
    #: (intervals, rows, columns): by mass, in `mass_unit`, released evenly in a cell and interval.
    release: np.ndarray
    #: The edges of the intervals, as elapsed time.
    times: np.ndarray


class Linearisation(Protocol):
    """One run, kept so that its predictions can be differentiated any number of times.

    Cotangents weight the predictions, and have the shape (points,) or (k, points). `tolerance` is
    roughly the relative error of the derivatives; a looser one is cheaper.
    """

    predictions: np.ndarray

    def pullback(self, cotangents: ArrayLike, tolerance: float = ...) -> dict[str, np.ndarray]:
        """The derivatives of the weighted sums by each input, in its shape, after k if given."""

    def sensitivities(
        self, cotangents: ArrayLike, intervals: int | None = None, tolerance: float = ...
    ) -> Sensitivities:
        """`intervals` merges the time steps into that many, of about equal length."""


class DifferentiableSimulator(Protocol):
    #: `linearise` gives the derivatives of this simulator's own predictions.
    differentiable: bool
    #: How often a run or its gradient has failed within a PyMC model, in this process.
    failures: int

    def linearise(self, /, **numbers: ArrayLike) -> Linearisation:
        """One forward run. It fails as `run` does."""
