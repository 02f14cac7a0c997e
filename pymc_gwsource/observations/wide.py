"""In a table with a column per analyte or per well, which other columns describe each."""

import re
from itertools import takewhile

import pandas as pd

from .codes import Codes
from .columns import RESULT, Names, key
from .sheet import Sheet
from .stated_units import split_unit
from .vocabulary import WORDS

_ROLES = RESULT[1:]  # all but the value


def marks_in(column: pd.Series) -> tuple[set[str], set[str]]:
    """The marks of non-detects in a column of codes, and all its codes; none if it has numbers."""
    top = column.iloc[:100].tolist()  # enough to dismiss most columns
    if any(re.match(r"<?\s*\d", text) for text in top) or len(set(top)) > 20:
        return set(), set()
    texts = {text.upper() for text in column.unique()}
    return texts.intersection(WORDS["marks"] + WORDS["marks_for_numbers"]), texts


class WideColumns:
    """A result's flags, limits and units are named after its column, or stand next to it."""

    def __init__(self, sheet: Sheet, names: Names) -> None:
        self._sheet, self._names, self._headings = sheet, names, list(sheet.cells.columns)
        self._by_role = {role: names.all(role, self._headings) for role in RESULT}
        self._generic = {heading for role in _ROLES for heading in self._by_role[role]}
        self._marks = {h: marks for h in self._headings if (marks := marks_in(sheet.cells[h])[0])}
        # A named column of ND may be another analyte's results.
        self._helpers = self._generic | {
            heading
            for heading, marks in self._marks.items()
            if heading.startswith("column ") or marks.intersection(WORDS["marks"])
        }
        # If the first of them follows the well or the date, each stands before its result.
        first = next((h for h in self._headings if h in self._helpers), None)
        labels = names.all("well", self._headings) + names.all("time", self._headings)
        leading = first is not None and self._headings[self._headings.index(first) - 1] in labels
        backwards = leading and first not in self._by_role["unit"]
        self._line = self._headings[::-1] if backwards else self._headings

    def named_after(self, heading: str) -> dict[str, list[str]]:
        """By role, columns such as ``TCE flag`` for ``TCE``."""
        prefix = key(split_unit(heading)[0])
        others = [other for other in self._headings if key(other).startswith(prefix)]
        return {role: self._names.all(role, others, prefix) for role in _ROLES}

    def describing(self, heading: str) -> dict[str, list[str]]:
        """By role, the columns of the results under `heading`."""
        if coded := re.fullmatch(WORDS["coded_value"], key(heading)):
            remarks = [h for h in self._headings if key(h) == coded.expand(WORDS["coded_remark"])]
            return {role: [] for role in RESULT} | {"value": [heading], "qualifier": remarks}
        following = self._line[self._line.index(heading) + 1 :]
        adjacent = list(takewhile(self._helpers.__contains__, following))
        columns = {
            role: own
            or [h for h in self._by_role[role] if h in adjacent or role in self._names.named]
            for role, own in self.named_after(heading).items()
        }
        if "qualifier" not in self._names.named:
            columns["qualifier"] += self._unnamed_flags(heading, adjacent)
            if not columns["qualifier"] and (stray := set(adjacent) - self._generic):
                raise _unclear(min(stray), heading, "qualifier")
        for role in ("qualifier", "censored", "detected"):
            lone = self._by_role[role] if len(self._by_role[role]) == 1 else []
            for other in lone if not columns[role] else ():
                if (
                    role != "qualifier"
                    or Codes({}).read(self._sheet.cells[other], role, "keep").any()
                ):
                    raise _unclear(other, heading, role)
        if len(units := self._by_role["unit"]) == 1 and columns["unit"] in ([], units):
            # One column of units says less than a heading, and may be a long table's own.
            shared = not (self._sheet.units[heading] or self._by_role["value"])
            columns["unit"] = units if shared or "unit" in self._names.named else []
        return {"value": [heading]} | columns

    def _unnamed_flags(self, heading: str, adjacent: list[str]) -> list[str]:
        """Columns of marks that have no heading, or one such as ``TCE_code``."""
        name, found = re.escape(split_unit(heading)[0]), []
        for other in self._marks:
            # "Chromium VI", all ND, is another analyte, and "MW-10" another well than "MW-1".
            suffix = r"\D.*" if other in self._helpers else rf"[ _.-]?({WORDS['flag_suffix']})"
            nameless = other in adjacent and other.startswith("column ")
            if other != heading and (nameless or re.fullmatch(name + suffix, other, re.I)):
                found.append(other)
        return found


def _unclear(column: str, heading: str, role: str) -> ValueError:
    return ValueError(
        f"It is not clear whether {column!r} describes {heading!r}. Give "
        f"columns={{{role!r}: {column!r}}} if it does, and {{{role!r}: None}} if not."
    )
