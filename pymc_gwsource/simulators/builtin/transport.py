"""The transport equations of one step, as MODFLOW 6 forms them on a uniform grid.

Advection is upstream, plus van Leer's correction, which compares the rise in concentration
across a face with the rise behind it. UTVD looks behind along the face's axis, and TVD towards
the neighbour that sends the most water. Dispersion is XT3D: each cell takes the gradient along a
face from central differences, and the two cells are weighted so that the flux is continuous.
Like MODFLOW, sinks and decay leave a negative concentration alone.
"""

from typing import NamedTuple

import numpy as np

from ..discrete import Stress
from .flow import Flow, inflow
from .layout import ONE, Index, copy, inner, kernel

SCHEMES = {"upstream": 0, "tvd": 1, "utvd": 2}
_, TVD, UTVD = SCHEMES.values()
NORTH, WEST, EAST, SOUTH = 1.0, 2.0, 3.0, 4.0


class Faces(NamedTuple):
    """The faces between each cell and the one `stride` further on."""

    stride: Index
    spacing: float
    area: float
    flow: np.ndarray
    #: A cell's gradient on this axis is ahead * (next - own) + behind * (own - previous).
    ahead: np.ndarray
    behind: np.ndarray
    #: The faces that are the first or last of a line of active cells.
    edges: np.ndarray
    #: Each cell's Darcy velocity on this axis.
    velocity: np.ndarray
    #: Each cell's dispersion coefficient on this axis, times porosity.
    dispersion: np.ndarray
    conductance: np.ndarray
    #: Multiply the gradients along the face, in the cell before it and the cell after it.
    cross_before: np.ndarray
    cross_after: np.ndarray
    gradient: np.ndarray
    #: The rise in concentration on the way into each face's upstream cell.
    approach: np.ndarray
    flux: np.ndarray


class Transport(NamedTuple):
    """Cell properties, and coefficients per step. Rates are volumes per time."""

    width: Index
    scheme: int
    dt: float
    steps: int
    background: float
    loads: Stress
    held: Stress
    active: np.ndarray
    longitudinal: np.ndarray
    transverse: np.ndarray
    diffusion: np.ndarray
    #: Dissolved and sorbed capacity over the step length.
    storage: np.ndarray
    #: Turns water released from elastic storage into the capacity that the cell had before.
    shrinkage: np.ndarray
    decay: np.ndarray
    cross_dispersion: np.ndarray
    #: For TVD: the side that sends the most water, or 0, and the slope from there.
    feeder: np.ndarray
    slope: np.ndarray
    #: Everything that removes solute in proportion to concentration.
    sink: np.ndarray
    #: Solute that enters from outside, and that was there before the step, per time.
    supply: np.ndarray
    #: 1 where the concentration is solved for; 0 where it is held, or the cell is inactive.
    free: np.ndarray


@kernel
def follow_flow(t: Transport, x: Faces, y: Faces) -> None:
    """Set the coefficients that depend on the flow field."""
    width = t.width
    # The gradient's weights also average the flows through a cell's faces.
    for faces in (x, y):
        for i in inner(t.active, width):
            mean = faces.ahead[i] * faces.flow[i] + faces.behind[i] * faces.flow[i - faces.stride]
            faces.velocity[i] = mean * (faces.spacing / faces.area)
    for i in inner(t.active, width):
        qx, qy = x.velocity[i], y.velocity[i]
        speed = np.sqrt(qx * qx + qy * qy)
        along = (t.longitudinal[i] - t.transverse[i]) / (speed + 1e-300)
        across = t.transverse[i] * speed + t.diffusion[i]
        x.dispersion[i] = across + along * (qx * qx)
        y.dispersion[i] = across + along * (qy * qy)
        t.cross_dispersion[i] = along * (qx * qy)
    for faces in (x, y):
        for i in inner(t.active, width):
            j = i + faces.stride
            before, after = faces.dispersion[i], faces.dispersion[j]
            total = before + after
            weight = faces.area * t.active[i] * t.active[j] / total if total > 1e-200 else 0.0
            faces.conductance[i] = weight * before * after * (2 / faces.spacing)
            faces.cross_before[i] = weight * after * t.cross_dispersion[i]
            faces.cross_after[i] = weight * before * t.cross_dispersion[j]
    if t.scheme == TVD:
        # The margin settles ties, as in flow at exactly 45°, which rounding would otherwise do.
        margin = 1 + 1e-9
        for i in inner(t.active, width):
            north, west, east, south = y.flow[i - width], x.flow[i - ONE], -x.flow[i], -y.flow[i]
            most, feeder = (north, NORTH) if north > 0 else (0.0, 0.0)
            most, feeder = (west, WEST) if west > most * margin else (most, feeder)
            most, feeder = (east, EAST) if east > most * margin else (most, feeder)
            t.feeder[i] = SOUTH if south > most * margin else feeder


