"""Finds one analyte's rows and columns in a sheet, long or wide."""

import re
from dataclasses import dataclass
from difflib import get_close_matches

import pandas as pd

from .cells import matches, refuse
from .codes import Codes
from .columns import RESULT, Names, key, keys_of
from .sheet import Sheet
from .stated_units import CONCENTRATIONS, kind
from .vocabulary import WORDS
from .wide import WideColumns, marks_in

_ENOUGH_ROWS = 100  # to see what a column holds


@dataclass
class Selection:
    """The rows that hold an analyte, and the columns that describe its results, by role."""

    cells: pd.DataFrame
    columns: dict[str, list[str]]
    wide: bool
    label: str | None = None  # the column that names each row's analyte


def select(sheet: Sheet, names: Names, codes: Codes, analytes: list[str]) -> Selection:
    """Find `analytes`, which are names for one substance; none means the only one there is."""
    cells, wanted = sheet.cells, {key(analyte) for analyte in analytes}
    headings = list(cells.columns)
    own = [heading for heading in headings if heading in analytes] or [
        heading for heading in headings if (keys_of(heading) | {_code_of(heading)}) & wanted
    ]
    if len(own) > 1:
        raise ValueError(f"The columns {own} all fit {analytes}. Name one of them in full.")
    columns = {role: names.all(role, headings) for role in RESULT}
    if own and own[0] not in columns["value"]:
        return Selection(cells, WideColumns(sheet, names).describing(own[0]), wide=True)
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
    used |= {h for role in ("well", "fraction", "sample_type") for h in names.all(role, headings)}
    flagged = any(columns[role] for role in ("qualifier", "censored", "detected"))
    for heading in (heading for heading in headings if heading not in used):
        if "qualifier" not in names.named and _holds_qualifiers(cells[heading], codes, flagged):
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
        lost = (unnamed != "").all(axis=1) & ~matches(unnamed[needed[0]], WORDS["summary"])
        refuse(lost, cells[label].loc[lost.index], "beside a result. Fill in its analyte.")
    chosen = [name for name in present if not wanted or keys_of(name) & wanted]
    picked = cells[label].isin(chosen)
    return cells if picked.all() else cells[picked]


def _holds_qualifiers(column: pd.Series, codes: Codes, flagged: bool) -> bool:
    """Whether it does; `flagged` says that another column is known to."""
    marks, texts = marks_in(column)
    if not marks or (flagged and texts <= {"", "ND"}):
        return False
    if "<" in marks or (texts != marks and codes.understands(column)):
        return True
    if flagged:
        return False
    raise ValueError(  # U may be an upper aquifer, and ND a state
        f"It is not clear whether {sorted(marks)} under {column.name!r} mark non-detects. Give "
        f"columns={{'qualifier': {column.name!r}}} if they do, and {{'qualifier': None}} if not."
    )


def _holds_units(column: pd.Series) -> bool:
    texts = column.iloc[:_ENOUGH_ROWS].unique()
    return any(kind(text) in CONCENTRATIONS for text in texts if text[:1].isalpha())


def _code_of(heading: str) -> str | None:
    match = re.fullmatch(WORDS["coded_value"], key(heading))
    return match and match[1]
