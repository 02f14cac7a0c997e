"""Coordinates in which one mode of a posterior is close to a standard normal."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import solve_triangular

from .loops import PLAIN, REACH, Frames, pull_back, transform

#: Only this many leading coordinates may bend later ones, which bounds the cost of a move.
MOST_BENDING = 10
#: A term is kept when its square is this many times its sampling variance.
SIGNIFICANCE = 1.5


def n_terms[Count: (int, np.ndarray)](bending: Count) -> Count:
    return (bending + 1) * (bending + 2) // 2


def _terms(u: np.ndarray, count: int) -> np.ndarray:
    """The first `count` of 1, u0, u0 u0, u1, u1 u0, u1 u1, u2, ... for each row of `u`."""
    columns, near = [np.ones((len(u), 1))], u.clip(-REACH, REACH)
    for i in range(u.shape[1]):
        if n_terms(i) < count:
            columns += [u[:, i : i + 1], near[:, i : i + 1] * near[:, : i + 1]]
    return np.hstack(columns)


@dataclass(frozen=True)
class Frame:
    """Linear whitening to ``u``, then ``z[i] = (u[i] - quadratic of u[:i]) / widths[i]``.

    The quadratics straighten curved ridges. The map is triangular, so it is easily inverted and
    its Jacobian is constant.
    """

    centre: np.ndarray
    axes: np.ndarray
    bends: np.ndarray
    widths: np.ndarray
    #: For each coordinate, the transform that is undone first. `whiten` takes undone points.
    kinds: np.ndarray | int = PLAIN

    @classmethod
    def linear(cls, centre: np.ndarray, axes: np.ndarray) -> Self:
        return cls(centre, axes, np.zeros((len(centre), 1)), np.ones(len(centre)))

    @cached_property
    def inverse(self) -> np.ndarray:
        return np.linalg.inv(self.axes)

    @cached_property
    def log_volume(self) -> float:
        return np.linalg.slogdet(self.axes)[1] + np.log(self.widths).sum()

    def turned_to(self, curvature: np.ndarray) -> "Frame":
        """The linear frame in which `curvature`, measured along these axes, is about 1."""
        if not np.isfinite(curvature).all():
            return self
        values, vectors = np.linalg.eigh(curvature)
        # Away from a mode the curvature can be negative or zero.
        return Frame.linear(self.centre, self.axes @ vectors / np.sqrt(np.abs(values) + 1e-3))

    def whiten(self, x: np.ndarray) -> np.ndarray:
        u = (x - self.centre) @ self.inverse.T
        return (u - _terms(u, self.bends.shape[1]) @ self.bends.T) / self.widths

    def point(self, z: np.ndarray) -> np.ndarray:
        """The inverse of `whiten`, for one point."""
        transform(self._alone, 0, z, x := np.empty(len(z)), False)
        return x

    def pull_back(self, z: np.ndarray, by_x: np.ndarray) -> np.ndarray:
        """A gradient by ``point(z)`` as one by `z`."""
        return pull_back(self._alone, z, by_x)

    def remoteness(self, x: np.ndarray) -> tuple[float, np.ndarray]:
        """The squared distance of `x` from the centre, ignoring the bends, and its gradient."""
        u = self.inverse @ (x - self.centre)
        return u @ u, 2 * u @ self.inverse

    @cached_property
    def _alone(self) -> Frames:
        return stack([self], np.ones(1))


def stack(frames: list[Frame], weights: np.ndarray) -> Frames:
    """A mixture of frames, as `loops.walk` takes it."""
    most = max(frame.bends.shape[1] for frame in frames)
    parts = (
        [frame.centre for frame in frames],
        [frame.axes for frame in frames],
        [frame.inverse for frame in frames],
        [np.pad(frame.bends, ((0, 0), (0, most - frame.bends.shape[1]))) for frame in frames],
        [frame.widths for frame in frames],
        np.log(weights) - [frame.log_volume for frame in frames],
        [np.full(len(frame.centre), frame.kinds) for frame in frames],
    )
    return tuple(np.ascontiguousarray(part) for part in parts)


def fit(path: np.ndarray, guess: np.ndarray, scales: np.ndarray) -> Frame:
    """The frame of the successive states in `path`, trusting them only as far as they have mixed.

    Args:
        path: One state in each row.
        guess: Axes to fall back on where the states say little.
        scales: The prior's spread in each coordinate.
    """
    centre, size = path.mean(axis=0), path.shape[1]
    u = np.linalg.solve(guess, (path - centre).T).T
    covariance = u.T @ u / len(u)
    spread = np.trace(covariance) / size
    if spread < 1e-12:
        return Frame.linear(centre, guess)
    # As if each coordinate were autoregressive; a cheap estimate that errs on the high side.
    travel = np.mean(np.diff(u, axis=0) ** 2, axis=0) / (np.diag(covariance) + 1e-300)
    effective = max(len(u) * np.median(travel / (4 - travel.clip(max=2))), 1)

    # Shrink toward the guess by the share of the departure from it that noise would explain.
    departure = np.sum((covariance / spread - np.eye(size)) ** 2) + 1e-300
    doubt = min(size**2 / effective / departure, 1)
    covariance = (1 - doubt) * covariance + (doubt + 1e-9) * max(spread, 1) * np.eye(size)
    axes = guess @ np.linalg.cholesky(covariance)

    # Which coordinates bend which is unknown: try the model's order both ways, and broadest first.
    rotations = [
        np.linalg.qr(axes.T)[0],
        np.linalg.qr(axes[::-1].T)[0],
        np.linalg.svd(axes)[2].T,
        np.linalg.svd(axes / scales[:, None])[2].T,
    ]
    frames = [_bent(path, Frame.linear(centre, axes @ turn), effective) for turn in rotations]
    return min(frames, key=lambda frame: frame.log_volume)


def _bent(path: np.ndarray, frame: Frame, effective: float) -> Frame:
    """`frame` with those quadratic terms that stand out from the noise of `effective` draws."""
    u = frame.whiten(path)
    size = u.shape[1]
    # Narrow directions, which the terms explain, mix faster than `effective` suggests.
    affordable = min(2 * effective, len(u) / 10)
    bending = sum(n_terms(m + 1) < affordable for m in range(min(size - 1, MOST_BENDING)))
    terms = _terms(u, n_terms(bending))
    root = np.linalg.cholesky(terms.T @ terms / len(u) + 1e-6 * np.eye(terms.shape[1]))
    slopes = solve_triangular(root, terms.T @ u / len(u), lower=True).T
    slopes *= np.arange(terms.shape[1]) < n_terms(np.arange(size))[:, None]
    variance = u.var(axis=0) + 1e-12
    noise = (variance - np.sum(slopes**2, axis=1)).clip(min=0)[:, None] / effective
    slopes *= (1 - SIGNIFICANCE * noise / (slopes**2 + 1e-300)).clip(min=0)
    bends = solve_triangular(root.T, slopes.T).T
    widths = np.sqrt(((u - terms @ bends.T).var(axis=0) + 1e-12) / variance)
    return Frame(frame.centre, frame.axes, bends, widths)