@kernel
def apply_stresses(t: Transport, flow: Flow, step: int) -> None:
    """Set what boundaries, wells and mass loadings add and remove."""
    wells, loads, supply, sink = flow.wells, t.loads, t.supply, t.sink
    copy(sink, t.decay)
    copy(t.free, t.active)
    for i in inner(supply, t.width):
        supply[i] = flow.recharge[i] * t.background
    for i in flow.heads.cells:
        leaving = inflow(flow.east, flow.south, i, t.width)
        sink[i] += max(leaving, 0.0)
        supply[i] += max(-leaving, 0.0) * t.background
    for e in range(wells.cells.size):
        i, owner = wells.cells[e], wells.owners[e]
        rate = wells.weights[e] * wells.series[step, owner]
        sink[i] += max(-rate, 0.0)
        supply[i] += max(rate, 0.0) * wells.extra[step, owner]
    for e in range(loads.cells.size):
        supply[loads.cells[e]] += loads.weights[e] * loads.series[step, loads.owners[e]]


@kernel
def flushing(t: Transport, x: Faces, y: Faces, i: Index) -> float:
    """About how fast a cell loses solute in the long run, per unit of concentration."""
    total = t.storage[i] / t.steps + t.decay[i]
    for faces in (x, y):
        for face in (i, i - faces.stride):
            total += (abs(faces.flow[face]) + faces.conductance[face]) / 2
    return total


@kernel
def hold(t: Transport, x: Faces, y: Faces, step: int, c: np.ndarray, exchange: np.ndarray) -> None:
    """Apply the fixed concentrations. Where two hold the same cell, the higher one does.

    A cell that is held in part has its water swapped, at a rate that brings it about `cover` of
    the way to the source's concentration in the long run, and `share` of the way in one step.
    The rate grows without bound as both reach 1, so that predictions are continuous in a source's
    position and dates.
    """
    held = t.held
    for e in range(held.cells.size):
        i, cover, owner = held.cells[e], held.weights[e], held.owners[e]
        value, share = held.series[step, owner], held.extra[step, owner]
        exchange[e] = 0.0
        if share * cover > 1 - 1e-6:
            c[i] = value if t.free[i] else max(value, c[i])
            t.free[i], exchange[e] = 0.0, np.inf
        elif share * cover > 0:
            slow = flushing(t, x, y, i)
            exchange[e] = 1 / ((1 / cover - 1) / slow + (1 / share - 1) / (slow + t.storage[i]))
            t.sink[i] += exchange[e]
            t.supply[i] += exchange[e] * value


@kernel
def beyond_edge(
    active: np.ndarray, c: np.ndarray, up: Index, down: Index, width: Index
) -> tuple[float, Index, bool]:
    """UTVD's stand-in for the missing cell behind `up`: the line from `down`, continued.

    Returns:
        Its value, kept within the range of `up` and its neighbours; the cell that bounds it; and
        whether one does.
    """
    value = 2 * c[up] - c[down]
    sign = 1.0 if value > c[up] else -1.0
    bound = up
    for cell in (up - width, up - ONE, up + ONE, up + width):
        bound = cell if active[cell] and sign * c[cell] > sign * c[bound] else bound
    bounded = sign * value >= sign * c[bound]
    return c[bound] if bounded else value, bound, bounded


