"""The transport equations of one step, linearised about their solution and transposed.

Their unknown, `adjoint`, is by how much the result rises per unit of solute that is added to a
cell per time in this step. A flux through a face is therefore worth the adjoint's rise across it.
"""

from typing import NamedTuple

import numpy as np

from .layout import ONE, Index, index, inner, kernel
from .transport import (
    EAST,
    NORTH,
    TVD,
    UTVD,
    WEST,
    Faces,
    Transport,
    beyond_edge,
    carried,
    take_slopes,
)

# Differences below this share of the concentrations' size are the solver's noise, and the limiter
# has no derivative where they vanish. It takes its value for a smooth plume there.
_NOISE = 1e-9
# Below this Courant number a flow's direction is rounding error, so neither cell is upstream.
_STILL = 1e-11


class FluxDerivatives(NamedTuple):
    """Of each face's flux, by the concentrations of the four cells in line with it."""

    previous: np.ndarray
    own: np.ndarray
    other: np.ndarray
    next: np.ndarray
    #: By the face's `approach`.
    approach: np.ndarray
    #: By the flow.
    carried: np.ndarray


class Links(NamedTuple):
    """The derivatives of fluxes by concentrations that `FluxDerivatives` has no place for."""

    #: How many there are, as an array of one number.
    used: np.ndarray
    #: By link: the cells before and after the face, and the cell on which its flux depends.
    cells: np.ndarray
    derivatives: np.ndarray


class Transposed(NamedTuple):
    width: Index
    x: Faces
    y: Faces
    by_x: FluxDerivatives
    by_y: FluxDerivatives
    links: Links
    diagonal: np.ndarray
    #: By how much the result rises with each concentration, through probes and later steps.
    worth: np.ndarray


def new_transposed(t: Transport, x: Faces, y: Faces) -> Transposed:
    size = t.active.size
    most = 4 * size if t.scheme == TVD else 2 * (x.edges.size + y.edges.size)
    links = Links(np.zeros(1, np.int64), np.empty((most, 3), index), np.empty(most))
    by_x, by_y = (FluxDerivatives(*np.zeros((6, size))) for _ in "xy")
    return Transposed(t.width, x, y, by_x, by_y, links, *np.zeros((2, size)))


@kernel
def _link(links: Links, before: Index, after: Index, cell: Index, derivative: float) -> None:
    n = links.used[0]
    links.cells[n, 0], links.cells[n, 1], links.cells[n, 2] = before, after, cell
    links.derivatives[n] = derivative
    links.used[0] += 1


@kernel
def _differentiate_fluxes(
    t: Transport, faces: Faces, by: FluxDerivatives, c: np.ndarray, noise: float
) -> None:
    """All but the dependence of `approach` on the concentrations."""
    smooth, limited = noise * noise, 1.0 if t.scheme else 0.0
    for i in inner(c, t.width):
        q, own, other, approach = faces.flow[i], c[i], c[i + faces.stride], faces.approach[i]
        rise = other - own if q > 0 else own - other
        spread, same_sign = abs(rise) + abs(approach), rise * approach > 0
        share = limited * q / (spread * spread + smooth)
        by_rise = share * (smooth / 4 + (approach * approach if same_sign else 0.0))
        by.approach[i] = share * (smooth / 4 + (rise * rise if same_sign else 0.0))
        by_other = by_rise if q > 0 else q - by_rise
        by.other[i] = by_other - faces.conductance[i]
        by.own[i] = q - by_other + faces.conductance[i]
    for i in inner(c, t.width):
        q, own, other = faces.flow[i], c[i], c[i + faces.stride]
        moving = abs(q) > _STILL * t.storage[i]
        by.carried[i] = carried(q, own, other, faces.approach[i]) if moving else (own + other) / 2


@kernel
def _follow_axis(
    t: Transport, faces: Faces, by: FluxDerivatives, links: Links, c: np.ndarray, noise: float
) -> None:
    """The dependence of UTVD's `approach` on the concentrations."""
    stride = faces.stride
    for i in faces.edges:
        j = i + stride
        up, down = (i, j) if faces.flow[i] > 0 else (j, i)
        if not t.active[up + up - down]:
            value, bound, bounded = beyond_edge(t.active, c, up, down, t.width)
            weight, by.approach[i] = by.approach[i], 0.0
            if value > -noise and not bounded:
                weight, bound = -weight, down
            _link(links, i, j, up, weight)
            if value > -noise:
                _link(links, i, j, bound, -weight)
    for i in inner(c, t.width):
        weight = by.approach[i]
        forward, backward = (weight, 0.0) if faces.flow[i] > 0 else (0.0, weight)
        by.own[i] += forward
        by.other[i] += backward
        by.previous[i] = -forward if c[i - stride] > -noise else 0.0
        by.next[i] = -backward if c[i + stride + stride] > -noise else 0.0


