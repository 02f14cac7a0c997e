"""A mesh of any polygons, such as a quadtree or Voronoi grid."""

from functools import cached_property
from itertools import chain

import numpy as np
from scipy.spatial import Delaunay, KDTree

from .mesh import Mesh

#: A loading with a size is spread over this many points along each side.
_POINTS_ON_A_SIDE = 12


class PolygonMesh(Mesh):
    """Places are complex numbers here: x + iy on the map.

    Args:
        rings: The corners of each cell.
        middles: The centre of each.
        rotation: Of the grid's axes, in degrees counter-clockwise.
    """

    def __init__(
        self, rings: list[np.ndarray], middles: np.ndarray, rotation: float, active: np.ndarray
    ) -> None:
        self.middles, self.rotation, self.active = middles, rotation, active
        self._counts = np.array([len(ring) - (ring[0] == ring[-1]) for ring in rings])
        places = np.arange(self._counts.max())
        #: From each cell's centre to its corners. A cell with fewer repeats its last.
        self._spokes = np.array([ring[places.clip(max=len(ring) - 1)] for ring in rings])
        self._spokes -= middles[:, None]

    def centres(self) -> tuple[np.ndarray, np.ndarray]:
        return self.middles.real, self.middles.imag

    def polygons(self) -> list[np.ndarray]:
        corners = _pairs(self._spokes + self.middles[:, None])
        return [corners[cell, : self._counts[cell]] for cell in np.flatnonzero(self.active)]

    def areas(self) -> np.ndarray:
        return np.abs(_cross(self._spokes, np.roll(self._spokes, -1, axis=1)).sum(axis=1)) / 2

    def _holders(self, x: np.ndarray, y: np.ndarray) -> np.ndarray:
        places, back = np.unique(x + 1j * y, return_inverse=True)
        reach = np.abs(self._spokes).max(axis=1) * 1.001
        near = KDTree(_pairs(places)).query_ball_point(_pairs(self.middles), reach)
        count = len(self.middles)
        cell = np.repeat(np.arange(count), list(map(len, near)))
        place = np.fromiter(chain.from_iterable(near), int)
        # Each cell is grown a little, so that a place on its edge is inside.
        rays = self._spokes[cell] * (1 + 1e-7) - (places[place] - self.middles[cell])[:, None]
        inside = np.abs(np.angle(np.roll(rays, -1, axis=1) * rays.conj()).sum(axis=1)) > np.pi
        best = np.full(len(places), 2 * count)
        np.minimum.at(best, place[inside], np.where(self.active[cell], cell, cell + count)[inside])
        return np.where(best < 2 * count, best % count, -1)[back]

    @cached_property
    def _nodes(self) -> tuple[np.ndarray, np.ndarray, Delaunay, KDTree]:
        """The centres, from the first one, and the cell of each; and two ways to search them.

        Cells on the outline have mirror images beyond it, which keep values level up to it.
        """
        sides = np.roll(self._spokes, -1, axis=1) - self._spokes
        cell, corner = np.nonzero(sides)
        sides, spokes = sides[cell, corner], self._spokes[cell, corner]
        halves = (self.middles[cell] + spokes + sides / 2).round(6)
        _, side, users = np.unique(halves, return_inverse=True, return_counts=True)
        images = self.middles[cell] + spokes - sides * (spokes / sides).conj()
        cell, images = cell[users[side] == 1], images[users[side] == 1]
        outside = self._holders(images.real, images.imag) < 0
        nodes = np.r_[self.middles, images[outside]] - self.middles[0]
        owners = np.r_[np.arange(len(self.middles)), cell[outside]]
        return nodes, owners, Delaunay(_pairs(nodes)), KDTree(_pairs(nodes))

    def _linear(self, x: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Wachspress weights in the ring of centres round each place: bilinear on rectangles."""
        nodes, owners, triangles, tree = self._nodes
        places, back = np.unique(x + 1j * y - self.middles[0], return_inverse=True)
        found = triangles.find_simplex(_pairs(places), tol=1e-7)
        a, b, c = nodes[triangles.simplices[found]].T
        b, c = b - a, c - a
        # Triangles that share their circle are one ring, whichever way it was cut.
        radii = (abs(b) ** 2 * c - abs(c) ** 2 * b) / (2j * _cross(b, c))
        rings = tree.query_ball_point(_pairs(a + radii), np.abs(radii) * (1 + 1e-6))
        counts = np.array(list(map(len, rings)))
        cells, weights = np.zeros((2, len(places), counts.max()))
        for count in np.unique(counts[found >= 0]):
            rows = np.flatnonzero((counts == count) & (found >= 0))
            ring = np.array(rings[rows].tolist())
            order = np.angle(nodes[ring] - (a + radii)[rows, None]).argsort(axis=1)
            ring = np.take_along_axis(ring, order, axis=1)
            rays = (nodes[ring] - places[rows, None]) / np.abs(radii[rows, None])
            after, before = np.roll(rays, -1, axis=1), np.roll(rays, 1, axis=1)
            weight = _cross(rays - before, after - rays)
            for shift in range(1, count - 1):
                weight *= np.roll(_cross(rays, after), -shift, axis=1).clip(0)
            cells[rows, :count] = owners[ring]
            weights[rows, :count] = (weight / weight.sum(axis=1, keepdims=True)).round(9)
        return cells.astype(int)[back], weights[back]

    def _under(self, x: float, y: float, size: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        steps = (np.arange(_POINTS_ON_A_SIDE) + 0.5) / _POINTS_ON_A_SIDE - 0.5
        offsets = np.add.outer(steps * size[0], 1j * steps * size[1]).ravel()
        places = complex(x, y) + offsets * np.exp(1j * np.radians(self.rotation))
        cells, weights = self._linear(places.real, places.imag)
        return cells.ravel(), weights.ravel()


def _pairs(places: np.ndarray) -> np.ndarray:
    return np.stack([places.real, places.imag], axis=-1)


def _cross(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return (first.conj() * second).imag
