"""Dates and elapsed times, from the text of a column."""

import re
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa

from .cells import TEXT, Numbers, per_text, refuse
from .columns import key

_SEPARATED = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4})\b"
_MONTH = r"[A-Za-z]{3,9}\.?"
_EXCEL_EPOCH = pd.Timestamp("1899-12-30")


def times(
    column: pd.Series,
    whole: pd.Series,
    dayfirst: bool | None,
    elapsed: bool | None,
    numbers: Numbers,
) -> pd.Series:
    """Dates, or elapsed times as numbers. `whole` may show whether the day comes first."""
    if elapsed is None:
        dated = re.search("date|dt$|stamp|sampled$|collected$", key(str(column.name)))
        elapsed = not dated and column.iloc[:100].str.fullmatch(r"[+-]?\d*[.,]?\d+([eE].*)?").all()
    if elapsed:
        result = numbers.plain(column, whole)["number"]
        refuse(result.isna(), column, "which is not an elapsed time.")
        return result
    with suppress(pa.ArrowInvalid):  # strict ISO dates, the usual case, are read far faster
        return pd.Series(np.asarray(pa.array(column).cast(pa.timestamp("us"))), column.index)
    result = per_text(column, lambda texts: _dates(texts, whole, dayfirst))
    refuse(
        result.isna(),
        column,
        "which is not a whole date. Write YYYY-MM-DD, or give elapsed=True for elapsed times.",
    )
    return result


def _dates(texts: pd.Series, whole: pd.Series, dayfirst: bool | None) -> pd.Series:
    dates = pd.Series(pd.NaT, texts.index, "datetime64[us]")

    def read(chosen: pd.Series, form: str) -> None:
        found = pd.to_datetime(chosen, format=form, errors="coerce", utc=True)
        dates[chosen.index] = found.dt.tz_localize(None).dt.as_unit("us")

    year_first = r"\d{4}[./-]\d{1,2}[./-]\d{1,2}(\D|$)|(19|20)\d{6}$"
    read(texts[texts.str.match(year_first)], "ISO8601")
    rest = _with_centuries(texts[dates.isna()])
    if rest.empty:
        return dates
    # Five digits span 1927 to 2173; fewer are more likely a year or an elapsed time.
    five_digits = r"[0-9]{5}([.,][0-9]+)?|[1-9][.,][0-9]+[eE]\+?0?4"
    serial = rest[rest.str.fullmatch(five_digits)].str.replace(",", ".").astype(float)
    dates[serial.index] = _EXCEL_EPOCH + pd.to_timedelta((serial * 86400).round(), unit="s")
    if rest.str.match(_SEPARATED).any():
        dayfirst = _day_comes_first(whole) if dayfirst is None else dayfirst
        rest = rest.str.replace(_SEPARATED, r"\3-\2-\1" if dayfirst else r"\3-\1-\2", regex=True)
        read(rest[rest.str.match(year_first)], "ISO8601")
    # The general parser is slow, and invents or swaps parts, so it only gets complete dates.
    complete = (
        rf"(\d{{1,2}}[ ./-]*{_MONTH}[ ,./-]*|{_MONTH}[ ./-]\d{{1,2}},?[ ./-])\d{{4}}\b"
        r"|\d{4}[./-](0?\d|1[012])[./-]\d{1,2} .*[AaPp][Mm]$"
    )
    read(rest[dates[rest.index].isna() & rest.str.match(complete)], "mixed")
    return dates


def _with_centuries(texts: pd.Series) -> pd.Series:
    """Two-digit years written out; no sample comes from the future."""
    short = rf"^((?:\d{{1,2}}|{_MONTH})[ ./-](?:\d{{1,2}}|{_MONTH}),?[ ./-])(\d\d)( .*|)$"
    chosen = texts[texts.str.match(short)]
    parts = chosen.str.extract(short).fillna("")
    past = parts[1].astype(int) > pd.Timestamp.now().year % 100
    century = past.map({True: "19", False: "20"}).astype(TEXT)
    return texts.mask(texts.index.isin(chosen.index), parts[0] + century + parts[1] + parts[2])


def _day_comes_first(column: pd.Series) -> bool:
    days = pd.Series(column.unique()).str.replace(r" .*", "", regex=True).drop_duplicates()
    days = _with_centuries(days)
    parts = days.str.extract(_SEPARATED).dropna().astype(int)
    day_first, month_first = parts[0] > 12, parts[1] > 12
    if day_first.any() and month_first.any():
        raise ValueError(
            f"{column.name!r} mixes day-first dates ({days[day_first.idxmax()]}) with month-first "
            f"ones ({days[month_first.idxmax()]}). Write them all as YYYY-MM-DD."
        )
    either = parts[0] != parts[1]
    if either.any() and not (day_first.any() or month_first.any()):
        raise ValueError(
            f"The dates under {column.name!r}, such as {days[either.idxmax()]}, could be day-first "
            "or month-first. Give dayfirst=True or dayfirst=False."
        )
    return bool(day_first.any())
