"""Confined flow: harmonic-mean conductances, and backward Euler in time."""

from typing import Any, NamedTuple

import numpy as np

from .cholesky import analyse, factorise, substitute
from .layout import ONE, index, inner, kernel, padded, position


class Flow(NamedTuple):
    """The flow equations and their latest solution. Rates are volumes per time."""

    width: Any
    #: Heads are kept relative to `datum`, so that their differences lose no digits.
    datum: float
    head: np.ndarray
    #: Through each cell's eastern and southern face.
    east: np.ndarray
    south: np.ndarray
    #: Into each cell from elastic storage.
    released: np.ndarray
    #: Into each cell from recharge and wells.
    supply: np.ndarray
    recharge: np.ndarray
    capacity: np.ndarray
    east_conductance: np.ndarray
    south_conductance: np.ndarray
    #: The cells whose head is not fixed, in the order of elimination, and a value for each.
    free: np.ndarray
    change: np.ndarray


@kernel
def new_flow(p: Any, order: np.ndarray) -> Flow:
    width, area = index(p.K.shape[1] + 1), p.dx * p.dy
    K, is_free = padded(p.K), padded(p.active)
    recharge, capacity = padded(p.recharge), padded(p.specific_storage)
    size = K.size
    east, south = np.zeros(size), np.zeros(size)
    for i in inner(K, width):
        if is_free[i] * is_free[i + ONE]:
            east[i] = 2 / (1 / K[i] + 1 / K[i + ONE]) * p.thickness * p.dy / p.dx
        if is_free[i] * is_free[i + width]:
            south[i] = 2 / (1 / K[i] + 1 / K[i + width]) * p.thickness * p.dx / p.dy
    for cell in p.heads.cells:
        is_free[position(cell, width)] = 0
    for i in inner(K, width):
        recharge[i] *= is_free[i] * area
        capacity[i] *= is_free[i] * area * p.thickness / p.dt
    free, count = np.empty(order.size, np.int64), 0
    for cell in order:
        free[count] = position(cell, width)
        count += is_free[free[count]] > 0
    datum = p.heads.weights[0] * p.heads.series[0, 0]
    state = np.zeros((5, size))
    head, east_flow, south_flow, released, supply = state[0], state[1], state[2], state[3], state[4]
    return Flow(
        width, datum, head, east_flow, south_flow, released, supply,
        recharge, capacity, east, south, free[:count], np.zeros(count),
    )  # fmt: skip


@kernel
def flow_factor(flow: Flow, transient: bool) -> Any:
    east, south, width = flow.east_conductance, flow.south_conductance, flow.width
    diagonal = np.zeros(east.size)
    for i in inner(east, width):
        diagonal[i] = east[i] + east[i - ONE] + south[i] + south[i - width]
        diagonal[i] += transient * flow.capacity[i]
    return factorise(flow.free, analyse(flow.free, east.size, width), diagonal, east, south, width)


@kernel
def _update_faces(flow: Flow) -> float:
    """Flows from heads. Returns the sum of their sizes."""
    head, width, total = flow.head, flow.width, 0.0
    for i in inner(head, width):
        east = flow.east_conductance[i] * (head[i] - head[i + ONE])
        south = flow.south_conductance[i] * (head[i] - head[i + width])
        flow.east[i], flow.south[i] = east, south
        total += abs(east) + abs(south)
    return total


@kernel
def advance_flow(flow: Flow, factor: Any, p: Any, step: int, transient: bool) -> tuple[float, ...]:
    """Solve one step.

    Returns:
        Sums of sizes: of the changes in head, of the water that cells cannot account for, and of
        the flows through faces.
    """
    heads, wells, width = p.heads, p.wells, flow.width
    head, supply, released, change = flow.head, flow.supply, flow.released, flow.change
    for i in inner(head, width):
        supply[i] = flow.recharge[i]
    for e in range(wells.cells.size):
        rate = wells.weights[e] * wells.series[step, wells.owners[e]]
        supply[position(wells.cells[e], width)] += rate
    for e in range(heads.cells.size):
        level = heads.weights[e] * heads.series[step, heads.owners[e]]
        head[position(heads.cells[e], width)] = level - flow.datum
    _update_faces(flow)
    east, south, free, capacity = flow.east, flow.south, flow.free, flow.capacity
    for k in range(free.size):
        i = index(free[k])
        change[k] = supply[i] + east[i - ONE] - east[i] + south[i - width] - south[i]
    substitute(factor, change)
    moved = 0.0
    for k in range(free.size):
        i = index(free[k])
        head[i] += change[k]
        moved += abs(change[k])
        released[i] = -capacity[i] * change[k] * transient
    flowing, lost = _update_faces(flow), 0.0
    for k in range(free.size):
        i = index(free[k])
        lost += abs(supply[i] + released[i] + east[i - ONE] - east[i] + south[i - width] - south[i])
    return moved, lost, flowing
