"""A table of measurements as checked numbers, in the units of its predictions."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..site.matching import value_factors
from ..site.points import units_of


def checked_rows(table: pd.DataFrame, points: pd.DataFrame) -> pd.DataFrame:
    """`points`, which has a row for each of `table`, with ``value``, ``sigma`` and ``censored``."""
    table = table.reset_index(drop=True)
    flags = table.get("censored", pd.Series(False, table.index))
    given = table.get("sigma", pd.Series(np.nan, table.index))
    value, sigma = (
        pd.to_numeric(each, errors="coerce").astype(float) for each in (table["value"], given)
    )
    faults = {
        "value": (~np.isfinite(value), "a number; give a non-detect its limit"),
        "censored": (~flags.isin([True, False, 0, 1]), "True or False"),
        "sigma": (given.notna() & ~np.isfinite(sigma), "a number, or empty"),
    }
    for column, (bad, repair) in faults.items():
        if bad.any():
            row = bad.idxmax()
            raise ValueError(
                f"Row {row} (well {points['well'][row]!r}) has {column} {table[column][row]}. "
                f"It must be {repair}."
            )
    factors = value_factors(table, points["quantity"], units_of(points))
    return points.assign(
        value=value * factors, sigma=sigma.where(sigma > 0) * factors, censored=flags.astype(bool)
    )


def with_levels(rows: pd.DataFrame) -> pd.DataFrame:
    """Adds the ``level`` of each row's quantity, and fills the gaps in ``sigma``."""
    rows = rows.copy()
    for quantity, part in rows.groupby("quantity"):
        values = part["value"]
        detected = values[~part["censored"]].abs() if not part["censored"].all() else values.abs()
        level = np.ptp(values) if quantity == "head" else detected.quantile(0.9) or detected.max()
        rows.loc[part.index, "level"] = level or 1.0
        rows.loc[part.index, "sigma"] = np.where(
            part["sigma"].isna(), stated_error(part, values), part["sigma"]
        )
    return rows


def stated_error(rows: pd.DataFrame, values: ArrayLike) -> np.ndarray:
    """The `sigma` that `rows` state for results near `values`; NaN if they state none."""
    known = rows.dropna(subset="sigma").groupby("value")["sigma"].mean()
    values = np.asarray(values, float)
    return np.interp(values, known.index, known) if len(known) else np.full(values.shape, np.nan)
