"""The table of places and times at which a forward model predicts."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from .units import as_dates, conversion

if TYPE_CHECKING:  # workers that only run need no xarray
    import xarray as xr

QUANTITIES = ("concentration", "head", "flow")
_NUMBERS = ("x", "y", "z", "depth", "screen_top", "screen_bottom")
_COLUMNS = ("well", *_NUMBERS, "time", "quantity")
_PREFIX = "point_"
_UNIT_COLUMNS = {"x": "xy_unit", "y": "xy_unit", "time": "time_unit"}  # heights have z_unit

#: The unit of ``"length"``, of ``"time"`` and of each quantity, as far as they are known.
Units = Mapping[str, str]


def as_points(
    table: Any, required: tuple[str, ...] = (), units: Units | None = None
) -> pd.DataFrame:
    """The columns of `table` that say where, when and what; measured values are left behind.

    `well` defaults to one name per place, and `quantity` to concentration. Places and times
    are converted to `units` from the table's ``xy_unit``, ``z_unit`` and ``time_unit``.
    `units_of` gives the result's units: those asked for, and otherwise those that the table states.
    """
    table = pd.DataFrame(table).reset_index(drop=True)
    if table.empty:
        raise ValueError("points has no rows. Give one row for each value to predict.")
    if missing := [name for name in required if name not in table]:
        raise ValueError(
            f"points lacks the column(s) {missing}; it has {list(table.columns)}. "
            f"Give a table with {list(required)}."
        )
    points = table[[name for name in _COLUMNS if name in table]]
    if "well" not in points:
        place = [name for name in _NUMBERS if name in points]
        number = points.groupby(place, sort=False, dropna=False).ngroup() if place else 0
        points = points.reindex(range(len(table))).assign(well=number + 1)
    points["well"] = points["well"].astype(str)
    for name in points.columns.intersection(_NUMBERS):
        try:
            points[name] = points[name].astype(float)
        except ValueError as error:
            raise ValueError(f"points[{name!r}] must hold numbers: {error}.") from None
    if "time" in points:
        time = points["time"].infer_objects()
        points["time"] = time.astype(float) if time.dtype.kind in "iuf" else as_dates(time)
    points["quantity"] = points.get("quantity", QUANTITIES[0])
    placed = points["quantity"] != "flow"  # a flow belongs to a boundary, which `well` names
    for name in required:
        if (empty := points[name].isna() & (placed | (name == "time"))).any():
            row = int(empty.idxmax())
            raise ValueError(
                f"points row {row} (well {points['well'][row]!r}) has no {name!r}. "
                "Fill it in or remove the row."
            )
    if others := sorted(set(map(str, points["quantity"].unique())) - set(QUANTITIES)):
        raise ValueError(f"points['quantity'] holds {others}; use one of {QUANTITIES}.")
    points = points[[name for name in _COLUMNS if name in points]]
    units = _stated_units(table, points["quantity"]) | {k: v for k, v in (units or {}).items() if v}
    for name in points.select_dtypes(float):
        kind = "time" if name == "time" else "length"
        points[name] *= unit_factors(table, _UNIT_COLUMNS.get(name, "z_unit"), units.get(kind, ""))
    points.attrs = {"units": units}  # not a column, which would change stores' fingerprints
    return points


def units_of(points: pd.DataFrame) -> dict[str, str]:
    return points.attrs.get("units", {})


def _stated(table: pd.DataFrame, column: str) -> pd.Series:
    """A column of units as text, without the rows that state none."""
    text = table.get(column, pd.Series([], dtype=str)).dropna().astype(str).str.strip()
    return text[text != ""]


def _stated_units(table: pd.DataFrame, quantity: pd.Series) -> dict[str, str]:
    """The units on which all rows of a table agree."""
    stated = {"length": _stated(table, "xy_unit"), "time": _stated(table, "time_unit")}
    values = _stated(table, "unit")
    stated |= {str(name): part for name, part in values.groupby(quantity[values.index])}
    return {kind: text.iloc[0] for kind, text in stated.items() if text.nunique() == 1}


def unit_factors(table: pd.DataFrame, column: str, to: str) -> pd.Series:
    """For each row, the factor from the unit in `column` to `to`; 1 where none is stated.

    If `to` is empty, the rows must all be in one unit.
    """
    stated = _stated(table, column)
    units = list(stated.unique())
    try:
        factors = {unit: conversion(unit, to or units[0]) for unit in units}
    except ValueError as error:
        raise ValueError(
            f"The table's column {column!r} does not fit the simulator. {error} If that column "
            "holds something else than units, rename it."
        ) from None
    if not to and not np.allclose(list(factors.values()), 1):
        raise ValueError(
            f"The table's column {column!r} mixes {units}, and the simulator states no unit to "
            "convert them to. Give all rows one unit."
        )
    return stated.map(factors).astype(float).reindex(table.index, fill_value=1.0)


def points_to_coords(points: pd.DataFrame) -> dict[str, tuple[Any, ...]]:
    """xarray coordinates along ``point``, prefixed so that they cannot clash with an input."""
    return {
        _PREFIX + name: (
            "point",
            points[name].to_numpy(str if name in ("well", "quantity") else None),
            {"unit_of": json.dumps(units_of(points))} if name == "quantity" else {},
        )
        for name in points.columns
    }


def points_from_coords(data: "xr.Dataset | xr.DataTree | xr.DataArray") -> pd.DataFrame:
    """The table that `points_to_coords` put on an xarray object."""
    table = {
        name: data[_PREFIX + name].values for name in _COLUMNS if _PREFIX + name in data.coords
    }
    units = data[_PREFIX + "quantity"].attrs.get("unit_of", "{}") if "quantity" in table else "{}"
    return as_points(table, units=json.loads(units))
