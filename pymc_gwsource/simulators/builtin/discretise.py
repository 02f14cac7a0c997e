"""From a problem's physical properties to the coefficients of the equations."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from ..discrete import Problem, Stress
from .cholesky import Factor, Pattern, analyse, dissection_order, factorise
from .flow import Flow
from .layout import index, padded, positions
from .transport import SCHEMES, Faces, Transport


class Equations(NamedTuple):
    """All coefficients, with the scratch space of one march."""

    flow: Flow
    transport: Transport
    x: Faces
    y: Faces


class Axis(NamedTuple):
    stride: int
    #: 1 for a face between two active cells.
    open: np.ndarray
    #: As in `Faces`, for cells of size 1.
    ahead: np.ndarray
    behind: np.ndarray
    edges: np.ndarray


class Geometry(NamedTuple):
    """What no unknown can change. Vectors are padded."""

    active: np.ndarray
    #: 1 where the head is solved for.
    free: np.ndarray
    axes: tuple[Axis, Axis]
    pattern: Pattern


def geometry_of(p: Problem) -> Geometry:
    return _geometry(p.active.shape, p.active.tobytes(), p.heads.cells.tobytes())


@lru_cache(maxsize=4)
def _geometry(shape: tuple[int, int], active_cells: bytes, fixed_cells: bytes) -> Geometry:
    active, columns = padded(np.frombuffer(active_cells, bool).reshape(shape)), shape[1]
    free = active.copy()
    free[positions(np.frombuffer(fixed_cells, np.int64), columns)] = 0
    order = positions(dissection_order(*shape), columns).astype(np.int64)

    def axis(stride: int) -> Axis:
        after, before = active * np.roll(active, -stride), active * np.roll(active, stride)
        count = np.maximum(after + before, 1)
        edges = np.flatnonzero(after * (1 - before * np.roll(after, -stride)))
        return Axis(stride, after, after / count, before / count, edges.astype(index))

    pattern = analyse(order[free[order] > 0], active.size, columns + 1)
    return Geometry(active, free, (axis(1), axis(columns + 1)), pattern)


def assemble(p: Problem) -> Equations:
    geometry, columns = geometry_of(p), p.active.shape[1]
    active, width, volume = geometry.active, index(columns + 1), p.dx * p.dy * p.thickness

    def placed(stress: Stress) -> Stress:
        return Stress(positions(stress.cells, columns), *stress[1:])

    resistivity, faces, conductances = padded(1 / p.K, 1.0), [], []
    for axis, spacing in zip(geometry.axes, (p.dx, p.dy), strict=True):
        flows, *scratch = np.zeros((9, active.size))
        weights, area = (axis.ahead / spacing, axis.behind / spacing), volume / spacing
        faces.append(
            Faces(index(axis.stride), spacing, area, flows, *weights, axis.edges, *scratch)
        )
        conductance = axis.open * (2 * area / spacing)  # with the harmonic mean of K
        conductance[: -axis.stride] /= resistivity[: -axis.stride] + resistivity[axis.stride :]
        conductances.append(conductance)
    (x, y), free = faces, geometry.pattern.cells
    head, released, supply, *scratch = np.zeros((9, active.size))
    flow = Flow(
        width,
        datum=p.heads.weights[0] * p.heads.series[0, 0],
        heads=placed(p.heads),
        wells=placed(p.wells),
        recharge=padded(p.recharge * (p.dx * p.dy)) * geometry.free,
        capacity=padded(p.specific_storage * (volume / p.dt)) * geometry.free,
        east_conductance=conductances[0],
        south_conductance=conductances[1],
        free=free,
        change=np.zeros(free.size),
        head=head,
        east=x.flow,
        south=y.flow,
        released=released,
        supply=supply,
    )
    capacity = p.active * p.porosity * p.retardation * volume
    transport = Transport(
        width,
        SCHEMES[p.advection],
        p.dt,
        p.steps,
        p.background,
        placed(p.loads),
        placed(p.held),
        active,
        padded(p.longitudinal_dispersivity),
        padded(p.transverse_dispersivity),
        padded(p.active * p.porosity * p.diffusion),
        padded(capacity / p.dt),
        padded(1 + p.porosity * (p.retardation - 1)),
        padded(capacity * p.decay),
        *scratch,
    )
    return Equations(flow, transport, x, y)


def flow_factor(p: Problem, flow: Flow, transient: bool) -> Factor:
    east, south, width = flow.east_conductance, flow.south_conductance, int(flow.width)
    diagonal = east + south + (flow.capacity if transient else 0.0)
    diagonal[1:] += east[:-1]
    diagonal[width:] += south[:-width]
    return factorise(geometry_of(p).pattern, diagonal, east, south, width)
