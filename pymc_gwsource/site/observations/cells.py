"""Numbers, laboratory results and dates, from the text of a column."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from .columns import key

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
EITHER_MARK = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 and 1.234 have two readings each
_PLAIN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_WRITTEN = {
    ".": r"[+-]?([1-9]\d{0,2}([, ']\d{3})+|\d*)(\.\d*)?([eE][+-]?\d+)?",
    ",": r"[+-]?([1-9]\d{0,2}([. ']\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?",
}
_RESULT = (
    r"^(?P<before>(?:[Nn]\.?[Dd]\.?|BDL|LT|[EJU])?\s*(?:[<≤>≥]=?|\(|=)?)\s*"
    r"(?P<number>[+-]?[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?(?:[eE][+-]?[0-9]+)?)\s*\)?\s*"
    r"(?:(?P<unit>\S{1,4}/\S{1,3}|pp[mb]|m|ft)|(?P<after>[BDEHJKNQRUbdjnu]{1,3}[*+-]?|\*+))?$"
)
_NON_DETECT = re.compile(
    r"(n\.?d\.?\s*)?[<≤]=?[\s\d.,]*[a-z]{0,3}|n[./]?d\.? ?\(?|b\.?[dqr]\.?l\.?|b?lo[dq]|lt"
    r"|no[nt][ -]?detect.*|undetected|(present )?below .*(detect|limit).*|less than"
    r"|(\w{1,2}[ ,;]+){0,3}[bdhjkq]?u[bdhjkq]{0,2}[*+-]?([ ,;]+\S{1,2}){0,3}"  # U among other codes
)
_SEPARATED = r"^(\d{1,2})[./-](\d{1,2})[./-](\d{4})\b"
_MONTH = r"[A-Za-z]{3,9}\.?"
_EXCEL_EPOCH = pd.Timestamp("1899-12-30")


def per_text(column: pd.Series, function: Callable[[pd.Series], Any]) -> Any:
    """`function` of the column, computed once for each distinct text."""
    codes, texts = pd.factorize(column)
    result = function(pd.Series(texts, name=column.name))
    return result.take(codes).set_axis(column.index)


def matches(column: pd.Series, pattern: str) -> pd.Series:
    """Which cells, in lower case, are just `pattern`."""
    texts = pd.Series(column.unique())
    return column.isin(texts[texts.str.lower().str.fullmatch(pattern)].tolist())


def refuse(bad: pd.Series, column: pd.Series, fault: str) -> None:
    """Raise for the first `bad` row, quoting its cell in `column`."""
    if bad.any():
        row = bad.idxmax()
        raise ValueError(f"Row {row} has {column[row]!r} under {column.name!r}, {fault}")


def meaning(flags: pd.Series) -> pd.Series:
    """What each qualifier says: ``<`` (not detected), ``>``, ``rejected`` or nothing."""

    def one(flag: str) -> str:
        if _NON_DETECT.fullmatch(flag):
            return "<"
        if re.fullmatch(r"[>≥]=?|gt|present above .*", flag):
            return ">"
        return "rejected" if flag in ("r", "ur", "rejected") else ""

    return flags.str.lower().str.strip().map(one).astype(TEXT)


@dataclass(frozen=True)
class Numbers:
    """Reads numbers, with either decimal mark and with thousands separators.

    Args:
        decimal: The decimal mark, if the user gave it.
        semicolons: The file is separated as in countries that write 1.234 for a thousand.
    """

    decimal: str | None
    semicolons: bool

    def results(self, column: pd.Series, whole: pd.Series) -> pd.DataFrame:
        """Each cell's ``number`` (NaN if none), ``flag`` and ``unit``.

        `whole` is the column with the rows of all analytes, which may show the decimal mark.
        """

        def read(texts: pd.Series) -> pd.DataFrame:
            parts, plain = _split(texts)
            written = parts["number"]
            # Plain numbers need no more thought, unless a point may separate thousands.
            doubted = self.semicolons or self.decimal == "," or _holds_comma(whole)
            odd = (written != "") & (~plain | doubted)
            if odd.any():
                written = written.mask(odd, self._plain(written[odd], whole))
            number = written.where(written != "").astype("float64[pyarrow]").astype(float)
            unread = texts.str.contains(r"\pN") & ~np.isfinite(number)
            return parts.assign(number=number, unread=unread)

        parts = per_text(column, read)
        refuse(parts.pop("unread"), column, "which is not a number. Correct it, or empty the cell.")
        return parts

    def _plain(self, written: pd.Series, whole: pd.Series) -> pd.Series:
        """The numbers with a decimal point and no separators; empty if they are malformed."""
        fits = _fitting_marks(written)
        either = written.str.fullmatch(EITHER_MARK)
        decimal = self.decimal
        if decimal is None and either.any():
            shown = _fitting_marks(_split(pd.Series(whole.unique()))[0]["number"])
            marks = [mark for mark in shown if (shown[mark] & (shown.sum(axis=1) == 1)).any()]
            if len(marks) != 1:
                example = written[either].iloc[0]
                raise ValueError(
                    f"{example!r} under {whole.name!r} may be {example.replace(',', '.')} or "
                    f"{re.sub('[.,]', '', example)}. Give decimal='.' or decimal=','."
                )
            decimal = marks[0]
        comma = fits[","] & (~fits["."] | (decimal == ","))
        pointed = written.str.replace(".", "").str.replace(",", ".").where(comma, written)
        return pointed.str.replace("[, ']", "", regex=True).where(fits.any(axis=1), "")


def _holds_comma(column: pd.Series) -> bool:
    with_comma = column[column.str.contains(",", regex=False)]
    return bool(with_comma.str.contains(r"\d,\d").any())


def _fitting_marks(written: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({mark: written.str.fullmatch(form) for mark, form in _WRITTEN.items()})


def _split(texts: pd.Series) -> tuple[pd.DataFrame, pd.Series]:
    """The text of each result's number, its flag and its unit; and which are just a number."""
    plain = texts.str.fullmatch(_PLAIN)
    rest = texts[~plain].str.replace("−", "-").str.replace("[\u00a0\u2009\u202f]", " ", regex=True)
    found = rest.str.extract(_RESULT).astype(TEXT)
    # Brackets alone may mean a negative number, a limit or an estimate.
    found = found.mask(found["before"] == "(").fillna("")
    before = meaning(found["before"].where(found["number"] != "", rest))
    flag = before.where(before != "", meaning(found["after"]))
    found = found[["number", "unit"]].assign(flag=flag).reindex(texts.index, fill_value="")
    return found.assign(number=texts.where(plain, found["number"])), plain


