"""The table of places and times at which a forward model predicts."""

from typing import Any

import numpy as np
import pandas as pd

from .units import as_dates

QUANTITIES = ("concentration", "head")
_NUMBERS = ("x", "y", "z", "depth", "screen_top", "screen_bottom")
_COLUMNS = ("well", *_NUMBERS, "time", "quantity")
_PREFIX = "point_"


def as_points(table: Any, required: tuple[str, ...] = ()) -> pd.DataFrame:
    """The columns of `table` that say where, when and what; measured values are left behind.

    `well` defaults to one name per place, and `quantity` to concentration.
    """
    table = pd.DataFrame(table)
    if table.empty:
        raise ValueError("points has no rows. Give one row for each value to predict.")
    if missing := [name for name in required if name not in table]:
        raise ValueError(
            f"points lacks the column(s) {missing}; it has {list(table.columns)}. "
            f"Give a table with {list(required)}."
        )
    points = table[[name for name in _COLUMNS if name in table]].reset_index(drop=True)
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
    for name in required:
        if (empty := points[name].isna()).any():
            row = int(empty.idxmax())
            raise ValueError(
                f"points row {row} (well {points['well'][row]!r}) has no {name!r}. "
                "Fill it in or remove the row."
            )
    points["quantity"] = points.get("quantity", QUANTITIES[0])
    if others := sorted(set(map(str, points["quantity"].unique())) - set(QUANTITIES)):
        raise ValueError(f"points['quantity'] holds {others}; use one of {QUANTITIES}.")
    return points[[name for name in _COLUMNS if name in points]]


def points_to_coords(points: pd.DataFrame) -> dict[str, tuple[str, np.ndarray]]:
    """xarray coordinates along ``point``, prefixed so that they cannot clash with an input."""
    return {
        _PREFIX + name: (
            "point",
            points[name].to_numpy(str if name in ("well", "quantity") else None),
        )
        for name in points.columns
    }


def points_from_coords(data: Any) -> pd.DataFrame:
    """The table that `points_to_coords` put on an xarray object."""
    names = [name for name in _COLUMNS if _PREFIX + name in data.coords]
    return as_points({name: data[_PREFIX + name].to_numpy() for name in names})
