"""Ties a table of measurements to a simulator's points: which row is which, in which unit."""

import numpy as np
import pandas as pd

from ..forward import Table
from .points import Units, as_points, unit_factors, units_of
from .units import Clock

_HEIGHTS = ["z", "depth", "screen_top", "screen_bottom"]
_SAME = 1e-7  # of a number's size; closer places and times differ by rounding only


def value_factors(table: Table, quantity: pd.Series, units: Units) -> np.ndarray:
    """For each row, the factor that brings its value and sigma to the `units` of its quantity."""
    table = pd.DataFrame(table).reset_index(drop=True)
    factors = np.ones(len(table))
    for name in quantity.unique():
        here = (quantity == name).to_numpy()
        factors[here] = unit_factors(table[here], "unit", units.get(name, ""))
    return factors


def foreign_unit(table: Table, quantity: pd.Series, units: Units) -> tuple[str, str] | None:
    """A quantity that `table` states in another unit than `units` does, and that unit."""
    known = quantity.map(lambda name: bool(units.get(name))).to_numpy(bool)
    table, quantity = pd.DataFrame(table)[known], quantity[known]
    other = np.flatnonzero(~np.isclose(value_factors(table, quantity, units), 1, atol=0))
    return (quantity.iloc[other[0]], table["unit"].iloc[other[0]]) if other.size else None


def matching_points(table: Table, points: pd.DataFrame, clock: Clock) -> np.ndarray:
    """For each row of `table`, the position of the point with its well, time and quantity."""
    table = pd.DataFrame(table)
    rows, points = as_points(table, units=units_of(points)), points.reset_index(drop=True)
    place = _place_columns(rows, points, named="well" in table)
    keys = pd.DataFrame(
        {name: _codes(rows[name], points[name]) for name in [*place, "quantity"]}
        | _time_codes(rows, points, clock)
    )
    key = keys.groupby(list(keys), sort=False).ngroup().to_numpy()
    wanted, offered = pd.Series(key[: len(rows)]), pd.Series(key[len(rows) :])
    if np.array_equal(wanted, offered):
        return np.arange(len(rows))
    if not place:
        raise ValueError(
            f"The table's {len(rows)} rows are not the simulator's {len(points)} points in their "
            "order, and no names or coordinates of wells say which is which. Give the simulator "
            "the same table as its points."
        )
    if (lost := ~wanted.isin(offered)).any():
        row = rows.loc[lost.idxmax(), list(dict.fromkeys(["well", *keys]))]
        raise ValueError(
            f"The simulator has no point for {lost.sum()} of the table's rows, such as row "
            f"{row.name} ({', '.join(f'{name} {value}' for name, value in row.items())}). Give "
            "the simulator the same table as its points."
        )
    # Repeated samples are paired in their order, and any more of them share the last point.
    repeat = np.minimum(wanted.groupby(wanted).cumcount(), wanted.map(offered.value_counts()) - 1)
    known = pd.MultiIndex.from_arrays([offered, offered.groupby(offered).cumcount()])
    return known.get_indexer(pd.MultiIndex.from_arrays([wanted, repeat]))


def _place_columns(rows: pd.DataFrame, points: pd.DataFrame, named: bool) -> list[str]:
    """The columns that tell wells apart in both tables."""
    position, heights = (
        [name for name in names if name in rows and name in points]
        for names in (["x", "y"], _HEIGHTS)
    )
    names = points["well"].unique().tolist()
    made_up = names in (["all"], [str(number + 1) for number in range(len(names))])
    known = named and rows["well"].isin(names).all()
    if position and (made_up or not known):
        return position + heights
    if not known and (made_up or not named):
        return heights
    # A well may have been moved onto the grid, so its name counts for more than its position.
    one_place_each = len(points[["well", *position]].drop_duplicates()) == len(names)
    return ["well", *heights] if one_place_each else ["well", *position, *heights]


def _time_codes(rows: pd.DataFrame, points: pd.DataFrame, clock: Clock) -> dict[str, np.ndarray]:
    if "time" not in rows or "time" not in points:
        return {}
    times = rows["time"], points["time"]
    if times[0].dtype.kind == times[1].dtype.kind:
        return {"time": _codes(*times)}
    if clock.start is not None:
        return {"time": _codes(*(pd.Series(clock.elapsed(each)) for each in times))}
    if times[0].nunique() == times[1].nunique():  # dates and numbers compare by their order only
        return {"time": _codes(*(each.rank(method="dense") for each in times))}
    return {}


def _codes(first: pd.Series, second: pd.Series) -> np.ndarray:
    """A number for each entry of both, which is the same for the same entries."""
    both = pd.concat([first, second])
    if both.dtype.kind != "f":
        return pd.factorize(both)[0]
    values, index = np.unique(both, return_inverse=True)  # which makes all NaN one
    apart = ~(np.diff(values) <= _SAME * np.abs(values[1:]))
    return np.r_[0, apart.cumsum()][index]
