"""Values by cell, and their way into a GIS."""

from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
import xarray as xr

from ..simulators.base import BaseSimulator, PlanView
from ..site.units import factor
from .intervals import bands
from .inversion import POSTERIOR, PRIOR, Inversion, at_rows

if TYPE_CHECKING:
    import geopandas

_FIELD_DRAWS = 1000
_SURVEY_FOOT = 1e-5  # it is 2 parts in a million longer than the foot, and often called one


def plan_of(simulator: BaseSimulator) -> PlanView:
    if (plan := simulator.plan_view()) is None:
        raise ValueError("A map needs a grid, as gw.Aquifer and gw.Modflow6 have.")
    return plan


def centres(plan: PlanView) -> dict[str, np.ndarray]:
    counts = np.array([len(corners) for corners in plan.polygons])
    x, y = np.add.reduceat(np.concatenate(plan.polygons), counts.cumsum() - counts).T / counts
    return {"x": x, "y": y}


def cell_coords(plan: PlanView) -> dict[str, tuple[str, np.ndarray]]:
    return {name: ("cell", values) for name, values in centres(plan).items()}


def field_names(fit: Inversion, plan: PlanView) -> list[str]:
    """The inputs that have a value for each cell, in one layer or in several."""
    if plan.active is None:
        return []
    shape = plan.active.shape
    return [name for name, spec in fit.inputs.items() if (spec.shape or ())[-len(shape) :] == shape]


def layer_count(fit: Inversion, name: str) -> int:
    active = plan_of(fit.simulator).active
    return 0 if active is None else fit.inputs[name].size // active.size


def field_map(fit: Inversion, name: str, layer: int, prob: float) -> xr.Dataset:
    plan = plan_of(fit.simulator)
    if name not in (names := field_names(fit, plan)):
        raise ValueError(f"{name!r} is no input with a value per cell. Those are: {names}.")
    assert plan.active is not None
    layers = layer_count(fit, name)
    if layer not in range(layers):
        raise ValueError(f"layer is {layer!r}, but {name!r} has {layers}, counted from 0.")
    posterior, prior = (
        at_rows(fit.result[group][name], fit.rows(_FIELD_DRAWS, group))
        .reshape(-1, layers, plan.active.size)[:, layer, plan.active.ravel()]
        .astype(float)
        for group in (POSTERIOR, PRIOR)
    )
    by_ratios = fit.inputs[name].positive and min(posterior.min(), prior.min()) > 0
    after, before = (
        (np.log(each) if by_ratios else each).std(axis=0) for each in (posterior, prior)
    )
    varies = np.ptp(prior, axis=0) > 0
    field = bands(posterior, prob, ("cell",), fit.inputs[name].unit, cell_coords(plan))
    return field.assign(width_ratio=("cell", after / np.where(varies, before, np.nan)))


def to_geopandas(
    values: xr.Dataset | pd.DataFrame, simulator: BaseSimulator, crs: Any, converted: bool
) -> "geopandas.GeoDataFrame":
    """Cells as polygons and other rows as points; `converted` if the table stated its lengths."""
    try:
        import geopandas
        import shapely
    except ImportError as error:
        raise ImportError("Maps for a GIS need: pip install 'pymc-gwsource[gis]'") from error
    if isinstance(values, xr.Dataset):
        flat = values.drop_dims("draw", errors="ignore").to_dataframe().reset_index()
        values = flat.rename(columns=lambda name: name.removeprefix("point_"))
    if "cell" in values:
        polygons = plan_of(simulator).polygons
        owners = np.repeat(np.arange(len(polygons)), [len(corners) for corners in polygons])
        rings = shapely.linearrings(np.concatenate(polygons), indices=owners)
        shapes = shapely.polygons(rings)[values["cell"]]
    elif {"x", "y"} <= set(values):
        shapes = shapely.points(values[["x", "y"]].to_numpy())
    else:
        raise ValueError(f"These values have no cells, and no x and y; only {list(values)}.")
    frame = geopandas.GeoDataFrame(values, geometry=shapes, crs=crs)
    if frame.crs is not None and frame.crs.is_geographic:
        raise ValueError(f"crs is {frame.crs.name}, in degrees. Give the site's projected one.")
    if frame.crs is not None and simulator.length_unit:
        scale = factor(simulator.length_unit, "m") / frame.crs.axis_info[0].unit_conversion_factor
        if converted or abs(scale - 1) > _SURVEY_FOOT:
            frame.geometry = shapely.transform(shapes, lambda corners: corners * scale)
    return frame
