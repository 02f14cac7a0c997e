"""Picks one analyte's results from a sheet, long or wide, and says which cannot be used."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import takewhile
from typing import Any

import numpy as np
import pandas as pd

from ..site.units import factor
from .cells import TEXT, Flag, Numbers, flags, matches, per_text, refuse
from .columns import RESULT, Names, key, keys_of, split_unit
from .sheet import Sheet

#: Labels of a line of totals or standards.
SUMMARY = r"((grand )?total|sum|count|mean|average|median|min(imum)?|max(imum)?|mcl|standard)s?:?"
_YES, _NO = r"y|yes|true|t|1(\.0)?", r"n|no|false|f|0(\.0)?"
_NON_DETECT_CODES = {"U", "UJ", "ND"}


@dataclass
class Selection:
    """The rows that hold an analyte, and the columns that describe its results, by role."""

    cells: pd.DataFrame
    columns: dict[str, list[str]]
    wide: bool
    label: str | None = None  # the column that names each row's analyte


def select(sheet: Sheet, names: Names, analytes: list[str]) -> Selection:
    """Find `analytes`, which are names for one substance; none means the only one there is."""
    cells, wanted = sheet.cells, {key(analyte) for analyte in analytes}
    headings = list(cells.columns)
    own = [heading for heading in headings if heading in analytes] or [
        heading for heading in headings if keys_of(heading) & wanted
    ]
    if len(own) > 1:
        raise ValueError(f"The columns {own} all fit {analytes}. Name one of them in full.")
    columns = {role: names.all(role, headings) for role in RESULT}
    if own and own[0] not in columns["value"]:
        return Selection(cells, _beside(own[0], cells, names), wide=True)
    if not columns["value"]:
        raise ValueError(
            f"No column holds the results{f' of {analytes}' if analytes else ''}; the columns are "
            f"{headings}. Name one with analyte=, or with columns={{'value': ...}}."
        )
    if own:
        columns["value"], wanted = own, set()
    elif len(twins := [h for h in columns["value"] if key(h) == key(columns["value"][0])]) > 1:
        raise ValueError(
            f"{len(twins)} columns are named {twins[0]!r}. Name each after its analyte."
        )
    label = names.first("analyte", headings)
    if label is None and wanted:
        label = next((h for h in headings if wanted & set(map(key, cells[h].unique()))), None)
    if label is not None:
        cells = _rows_of(
            cells, label, wanted, analytes, names.all("well", headings)[:1] + columns["value"][:1]
        )
    elif (
        wanted
        and cells.duplicated([*names.all("well", headings), *names.all("time", headings)]).any()
    ):
        raise ValueError(
            f"{analytes} is nowhere in the table. If it holds one analyte only, leave analyte= out."
        )
    # A qualifier or unit under an unusual name would change the results if it were overlooked.
    used = {label, *(heading for found in columns.values() for heading in found)}
    for heading in (heading for heading in headings if heading not in used):
        if "qualifier" not in names.named and _holds_qualifiers(cells[heading]):
            columns["qualifier"].append(heading)
        elif "unit" not in names.named and not columns["unit"] and _holds_units(cells[heading]):
            columns["unit"].append(heading)
    return Selection(cells, columns, wide=False, label=label)


def _rows_of(
    cells: pd.DataFrame, label: str, wanted: set[str], analytes: list[str], needed: list[str]
) -> pd.DataFrame:
    present = {name: key(name) for name in cells[label].unique() if key(name)}
    if not wanted and len(set(present.values())) > 1:
        raise ValueError(f"There are several analytes: {list(present)[:50]}. Give analyte=.")
    for analyte in analytes if wanted else ():
        if not any(key(analyte) in keys_of(name) for name in present):
            near = get_close_matches(analyte.lower(), map(str.lower, present), 10, 0.5)
            raise ValueError(
                f"There is no analyte {analyte!r} under {label!r}. "
                f"{'The nearest are' if near else 'There are'} {near or list(present)[:50]}."
            )
    unnamed = cells.loc[cells[label] == "", needed]
    if len(unnamed):
        lost = (unnamed != "").all(axis=1) & ~matches(unnamed[needed[0]], SUMMARY)
        refuse(lost, cells[label].loc[lost.index], "beside a result. Fill in its analyte.")
    chosen = [name for name in present if not wanted or keys_of(name) & wanted]
    picked = cells[label].isin(chosen)
    return cells if picked.all() else cells[picked]


def _holds_qualifiers(column: pd.Series) -> bool:
    if max(map(len, column.iloc[:100].tolist()), default=0) > 2:
        return False
    codes, others = set(column.unique()), {"", "=", "J", "E", "B", "D", "R"}
    return "<" in codes or bool(codes & others and set() < codes - others <= _NON_DETECT_CODES)


def _holds_units(column: pd.Series) -> bool:
    return bool(column.iloc[:100].str.fullmatch(r"(?i)([munµμk]?g|pci|bq)/(l|m3)|pp[mb]").any())


def _beside(heading: str, cells: pd.DataFrame, names: Names) -> dict[str, list[str]]:
    """In a wide table, the columns that belong to the analyte's: named after it, or next to it."""
    headings, roles, prefix = list(cells.columns), RESULT[1:], key(split_unit(heading)[0])
    generic = [other for other in headings if any(names.all(role, [other]) for role in roles)]
    marked = [other for other in headings if cells[other].isin(["<", "U", "UJ"]).any()]
    helpers = [other for other in headings if other in generic + marked]
    # If the first of them follows the well or the date, each stands before its analyte.
    labels = names.all("well", headings) + names.all("time", headings)
    leading = bool(helpers) and headings[headings.index(helpers[0]) - 1] in labels
    line = headings[::-1] if leading and helpers[0] not in names.all("unit", headings) else headings
    adjacent = list(takewhile(helpers.__contains__, line[line.index(heading) + 1 :]))
    columns = {
        role: names.all(role, headings, prefix)
        or names.all(role, headings if role in names.named else adjacent)
        for role in roles
    }
    if "qualifier" not in names.named:
        nameless = [other for other in adjacent if other.startswith("column ")]
        columns["qualifier"] += [h for h in marked if key(h).startswith(prefix) or h in nameless]
    for role in ("unit", "qualifier", "censored", "detected"):
        if not columns[role] and len(lone := names.all(role, headings)) == 1:
            if role == "unit":
                columns[role] = lone
            elif role != "qualifier" or flags(cells[lone[0]]).any():
                raise ValueError(
                    f"It is not clear whether {lone[0]!r} describes {heading!r}. Give "
                    f"columns={{{role!r}: {lone[0]!r}}} if it does, and {{{role!r}: None}} if not."
                )
    return {"value": [heading]} | columns


