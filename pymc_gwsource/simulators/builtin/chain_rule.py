"""Carries the adjoint of a step back to the equations' coefficients and stresses.

Each kernel reverses one of `transport` or `flow`. Something's *worth* is the derivative of the
result by it. Arrays of worth have a row for each cotangent, and kernels work on row k.
"""

from typing import NamedTuple

import numpy as np

from ..discrete import Stress
from .cholesky import Factor, substitute
from .flow import Flow, inflow
from .layout import ONE, Index, fill, index, inner, kernel
from .transport import Faces, Transport, flushing


class FaceWorth(NamedTuple):
    """Named as in `Faces`. All but the last hold for the present flow field only."""

    flow: np.ndarray
    conductance: np.ndarray
    cross_before: np.ndarray
    cross_after: np.ndarray
    #: Of the conductance for water.
    hydraulic: np.ndarray


class CellWorth(NamedTuple):
    """Named as in `Flow` and `Transport`."""

    #: Of the heads in the present step, through probes and later steps.
    head: np.ndarray
    #: Of solute that enters in every step, and of water that does.
    solute: np.ndarray
    water: np.ndarray
    capacity: np.ndarray
    longitudinal: np.ndarray
    transverse: np.ndarray
    diffusion: np.ndarray
    storage: np.ndarray
    shrinkage: np.ndarray
    decay: np.ndarray


class StressWorth(NamedTuple):
    """Named as in `Stress`."""

    weights: np.ndarray
    series: np.ndarray
    extra: np.ndarray


class Worth(NamedTuple):
    x: FaceWorth
    y: FaceWorth
    cells: CellWorth
    background: np.ndarray
    heads: StressWorth
    wells: StressWorth
    loads: StressWorth
    held: StressWorth


@kernel
def _credit(stress: Stress, worth: StressWorth, k: int, step: int, e: int, value: float) -> None:
    """Share out the worth of an entry's strength."""
    owner = stress.owners[e]
    worth.weights[k, e] += value * stress.series[step, owner]
    worth.series[k, step, owner] += value * stress.weights[e]


@kernel
def pull_fluxes(
    faces: Faces,
    worth: FaceWorth,
    k: int,
    carried: np.ndarray,
    along: np.ndarray,
    c: np.ndarray,
    adjoint: np.ndarray,
    width: Index,
) -> None:
    for i in inner(c, width):
        j = i + faces.stride
        flux = adjoint[j] - adjoint[i]
        worth.flow[k, i] += flux * carried[i]
        worth.conductance[k, i] -= flux * (c[j] - c[i])
    for i in inner(c, width):
        j = i + faces.stride
        flux = adjoint[j] - adjoint[i]
        worth.cross_before[k, i] -= flux * along[i]
        worth.cross_after[k, i] -= flux * along[j]


@kernel
def pull_cells(
    t: Transport, worth: CellWorth, k: int, c: np.ndarray, old: np.ndarray, adjoint: np.ndarray
) -> None:
    for i in inner(c, t.width):
        worth.solute[k, i] += adjoint[i]
        worth.storage[k, i] += adjoint[i] * (old[i] - c[i])
        worth.decay[k, i] -= adjoint[i] * max(c[i], 0.0)


@kernel
def pull_stresses(
    t: Transport, flow: Flow, worth: Worth, k: int, step: int, c: np.ndarray, adjoint: np.ndarray
) -> None:
    wells, loads, east, south = flow.wells, t.loads, worth.x.flow[k], worth.y.flow[k]
    for i in flow.heads.cells:
        leaving = inflow(flow.east, flow.south, i, t.width)
        value = -adjoint[i] * (max(c[i], 0.0) if leaving > 0 else t.background)
        worth.background[k] += adjoint[i] * max(-leaving, 0.0)
        east[i - ONE] += value
        east[i] -= value
        south[i - t.width] += value
        south[i] -= value
    for e in range(wells.cells.size):
        i, owner = wells.cells[e], wells.owners[e]
        rate = wells.series[step, owner]
        concentration = wells.extra[step, owner] if rate > 0 else max(c[i], 0.0)
        _credit(wells, worth.wells, k, step, e, adjoint[i] * concentration)
        worth.wells.extra[k, step, owner] += adjoint[i] * wells.weights[e] * max(rate, 0.0)
    for e in range(loads.cells.size):
        _credit(loads, worth.loads, k, step, e, adjoint[loads.cells[e]])


