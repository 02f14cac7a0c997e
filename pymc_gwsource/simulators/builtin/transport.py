"""The transport equations of one step, as MODFLOW 6 forms them on a uniform grid.

Advection is upstream, plus the van Leer correction for TVD. Dispersion is XT3D: each cell takes
the gradient along a face from central differences, and the two cells are weighted so that the
flux is continuous. Like MODFLOW, sinks and decay leave a negative concentration alone.
"""

from typing import Any, NamedTuple

import numpy as np

from .flow import Flow
from .layout import ONE, index, inner, kernel, padded, position


class Faces(NamedTuple):
    """The faces between each cell and the one `stride` further on."""

    stride: Any
    spacing: float
    area: float
    flow: np.ndarray
    #: A cell's gradient on this axis is ahead * (next - own) + behind * (own - previous).
    ahead: np.ndarray
    behind: np.ndarray
    #: Each cell's dispersion coefficient on this axis, times porosity.
    dispersion: np.ndarray
    conductance: np.ndarray
    #: Multiply the gradients along the face, in the cell before it and the cell after it.
    cross_before: np.ndarray
    cross_after: np.ndarray
    gradient: np.ndarray
    flux: np.ndarray


class Transport(NamedTuple):
    """Cell properties, and coefficients per step. Rates are volumes per time."""

    width: Any
    tvd: bool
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
    #: The neighbour that sends the most water: 1 north, 2 west, 3 east, 4 south, 0 none.
    feeder: np.ndarray
    slope: np.ndarray
    #: Everything that removes solute in proportion to concentration.
    sink: np.ndarray
    #: Solute that enters from outside, and that was there before the step, per time.
    supply: np.ndarray
    #: 1 where the concentration is solved for; 0 where it is held, or the cell is inactive.
    free: np.ndarray


@kernel
def new_faces(
    active: np.ndarray, flow: np.ndarray, width: Any, stride: Any, spacing: float, area: float
) -> Faces:
    a = np.zeros((8, active.size))
    for i in inner(active, width):
        weight = active[i] / (max(active[i + stride] + active[i - stride], 1.0) * spacing)
        a[0, i], a[1, i] = weight * active[i + stride], weight * active[i - stride]
    return Faces(stride, spacing, area, flow, a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7])


@kernel
def new_transport(p: Any, width: Any) -> Transport:
    active, porosity = padded(p.active), padded(p.porosity)
    diffusion, decay, retardation = padded(p.diffusion), padded(p.decay), padded(p.retardation)
    a = np.zeros((8, active.size))
    storage, shrinkage = a[0], a[1]
    for i in inner(active, width):
        capacity = active[i] * porosity[i] * retardation[i] * p.dx * p.dy * p.thickness
        storage[i] = capacity / p.dt
        shrinkage[i] = 1 + porosity[i] * (retardation[i] - 1)
        decay[i] *= capacity
        diffusion[i] *= active[i] * porosity[i]
    return Transport(
        width, p.tvd, active,
        padded(p.longitudinal_dispersivity), padded(p.transverse_dispersivity),
        diffusion, storage, shrinkage, decay, a[2], a[3], a[4], a[5], a[6], a[7],
    )  # fmt: skip


@kernel
def follow_flow(t: Transport, x: Faces, y: Faces) -> None:
    """Set the coefficients that depend on the flow field."""
    width = t.width
    # The gradient's weights also average the flows through a cell's faces.
    for faces in (x, y):
        for i in inner(t.active, width):
            mean = faces.ahead[i] * faces.flow[i] + faces.behind[i] * faces.flow[i - faces.stride]
            faces.gradient[i] = mean * (faces.spacing / faces.area)
    for i in inner(t.active, width):
        qx, qy = x.gradient[i], y.gradient[i]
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
    if t.tvd:
        # The margin settles ties, as in flow at exactly 45°, which rounding would otherwise do.
        margin = 1 + 1e-9
        for i in inner(t.active, width):
            north, west, east, south = y.flow[i - width], x.flow[i - ONE], -x.flow[i], -y.flow[i]
            most, feeder = (north, 1.0) if north > 0 else (0.0, 0.0)
            most, feeder = (west, 2.0) if west > most * margin else (most, feeder)
            most, feeder = (east, 3.0) if east > most * margin else (most, feeder)
            t.feeder[i] = 4.0 if south > most * margin else feeder


