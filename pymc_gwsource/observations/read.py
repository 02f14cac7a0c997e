"""`read_observations`: from an export to one row per usable measurement."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import date

import pandas as pd

from .cells import Numbers, inferred, refuse
from .codes import Codes
from .columns import OWN_COLUMNS, PLACE, UNIT_COLUMNS, Names, key
from .dates import times
from .gis import is_spatial
from .layouts import one_row_per_well, results_and_wells
from .places import (
    check_coordinates,
    coordinates,
    joined,
    one_spelling,
    well_column,
    with_length_units,
)
from .results import Request, parse
from .screening import one_fraction, repeats, samples, without
from .selection import Selection, select
from .sheet import Sheet, TableSource, read_sheet
from .vocabulary import warn


def read_observations(
    path: TableSource,
    analyte: str | Sequence[str] | None = None,
    unit: str | None = None,
    *,
    head: str | None = None,
    head_unit: str | None = None,
    wells: TableSource | None = None,
    crs: str | None = None,
    fraction: str | Sequence[str] | None = None,
    codes: Mapping[str, str] | None = None,
    well_columns: Sequence[str] | None = None,
    columns: Mapping[str, str | Sequence[str] | None] | None = None,
    time: str | date | float | None = None,
    dayfirst: bool | None = None,
    elapsed: bool | None = None,
    decimal: str | None = None,
    detection_limit: float | None = None,
    sheet: str | None = None,
    encoding: str = "utf-8-sig",
    left_out: bool = False,
) -> pd.DataFrame:
    """Read one analyte from a laboratory export, in long or wide form or with a column per well.

    Args:
        path: A CSV or ``.xlsx`` file, or a DataFrame.
        analyte: Its name in the file, or several names for it. Case and punctuation are ignored.
        unit: Results are converted to this; by default, to the commonest unit among them.
            With a basis, as in ``"mg/L as N"``, results on other bases are converted too.
        head: The analyte or column that holds heads, to be read too.
        head_unit: Heads are converted to this.
        wells: Each well's coordinates: a second file or DataFrame, a GeoDataFrame or a GIS file.
        crs: The model's coordinate system, such as ``"EPSG:26912"``, to project GIS points to.
        fraction: ``"dissolved"``, ``"total"`` or the file's own word; needed if it has several.
            A list of them merges them.
        codes: The meanings of codes that are not understood, as in ``{"X": "keep"}``. The others
            are ``"non-detect"`` and ``"leave out"``.
        well_columns: In a table with a column per well, those columns, if they are not recognised.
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
        ``well``, ``time``, ``value``, ``censored``, ``quantity`` and ``unit``; ``sigma``,
        coordinates, ``xy_unit``, ``z_unit``, ``time_unit`` and ``crs``, if given; then the other
        columns. A non-detect has its limit as ``value``.
    """
    if decimal not in (None, ".", ","):
        raise ValueError(f"decimal must be '.' or ',', not {decimal!r}.")
    if crs is not None and not any(is_spatial(each) for each in (path, wells) if each is not None):
        raise ValueError("crs= projects GIS points. Give wells= a GeoDataFrame or a GIS file.")
    names, meanings = Names(columns or {}), Codes(codes or {})
    analytes, requests = _as_list(analyte), []
    if analytes or not head:
        requests.append(Request("concentration", analytes, unit, detection_limit))
    if head:
        requests.append(Request("head", [head], head_unit, None))
    places, listed = None, []
    if wells is not None:
        with _naming(wells):
            wanted = [names.keys[role] for role in ("well", "x", "y")]
            places = read_sheet(wells, wanted, None, encoding, crs)
            listed = list(places.cells.get(well_column(places, names), ()))
    with _naming(path):
        values = [*names.keys["value"], *map(key, [*analytes, head or ""])]
        wanted = [names.keys["well"], names.keys["time"], values]
        table, beside = results_and_wells(read_sheet(path, wanted, sheet, encoding, crs), names)
        table, places = one_row_per_well(table, names, well_columns, listed), places or beside
        _check_columns(table, names, time is not None, joined=places is not None)
        numbers, parts, omitted = Numbers(decimal, table.semicolons), [], []
        for request in requests:
            selection = select(table, names, meanings, request.names)
            selection.cells, not_samples = samples(selection.cells, names, meanings)
            omitted.append(not_samples)
            if request.quantity == "concentration":
                selection.cells, others = one_fraction(selection.cells, names, _as_list(fraction))
                omitted.append(others)
            rows, unusable = parse(selection, table, request, names, numbers, meanings)
            rows = _with_well_and_time(rows, table, names, numbers, time, dayfirst, elapsed)
            place, place_units = coordinates(table, rows.index, names, numbers)
            rows, copies = without(
                rows.assign(**place), {"duplicate": repeats(rows, selection, names)}
            )
            omitted += [unusable, copies]
            rows = rows.assign(quantity=request.quantity)
            parts.append(_with_other_columns(rows, selection, names))
        reasons = pd.concat(omitted)
        if left_out:
            return _listing(table.cells, reasons, pd.concat(parts).index)
        reasons = reasons[reasons != "empty row"]
        counts = ", ".join(f"{count} × {why}" for why, count in reasons.value_counts().items())
        if any(part.empty for part in parts):
            raise ValueError(f"No usable result is left ({counts or 'no rows'}).")
        result = pd.concat(parts)
        result["well"] = one_spelling(result["well"])
    with _naming(path if wells is None else wells):
        if places is not None:
            result, units = joined(result, places, names, Numbers(decimal, places.semicolons))
            place_units |= units
        check_coordinates(result)
        result = with_length_units(result, place_units)
    if counts:
        warn(f"Rows left out: {counts}. List them with left_out=True.")
    first = [name for name in (*OWN_COLUMNS, *PLACE, *UNIT_COLUMNS) if name in result]
    return result[first + [name for name in result if name not in first]].reset_index(drop=True)


def _as_list(names: str | Sequence[str] | None) -> list[str]:
    return [names] if isinstance(names, str) else list(names or ())


@contextmanager
def _naming(source: TableSource) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        name = type(source).__name__ if isinstance(source, pd.DataFrame) else source
        raise ValueError(f"{name}: {error}").with_traceback(error.__traceback__) from None


def _check_columns(table: Sheet, names: Names, timed: bool, joined: bool) -> None:
    headings = list(table.cells.columns)
    elsewhere = (*PLACE, *UNIT_COLUMNS) if joined else ()
    named = [role for role, given in names.named.items() if given and role not in elsewhere]
    otherwise = {
        "well": ", or list a column per well in well_columns=",
        "time": ", or give all samples one time=",
    }
    for role in ["well", *named, *([] if timed else ["time"])]:
        if not names.first(role, headings):
            raise ValueError(
                f"No {role} column was found among {headings}. Name it with "
                f"columns={{{role!r}: ...}}{otherwise.get(role, '')}."
            )
    if timed and (dated := names.first("time", headings)):
        raise ValueError(
            f"time= is for files without times, but this has {dated!r}. To read times from "
            "another column, use columns={'time': ...}; to ignore them, columns={'time': None}."
        )


def _with_well_and_time(
    rows: pd.DataFrame, table: Sheet, names: Names, numbers: Numbers,
    time: str | date | float | None, dayfirst: bool | None, elapsed: bool | None,
) -> pd.DataFrame:  # fmt: skip
    def column(role: str) -> tuple[pd.Series, pd.Series]:
        whole = table.cells[names.first(role, table.cells)]
        return whole if len(rows) == len(whole) else whole.loc[rows.index], whole

    well = column("well")[0]
    refuse(well == "", well, "beside a result. Fill in its well.")
    if time is not None:
        if not isinstance(time, int | float):
            given = pd.Series([str(time)], dtype=well.dtype, name="time=")
            time = times(given, given, dayfirst, elapsed, numbers).iloc[0]
        return rows.assign(well=well, time=time)
    texts, whole = column("time")
    rows = rows.assign(well=well, time=times(texts, whole, dayfirst, elapsed, numbers))
    stated = column("time_unit")[0] if names.first("time_unit", table.cells) else texts[:0]
    if rows["time"].dtype.kind == "f" and (unit := table.unit_of(whole.name, stated)):
        rows["time_unit"] = unit
    return rows


def _with_other_columns(rows: pd.DataFrame, selection: Selection, names: Names) -> pd.DataFrame:
    cells = selection.cells
    used = [names.first(role, cells) for role in ("well", "time", *PLACE)] + list(UNIT_COLUMNS)
    used += [name for role in ("value", "unit", "sigma") for name in selection.columns[role][:1]]
    used += [name for name in selection.columns["censored"] if name == "censored"]
    others = cells[[name for name in cells if name not in used]]
    others = others if len(others) == len(rows) else others.loc[rows.index]
    taken = (*OWN_COLUMNS, *rows.columns)
    return rows.assign(
        **{f"{name} in file" if name in taken else name: inferred(others[name]) for name in others}
    )


def _listing(cells: pd.DataFrame, reasons: pd.Series, kept: pd.Index) -> pd.DataFrame:
    def in_file(rows: pd.Index) -> pd.Index:
        return pd.Index(cells.index.get_indexer(rows))

    others = cells.drop(kept.union(reasons.index).unique())
    unpicked = (others == "").all(axis=1).map({True: "empty row", False: "another analyte"})
    reasons = pd.concat([reasons, unpicked]).sort_index(kind="stable", key=in_file)
    listing = cells.loc[reasons.index].rename(
        columns={"row": "row in file", "reason": "reason in file"}
    )
    listing.insert(0, "reason", reasons.array)
    return listing.reset_index(names="row")
