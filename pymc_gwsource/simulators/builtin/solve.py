"""Solves the transport equations of one step, or their transpose.

Each iteration corrects the solution by an incomplete LU solve of the upstream, five-point part of
the equations. When that converges slowly, Anderson acceleration takes over.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .layout import ONE, Index, add, index, inner, kernel, kernel_as_written
from .transport import Faces, Transport

MAX_ITERATIONS = 3000
HISTORY = 10
#: While heads only settle, old factors serve until a step takes more iterations than this.
SLOW = 8
# Added to every residual, so that the plume's far tail never reaches slow subnormal numbers.
_FLOOR = 1e-60


class StepSolver(NamedTuple):
    width: Index
    #: It aims for a last correction of this share of the solution, and gives way towards
    #: `loosest` if rounding errors keep that out of reach.
    tolerance: float
    loosest: float
    #: Inverse pivots, and each cell's scaled pull from its four neighbours.
    lu: np.ndarray
    change: np.ndarray
    history: np.ndarray


def new_solver(t: Transport, tolerance: float, loosest: float) -> StepSolver:
    size = t.active.size
    lu, change, history = np.zeros((5, size)), np.zeros(size), np.zeros((2, HISTORY + 1, size))
    return StepSolver(t.width, tolerance, loosest, lu, change, history)


@kernel
def factor_incompletely(t: Transport, x: Faces, y: Faces, lu: np.ndarray, direction: float) -> None:
    """`direction` is 1, or -1 for the transposed equations, in which the flow runs backwards."""
    width = t.width
    inverse, north, west, east, south = lu[0], lu[1], lu[2], lu[3], lu[4]
    for i in inner(inverse, width):
        inverse[i] = t.storage[i] + t.sink[i] + (1 - t.active[i])
    for faces, before, after in ((x, west, east), (y, north, south)):
        for i in inner(inverse, width):
            j = i - faces.stride
            entering, leaving = faces.flow[j], faces.flow[i]
            inverse[i] += faces.conductance[j] + max(-entering, 0.0)
            inverse[i] += faces.conductance[i] + max(leaving, 0.0)
            before[i] = faces.conductance[j] + max(direction * entering, 0.0)
            after[i] = faces.conductance[i] + max(-direction * leaving, 0.0)
    previous = 0.0
    for i in inner(inverse, width):
        pivot = inverse[i] - north[i] * south[i - width] * inverse[i - width]
        inverse[i] = previous = t.free[i] / (pivot - west[i] * east[i - ONE] * previous)
    for pull in (north, west, east, south):
        for i in inner(inverse, width):
            pull[i] *= inverse[i]


@kernel_as_written
def _precondition(lu: np.ndarray, change: np.ndarray, width: Index) -> None:
    """Each cell waits for the one before it, so the sweeps take two cells at a time."""
    inverse, north, west, east, south = lu[0], lu[1], lu[2], lu[3], lu[4]
    first, last, two = width + width, index(change.size) - width - width - ONE, ONE + ONE
    previous, pairs = 0.0, (last - first) // two + ONE
    for pair in range(pairs):
        i = first + two * pair
        j = i + ONE
        one = inverse[i] * (change[i] + _FLOOR) + north[i] * change[i - width]
        other = inverse[j] * (change[j] + _FLOOR) + north[j] * change[j - width] + west[j] * one
        change[i] = one + west[i] * previous
        change[j] = previous = other + (west[j] * west[i]) * previous
    previous = 0.0
    for pair in range(pairs):
        i = last - two * pair
        j = i - ONE
        one = change[i] + south[i] * change[i + width]
        other = change[j] + south[j] * change[j + width] + east[j] * one
        change[i] = one + east[i] * previous
        change[j] = previous = other + (east[j] * east[i]) * previous


@kernel
def _dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(a.size):
        total += a[i] * b[i]
    return total


@kernel
def _accelerate(c: np.ndarray, change: np.ndarray, history: np.ndarray, known: int) -> None:
    """Move `c` to the mix of the last `known` + 1 iterates that has the smallest correction."""
    changes, iterates = history[0], history[1]
    last_change, last_iterate = changes[HISTORY], iterates[HISTORY]
    newest = max(known - 1, 0)
    new_change, new_iterate = changes[newest], iterates[newest]
    for i in range(c.size):
        new_change[i], last_change[i] = change[i] - last_change[i], change[i]
    for i in range(c.size):
        new_iterate[i], last_iterate[i] = c[i] - last_iterate[i], c[i]
    length = _dot(new_change, new_change)
    for k in range(known):
        if k < newest:
            overlap = -_dot(changes[k], new_change)
            add(new_change, overlap, changes[k])
            add(new_iterate, overlap, iterates[k])
        else:
            # A direction that the earlier ones already span is rounding error, and is dropped.
            left = _dot(new_change, new_change)
            scale = 1 / np.sqrt(left) if left > 1e-14 * length else 0.0
            for i in range(c.size):
                new_change[i] *= scale
                new_iterate[i] *= scale
        add(c, -_dot(changes[k], change), iterates[k])


def iteration_for[Equations](
    imbalance: Callable[[Equations, np.ndarray, np.ndarray], None],
) -> Callable[[Equations, StepSolver, np.ndarray], int]:
    """A kernel that brings to zero what `imbalance(equations, solution, residual)` writes."""

    @kernel
    def converge(equations: Equations, solver: StepSolver, c: np.ndarray) -> int:
        """Improve the guess `c` in place. Returns the iterations taken, or 0 if it failed."""
        tolerance, change = solver.tolerance, solver.change
        last, known = np.inf, -1
        for iteration in range(1, MAX_ITERATIONS):
            imbalance(equations, c, change)
            _precondition(solver.lu, change, solver.width)
            size = norm = 0.0
            for i in range(c.size):
                c[i] += change[i]
                size += change[i] * change[i]
                norm += c[i] * c[i]
            # Slow convergence leaves an error of many corrections, so it must go further.
            if size * max(1.0, iteration / 8) ** 2 <= tolerance**2 * norm + 1e-60:
                return iteration
            if not size < np.inf:
                break
            if known >= 0 or (iteration > 2 and size > 0.16 * last):
                known = known % HISTORY + 1 if known >= 0 else 0
                _accelerate(c, change, solver.history, known)
            if iteration > 200:
                tolerance = min(1.1 * tolerance, solver.loosest)
            last = size
        return 0

    return converge
