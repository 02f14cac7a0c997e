"""Numbers, laboratory results and dates, from the text of a column."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from enum import IntEnum
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from .columns import key

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
EITHER_MARK = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 and 1.234 have two readings each
_PLAIN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_WRITTEN = {
    ".": r"[+-]?([1-9]\d{0,2}([, ']\d{3})+|\d*)(\.\d*)?([eE][+-]?\d+)?",
    ",": r"[+-]?([1-9]\d{0,2}([. ']\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?",
}
_TYPOGRAPHY = str.maketrans("−\u00a0\u2009\u202f", "-   ")
_RESULT = re.compile(
    r"(?P<before>(?:[Nn]\.?[Dd]\.?|BDL|LT|[EJU])?\s*(?:[<≤>≥]=?|\(|=)?)\s*"
    r"(?P<number>[+-]?[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?(?:[eE][+-]?[0-9]+)?)\s*\)?\s*"
    r"(?:(?P<unit>[A-Za-zµμ]{1,4}/\w{1,3}|pp[mb]|m|ft)|(?P<after>[BDEHJKNQRUbdjnu]{1,3}[*+-]?|\*+))?"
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


def matches(column: pd.Series, pattern: str) -> np.ndarray:
    """Which cells are just `pattern`, in any case."""
    # Where texts repeat, it is quicker to look at each only once.
    if len(column) > 1000 and column.iloc[:1000].nunique() < 900:
        texts = pd.Series(column.unique())
        return among(column, texts[texts.str.fullmatch(pattern, case=False)].tolist())
    return column.str.fullmatch(pattern, case=False).to_numpy()


def among(column: pd.Series, texts: list[str]) -> np.ndarray:
    return column.isin(texts).to_numpy() if texts else np.zeros(len(column), bool)


def refuse(bad: Any, column: pd.Series, fault: str) -> None:
    """Raise for the first `bad` row, quoting its cell in `column`."""
    if bad.any():
        row = column.index[np.argmax(bad)]
        raise ValueError(f"Row {row} has {column[row]!r} under {column.name!r}, {fault}")


class Flag(IntEnum):
    """What a qualifier says. Of several on one result, the highest counts."""

    NONE = 0
    ABOVE = 1
    BELOW = 2
    REJECTED = 3

    @classmethod
    def of(cls, qualifier: str) -> "Flag":
        text = qualifier.lower().strip()
        if text in ("r", "ur", "rejected"):
            return cls.REJECTED
        if _NON_DETECT.fullmatch(text):
            return cls.BELOW
        return cls.ABOVE if re.fullmatch(r"[>≥]=?|gt|present above .*", text) else cls.NONE


def flags(column: pd.Series) -> np.ndarray:
    """The `Flag` of each cell."""
    codes, texts = pd.factorize(column)
    return np.array([Flag.of(text) for text in texts.tolist()], np.int8)[codes]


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

        codes, distinct = pd.factorize(column)
        texts = pd.Series(distinct)
        written, flag, unit = _split(texts)
        # Plain numbers need no more thought, unless a point may separate thousands.
        doubted = self.semicolons or self.decimal == "," or _holds_comma(whole)
        odd = (written != "") & (doubted | ~written.str.fullmatch(_PLAIN))
        if odd.any():
            written = written.mask(odd, self._plain(written[odd], whole))
        number = _as_floats(written)
        unread = ~np.isfinite(number)
        unread[unread] = texts[unread].str.contains(r"\pN")
        refuse(unread[codes], column, "which is not a number. Correct it, or empty the cell.")
        parts = {"number": number[codes], "flag": flag[codes], "unit": unit.take(codes)}
        return pd.DataFrame(parts, column.index, copy=False)

    def _plain(self, written: pd.Series, whole: pd.Series) -> pd.Series:
        """The numbers with a decimal point and no separators; empty if they are malformed."""
        fits = _fitting_marks(written)
        either = written.str.fullmatch(EITHER_MARK)
        decimal = self.decimal
        if decimal is None and either.any():
            shown = _fitting_marks(_split(pd.Series(whole.unique()))[0])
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
    with_comma = column.str.contains(",", regex=False)
    return bool(with_comma.any() and column[with_comma].str.contains(r"\d,\d").any())


def _fitting_marks(written: pd.Series) -> pd.DataFrame:
    return pd.DataFrame({mark: written.str.fullmatch(form) for mark, form in _WRITTEN.items()})


def _split(texts: pd.Series) -> tuple[pd.Series, np.ndarray, pd.Categorical]:
    """The text of each result's number, its flag and its unit."""
    flag, units = np.zeros(len(texts), np.int8), np.full(len(texts), "", object)
    rest = np.flatnonzero(~texts.str.fullmatch(_PLAIN).to_numpy())
    numbers = [""] * len(rest)
    for place, (row, text) in enumerate(zip(rest, texts.iloc[rest].tolist(), strict=True)):
        found = _RESULT.fullmatch(text.translate(_TYPOGRAPHY))
        # Brackets alone may mean a negative number, a limit or an estimate.
        if found and found["before"] != "(":
            numbers[place], units[row] = found["number"], found["unit"] or ""
            flag[row] = max(Flag.of(found["before"]), Flag.of(found["after"] or ""))
        else:
            flag[row] = Flag.of(text)
    written = texts.copy()
    written.iloc[rest] = numbers
    return written, flag, pd.Categorical(units)


def _as_floats(texts: pd.Series) -> np.ndarray:
    return texts.where(texts != "").astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


def inferred(column: pd.Series) -> Any:
    """A column as numbers if that loses nothing, such as an identifier's leading zeros."""
    number = r"(-?(0|[1-9][0-9]{0,13})(\.[0-9]+)?([eE][+-]?[0-9]+)?)?"
    empty = (column == "").to_numpy()
    if not empty.all() and re.fullmatch(number, column.iloc[empty.argmin()]):
        codes, texts = pd.factorize(column)
        if texts.str.fullmatch(number).all():
            return pd.Series(_as_floats(pd.Series(texts))[codes], column.index)
    return column.mask(empty) if empty.any() else column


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
        result = numbers.results(column, whole)["number"]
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
