"""`gw.Field` and `gw.History`: positive quantities that vary smoothly in space or in time."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from numpy.typing import ArrayLike
from pytensor.graph.basic import Constant
from pytensor.tensor import TensorLike, TensorVariable
from scipy.spatial import KDTree

from ..simulators.base import BaseSimulator
from ..site.aquifer import Site
from ..site.mesh import Mesh
from ..site.units import as_dates
from ..site.zones import Zones
from .waves import Waves, evaluated

# Correlation lengths in aquifers are about a tenth of the scale studied, and a tenth of that
# vertically (Gelhar, Stochastic Subsurface Hydrology, 1993).
_LENGTH_SHARE = 0.1
_HISTORY_LENGTH_SHARE = 0.25
# The standard deviation of ln K that one slug or pumping test leaves for the cell around it.
_TEST_ERROR = 0.3


class _Tests(NamedTuple):
    """Measured values: the number of each one's place, its logarithm, and the error of that."""

    places: np.ndarray
    logs: np.ndarray
    errors: np.ndarray


def Field(
    name: str,
    cells: Mesh | Site | BaseSimulator | Sequence[np.ndarray],
    *,
    median: TensorLike | Mapping[object, float],
    sd: TensorLike = 1.0,
    length: TensorLike | Sequence[TensorLike] | None = None,
    azimuth: TensorLike = 90.0,
    level_sd: TensorLike = 0.5,
    zones: ArrayLike | None = None,
    measured: pd.DataFrame | Mapping[str, ArrayLike] | None = None,
    smoothness: float = 1.5,
    terms: int | None = None,
) -> TensorVariable:
    """A log-normal field, such as a patchy K, in one line of a PyMC model.

    Its logarithm is that of `median`, plus a normal level, plus a Matérn process. `median`, `sd`,
    `length`, `azimuth` and `level_sd` may be numbers or variables of the model.

    Args:
        name: Name of the field. Its unknowns are the standard normal ``<name>_terms``.
        cells: A `gw.Grid`, a `gw.Aquifer`, a simulator, or arrays ``(x, y)`` or ``(x, y, z)``
            of the cells' centres.
        median: In the field's unit: one number, one for each cell, or one for each of `zones`.
        sd: The standard deviation of the natural logarithm, from cell to cell. It is about 0.5
            in uniform sand, and 2 in the patchiest alluvium.
        length: The correlation length: one, ``(along, across)`` or ``(along, across,
            vertical)``. By default a tenth of the longer side, and vertically a tenth of that.
        azimuth: The direction of ``along``, in degrees clockwise from north.
        level_sd: The standard deviation of the logarithm's mean, in each zone.
        zones: A label for each cell. A list of medians follows the sorted labels.
        measured: A table of ``x``, ``y``, ``value`` and, with layers, ``z``, which the field
            honours. ``log_sd`` is the error of a value's natural logarithm, by default 0.3.
        smoothness: Matérn's ν. With 0.5 the covariance is exponential.
        terms: The number of waves in the field. By default it has those that hold 99% of the
            variance, up to 2,000.

    Returns:
        The field, in the shape of the cells.
    """
    centres = _centres(name, cells)
    shape, (x, y, *z) = centres[0].shape, [each.ravel() for each in centres]
    layers = shape[0] if z and len(shape) > 1 else 0
    plan = shape[1:] if layers else shape
    # Along a grid's own rows, its cells lie on a lattice.
    turn = np.arctan2(y[1] - y[0], x[1] - x[0]) if len(plan) == 2 and plan[1] > 1 else 0.0
    turned = (x + 1j * y - complex(x[0], y[0])) * np.exp(-1j * turn)
    counts = list(plan[::-1]) if len(plan) == 2 else [int(2 * np.prod(plan) ** 0.5)] * 2
    places = np.array([turned.real, turned.imag, *z])
    if z:
        counts.append(layers or counts[0])

    if length is None:
        length = _LENGTH_SHARE * np.ptp(places[:2], axis=1).max()
    lengths = _positive(name, "length", length).ravel()
    if (given := lengths.type.shape[0]) not in (1, 2, len(places)):
        raise ValueError(f"The length of {name!r} must be 1 to {len(places)} numbers, not {given}.")
    along, across = lengths[0], lengths[min(1, given - 1)]
    vertical = lengths[2] if given == 3 else _LENGTH_SHARE * pt.sqrt(along * across)
    angle = pt.deg2rad(90 - pt.as_tensor(azimuth, dtype=float)) - turn
    cos, sin = pt.cos(angle), pt.sin(angle)
    rows = [
        [along * cos, along * sin, 0.0],
        [-across * sin, across * cos, 0.0],
        [0.0, 0.0, vertical],
    ]
    metric = pt.stack([pt.stack(row) for row in rows])[: len(places), : len(places)]
    waves = Waves(places, counts, evaluated(metric), _smoothness(name, smoothness), terms)

    zone = np.zeros(len(x), int)
    if zones is not None:
        labelled = Zones(np.broadcast_to(np.asarray(zones), shape), np.ones(shape, bool))
        zone, median = labelled.index.ravel(), labelled.ordered(f"The median of {name!r}", median)
    medians = _positive(name, "median", median)
    if zones is not None and medians.ndim == 1:
        medians = medians[zone].reshape(shape)
    tests = None if measured is None else _tests(name, pd.DataFrame(measured), [x, y, *z])
    logs = _logarithm(
        name, waves, pt.broadcast_to(medians, shape).ravel(), sd, level_sd, zone, tests
    )

    labels = {axis: np.arange(n) for axis, n in zip(_axes(plan, layers), shape, strict=True)}
    if len(plan) == 2 and not np.ptp(centres[0], axis=-2).any():
        labels = {axis: labels[axis] for axis in labels if axis == "layer"}
        labels |= {"y": y[: plan[0] * plan[1] : plan[1]], "x": x[: plan[1]]}
    return _labelled(name, pt.exp(logs).reshape(shape), labels)