@kernel
def _follow_feeder(
    t: Transport, faces: Faces, by: FluxDerivatives, links: Links, dx: float, dy: float
) -> None:
    """The dependence of TVD's `approach` on the concentrations."""
    stride = faces.stride
    for i in inner(t.active, t.width):
        j, forward = i + stride, faces.flow[i] > 0
        up = i if forward else j
        side = t.feeder[up]
        if side in (WEST, EAST):
            feeder, distance = up - ONE if side == WEST else up + ONE, dx
        else:
            feeder, distance = up - t.width if side == NORTH else up + t.width, dy
        weight = by.approach[i] * faces.spacing / distance if side else 0.0
        by.own[i] += weight if forward else 0.0
        by.other[i] += 0.0 if forward else weight
        by.previous[i] = -weight if feeder == i - stride else 0.0
        by.next[i] = -weight if feeder == j + stride else 0.0
        if weight and feeder != i - stride and feeder != j + stride:
            _link(links, i, j, feeder, -weight)


@kernel
def linearise(t: Transport, transposed: Transposed, c: np.ndarray) -> None:
    """Set the transposed equations about the solution `c`."""
    x, y, links = transposed.x, transposed.y, transposed.links
    squares = 0.0
    for i in inner(c, t.width):
        squares += c[i] * c[i]
    noise = _NOISE * np.sqrt(squares) + 1e-40
    for i in inner(c, t.width):
        transposed.diagonal[i] = t.storage[i] + (t.sink[i] if c[i] > -noise else 0.0)
    take_slopes(t, x, y, c)
    links.used[0] = 0
    for faces, by in ((x, transposed.by_x), (y, transposed.by_y)):
        _differentiate_fluxes(t, faces, by, c, noise)
        if t.scheme == UTVD:
            _follow_axis(t, faces, by, links, c, noise)
        elif t.scheme == TVD:
            _follow_feeder(t, faces, by, links, x.spacing, y.spacing)


@kernel
def _worth_of_gradients(faces: Faces, adjoint: np.ndarray, width: Index) -> None:
    """Put in `flux` what each cell's gradient along these faces is worth."""
    stride = faces.stride
    for i in inner(adjoint, width):
        before, after = adjoint[i - stride] - adjoint[i], adjoint[i] - adjoint[i + stride]
        faces.flux[i] = faces.cross_after[i - stride] * before + faces.cross_before[i] * after


@kernel
def _add_axis(
    faces: Faces,
    by: FluxDerivatives,
    gradients: np.ndarray,
    adjoint: np.ndarray,
    residual: np.ndarray,
    width: Index,
) -> None:
    stride = faces.stride
    for i in inner(adjoint, width):
        h, j = i - stride, i + stride
        residual[i] += (
            by.next[h - stride] * (adjoint[h] - adjoint[h - stride])
            + by.other[h] * (adjoint[i] - adjoint[h])
            + by.own[i] * (adjoint[j] - adjoint[i])
            + by.previous[j] * (adjoint[j + stride] - adjoint[j])
            + gradients[h] * faces.ahead[h]
            + gradients[i] * (faces.behind[i] - faces.ahead[i])
            - gradients[j] * faces.behind[j]
        )


@kernel
def transposed_imbalance(transposed: Transposed, adjoint: np.ndarray, residual: np.ndarray) -> None:
    """What each concentration is worth, with all equations weighted by `adjoint`."""
    width, x, y, by_x, by_y, links, diagonal, worth = transposed
    for i in inner(adjoint, width):
        residual[i] = worth[i] - diagonal[i] * adjoint[i]
    _worth_of_gradients(y, adjoint, width)
    _add_axis(x, by_x, y.flux, adjoint, residual, width)
    _worth_of_gradients(x, adjoint, width)
    _add_axis(y, by_y, x.flux, adjoint, residual, width)
    for n in range(links.used[0]):
        before, after, cell = links.cells[n, 0], links.cells[n, 1], links.cells[n, 2]
        residual[cell] += links.derivatives[n] * (adjoint[after] - adjoint[before])
