"""Sampling and footprints, against fields and areas that are known exactly."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import Voronoi

import pymc_gwsource as gw
from pymc_gwsource.site.mesh import RectangularMesh
from pymc_gwsource.site.polygon_mesh import PolygonMesh

SEEDS = st.integers(0, 2**32 - 1)


def uneven(rng, holes=0.0):
    shape = rng.integers(1, 7, 2)
    active = rng.random(shape) >= holes
    active[0, 0] = True
    widths, heights = rng.uniform(8, 20, shape[1]), rng.uniform(8, 20, shape[0])
    return RectangularMesh(widths, heights, (5e5, 41e5), rng.uniform(-180, 180), active)


def value(mesh, field, x, y):
    cells, weights = mesh.weights(x, y, ["a well"] * len(x))
    return (field.flat[cells] * weights).sum(axis=1)


@given(SEEDS)
def test_a_plane_is_exact_between_centres(seed):
    rng = np.random.default_rng(seed)
    mesh = uneven(rng)
    x, y = mesh.to_map(*(rng.uniform(0.5, n - 0.5, 9) for n in mesh.active.shape))
    plane = np.dot([2, -3], np.reshape(mesh.centres(), (2, -1)))
    np.testing.assert_allclose(value(mesh, plane, x, y), 2 * x - 3 * y, atol=1e-5, rtol=0)


@given(SEEDS)
def test_rectangles_are_sampled_alike_as_polygons(seed):
    rng = np.random.default_rng(seed)
    mesh = uneven(rng, holes=0.2)
    whole = RectangularMesh(
        mesh.widths, mesh.heights, mesh.origin, mesh.rotation, np.ones_like(mesh.active)
    )
    middles = np.dot([1, 1j], np.reshape(mesh.centres(), (2, -1)))
    other = PolygonMesh(list(whole.polygons() @ [1, 1j]), middles, 0, mesh.active.ravel())
    cells = rng.choice(np.argwhere(mesh.active), 20)
    x, y = mesh.to_map(*(cells + rng.uniform(0, 1, cells.shape)).T)
    field = np.where(mesh.active, rng.random(mesh.active.shape), 1e30)
    expected = value(mesh, field, x, y)
    assert expected.max() <= 1
    np.testing.assert_allclose(value(other, field, x, y), expected, atol=1e-6)
    np.testing.assert_allclose(other.areas(), mesh.areas(), rtol=1e-6)


def test_a_plane_is_exact_on_a_voronoi_grid():
    rng = np.random.default_rng(0)
    seeds = np.indices((12, 12)).reshape(2, -1).T + rng.uniform(-0.4, 0.4, (144, 2))
    diagram, inner = Voronoi(seeds), np.flatnonzero((np.abs(seeds - 5.5) < 4).all(axis=1))
    rings = [diagram.vertices[diagram.regions[diagram.point_region[i]]] @ [1, 1j] for i in inner]
    mesh = PolygonMesh(rings, seeds[inner] @ [1, 1j], 0, np.ones(len(inner), bool))
    x, y = rng.uniform(3.5, 7.5, (2, 50))
    np.testing.assert_allclose(value(mesh, seeds[inner] @ [2, -3], x, y), 2 * x - 3 * y, atol=1e-7)
    cells, shares = mesh.footprint(5.2, 6.1, (2, 1), "a source")
    np.testing.assert_allclose(shares @ seeds[inner][cells], [5.2, 6.1], atol=1e-7)


def test_a_footprint_shares_by_area():
    grid = gw.Grid(4, 5, (10, 20))
    cells, shares = grid.footprint(20, 50, (30, 20), "a source")
    assert dict(zip(cells, shares, strict=True)) == pytest.approx(
        {5: 1 / 6, 6: 1 / 3, 7: 1 / 3, 8: 1 / 6}
    )
    np.testing.assert_allclose(grid.footprint(17, 44, 1, "small"), grid.footprint(17, 44, 0, "dot"))
    with pytest.raises(ValueError, match=r"dot at \(51, 44\) is outside the grid"):
        grid.footprint(51, 44, 0, "dot")