@kernel
def _look_along_axis(faces: Faces, active: np.ndarray, c: np.ndarray, width: Index) -> None:
    stride = faces.stride
    for i in inner(c, width):
        j = i + stride
        forward, backward = c[i] - max(c[i - stride], 0.0), c[j] - max(c[j + stride], 0.0)
        faces.approach[i] = forward if faces.flow[i] > 0 else backward
    for i in faces.edges:
        up, down = (i, i + stride) if faces.flow[i] > 0 else (i + stride, i)
        if not active[up + up - down]:
            faces.approach[i] = c[up] - max(beyond_edge(active, c, up, down, width)[0], 0.0)


@kernel
def _look_to_feeder(t: Transport, x: Faces, y: Faces, c: np.ndarray) -> None:
    width, per_dx, per_dy = t.width, 1 / x.spacing, 1 / y.spacing
    for i in inner(c, width):
        own, feeder = c[i], t.feeder[i]
        north, west = own - c[i - width], own - c[i - ONE]
        east, south = own - c[i + ONE], own - c[i + width]
        slope = north * per_dy if feeder == NORTH else 0.0
        slope = west * per_dx if feeder == WEST else slope
        slope = east * per_dx if feeder == EAST else slope
        t.slope[i] = south * per_dy if feeder == SOUTH else slope
    for i in inner(c, width):
        own, east, south = t.slope[i], t.slope[i + ONE], t.slope[i + width]
        x.approach[i] = x.spacing * (own if x.flow[i] > 0 else east)
        y.approach[i] = y.spacing * (own if y.flow[i] > 0 else south)


@kernel
def take_slopes(t: Transport, x: Faces, y: Faces, c: np.ndarray) -> None:
    """Set the faces' `gradient` and `approach`."""
    width = t.width
    for i in inner(c, width):
        own, north, west, east, south = c[i], c[i - width], c[i - ONE], c[i + ONE], c[i + width]
        x.gradient[i] = x.behind[i] * (own - west) + x.ahead[i] * (east - own)
        y.gradient[i] = y.behind[i] * (own - north) + y.ahead[i] * (south - own)
    if t.scheme == UTVD:
        _look_along_axis(x, t.active, c, width)
        _look_along_axis(y, t.active, c, width)
    elif t.scheme == TVD:
        _look_to_feeder(t, x, y, c)


@kernel
def carried(flow: float, own: float, other: float, approach: float) -> float:
    """The concentration of the water that passes a face."""
    upstream, rise = (own, other - own) if flow > 0 else (other, own - other)
    product = rise * approach
    return upstream + (product / (rise + approach) if product > 0 else 0.0)


@kernel
def _face_fluxes(faces: Faces, along: np.ndarray, c: np.ndarray, width: Index) -> None:
    for i in inner(c, width):
        j = i + faces.stride
        faces.flux[i] = (
            faces.flow[i] * carried(faces.flow[i], c[i], c[j], faces.approach[i])
            - faces.conductance[i] * (c[j] - c[i])
            - faces.cross_before[i] * along[i]
            - faces.cross_after[i] * along[j]
        )


@kernel
def imbalance(
    equations: tuple[Transport, Faces, Faces], c: np.ndarray, residual: np.ndarray
) -> None:
    """The solute per time that each cell gains and `c` does not account for."""
    t, x, y = equations
    take_slopes(t, x, y, c)
    _face_fluxes(x, y.gradient, c, t.width)
    _face_fluxes(y, x.gradient, c, t.width)
    for i in inner(c, t.width):
        entering = inflow(x.flux, y.flux, i, t.width)
        residual[i] = entering + t.supply[i] - t.storage[i] * c[i] - t.sink[i] * max(c[i], 0.0)
