"""Numbers and laboratory results, from the text of a column."""

import re
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd

TEXT = pd.StringDtype("pyarrow", na_value=np.nan)
EITHER_MARK = r"[+-]?[1-9]\d{0,2}[.,]\d{3}"  # 1,234 and 1.234 have two readings each
_PLAIN = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?"
_WRITTEN = {
    ".": r"[+-]?([1-9]\d{0,2}([, ']\d{3})+|\d*)(\.\d*)?([eE][+-]?\d+)?",
    ",": r"[+-]?([1-9]\d{0,2}([. ']\d{3})+|\d*)(,\d*)?([eE][+-]?\d+)?",
}
_TYPOGRAPHY = str.maketrans("−\u00a0\u2009\u202f", "-   ")
_RESULT = re.compile(
    r"(?P<before>(?:[Nn]\.?[Dd]\.?|BDL|LT|[EJU]|[A-Z](?= ))?\s*(?:[<≤>≥]=?|\(|=)?)\s*"
    r"(?P<number>[+-]?[.,]?[0-9](?:[0-9.,' ]*[0-9])?\.?(?:[eE][+-]?[0-9]+)?)\s*\)?\s*"
    r"(?P<unit>[A-Za-zµμ]{1,4}(?: ?N)?(?:/\w{1,3}| L-1)|pp[mbt]|TU|m|ft|%)?\s*"
    r"(?P<after>(?<![\d.])[A-Z]{1,2}\d|[A-Za-z]{1,3}(?:[ ,][A-Z]{1,2}){0,3}[*+-]?|\*+)?"
)


def per_text(column: pd.Series, function: Callable[[pd.Series], pd.Series]) -> pd.Series:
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


def refuse(bad: np.ndarray | pd.Series, column: pd.Series, fault: str) -> None:
    """Raise for the first `bad` row, quoting its cell in `column`."""
    if bad.any():
        row = column.index[np.argmax(bad)]
        raise ValueError(f"Row {row} has {column[row]!r} under {column.name!r}, {fault}")


@dataclass(frozen=True)
class Numbers:
    """Reads numbers, with either decimal mark and with thousands separators.

    Args:
        decimal: The decimal mark, if the user gave it.
        semicolons: The file is separated as in countries that write 1.234 for a thousand.
    """

    decimal: str | None
    semicolons: bool

    def plain(self, column: pd.Series, whole: pd.Series) -> pd.DataFrame:
        """As `results`, for numbers that take no qualifier."""
        found = self.results(column, whole)
        qualified = found["number"].notna() & (found["code"] != "")
        refuse(qualified, column, "which is not a plain number. Correct it, or empty the cell.")
        return found

    def results(self, column: pd.Series, whole: pd.Series) -> pd.DataFrame:
        """Each cell's ``number`` (NaN if none), its ``unit``, and any other text as ``code``.

        `whole` is the column with the rows of all analytes, which may show the decimal mark.
        """

        codes, distinct = pd.factorize(column)
        texts = pd.Series(distinct)
        written, code, unit = _split(texts)
        # Plain numbers need no more thought, unless a point may separate thousands.
        doubted = self.semicolons or self.decimal == "," or _holds_comma(whole)
        odd = (written != "") & (doubted | ~written.str.fullmatch(_PLAIN))
        if odd.any():
            written = written.mask(odd, self._pointed(written[odd], whole))
        number = _as_floats(written)
        unread = ~np.isfinite(number)
        unread[unread] = texts[unread].str.contains(r"\pN")
        refuse(unread[codes], column, "which is not a number. Correct it, or empty the cell.")
        parts = {"number": number[codes], "code": code.take(codes), "unit": unit.take(codes)}
        return pd.DataFrame(parts, column.index, copy=False)

    def _pointed(self, written: pd.Series, whole: pd.Series) -> pd.Series:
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


def _split(texts: pd.Series) -> tuple[pd.Series, pd.Categorical, pd.Categorical]:
    """The text of each result's number, its codes and its unit."""
    codes, units = np.full((2, len(texts)), "", object)
    rest = np.flatnonzero(~texts.str.fullmatch(_PLAIN).to_numpy())
    numbers = [""] * len(rest)
    for place, (row, text) in enumerate(zip(rest, texts.iloc[rest].tolist(), strict=True)):
        found = _RESULT.fullmatch(text.translate(_TYPOGRAPHY))
        # Brackets alone may mean a negative number, a limit or an estimate.
        if found and found["before"] != "(":
            numbers[place], units[row] = found["number"], found["unit"] or ""
            codes[row] = f"{found['before'].rstrip('( ')} {found['after'] or ''}".strip()
        else:
            codes[row] = text
    written = texts.copy()
    written.iloc[rest] = numbers
    return written, pd.Categorical(codes), pd.Categorical(units)


def _as_floats(texts: pd.Series) -> np.ndarray:
    return texts.where(texts != "").astype("float64[pyarrow]").to_numpy(float, na_value=np.nan)


def inferred(column: pd.Series) -> pd.Series:
    """A column as numbers if that loses nothing, such as an identifier's leading zeros."""
    number = r"(-?(0|[1-9][0-9]{0,13})(\.[0-9]+)?([eE][+-]?[0-9]+)?)?"
    empty = (column == "").to_numpy()
    if not empty.all() and re.fullmatch(number, column.iloc[empty.argmin()]):
        codes, texts = pd.factorize(column)
        if texts.str.fullmatch(number).all():
            return pd.Series(_as_floats(pd.Series(texts))[codes], column.index)
    return column.mask(empty) if empty.any() else column
