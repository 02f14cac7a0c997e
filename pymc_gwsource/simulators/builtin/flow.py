"""Confined flow, with backward Euler in time."""

from typing import NamedTuple

import numpy as np

from ..discrete import Stress
from .cholesky import Factor, substitute
from .layout import ONE, Index, copy, index, inner, kernel


class Flow(NamedTuple):
    """The flow equations and their latest solution. Rates are volumes per time."""

    width: Index
    #: Heads are kept relative to `datum`, so that their differences lose no digits.
    datum: float
    heads: Stress
    wells: Stress
    recharge: np.ndarray
    #: Elastic storage over the step length.
    capacity: np.ndarray
    east_conductance: np.ndarray
    south_conductance: np.ndarray
    #: The cells whose head is not fixed, in the order of elimination, and a value for each.
    free: np.ndarray
    change: np.ndarray
    head: np.ndarray
    #: Through each cell's eastern and southern face.
    east: np.ndarray
    south: np.ndarray
    #: Into each cell from elastic storage.
    released: np.ndarray
    #: Into each cell from recharge and wells.
    supply: np.ndarray


@kernel
def inflow(east: np.ndarray, south: np.ndarray, i: Index, width: Index) -> float:
    """What a cell gains through its four faces."""
    return east[i - ONE] - east[i] + south[i - width] - south[i]


@kernel
def update_faces(flow: Flow) -> float:
    """Flows from heads. Returns the sum of their sizes."""
    head, width, total = flow.head, flow.width, 0.0
    for i in inner(head, width):
        east = flow.east_conductance[i] * (head[i] - head[i + ONE])
        south = flow.south_conductance[i] * (head[i] - head[i + width])
        flow.east[i], flow.south[i] = east, south
        total += abs(east) + abs(south)
    return total


@kernel
def advance_flow(flow: Flow, factor: Factor, step: int) -> tuple[float, float, float]:
    """Solve one step. Step 0 is steady.

    Returns:
        Sums of sizes: of the changes in head, of the water that cells cannot account for, and of
        the flows through faces.
    """
    heads, wells, width, east, south = flow.heads, flow.wells, flow.width, flow.east, flow.south
    head, supply, released, change = flow.head, flow.supply, flow.released, flow.change
    copy(supply, flow.recharge)
    for e in range(wells.cells.size):
        supply[wells.cells[e]] += wells.weights[e] * wells.series[step, wells.owners[e]]
    for e in range(heads.cells.size):
        head[heads.cells[e]] = heads.weights[e] * heads.series[step, heads.owners[e]] - flow.datum
    update_faces(flow)
    for k in range(change.size):
        i = index(flow.free[k])
        change[k] = supply[i] + inflow(east, south, i, width)
    substitute(factor, change)
    moved = 0.0
    for k in range(change.size):
        i = index(flow.free[k])
        head[i] += change[k]
        moved += abs(change[k])
        released[i] = -flow.capacity[i] * change[k] if step else 0.0
    flowing, lost = update_faces(flow), 0.0
    for k in range(change.size):
        i = index(flow.free[k])
        lost += abs(supply[i] + released[i] + inflow(east, south, i, width))
    return moved, lost, flowing