@kernel
def pull_held(
    t: Transport,
    x: Faces,
    y: Faces,
    worth: Worth,
    k: int,
    step: int,
    c: np.ndarray,
    adjoint: np.ndarray,
    residual: np.ndarray,
    exchange: np.ndarray,
    added: np.ndarray,
) -> None:
    """`residual` is the transposed imbalance: in a held cell, what its concentration is worth.

    The exchange rate is cover x share / `resistance`. Its worth, over that resistance squared,
    stays finite as the cell comes to be held wholly.
    """
    held = t.held
    for e in range(held.cells.size):
        i, cover, owner = held.cells[e], held.weights[e], held.owners[e]
        value, share = held.series[step, owner], held.extra[step, owner]
        if share == 0:
            continue
        slow = flushing(t, x, y, i)
        fast = slow + t.storage[i]
        by_cover, by_share = share * (1 - cover) / slow, cover * (1 - share) / fast
        if exchange[e] < np.inf:
            of_value, resistance = adjoint[i] * exchange[e], by_cover + by_share
            pull = adjoint[i] * (value - max(c[i], 0.0)) / resistance**2
        else:
            of_value = residual[i] if value >= c[i] - 1e-30 else 0.0
            residual[i] -= of_value
            pull = of_value * added[e]
        worth.held.series[k, step, owner] += of_value
        worth.held.weights[k, e] += pull * share**2 / slow
        worth.held.extra[k, step, owner] += pull * cover**2 / fast
        of_fast = pull * cover * share * by_share / fast
        of_slow = pull * cover * share * by_cover / slow + of_fast
        worth.cells.storage[k, i] += of_fast + of_slow / t.steps
        worth.cells.decay[k, i] += of_slow
        for faces, of_faces in ((x, worth.x), (y, worth.y)):
            for face in (i, i - faces.stride):
                of_faces.flow[k, face] += of_slow * np.sign(faces.flow[face]) / 2
                of_faces.conductance[k, face] += of_slow / 2


@kernel
def _pull_weighting(
    t: Transport, faces: Faces, worth: FaceWorth, k: int, dispersion: np.ndarray, cross: np.ndarray
) -> None:
    """From the faces' dispersive coefficients to the cells' `dispersion` and `cross`."""
    conductance, first, second = worth.conductance[k], worth.cross_before[k], worth.cross_after[k]
    stride, tensor = faces.stride, t.cross_dispersion
    for i in inner(cross, t.width):  # a face's three numbers become shares for its two cells
        j = i + stride
        area, after = faces.area * t.active[i] * t.active[j], faces.dispersion[j]
        total = faces.dispersion[i] + after
        inverse = 1 / total if total > 1e-200 else 0.0
        share = after * inverse if total > 1e-200 else 0.5
        of_share = area * (first[i] * tensor[i] - second[i] * tensor[j]) * inverse
        of_mean = area * conductance[i] * (2 / faces.spacing)
        dispersion[i] = share * (of_mean * share - of_share)
        conductance[i] = (1 - share) * (of_mean * (1 - share) + of_share)
        first[i] *= area * share
        second[i] *= area * (1 - share)
    for i in inner(cross, t.width):
        dispersion[i] += conductance[i - stride] * t.active[i - stride]
        cross[i] += first[i] + second[i - stride] * t.active[i - stride]
    for used in (conductance, first, second):
        fill(used, 0.0)


