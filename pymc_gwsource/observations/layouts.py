"""Sheets that are not one row per sample: two tables side by side, and a column per well."""

import re
from collections.abc import Collection
from dataclasses import replace

import pandas as pd

from .cells import TEXT
from .columns import ROLES, Names, key, keys_of
from .sheet import Sheet
from .stated_units import split_unit
from .vocabulary import WORDS
from .wide import WideColumns


def results_and_wells(sheet: Sheet, names: Names) -> tuple[Sheet, Sheet | None]:
    """The results, and any table of wells beside them, whose rows do not line up with theirs."""
    headings = list(sheet.cells.columns)
    wells = sorted(names.all("well", headings), key=headings.index)
    for heading in wells[1:]:
        place = headings.index(heading)
        gap = headings[place - 1] == f"column {place}"
        if not (gap or key(heading) == key(wells[0])):
            continue
        left, right = headings[:place], headings[place:]
        for results, places in ((left, right), (right, left)):
            if names.first("x", places) and not names.first("time", places):
                return _part(sheet, results), _part(sheet, places)
    return sheet, None


def _part(sheet: Sheet, headings: list[str]) -> Sheet:
    unused = [h for h in headings if h.startswith("column ") and (sheet.cells[h] == "").all()]
    return replace(sheet, cells=sheet.cells[headings].drop(columns=unused))


def one_row_per_well(
    sheet: Sheet, names: Names, given: Collection[str] | None, listed: Collection[str]
) -> Sheet:
    """A table with a column per well in long form; any other as it is.

    Those columns are the `given` ones, or else have the names of `listed` wells or usual ones.
    """
    cells, headings = sheet.cells, list(sheet.cells.columns)
    if given is None and any(names.first(role, headings) for role in ("well", "value")):
        return sheet
    if missing := [name for name in given or () if not any(key(name) in keys_of(h) for h in cells)]:
        raise ValueError(f"well_columns= has {missing}, but the columns are {headings}.")
    known = set(map(key, listed if given is None else given))
    wells = [
        heading
        for heading in headings
        if keys_of(heading) & known
        or (given is None and re.fullmatch(WORDS["well_name"], split_unit(heading)[0], re.I))
    ]
    # Two letters after a well's name may be its screen, or say that these are its flags.
    wide = WideColumns(sheet, names)
    helpers = {h for well in wells for found in wide.named_after(well).values() for h in found}
    wells = [well for well in wells if well not in helpers]
    if not wells:
        return sheet
    own = {well: wide.describing(well) for well in wells}
    used = {heading for columns in own.values() for found in columns.values() for heading in found}
    shared = [heading for heading in headings if heading not in used]
    doubtful = [
        heading
        for heading in shared
        if not any(names.all(role, [heading]) for role in ROLES)
        and cells[heading].str.match(r"(?i)(nd)?[<\s]*[.,]?\d").any()
    ]
    if doubtful and given is None:
        raise ValueError(
            f"{wells[:20]} look like a column per well, but it is not clear whether "
            f"{doubtful[:20]} are wells too. List the wells in well_columns=."
        )
    parts = []
    for well, columns in own.items():
        part = {role: cells[found[0]] for role, found in columns.items() if found}
        for heading in columns["qualifier"][1:]:
            part["qualifier"] = (part["qualifier"] + " " + cells[heading]).str.strip()
        part.setdefault("unit", sheet.units[well])
        for role in ("limit", "sigma"):  # their units, which the long form has no heading for
            if role in part and (unit := sheet.units[columns[role][0]]):
                part[role] = part[role].mask(part[role].str.contains(r"\d$"), part[role] + unit)
        name = split_unit(well)[0]
        rows = cells[shared].assign(well=name, **part)
        sampled = (cells[columns["value"] + columns["qualifier"]] != "").any(axis=1)
        parts.append(rows[sampled].rename(index=lambda row, name=name: f"{row} ({name})"))
    long = pd.concat(parts).fillna("").astype(TEXT)
    if long.index.has_duplicates:
        raise ValueError(f"A well has several columns among {wells[:50]}. Keep one for each.")
    return replace(sheet, cells=long, units=dict.fromkeys(long, "") | sheet.units)