def History(
    name: str,
    times: ArrayLike,
    *,
    median: TensorLike,
    sd: TensorLike = 1.0,
    length: TensorLike | None = None,
    level_sd: TensorLike = 1.5,
    smoothness: float = 1.5,
) -> TensorVariable:
    """A smooth, positive release history, in one line of a PyMC model.

    Its logarithm is that of `median`, plus a normal level, plus a Matérn process in time. It is
    never zero: multiply it by a `pm.Bernoulli` to ask whether there was a release at all.

    Args:
        name: Name of the history. Its unknowns are the standard normal ``<name>_terms``.
        times: The n + 1 edges of its n intervals, as numbers or dates, as in `gw.Source`.
        median: The rate, in the source's unit: one, or one for each interval.
        sd: The standard deviation of the rate's natural logarithm, over time.
        length: The correlation time, in the unit of `times`, or in days for dates. By default a
            quarter of the whole span.
        level_sd: The standard deviation of the logarithm's mean. The default allows a factor
            of 20 either way.
        smoothness: Matérn's ν.

    Returns:
        The rate in each interval.
    """
    edges = pd.Series(np.ravel(times)).infer_objects()
    if edges.dtype.kind in "iuf":
        elapsed = edges.to_numpy(float)
    else:
        edges = pd.Series(as_dates(edges))
        elapsed = ((edges - edges[0]) / pd.Timedelta(days=1)).to_numpy()
    if len(edges) < 2 or not (np.diff(elapsed) > 0).all():
        raise ValueError(f"The times of {name!r} must be two or more rising edges, not {times!r}.")
    if length is None:
        length = _HISTORY_LENGTH_SHARE * np.ptp(elapsed)
    middles = (elapsed[:-1] + elapsed[1:]) / 2
    metric = evaluated(_positive(name, "length", length).reshape((1, 1)))
    waves = Waves(middles[None], [len(middles)], metric, _smoothness(name, smoothness), None)
    medians = pt.broadcast_to(_positive(name, "median", median), middles.shape)
    logs = _logarithm(name, waves, medians, sd, level_sd, np.zeros(len(middles), int), None)
    return _labelled(name, pt.exp(logs), {"period": edges.to_numpy()[:-1]})


def _logarithm(
    name: str,
    waves: Waves,
    medians: TensorVariable,
    sd: TensorLike,
    level_sd: TensorLike,
    zone: np.ndarray,
    tests: _Tests | None,
) -> TensorVariable:
    """At each place. The unknowns are the zones' levels, the waves, and the tests' errors."""
    levels = zone.max() + 1
    sizes = [
        _positive(name, "level_sd", level_sd, zero=True) * np.ones(levels),
        _positive(name, "sd", sd, zero=True) * waves.amplitudes,
    ]
    if tests is not None:
        sizes.append(tests.errors)
    count = levels + len(waves) + (0 if tests is None else len(tests.logs))
    model = pm.modelcontext(None)
    model.add_coord(dim := f"{model.name_for(name)}_term", np.arange(count))
    terms = pm.Normal(f"{name}_terms", dims=dim, shape=int(count))
    size, mean = evaluated(pt.concatenate(sizes)), evaluated(pt.log(medians))
    if tests is not None:  # conditioning by kriging, so that prior draws honour the tests too
        own = np.eye(levels)[zone[tests.places]], waves.shapes_at(tests.places)
        effects = evaluated(np.hstack([*own, np.eye(len(tests.logs))]) * size)
        covariance, gaps = effects @ effects.T, evaluated(tests.logs - mean[tests.places])
        gain = evaluated(pt.linalg.solve(covariance, effects, assume_a="pos"))
        terms = terms + (gaps - effects @ terms) @ gain
        if not (isinstance(gaps, Constant) and isinstance(effects, Constant)):
            pm.Potential(f"{name}_measured", pm.logp(pm.MvNormal.dist(0 * gaps, covariance), gaps))
    coefficients = terms * size
    return mean + coefficients[zone] + waves.summed(coefficients[levels : levels + len(waves)])


