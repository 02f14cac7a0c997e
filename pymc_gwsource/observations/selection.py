"""Finds one analyte's rows and columns in a sheet, long or wide."""

import re
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import takewhile

import pandas as pd

from .cells import matches, refuse
from .codes import Codes
from .columns import RESULT, Names, key, keys_of
from .sheet import Sheet
from .stated_units import CONCENTRATIONS, kind, split_unit
from .vocabulary import WORDS

_LONGEST_MARK = 4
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
        return Selection(cells, columns_beside(own[0], sheet, names), wide=True)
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
    if max(map(len, column.iloc[:_ENOUGH_ROWS].tolist()), default=0) > _LONGEST_MARK:
        return False
    texts = set(column.str.upper().unique())
    if not (marks := texts.intersection(WORDS["marks"])):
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


def columns_beside(heading: str, sheet: Sheet, names: Names) -> dict[str, list[str]]:
    """In a wide table, the columns that belong to the analyte's: named after it, or next to it."""
    cells = sheet.cells
    if coded := re.fullmatch(WORDS["coded_value"], key(heading)):
        remarks = [other for other in cells if key(other) == coded.expand(WORDS["coded_remark"])]
        return {role: [] for role in RESULT} | {"value": [heading], "qualifier": remarks}
    name = split_unit(heading)[0]
    headings, roles, prefix = list(cells.columns), RESULT[1:], key(name)
    generic = [other for other in headings if any(names.all(role, [other]) for role in roles)]
    marked = [other for other in headings if _holds_only_marks(cells[other]) and other != heading]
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
        own = [h for h in marked if key(h).startswith(prefix) or h in nameless]
        named_after = [h for h in headings if re.match(rf"{re.escape(name)}[ _.-]\w", h, re.I)]
        own += [h for h in named_after if set(cells[h].unique()) == {"", "ND"}]
        columns["qualifier"] += own
        if stray := [h for h in adjacent if h not in generic + own and not columns["qualifier"]]:
            raise _unclear(stray[0], heading, "qualifier")
    for role in ("unit", "qualifier", "censored", "detected"):
        if not columns[role] and len(lone := names.all(role, headings)) == 1:
            if role == "unit":  # unless it is that of a long table's own results
                columns[role] = [] if names.first("value", headings) else lone
            elif role != "qualifier" or Codes({}).read(cells[lone[0]], role, "keep").any():
                raise _unclear(lone[0], heading, role)
    if sheet.units[heading] and columns["unit"] == names.all("unit", headings):
        columns["unit"] = []  # a column that all analytes share says less than this heading
    return {"value": [heading]} | columns


def _holds_only_marks(column: pd.Series) -> bool:
    """Unlike a column of results, in which ND may stand beside numbers."""
    return bool(column.isin(["<", "U", "UJ"]).any() and not column.str.match(r"<?\s*\d").any())


def _unclear(column: str, heading: str, role: str) -> ValueError:
    return ValueError(
        f"It is not clear whether {column!r} describes {heading!r}. Give "
        f"columns={{{role!r}: {column!r}}} if it does, and {{{role!r}: None}} if not."
    )