def parse(
    selection: Selection, sheet: Sheet, numbers: Numbers, unit: str | None, limit: float | None
) -> tuple[pd.DataFrame, pd.Series]:
    """The usable rows' ``value``, ``censored``, ``unit`` and ``sigma``; why the others are not."""
    cells, columns = selection.cells, selection.columns

    def read(role: str, rows: pd.DataFrame) -> pd.DataFrame:
        return numbers.results(rows[columns[role][0]], sheet.cells[columns[role][0]])

    def units_of(role: str, found: pd.DataFrame, unit_role: str, default: Any) -> pd.Series:
        """The unit in the cell, or else in a column of units, or else in the header."""
        units = found["unit"]
        for heading in columns[unit_role][:1]:
            units = _filled(units, cells[heading])
        return _filled(units, sheet.units[columns[role][0]] or default)

    found = read("value", cells)
    value, flag = found["number"], found["flag"].to_numpy()
    units = units_of("value", found, "unit", "")
    if selection.label and (units == "").any():
        named = per_text(
            cells[selection.label], lambda texts: texts.map(lambda text: split_unit(text)[1])
        )
        units = _filled(units, named)
    stated = flag == Flag.BELOW  # the number is the limit, whatever a column of limits says
    for heading in columns["qualifier"] + columns["censored"]:
        flag = np.maximum(flag, flags(cells[heading]))
        stated |= (cells[heading] == "<").to_numpy()
    for role, words in (("censored", _YES), ("detected", _NO)):
        for heading in columns[role]:
            flag = np.where(matches(cells[heading], words) & (flag == Flag.NONE), Flag.BELOW, flag)
    censored = flag == Flag.BELOW

    limits, in_use = None, units[value.notna()] if value.hasnans else units
    if columns["limit"] and (unstated := censored & ~(stated & (value > 0))).any():
        limits = read("limit", cells[unstated])
        limits["unit"] = units_of("limit", limits, "limit_unit", units)
        limits = limits[limits["number"] > 0]
        in_use = pd.concat([in_use.astype(TEXT), limits["unit"].astype(TEXT)])
    unit, scale = _conversion(in_use, unit)

    def factors(texts: pd.Series) -> np.ndarray:
        return np.array([scale.get(name, np.nan) for name in texts.cat.categories])[texts.cat.codes]

    value = value * factors(units)
    if limits is not None:
        value[limits.index] = np.fmax(
            value[limits.index], limits["number"] * factors(limits["unit"])
        )
    value = np.where(censored & ~(value > 0), np.nan if limit is None else limit, value)
    result = {"value": value, "censored": censored, "unit": unit}
    if columns["sigma"] and (cells[columns["sigma"][0]] != "").any():
        result["sigma"] = read("sigma", cells)["number"] * factors(units)
    unusable = {
        "rejected by the laboratory": flag == Flag.REJECTED,
        "above the measuring range": flag == Flag.ABOVE,
        "non-detect without a limit": np.isnan(value) & censored,
        "no result": np.isnan(value),
    }
    return without(pd.DataFrame(result, cells.index), unusable)