def _centres(name: str, cells: object) -> list[np.ndarray]:
    site = getattr(cells, "aquifer", cells)
    if isinstance(mesh := getattr(site, "grid", site), Mesh):
        return list(mesh.centres())
    if hasattr(cells, "cell_centres") and hasattr(cells, "cell_elevations"):
        return [*cells.cell_centres(), cells.cell_elevations()]
    if not (isinstance(cells, tuple | list) and len(cells) in (2, 3)):
        raise TypeError(
            f"The cells of {name!r} are a {type(cells).__name__}. Give a gw.Grid, a simulator "
            "that has a grid, or arrays (x, y) or (x, y, z) of the cells' centres."
        )
    centres = np.broadcast_arrays(*(np.asarray(each, float) for each in cells))
    if not (
        0 < centres[0].ndim <= len(cells) and centres[0].size > 1 and np.isfinite(centres).all()
    ):
        raise ValueError(
            f"The centres of {name!r} must be finite, for two or more cells, as (cells,) or "
            "(rows, columns); with z, as (cells,), (layers, cells) or (layers, rows, columns)."
        )
    return list(centres)


def _axes(plan: tuple[int, ...], layers: int) -> list[str]:
    axes = ["row", "column"] if len(plan) == 2 else ["cell"]
    return ["layer", *axes] if layers else axes


def _tests(name: str, table: pd.DataFrame, centres: list[np.ndarray]) -> _Tests:
    if len(np.unique(centres[0] + 1j * centres[1])) == len(centres[0]) and "z" not in table:
        centres = centres[:2]  # one layer
    axes = list("xyz"[: len(centres)])
    if missing := [column for column in (*axes, "value") if column not in table]:
        raise ValueError(f"The measured values of {name!r} lack the column(s) {missing}.")
    table = table.assign(log_sd=table.get("log_sd", _TEST_ERROR))[[*axes, "value", "log_sd"]]
    numbers = table.apply(pd.to_numeric, errors="coerce").to_numpy(float)
    if (bad := ~np.isfinite(numbers).all(axis=1) | (numbers[:, -2:] <= 0).any(axis=1)).any():
        raise ValueError(
            f"Row {bad.argmax()} of the measured values of {name!r} is "
            f"{table.iloc[bad.argmax()].to_dict()}. Give a place, and a value and log_sd above 0."
        )
    plan = KDTree(np.unique(np.column_stack(centres[:2]), axis=0))
    distance, column = plan.query(numbers[:, :2])
    spacing = plan.query(plan.data[column], k=min(5, plan.n))[0][:, -1]
    if (far := distance > spacing).any():
        raise ValueError(
            f"Row {far.argmax()} of the measured values of {name!r}, at "
            f"{numbers[far.argmax(), :2]}, lies outside the cells. Correct it or leave it out."
        )
    snapped = np.column_stack([plan.data[column], numbers[:, 2:-2]])
    weights = np.array([1, 1, 1e-6])[: len(centres)]  # the column first, and then the layer
    _, places = KDTree(np.column_stack(centres) * weights).query(snapped * weights)
    return _Tests(places, np.log(numbers[:, -2]), numbers[:, -1])


def _positive(name: str, what: str, given: object, zero: bool = False) -> TensorVariable:
    value = evaluated(pt.as_tensor(given).astype(float))
    if isinstance(value, Constant):
        numbers = np.asarray(value.data)
        if not (np.isfinite(numbers) & ((numbers >= 0) if zero else (numbers > 0))).all():
            least = "0 or more" if zero else "above 0"
            raise ValueError(f"The {what} of {name!r} must be {least}, not {given}.")
    return value


def _smoothness(name: str, given: float) -> float:
    return float(_positive(name, "smoothness", given).data)


def _labelled(name: str, values: TensorVariable, labels: dict[str, np.ndarray]) -> TensorVariable:
    model = pm.modelcontext(None)
    dims = [f"{model.name_for(name)}_{axis}" for axis in labels]
    model.add_coords(dict(zip(dims, labels.values(), strict=True)))
    shape = [len(each) for each in labels.values()]
    return pm.Deterministic(name, pt.specify_shape(values, shape), dims=dims)
