"""`read_observations`: from an export to one row per usable measurement."""

import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import pandas as pd

from .cells import Numbers, inferred, matches, per_text, refuse, times
from .columns import PLACE, Names, key
from .results import SUMMARY, Selection, parse, select, without
from .sheet import Sheet, read_sheet

_OWN_COLUMNS = ("well", "time", "value", "censored", "sigma", "quantity", "unit")
_BLANK = r"(.*[^a-z]|trip|field|equipment|method|lab)?(blanks?|blk)([^a-z].*)?"
_CONTROL_CODES = "[eflmrt]b|msd?|lcsd?"
_CODES = {"sampletypecd": "[128]", "mediumcd": "oaq", "type": "blank"}  # NWIS; MB may be a bore


def read_observations(
    path: Any,
    analyte: str | Sequence[str] | None = None,
    unit: str | None = None,
    *,
    head: str | None = None,
    head_unit: str | None = None,
    wells: Any = None,
    columns: Mapping[str, str | Sequence[str] | None] | None = None,
    time: Any = None,
    dayfirst: bool | None = None,
    elapsed: bool | None = None,
    decimal: str | None = None,
    detection_limit: float | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    left_out: bool = False,
) -> pd.DataFrame:
    """Read one analyte from a laboratory export, in long or wide form.

    Args:
        path: A CSV or ``.xlsx`` file, or a DataFrame.
        analyte: Its name in the file, or several names for it. Case and punctuation are ignored.
        unit: Results are converted to this; by default, to the commonest unit among them.
        head: The analyte or column that holds heads, to be read too.
        head_unit: Heads are converted to this.
        wells: A second file or DataFrame, with each well's coordinates.
        columns: Names of columns that are not recognised, by role, as in ``{"well": "Bore"}``.
            None turns a role off.
        time: The date or elapsed time of every sample, for a file that has none.
        dayfirst: Whether 01/02/2024 is in February. Needed only if no date in the file tells.
        elapsed: Whether numbers are elapsed times and not Excel dates. By default they are,
            unless the column's name speaks of a date.
        decimal: ``"."`` or ``","``. Needed only if no number tells what 1,234 means.
        detection_limit: In `unit`, for non-detects that the file gives no limit.
        sheet: The workbook's sheet; by default, the one with the needed columns.
        encoding: Of CSV files.
        left_out: Return the rows that are left out instead, each with its ``row`` and ``reason``.

    Returns:
        ``well``, ``time``, ``value``, ``censored``, ``quantity`` and ``unit``; ``sigma`` and
        coordinates, if given; then the other columns. A non-detect has its limit as ``value``.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    names = Names(columns or {})
    analytes = [analyte] if isinstance(analyte, str) else list(analyte or ())
    picks = {"concentration": (analytes, unit, detection_limit)} if analytes or not head else {}
    if head:
        picks["head"] = ([head], head_unit, None)
    with _naming(path):
        values = [*names.keys["value"], *map(key, [*analytes, head or ""])]
        table = read_sheet(path, [names.keys["well"], names.keys["time"], values], sheet, encoding)
        _check_columns(table, names, time, joined=wells is not None)
        numbers, parts, omitted = Numbers(decimal, table.semicolons), [], []
        for quantity, (wanted, to_unit, limit) in picks.items():
            selection = select(table, names, wanted)
            selection.cells, not_samples = _samples(selection.cells, names)
            rows, unusable = parse(selection, table, numbers, to_unit, limit)
            rows = _placed(rows, table, names, numbers, time, dayfirst, elapsed)
            rows, repeats = without(rows, {"duplicate": _repeats(rows, selection, names)})
            omitted += [not_samples, unusable, repeats]
            parts.append(_with_other_columns(rows.assign(quantity=quantity), selection, names))
        reasons = pd.concat(omitted)
        if left_out:
            return _listing(table.cells, reasons, pd.concat(parts).index)
        reasons = reasons[reasons != "empty row"]
        counts = ", ".join(f"{count} × {why}" for why, count in reasons.value_counts().items())
        if any(part.empty for part in parts):
            raise ValueError(f"No usable result is left ({counts or 'no rows'}).")
        result = pd.concat(parts)
        result["well"] = _one_spelling(result["well"])
        if wells is None:
            _check_coordinates(result)
    if wells is not None:
        with _naming(wells):
            result = _joined(result, wells, names, decimal, encoding)
    if counts:
        warnings.warn(f"Rows left out: {counts}. List them with left_out=True.", stacklevel=2)
    first = [name for name in (*_OWN_COLUMNS, *PLACE) if name in result]
    return result[first + [name for name in result if name not in first]].reset_index(drop=True)


@contextmanager
def _naming(source: Any) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        name = "DataFrame" if isinstance(source, pd.DataFrame) else source
        raise ValueError(f"{name}: {error}").with_traceback(error.__traceback__) from None


def _check_columns(table: Sheet, names: Names, time: Any, joined: bool) -> None:
    headings = list(table.cells.columns)
    named = [
        role for role, given in names.named.items() if given and not (joined and role in PLACE)
    ]
    for role in ["well", *named, *["time"] * (time is None)]:
        if not names.first(role, headings):
            raise ValueError(
                f"No {role} column was found among {headings}. Name it with "
                f"columns={{{role!r}: ...}}{', or give all samples one time=' * (role == 'time')}."
            )
    if time is not None and (dated := names.first("time", headings)):
        raise ValueError(
            f"time= is for files without times, but this has {dated!r}. To read times from "
            "another column, use columns={'time': ...}; to ignore them, columns={'time': None}."
        )


def _samples(cells: pd.DataFrame, names: Names) -> tuple[pd.DataFrame, pd.Series]:
    """The rows that are samples of the aquifer, and why the others are not."""
    wells = names.all("well", cells)
    controls = [matches(cells[heading], _BLANK) for heading in wells]
    for heading in names.all("sample_type", cells):
        codes = _CODES.get(key(heading), _CONTROL_CODES)
        controls.append(matches(cells[heading], f"{_BLANK}|.*spike.*|{codes}"))
    summary, empty = matches(cells[wells[0]], SUMMARY), (cells[wells[0]] == "").to_numpy(copy=True)
    if empty.any():
        summary = summary | (empty & matches(cells.iloc[:, 0], SUMMARY))
        empty[empty] = (cells[empty] == "").all(axis=1)
    faults = {"empty row": empty, "summary line": summary, "blank or spike": np.any(controls, 0)}
    return without(cells, faults)


def _placed(
    rows: pd.DataFrame, table: Sheet, names: Names, numbers: Numbers, time: Any,
    dayfirst: bool | None, elapsed: bool | None,
) -> pd.DataFrame:  # fmt: skip
    """The results with their well, time and any coordinates in the same table."""

    def column(role: str) -> tuple[pd.Series, pd.Series]:
        whole = table.cells[names.first(role, table.cells)]
        return whole if len(rows) == len(whole) else whole.loc[rows.index], whole

    well = column("well")[0]
    refuse(well == "", well, "beside a result. Fill in its well.")
    if time is None:
        time = times(*column("time"), dayfirst, elapsed, numbers)
    elif not isinstance(time, int | float):
        given = pd.Series([str(time)], dtype=well.dtype, name="time=")
        time = times(given, given, dayfirst, elapsed, numbers).iloc[0]
    place = {
        role: numbers.results(*column(role))["number"]
        for role in PLACE
        if names.first(role, table.cells)
    }
    return rows.assign(well=well, time=time, **place)


def _repeats(rows: pd.DataFrame, selection: Selection, names: Names) -> np.ndarray:
    """Exact copies of earlier rows. In a long table, a column of heads repeats for each analyte."""
    if selection.wide and names.first("analyte", selection.cells):
        return rows.duplicated(["well", "time", "value"]).to_numpy()
    # Comparing text is slow, so only rows that agree in time and value are compared.
    value, time = (rows[name].to_numpy().view(np.int64) for name in ("value", "time"))
    repeated = pd.Index(value * 31 + time).duplicated(keep=False)
    if repeated.any():
        repeated[repeated] = selection.cells.loc[rows.index[repeated]].duplicated()
    return repeated


def _with_other_columns(rows: pd.DataFrame, selection: Selection, names: Names) -> pd.DataFrame:
    cells = selection.cells
    used = [names.first(role, cells) for role in ("well", "time", *PLACE)]
    used += [name for role in ("value", "unit", "sigma") for name in selection.columns[role][:1]]
    used += [name for name in selection.columns["censored"] if name == "censored"]
    others = cells[[name for name in cells if name not in used]]
    others = others if len(others) == len(rows) else others.loc[rows.index]
    taken = (*_OWN_COLUMNS, *rows.columns)
    return rows.assign(
        **{f"{name} in file" if name in taken else name: inferred(others[name]) for name in others}
    )


def _one_spelling(wells: pd.Series) -> pd.Series:
    """Names that differ only in case are one well, under its commonest spelling."""
    spellings = wells.value_counts().index.tolist()
    if all(re.fullmatch(r"\d+\.0", spelling) for spelling in spellings):
        return wells.str.removesuffix(".0")  # whole numbers that were saved as floats
    usual = {spelling.casefold(): spelling for spelling in reversed(spellings)}
    if len(usual) == len(spellings):
        return wells
    return per_text(wells, lambda texts: texts.str.casefold().map(usual))


def _listing(cells: pd.DataFrame, reasons: pd.Series, kept: pd.Index) -> pd.DataFrame:
    others = cells.drop(kept.union(reasons.index).unique())
    unpicked = (others == "").all(axis=1).map({True: "empty row", False: "another analyte"})
    reasons = pd.concat([reasons, unpicked]).sort_index(kind="stable")
    listing = cells.loc[reasons.index].rename(
        columns={"row": "row in file", "reason": "reason in file"}
    )
    listing.insert(0, "reason", reasons.array)
    return listing.reset_index(names="row")


def _check_coordinates(rows: pd.DataFrame) -> None:
    if "x" in rows and "y" in rows:
        lost = list(rows["well"][rows["x"].isna() | rows["y"].isna()].unique())
        if lost:
            raise ValueError(
                f"{len(lost)} well(s) have no coordinates: {lost[:20]}. Add them, or remove "
                "those wells' samples."
            )


def _joined(
    rows: pd.DataFrame, source: Any, names: Names, decimal: str | None, encoding: str
) -> pd.DataFrame:
    """The rows with the coordinates and other columns of the table of wells."""
    table = read_sheet(source, [names.keys[role] for role in ("well", "x", "y")], None, encoding)
    cells = table.cells
    found = {role: names.first(role, cells) for role in PLACE}
    found["well"] = names.first("well", cells) or Names({}).first("well", cells)
    for role in ("well", "x", "y", *(role for role in PLACE if names.named.get(role))):
        if found[role] is None and (role == "well" or role not in rows):
            raise ValueError(
                f"No {role} column was found among {list(cells.columns)}. Name it with "
                f"columns={{{role!r}: ...}}. Coordinates are the model's, not degrees."
            )
    ids, wanted = (
        _one_spelling(cells[found["well"]]).str.casefold(),
        per_text(rows["well"], lambda texts: texts.str.casefold()),
    )
    listed = cells[ids.isin(wanted.unique())].drop_duplicates()
    refuse(
        ids[listed.index].duplicated(),
        listed[found["well"]],
        "as an earlier row does, so the join would multiply its samples. Keep one row per well.",
    )
    numbers = Numbers(decimal, table.semicolons)
    extra = {
        role: numbers.results(listed[heading], cells[heading])["number"]
        for role in PLACE
        if (heading := found[role])
    }
    extra |= {
        name: inferred(listed[name])
        for name in listed
        if name not in (*found.values(), *rows.columns, *_OWN_COLUMNS, *extra)
    }
    joined = pd.DataFrame(extra).set_axis(ids[listed.index]).reindex(wanted).set_axis(rows.index)
    rows = rows.assign(**{name: joined[name].array for name in joined})
    _check_coordinates(rows)
    return rows
