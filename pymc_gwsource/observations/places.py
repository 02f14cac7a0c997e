"""Wells' names and coordinates, from the table of results or from a table of wells."""

import re

import pandas as pd

from ..site.units import conversion
from .cells import Numbers, inferred, per_text, refuse
from .columns import OWN_COLUMNS, PLACE, UNIT_COLUMNS, Names
from .sheet import Sheet
from .stated_units import unit_in_notes
from .vocabulary import WORDS

_UNIT_ROLES = dict.fromkeys(PLACE, "z_unit") | {"x": "xy_unit", "y": "xy_unit"}


def one_spelling(wells: pd.Series) -> pd.Series:
    """Names that differ only in case are one well, under its commonest spelling."""
    spellings = wells.value_counts().index.tolist()
    if all(re.fullmatch(r"\d+\.0", spelling) for spelling in spellings):
        return wells.str.removesuffix(".0")  # whole numbers that were saved as floats
    usual = {spelling.casefold(): spelling for spelling in reversed(spellings)}
    if len(usual) == len(spellings):
        return wells
    return per_text(wells, lambda texts: texts.str.casefold().map(usual))


def coordinates(
    sheet: Sheet, rows: pd.Index, names: Names, numbers: Numbers
) -> tuple[dict[str, pd.Series], dict[str, str]]:
    """By role, the coordinates that the sheet has for these rows, and their units."""
    values, units = {}, {}
    for role in PLACE:
        if heading := names.first(role, sheet.cells):
            whole = sheet.cells[heading]
            found = numbers.plain(whole if len(rows) == len(whole) else whole.loc[rows], whole)
            unit = sheet.unit_of(heading, found["unit"])
            if not unit and (column := names.first(_UNIT_ROLES[role], sheet.cells)):
                unit = sheet.unit_of(column, sheet.cells[column])
            if not unit and role in ("x", "y"):
                unit = unit_in_notes(sheet.notes, WORDS["about_coordinates"], ["length"])
            values[role], units[role] = found["number"], unit
    return values, units


def joined(
    rows: pd.DataFrame, sheet: Sheet, names: Names, numbers: Numbers
) -> tuple[pd.DataFrame, dict[str, str]]:
    """The rows with the columns of a table of wells, and the units of its coordinates."""
    cells = sheet.cells
    found = {role: names.first(role, cells) for role in PLACE}
    found["well"] = well_column(sheet, names)
    for role in ("well", "x", "y", *(role for role in PLACE if names.named.get(role))):
        if found[role] is None and (role == "well" or role not in rows):
            raise ValueError(
                f"No {role} column was found among {list(cells.columns)}. Name it with "
                f"columns={{{role!r}: ...}}. Coordinates are the model's, not degrees."
            )
    ids = one_spelling(cells[found["well"]]).str.casefold()
    wanted = per_text(rows["well"], lambda texts: texts.str.casefold())
    listed = cells[ids.isin(wanted.unique())].drop_duplicates()
    refuse(
        ids[listed.index].duplicated(),
        listed[found["well"]],
        "as an earlier row does, so the join would multiply its samples. Keep one row per well.",
    )
    extra, units = coordinates(sheet, listed.index, names, numbers)
    extra |= {
        name: inferred(listed[name])
        for name in listed
        if name not in (*found.values(), *rows.columns, *OWN_COLUMNS, *UNIT_COLUMNS, *extra)
    }
    places = pd.DataFrame(extra).set_axis(ids[listed.index]).reindex(wanted)
    return rows.assign(**{name: places[name].array for name in places}), units


def well_column(sheet: Sheet, names: Names) -> str | None:
    """In a table of wells, which need not use the name that the user gave for the results."""
    return names.first("well", sheet.cells) or Names({}).first("well", sheet.cells)


def check_coordinates(rows: pd.DataFrame) -> None:
    if "x" in rows and "y" in rows:
        lost = list(rows["well"][rows["x"].isna() | rows["y"].isna()].unique())
        if lost:
            raise ValueError(
                f"{len(lost)} well(s) have no coordinates: {lost[:20]}. Add them, or remove "
                "those wells' samples."
            )


def with_length_units(rows: pd.DataFrame, units: dict[str, str]) -> pd.DataFrame:
    """The rows with x and y in one ``xy_unit`` and heights in one ``z_unit``, if any is stated."""
    for role, unit in units.items():
        if unit and (column := _UNIT_ROLES[role]) not in rows:
            rows = rows.assign(**{column: unit})
        elif unit:
            rows = rows.assign(**{role: rows[role] * conversion(unit, rows[column].iloc[0])})
    return rows
