"""The simulator's inputs as the regression sees them."""

from typing import NamedTuple, Self

import numpy as np

from ...forward import Inputs

# A positive input acts by ratios if its prior spans more than this factor.
_WIDE_RATIO = 3.0
# Below this share of its usual size a rate acts by differences, so that it may be zero.
_RATE_BEND = 0.05


class Features(NamedTuple):
    """Feature j is ``asinh(x[column[j]] / bend[j])``: a logarithm if the bend is small, and a
    straight line if it is large. `variance` is the prior's for the feature's slope, and
    `of_site` marks those that are not of release rates."""

    column: np.ndarray
    bend: np.ndarray
    variance: np.ndarray
    of_site: np.ndarray

    @classmethod
    def of(cls, inputs: Inputs, design: np.ndarray, straight: bool = False) -> Self:
        """From prior draws of the inputs. Rates are seen both ways, unless all is `straight`."""
        specs = [spec for spec in inputs.values() for _ in range(spec.size)]
        owner = np.repeat(np.arange(len(inputs)), [spec.size for spec in inputs.values()])
        low, high = design.min(axis=0), design.max(axis=0)
        varies = high > low
        by_ratio = np.array([spec.positive for spec in specs]) & (low > 0) & (not straight)
        both = varies & (low >= 0) & (high > _WIDE_RATIO * low) & ~by_ratio & (not straight)
        usual = np.zeros(len(low))
        usual[both] = [np.median(each[each > 0]) for each in design.T[both]]
        column = np.r_[np.flatnonzero(varies), np.flatnonzero(both)]
        first = np.where(by_ratio, 1e-3 * low, 1e4 * np.abs(design).max(axis=0))
        bend = np.r_[first[varies], _RATE_BEND * usual[both]]
        # Each input, be it one number or a whole field, is expected to matter about as much.
        group = np.r_[owner[varies], len(inputs) + owner[both]]
        spread = np.arcsinh(design[:, column] / bend).var(axis=0)
        of_site = np.array([not specs[each].rate_of for each in column])
        return cls(column, bend, 1 / (spread * np.bincount(group)[group]), of_site)

    def __call__(self, x: np.ndarray) -> np.ndarray:
        return np.arcsinh(x[..., self.column] / self.bend)

    def pull_back(self, x: np.ndarray, by_feature: np.ndarray) -> np.ndarray:
        """A gradient by the features as one by `x`; or a row of each."""
        by_x = np.zeros((*by_feature.shape[:-1], len(x)))
        np.add.at(by_x.T, self.column, (by_feature / np.hypot(self.bend, x[self.column])).T)
        return by_x
