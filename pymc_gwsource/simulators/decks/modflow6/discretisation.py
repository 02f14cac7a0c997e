"""The cells of a DIS or DISV grid, and where they lie on the map."""

from math import prod

import numpy as np

from ....site.mesh import Mesh, RectangularMesh
from ..fortran import number
from ..layers import Layers
from .deck import Package
from .models import Model, Models


def stated(models: Models, key: str) -> str:
    """An option of the grid, which often only one of the two models gives; "" if neither does."""
    both = [model.required("dis", "disv") for model in (models.transport, models.flow) if model]
    given = [(package.setting(key) or [""])[0] for package in both]
    blank = ("", "unknown", "undefined")
    return next((word for word in given if word not in blank and number(word) != 0), "")


def _shape(package: Package) -> tuple[int, ...]:
    sizes = {row[0].lower(): int(row[1]) for row in package.rows("dimensions")}
    names = ("nlay", "nrow", "ncol") if package.kind == "dis" else ("nlay", "ncpl")
    return tuple(sizes[name] for name in names)


def active_in(model: Model) -> np.ndarray:
    package = model.required("dis", "disv")
    shape = _shape(package)
    if "idomain" not in package.arrays():
        return np.ones(prod(shape), bool)
    return package.array("idomain", prod(shape), stored_as="<i4", row=shape[-1]) > 0


def read_grid(models: Models, origin: tuple[float, float] | None, rotation: float | None) -> Layers:
    package = models.transport.required("dis", "disv")
    shape = _shape(package)
    bottom = package.array("botm", prod(shape), row=shape[-1]).reshape(shape[0], -1)
    top = np.vstack([package.array("top", prod(shape[1:]), row=shape[-1]), bottom[:-1]])
    active = active_in(models.transport).reshape(bottom.shape)
    x, y, angle = (number(stated(models, key)) or 0.0 for key in ("xorigin", "yorigin", "angrot"))
    origin, rotation = (x, y) if origin is None else origin, angle if rotation is None else rotation
    used = active.any(axis=0).reshape(shape[1:])
    if package.kind == "dis":
        widths, heights = package.array("delr", shape[2]), package.array("delc", shape[1])
        return Layers(RectangularMesh(widths, heights, origin, rotation, used), top, bottom, active)
    return Layers(_polygons(package, complex(*origin), rotation, used), top, bottom, active)


def _polygons(package: Package, origin: complex, rotation: float, active: np.ndarray) -> Mesh:
    from ....site.polygon_mesh import PolygonMesh  # its libraries are slow to import

    turn = np.exp(1j * np.radians(rotation))

    def place(row: list[str]) -> complex:
        return origin + turn * complex(number(row[1]) or 0, number(row[2]) or 0)

    nodes = {int(row[0]): place(row) for row in package.rows("vertices")}
    cells = sorted(package.rows("cell2d"), key=lambda row: int(row[0]))
    rings = [np.array([nodes[int(word)] for word in row[4 : 4 + int(row[3])]]) for row in cells]
    return PolygonMesh(rings, np.array(list(map(place, cells))), rotation, active)
