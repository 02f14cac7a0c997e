"""The Gauss-Newton curvature of any model's log density, from few of its gradients.

Most unknowns are independent normals that act through the simulator alone, and most likelihoods
tie a point only to others of its well. Both facts are found by trial, not assumed.
"""

import numpy as np
import pandas as pd
from scipy import sparse

from ..cut_model import GRID_ERROR, CutModel
from .derivatives import Derivatives
from .normal import LowRankNormal
from .response import Stretch

_PRIOR_DRAWS = 100
_STEP = 1e-5  # of a difference quotient, in prior standard deviations or stretched units
# A larger variable that is not plainly normal keeps its prior's spread, instead of costing a
# gradient for each element.
_MOST_COUPLED = 1500


class Curvature:
    """For one setting of the switches; `y` is any ordinary set of predictions.

    Attributes:
        prior: Draws of `u`.
        scale: The prior's spread in each unknown.
        plain: Which unknowns are independent normals, with no other part in the density.
    """

    def __init__(
        self, cut: CutModel, y: np.ndarray, points: pd.DataFrame, rng: np.random.Generator
    ) -> None:
        self.cut, self.points, self.derivatives = cut, points, Derivatives(cut)
        self.prior = cut.prior(y, _PRIOR_DRAWS, rng)
        low, self.median, high = np.quantile(self.prior, [0.16, 0.5, 0.84], axis=0)
        self.scale, self.plain = (high - low) / 2 + 1e-12, np.zeros(len(low), bool)
        stretch = Stretch.about(y, points)
        y = stretch.undone(stretch(y) + rng.random(len(y)))  # off zero, where terms might vanish
        finite = (u for u in self.prior if np.isfinite(self.derivatives(u, y)[0]))
        u, coupled = next(finite, self.median), []
        for name in dict.fromkeys(cut.owners):
            own = cut.owners == name
            if name == GRID_ERROR or not self._take_as_plain(own, u, y):
                coupled += list(np.flatnonzero(own)) if own.sum() <= _MOST_COUPLED else []
        self._coupled = np.array(coupled, int)
        self._blocks = self._find_blocks(u, y, _STEP * stretch.slope(y), rng)

    def _take_as_plain(self, own: np.ndarray, u: np.ndarray, y: np.ndarray) -> bool:
        """If the unknowns `own` prove plain, put their exact mean and sd in place."""
        points = [np.where(own, other, u) for other in self.prior[:3]]
        slopes = np.array([np.concatenate(self.derivatives(each, y)[1:]) for each in points])
        changes, inside = np.diff(slopes, axis=0), np.r_[own, np.zeros(len(y), bool)]
        with np.errstate(all="ignore"):
            precisions = -changes[:, inside] / np.diff(points, axis=0)[:, own]
            alone = np.allclose(slopes[1:, ~inside], slopes[0, ~inside], rtol=1e-9, atol=0)
            if not (
                alone
                and np.allclose(precisions[0], precisions[1], atol=0)
                and (precisions > 0).all()
            ):
                return False
        self.plain[own], self.scale[own] = True, precisions[0] ** -0.5
        self.median[own] = points[0][own] + slopes[0, inside] / precisions[0]
        return True

    def _find_blocks(
        self, u: np.ndarray, y: np.ndarray, steps: np.ndarray, rng: np.random.Generator
    ) -> list[np.ndarray]:
        """The finest groups of points, of those tried, that the likelihood keeps apart."""
        wells = list(self.points.groupby(["well", "quantity"]).indices.values())
        before = self.derivatives(u, y)[2]
        for blocks in (list(np.arange(len(y))[:, None]), wells):
            moved = np.zeros(len(y), bool)
            moved[np.concatenate(blocks[::2])] = True
            after = self.derivatives(u, np.where(moved, y + steps * rng.random(len(y)), y))[2]
            if np.allclose(after[~moved], before[~moved], rtol=1e-12, atol=0, equal_nan=True):
                return blocks
        return [np.arange(len(y))]

    def root(self, u: np.ndarray, y: np.ndarray) -> sparse.csr_array:
        """R, such that ``R.T @ R`` is the likelihood's curvature by `y`, where that is positive.

        It is measured in stretched predictions, which are the ones taken as linear.
        """
        stretch = Stretch.about(y, self.points)
        t, gains = stretch(y), stretch.slope(y)
        before = self.derivatives(u, y)[2] * gains
        place = np.zeros(len(y), int)
        for block in self._blocks:
            place[block] = np.arange(len(block))
        columns = np.empty((len(y), place.max() + 1))
        for number in range(place.max() + 1):  # one point of every block at once
            moved = np.where(place == number, stretch.undone(t + _STEP), y)
            after = self.derivatives(u, moved)[2] * stretch.slope(moved)
            columns[:, number] = np.nan_to_num(before - after, nan=0, posinf=0, neginf=0) / _STEP
        if not place.any():
            return sparse.diags_array(np.sqrt(columns[:, 0].clip(0)) / gains, format="csr")
        roots = []
        for block in self._blocks:
            own = columns[block, : len(block)]
            sizes, axes = np.linalg.eigh((own + own.T) / 2)
            roots.append(sparse.coo_array((axes * np.sqrt(sizes.clip(0))).T / gains[block]))
        order = np.argsort(np.concatenate(self._blocks))
        return sparse.block_diag(roots, format="csr")[:, order]

    def normal(self, v: np.ndarray, y: np.ndarray, jacobian: np.ndarray) -> LowRankNormal:
        """About `v`, where the predictions are `y` and have these slopes by `v`."""
        u, coupled = v[: len(self.scale)], self._coupled
        scale = np.r_[self.scale, np.ones(len(v) - len(u))]
        slopes, picks = jacobian * scale, np.zeros((len(coupled), len(v)))
        picks[np.arange(len(coupled)), coupled] = 1
        before = np.concatenate(self.derivatives(u, y)[1:])
        bends = np.zeros((len(coupled), len(before)))
        for row, pick in zip(bends, picks, strict=True):
            after = np.concatenate(self.derivatives(u + _STEP * (pick * scale)[: len(u)], y)[1:])
            row[:] = np.nan_to_num(before - after, nan=0, posinf=0, neginf=0) / _STEP
        among = bends[:, coupled] * scale[coupled]
        # With their picks P, the coupled unknowns add P'Q + Q'P to the precision.
        partners = bends[:, len(u) :] @ slopes + (among - np.eye(len(coupled))) @ picks / 2
        balance = np.sqrt(np.linalg.norm(partners, axis=1, keepdims=True)) + 1e-100
        picks, partners = picks * balance, partners / balance
        rows = np.vstack([self.root(u, y) @ slopes, picks + partners, picks - partners])
        signs = np.repeat([1, 0.5, -0.5], [len(y), len(coupled), len(coupled)])
        return LowRankNormal.from_update(v, scale, rows, signs)