@kernel
def pull_dispersion(
    t: Transport, x: Faces, y: Faces, worth: Worth, k: int, scratch: np.ndarray
) -> None:
    """From the dispersive coefficients to the dispersivities and the flows."""
    of_x, of_y, cross, cells = scratch[0], scratch[1], scratch[2], worth.cells
    fill(cross, 0.0)
    _pull_weighting(t, x, worth.x, k, of_x, cross)
    _pull_weighting(t, y, worth.y, k, of_y, cross)
    for i in inner(cross, t.width):
        speed = np.sqrt(x.velocity[i] ** 2 + y.velocity[i] ** 2)
        cos, sin = x.velocity[i] / (speed + 1e-300), y.velocity[i] / (speed + 1e-300)
        xx, yy, xy = of_x[i], of_y[i], cross[i]
        along, across = xx * cos * cos + yy * sin * sin + xy * cos * sin, xx + yy
        cells.longitudinal[k, i] += speed * along
        cells.transverse[k, i] += speed * (across - along)
        cells.diffusion[k, i] += across
        excess, of_speed = t.longitudinal[i] - t.transverse[i], t.transverse[i] * across
        # These now hold the worth of the velocities.
        of_x[i] = of_speed * cos + excess * ((2 * xx - along) * cos + xy * sin)
        of_y[i] = of_speed * sin + excess * ((2 * yy - along) * sin + xy * cos)
    for faces, velocity, flows in ((x, of_x, worth.x.flow[k]), (y, of_y, worth.y.flow[k])):
        for i in inner(cross, t.width):
            j = i + faces.stride
            mean = velocity[i] * faces.ahead[i] + velocity[j] * faces.behind[j]
            flows[i] += mean * (faces.spacing / faces.area)


@kernel
def _pull_gradients(flow: Flow, east: np.ndarray, south: np.ndarray, i: Index) -> float:
    """What a head is worth through the flows in its four faces."""
    return (
        flow.east_conductance[i] * east[i]
        - flow.east_conductance[i - ONE] * east[i - ONE]
        + flow.south_conductance[i] * south[i]
        - flow.south_conductance[i - flow.width] * south[i - flow.width]
    )


@kernel
def pull_flow(
    flow: Flow,
    factor: Factor,
    worth: Worth,
    k: int,
    step: int,
    fall: np.ndarray,
    released: np.ndarray,
    water: np.ndarray,
) -> None:
    """Solve the flow's adjoint, `water`: the worth of water that is added to each cell.

    The heads fell by `fall` in this step, and `released` is what the water that this set free is
    worth to transport.
    """
    east, south, head, width = worth.x.flow[k], worth.y.flow[k], worth.cells.head[k], flow.width
    heads, wells, change, h = flow.heads, flow.wells, flow.change, flow.head
    for n in range(change.size):
        i = index(flow.free[n])
        change[n] = head[i] + _pull_gradients(flow, east, south, i) - flow.capacity[i] * released[i]
    substitute(factor, change)  # the matrix is symmetric
    fill(water, 0.0)
    for n in range(change.size):
        water[index(flow.free[n])] = change[n]
    for i in inner(h, width):
        east[i] += water[i + ONE] - water[i]
        south[i] += water[i + width] - water[i]
    for e in range(heads.cells.size):
        i = heads.cells[e]
        _credit(heads, worth.heads, k, step, e, head[i] + _pull_gradients(flow, east, south, i))
    for e in range(wells.cells.size):
        _credit(wells, worth.wells, k, step, e, water[wells.cells[e]])
    for i in inner(h, width):
        worth.x.hydraulic[k, i] += east[i] * (h[i] - h[i + ONE])
        worth.y.hydraulic[k, i] += south[i] * (h[i] - h[i + width])
    for i in inner(h, width):
        worth.cells.water[k, i] += water[i]
        worth.cells.capacity[k, i] += (water[i] + released[i]) * fall[i]
        head[i] = (water[i] + released[i]) * flow.capacity[i]
    fill(east, 0.0)
    fill(south, 0.0)