def without(rows: pd.DataFrame, faults: dict[str, np.ndarray]) -> tuple[pd.DataFrame, pd.Series]:
    """The rows that have none of the `faults`, and for each of the others its first."""
    fault = np.select(list(faults.values()), range(len(faults)), -1)
    reasons = pd.Series(np.array(list(faults))[fault[fault >= 0]], rows.index[fault >= 0], TEXT)
    return rows[fault < 0] if len(reasons) else rows, reasons


def _filled(texts: pd.Series, others: pd.Series | str) -> pd.Series:
    """`texts`, as categories, with `others` where they are empty."""
    empty = texts == ""
    if not empty.any():
        return texts
    filled = pd.Series(others, texts.index, TEXT)
    return (filled if empty.all() else filled.where(empty, texts.astype(TEXT))).astype("category")


def _conversion(units: pd.Series, target: str | None) -> tuple[str, dict[str, float]]:
    """The unit of the results, by default the commonest, and the factor from each unit to it."""
    present = [unit for unit, count in units.value_counts().items() if count]
    if "" in present and len(present) > 1:
        raise ValueError(f"Row {(units == '').idxmax()} has a result but no unit. Fill it in.")
    target = target or next(iter(present), "")
    # In "mg/L as N" and "ft amsl", what follows the unit is a basis, which cannot be converted.
    basis = r"(?i)\s+(as \w+|a?msl|asl|aod|ahd|n[ag]vd.*)$"
    if len({key(match[0]) for unit in [*present, target] if (match := re.search(basis, unit))}) > 1:
        raise ValueError(f"The units {[*present, target]} have different bases. Keep to one.")
    scale = {}
    for unit in present:
        same = unit.casefold() in ("", target.casefold())
        try:
            scale[unit] = (
                1.0 if same else factor(re.sub(basis, "", unit), re.sub(basis, "", target))
            )
        except ValueError as error:
            raise ValueError(f"Row {(units == unit).idxmax()}: {error}") from None
    return target, scale
