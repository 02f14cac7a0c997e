"""A sparse LDLᵀ solver for the five-point flow equations.

It is direct, so that contrasts in K cost no accuracy and add no noise. SciPy's SuperLU cannot be
called from a compiled time loop, and takes longer to factor a small grid than a whole run takes.
"""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from .layout import allocating_entry_point, index, kernel


class Pattern(NamedTuple):
    """Where the factor has entries. Unknowns are numbered in their order of elimination."""

    #: Each unknown's position in a padded vector.
    cells: np.ndarray
    #: Its northern, western, eastern and southern neighbour; past the last unknown if none.
    neighbours: np.ndarray
    #: Its parent in the elimination tree.
    parent: np.ndarray
    #: Where its column starts.
    starts: np.ndarray


class Factor(NamedTuple):
    """L by columns, and the inverse of D."""

    starts: np.ndarray
    rows: np.ndarray
    lower: np.ndarray
    inverse: np.ndarray


def dissection_order(rows: int, columns: int) -> np.ndarray:
    """Cells in nested-dissection order, which keeps the factor's size near n log n."""

    @lru_cache(None)
    def order(height: int, length: int) -> np.ndarray:
        if height * length <= 2:
            return (np.arange(height)[:, None] * columns + np.arange(length)).ravel()
        if height > length:
            cut = height // 2
            far = order(height - cut - 1, length) + (cut + 1) * columns
            return np.concatenate([order(cut, length), far, cut * columns + np.arange(length)])
        cut = length // 2
        far = order(height, length - cut - 1) + cut + 1
        return np.concatenate([order(height, cut), far, cut + np.arange(height) * columns])

    return order(rows, columns)


@allocating_entry_point
def analyse(cells: np.ndarray, size: int, width: int) -> Pattern:
    count = cells.size
    rank = np.empty(size, np.int64)
    rank[:] = count
    for k in range(count):
        rank[cells[k]] = k
    neighbours, parent = np.empty((count, 4), np.int64), np.empty(count, np.int64)
    seen, starts = np.empty(count, np.int64), np.zeros(count + 1, np.int64)
    for k in range(count):
        parent[k], seen[k] = count, k
        for side, offset in enumerate((-width, -1, 1, width)):
            j = neighbours[k, side] = rank[cells[k] + offset]
            while j < k and seen[j] != k:
                parent[j], seen[j] = min(parent[j], k), k
                starts[j + 1] += 1
                j = parent[j]
    for k in range(count):
        starts[k + 1] += starts[k]
    return Pattern(cells, neighbours, parent, starts)


@allocating_entry_point
def factorise(
    pattern: Pattern, diagonal: np.ndarray, east: np.ndarray, south: np.ndarray, width: int
) -> Factor:
    """Factor the matrix with this diagonal and minus these conductances, one row at a time."""
    cells, neighbours, parent, starts = pattern
    count = cells.size
    rows, lower = np.empty(starts[count], np.uint32), np.empty(starts[count])
    inverse, work = np.empty(count), np.zeros(count)
    seen, ends, stack = (
        np.empty(count, np.int64),
        np.empty(count, np.int64),
        np.empty(count, np.int64),
    )
    for k in range(count):
        i, top = cells[k], count
        seen[k], ends[k] = k, starts[k]
        for side, link in enumerate((south[i - width], east[i - 1], east[i], south[i])):
            j, length = neighbours[k, side], 0
            if j < k:
                work[j] = -link
            while j < k and seen[j] != k:
                stack[length], seen[j] = j, k
                j, length = parent[j], length + 1
            for step in range(length - 1, -1, -1):  # children must come before their parents
                top -= 1
                stack[top] = stack[step]
        pivot = diagonal[i]
        for step in range(top, count):
            j = stack[step]
            value, work[j] = work[j], 0.0
            for entry in range(index(starts[j]), index(ends[j])):
                work[rows[entry]] -= lower[entry] * value
            rows[ends[j]], lower[ends[j]] = k, value * inverse[j]
            pivot -= value * value * inverse[j]
            ends[j] += 1
        inverse[k] = 1 / pivot
    return Factor(starts, rows, lower, inverse)


@kernel
def substitute(factor: Factor, values: np.ndarray) -> None:
    """Replace a right-hand side with the solution."""
    starts, rows, lower, inverse = factor
    for k in range(values.size):
        value = values[k]
        for entry in range(index(starts[k]), index(starts[k + 1])):
            values[rows[entry]] -= lower[entry] * value
    for k in range(values.size - 1, -1, -1):
        value = values[k] * inverse[k]
        for entry in range(index(starts[k]), index(starts[k + 1])):
            value -= lower[entry] * values[rows[entry]]
        values[k] = value
