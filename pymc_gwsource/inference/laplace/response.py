"""How the predictions follow the unknowns: the interface, and its linear form."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol, Self

import numpy as np
import pandas as pd

# Concentrations under this share of the plume's level count by differences, larger ones by
# ratios: about where a laboratory's floor meets its relative error.
_BEND_SHARE = 0.02
_LARGEST_STRETCH = 40.0


class Tangent(Protocol):
    """The predictions `y` at one vector, and their derivatives by it."""

    @property
    def y(self) -> np.ndarray: ...

    def pull_back(self, by_y: np.ndarray) -> np.ndarray:
        """A gradient by `y` as one by the vector; or a row of each."""

    def jacobian(self) -> np.ndarray:
        """As (point, element of the vector)."""


class Response(Protocol):
    def at(self, v: np.ndarray) -> Tangent | None:
        """None where the simulator fails. `v` is `u`, then any standard normal extras."""


def predictions(response: Response, rows: Iterable[np.ndarray]) -> list[np.ndarray]:
    """At vectors where the response is known not to fail."""
    return [tangent.y for tangent in map(response.at, rows) if tangent]


class Stretch(NamedTuple):
    """Coordinates in which predictions are nearly linear in ln K and in the rates' logarithms:
    ``asinh(y / unit)`` where `bent`, which is for concentrations, and ``y / unit`` elsewhere."""

    unit: np.ndarray
    bent: np.ndarray

    @classmethod
    def about(cls, y: np.ndarray, points: pd.DataFrame) -> Self:
        bent, unit = (points["quantity"] == "concentration").to_numpy(), np.ones(len(y))
        for rows in points.groupby("quantity").indices.values():
            size = np.abs(y[rows])
            level = _BEND_SHARE * np.quantile(size, 0.9) if bent[rows[0]] else np.ptp(y[rows])
            unit[rows] = max(level, 1e-4 * size.max()) or 1.0
        return cls(unit, bent)

    def __call__(self, y: np.ndarray) -> np.ndarray:
        return np.where(self.bent, np.arcsinh(y / self.unit), y / self.unit)

    def undone(self, t: np.ndarray) -> np.ndarray:
        limited = t.clip(-_LARGEST_STRETCH, _LARGEST_STRETCH)
        return self.unit * np.where(self.bent, np.sinh(limited), t)

    def slope(self, y: np.ndarray) -> np.ndarray:
        """The change in `y` for a unit of its stretched value."""
        return np.hypot(self.unit, np.where(self.bent, y, 0))


@dataclass(frozen=True)
class LinearResponse:
    """The stretched predictions are ``value + slopes @ (v - origin)``."""

    stretch: Stretch
    origin: np.ndarray
    value: np.ndarray
    slopes: np.ndarray

    @classmethod
    def tangent_to(
        cls, u: np.ndarray, y: np.ndarray, jacobian: np.ndarray, points: pd.DataFrame
    ) -> Self:
        stretch = Stretch.about(y, points)
        return cls(stretch, u, stretch(y), jacobian / stretch.slope(y)[:, None])

    def with_errors(self, patterns: np.ndarray) -> Self:
        """With an extra for each column of `patterns`, which are stretched too."""
        shapes, sizes, _ = np.linalg.svd(patterns, full_matrices=False)
        patterns = (shapes * sizes)[:, sizes > 1e-3 * sizes[0]]
        origin = np.r_[self.origin, np.zeros(patterns.shape[1])]
        return replace(self, origin=origin, slopes=np.hstack([self.slopes, patterns]))

    def at(self, v: np.ndarray) -> "LinearTangent":
        y = self.stretch.undone(self.value + self.slopes @ (v - self.origin))
        return LinearTangent(y, self.stretch.slope(y), self.slopes)


class LinearTangent(NamedTuple):
    y: np.ndarray
    gains: np.ndarray
    slopes: np.ndarray

    def pull_back(self, by_y: np.ndarray) -> np.ndarray:
        return by_y * self.gains @ self.slopes

    def jacobian(self) -> np.ndarray:
        return self.gains[:, None] * self.slopes
