"""One analyte's results as numbers in one unit, with non-detects at their limits."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from ..site.units import conversion
from .cells import TEXT, Numbers, per_text
from .codes import Codes, Meaning, exclusions
from .columns import Names
from .screening import with_basis, without
from .selection import Selection
from .sheet import Sheet
from .stated_units import (
    CONCENTRATIONS,
    common_unit,
    kind,
    split_unit,
    unit_in_notes,
    without_placeholders,
)
from .vocabulary import WORDS, warn

_MISSING = WORDS["missing_numbers"]


class Request(NamedTuple):
    """A quantity by its `names` in the file, its `unit`, and a `limit` for bare non-detects."""

    quantity: str
    names: list[str]
    unit: str | None
    limit: float | None


def parse(
    selection: Selection,
    sheet: Sheet,
    request: Request,
    names: Names,
    numbers: Numbers,
    codes: Codes,
) -> tuple[pd.DataFrame, pd.Series]:
    """The usable rows' ``value``, ``censored``, ``unit`` and ``sigma``; why the others are not."""
    cells, columns, name = selection.cells, selection.columns, selection.columns["value"][0]
    basis = names.first("basis", cells) if request.quantity == "concentration" else None

    def read(role: str, rows: pd.DataFrame, unit_role: str = "") -> pd.DataFrame:
        """With the unit in the cell, or else in a column of units, or else in the header."""
        found = numbers.results(rows[columns[role][0]], sheet.cells[columns[role][0]])
        for heading in columns.get(unit_role, [])[:1]:
            found["unit"] = _filled(found["unit"], without_placeholders(rows[heading]))
        return found.assign(unit=_filled(found["unit"], sheet.units[columns[role][0]]))

    found = read("value", cells, "unit")
    meanings, is_limit = _meanings(found, selection, codes)
    censored, placeholder = meanings == Meaning.NON_DETECT, found["number"].isin(_MISSING)
    usable = censored | (meanings == Meaning.KEEP)
    value, units = found["number"].where(usable & ~placeholder), found["unit"]
    _compare_with_heading(units[value.notna()], sheet.units[name], name)
    if selection.label and (units == "").any():
        named = per_text(cells[selection.label], lambda t: t.map(lambda x: split_unit(x)[1]))
        units = _filled(units, named)
    if (units[value.notna()] == "").any():
        units = _filled(units, _noted_unit(sheet, request, selection))
    units = _on_basis(units, cells, basis)

    limits, in_use = None, units[value.notna()] if value.hasnans else units
    if columns["limit"] and (unstated := censored & ~(is_limit & (value > 0))).any():
        limits = read("limit", cells[unstated], "limit_unit")
        limits["unit"] = _on_basis(_filled(limits["unit"], units), cells, basis)
        limits = limits[limits["number"] > 0]
        in_use = pd.concat([in_use.astype(TEXT), limits["unit"].astype(TEXT)])
    unit, scale = common_unit(in_use, request.unit, name)

    factors = _factors(units, scale)
    value = value * factors
    if limits is not None:
        limit = limits["number"] * _factors(limits["unit"], scale)
        value[limits.index] = np.fmax(value[limits.index], limit)
    value = np.where(censored & ~(value > 0), request.limit or np.nan, value)
    result = {"value": value, "censored": censored, "unit": unit}
    if columns["sigma"] and (cells[columns["sigma"][0]] != "").any():
        result["sigma"] = _sigma(read("sigma", cells), found["number"], units) * factors
    unusable = exclusions(meanings)
    unusable["non-detect without a limit"] = np.isnan(value) & censored
    unusable["code for a missing value"] = np.isnan(value) & placeholder.to_numpy()
    unusable["no result"] |= np.isnan(value) & (meanings == Meaning.KEEP) & ~placeholder.to_numpy()
    return without(pd.DataFrame(result, cells.index), unusable)


def _meanings(
    found: pd.DataFrame, selection: Selection, codes: Codes
) -> tuple[np.ndarray, np.ndarray]:
    """What each row's codes say, and whether its number is a limit, whatever other columns say."""
    cells, columns = selection.cells, selection.columns
    in_cell, numbered = found["code"].rename(columns["value"][0]), found["number"].notna()
    meanings = np.zeros(len(cells), np.int8)
    meanings[numbered] = codes.read(in_cell[numbered], "value")
    meanings[~numbered] = codes.read(in_cell[~numbered], "value", unknown="warn")
    is_limit = meanings == Meaning.NON_DETECT
    for role in ("qualifier", "censored", "detected"):
        for heading in columns[role]:
            said = codes.read(cells[heading], role)
            if role != "qualifier":  # such a column cannot tell "below" from "above"
                said[(meanings == Meaning.ABOVE) & (said == Meaning.NON_DETECT)] = Meaning.ABOVE
            meanings = np.maximum(meanings, said)
            is_limit |= (cells[heading] == "<").to_numpy()
    return meanings, is_limit


def _compare_with_heading(units: pd.Series, stated: str, heading: str) -> None:
    for unit in units.unique() if kind(stated) else ():
        if kind(unit) != kind(stated) or conversion(unit, stated) != 1:
            warn(
                f"Row {(units == unit).idxmax()} is in {unit}, but its heading is {heading!r}. The "
                "row's unit is used; to ignore a column of units, give columns={'unit': None}."
            )


def _noted_unit(sheet: Sheet, request: Request, selection: Selection) -> str:
    labels = selection.cells[selection.label].unique() if selection.label else request.names
    labels = [*labels] or selection.columns["value"][:1]
    about = "|".join(rf"\bp?{re.escape(label)}\b" for label in labels)
    if request.quantity == "head":
        return unit_in_notes(sheet.notes, f"{about}|{WORDS['about_heads']}", ["length"])
    return unit_in_notes(sheet.notes, about, CONCENTRATIONS)


def _sigma(found: pd.DataFrame, values: pd.Series, units: pd.Series) -> pd.Series:
    """Standard deviations in the `units` of their `values`."""
    sigma = found["number"].mask(found["number"].isin(_MISSING))
    own = (found["unit"] != "") & sigma.notna() & values.notna()
    pairs = pd.DataFrame({"own": found["unit"], "to": units})[own]
    for (unit, to), rows in pairs.groupby(["own", "to"], observed=True).groups.items():
        if unit != "%" and not to:
            raise ValueError(
                f"Row {rows[0]} has a standard deviation in {unit}, but no unit for its result."
            )
        sigma[rows] *= values[rows].abs() / 100 if unit == "%" else conversion(unit, to)
    return sigma


def _on_basis(units: pd.Series, cells: pd.DataFrame, basis: str | None) -> pd.Series:
    if basis is None:
        return units
    pairs = units.astype(TEXT) + "\n" + cells.loc[units.index, basis]
    joined = per_text(pairs, lambda texts: texts.map(lambda t: with_basis(*t.split("\n", 1))))
    return joined.astype("category")


def _factors(units: pd.Series, scale: dict[str, float]) -> np.ndarray:
    return np.array([scale.get(name, np.nan) for name in units.cat.categories])[units.cat.codes]


def _filled(texts: pd.Series, others: pd.Series | str) -> pd.Series:
    """`texts`, as categories, with `others` where they are empty."""
    empty = texts == ""
    if not empty.any():
        return texts
    filled = pd.Series(others, texts.index, TEXT)
    return (filled if empty.all() else filled.where(empty, texts.astype(TEXT))).astype("category")