@kernel
def apply_stresses(t: Transport, flow: Flow, p: Any, step: int) -> None:
    """Set what boundaries, wells and mass loadings add and remove."""
    width, wells, loads, east, south = t.width, p.wells, p.loads, flow.east, flow.south
    supply, sink = t.supply, t.sink
    for i in inner(t.active, width):
        supply[i], sink[i], t.free[i] = flow.recharge[i] * p.background, t.decay[i], t.active[i]
    for cell in p.heads.cells:
        i = index(position(cell, width))
        leaving = east[i - ONE] - east[i] + south[i - width] - south[i]
        sink[i] += max(leaving, 0.0)
        supply[i] += max(-leaving, 0.0) * p.background
    for e in range(wells.cells.size):
        i, owner = index(position(wells.cells[e], width)), wells.owners[e]
        rate = wells.weights[e] * wells.series[step, owner]
        sink[i] += max(-rate, 0.0)
        supply[i] += max(rate, 0.0) * wells.extra[step, owner]
    for e in range(loads.cells.size):
        rate = loads.weights[e] * loads.series[step, loads.owners[e]]
        supply[position(loads.cells[e], width)] += rate


@kernel
def exchange_rate(
    t: Transport, x: Faces, y: Faces, i: Any, cover: float, share: float, steps: int
) -> float:
    """How fast a fixed concentration swaps the water of a cell that it holds only in part.

    The rate brings the cell about `cover` of the way to the source's concentration in the long
    run, and `share` of the way in one step. It grows without bound as both reach 1, so that
    predictions are continuous in a source's position and dates.
    """
    flushing = t.storage[i] / steps + t.decay[i]
    for faces in (x, y):
        for face in (i, i - faces.stride):
            flushing += (abs(faces.flow[face]) + faces.conductance[face]) / 2
    return 1 / ((1 / cover - 1) / flushing + (1 / share - 1) / (flushing + t.storage[i]))


@kernel
def _face_fluxes(
    faces: Faces, along: np.ndarray, slope: np.ndarray, c: np.ndarray, width: Any
) -> None:
    for i in inner(c, width):
        j = i + faces.stride
        q, own, other, own_slope, other_slope = faces.flow[i], c[i], c[j], slope[i], slope[j]
        rise = other - own
        upstream, ahead, behind = (own, rise, own_slope) if q > 0 else (other, -rise, other_slope)
        behind *= faces.spacing
        product = ahead * behind
        correction = product / (ahead + behind) if product > 0 else 0.0
        faces.flux[i] = (
            q * (upstream + correction)
            - faces.conductance[i] * rise
            - faces.cross_before[i] * along[i]
            - faces.cross_after[i] * along[j]
        )


@kernel
def imbalance(t: Transport, x: Faces, y: Faces, c: np.ndarray, residual: np.ndarray) -> None:
    """The solute per time that each cell gains and `c` does not account for."""
    width, per_dx, per_dy = t.width, 1 / x.spacing, 1 / y.spacing
    for i in inner(c, width):
        own, feeder = c[i], t.feeder[i]
        north, west = own - c[i - width], own - c[i - ONE]
        east, south = own - c[i + ONE], own - c[i + width]
        x.gradient[i] = x.behind[i] * west - x.ahead[i] * east
        y.gradient[i] = y.behind[i] * north - y.ahead[i] * south
        slope = north * per_dy if feeder == 1 else 0.0
        slope = west * per_dx if feeder == 2 else slope
        slope = east * per_dx if feeder == 3 else slope
        t.slope[i] = south * per_dy if feeder == 4 else slope
    _face_fluxes(x, y.gradient, t.slope, c, width)
    _face_fluxes(y, x.gradient, t.slope, c, width)
    for i in inner(c, width):
        entering = x.flux[i - ONE] - x.flux[i] + y.flux[i - width] - y.flux[i]
        residual[i] = entering + t.supply[i] - t.storage[i] * c[i] - t.sink[i] * max(c[i], 0.0)