def inferred(column: pd.Series) -> pd.Series:
    """A column as numbers if that loses nothing, such as an identifier's leading zeros."""
    number = r"(-?(0|[1-9][0-9]{0,13})(\.[0-9]+)?([eE][+-]?[0-9]+)?)?"
    filled = column.where(column != "")
    numeric = all(part.str.fullmatch(number).all() for part in (column.iloc[:100], column))
    if not numeric or filled.isna().all():
        return filled
    return filled.astype("float64[pyarrow]").astype(float)


def times(
    column: pd.Series, whole: pd.Series, dayfirst: bool | None, elapsed: bool | None, numbers: Numbers
) -> pd.Series:
    """Dates, or elapsed times as numbers. `whole` may show whether the day comes first."""
    if elapsed is None:
        dated = re.search("date|dt$|stamp|sampled$|collected$", key(str(column.name)))
        elapsed = not dated and column.iloc[:100].str.fullmatch(r"[+-]?\d*[.,]?\d+([eE].*)?").all()
    if elapsed:
        result = numbers.results(column, whole)["number"]
        refuse(result.isna(), column, "which is not an elapsed time.")
        return result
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
    serial = rest[rest.str.fullmatch(r"[0-9]{5}([.,][0-9]+)?")].str.replace(",", ".").astype(float)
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
