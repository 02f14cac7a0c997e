"""Units as a file states them: in a heading, in a title or a footnote, or row by row."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

import pandas as pd

from ..site.units import basis_of, conversion, factor, kind_of
from .vocabulary import WORDS, warn

CONCENTRATIONS = ("mass/volume", "activity/volume")
_LONGEST_HEADING, _LONGEST_NOTE, _MOST_NOTES = 200, 1000, 500
_LONGEST_UNIT_WORDS = 5  # milligrams per liter as nitrogen
_BRACKETED = re.compile(r"(.+?)[\s_,]*[(\[](?:in )?((?:[^()\[\]]|\(US\))*)[)\]]")
_LOOKS_LIKE_UNIT = re.compile(r"\S+ ?/ ?\S+.*|(m|ft|feet|days|years)\b.*|%", re.IGNORECASE)


def kind(text: str) -> str:
    """What `text` measures; empty if it is no unit."""
    try:
        return kind_of(text)
    except ValueError:
        return ""


@lru_cache(maxsize=4096)
def split_unit(heading: str) -> tuple[str, str]:
    """``Benzene (µg/L)`` and ``benzene_ug_l`` as a name and a unit; the unit may be empty."""
    if len(heading) > _LONGEST_HEADING:
        return heading, ""
    if match := _BRACKETED.fullmatch(heading.replace("（", "(").replace("）", ")")):
        unit = match[2].strip()
        # (D) and (T) are fractions, not days and tonnes.
        known = kind(unit) in (*CONCENTRATIONS, "length", "time") and unit not in ("D", "S", "H")
        if known or _LOOKS_LIKE_UNIT.fullmatch(unit):
            return match[1], unit
    for gap in re.finditer(r"(?<=[^\s_,])([\s_,]+(in[ _])?|(?=%$))", heading):
        unit = re.sub(r"(?i)(?<=[giq])(_per_|_|)(?=(l|m3)(_|$))", "/", heading[gap.end() :])
        unit = unit.replace("_", " ")
        timed = kind(unit) == "time" and unit.lower().endswith(("days", "years", "hours", "yr"))
        if timed or unit == "%" or kind(unit) in (*CONCENTRATIONS, "length"):
            return heading[: gap.start()], unit
    return heading, ""


def unit_in_notes(notes: Sequence[str], about: str, kinds: Sequence[str]) -> str:
    """The unit of these `kinds` in the titles and footnotes that match the pattern `about`.

    A concentration's may be in any note, if none of those has it.
    """
    notes = [note[:_LONGEST_NOTE] for note in notes]
    clauses = [clause for note in notes for clause in re.split(r"[;,]|\. | and ", note)]
    searches = [[t for t in texts if re.search(about, t, re.I)] for texts in (clauses, notes)]
    if "length" not in kinds:  # but a line that defines a parameter code speaks of that alone
        searches.append([note for note in notes if not re.match(r"\W*[A-Za-z]?\d{5} +- ", note)])
    for texts in searches:
        units = [unit for text in texts[:_MOST_NOTES] for unit in _units_in(text, kinds)]
        if any(kind(unit) != kind(units[0]) or factor(unit, units[0]) != 1 for unit in units):
            raise ValueError(
                f"The title or the notes state several units, {list(dict.fromkeys(units))}. "
                "Put each column's unit in its heading, as in 'TCE (ug/L)'."
            )
        if units:
            return units[0]
    return ""


def _units_in(text: str, kinds: Sequence[str]) -> Iterable[str]:
    words, start = re.findall(r"[^\s,;:=()\[\]\"]+", re.sub(r"\.(\s|$)", " ", text)), 0
    while start < len(words):
        phrases = (words[start : start + size] for size in range(_LONGEST_UNIT_WORDS, 0, -1))
        unit = next((each for each in phrases if kind(" ".join(each)) in kinds), [])
        # After a number, as in "the standard is 5 ug/L", it is that number's own.
        if unit and not (start and re.fullmatch(r"[<>]?[\d.]{1,6}", words[start - 1])):
            yield " ".join(unit)
        start += len(unit) or 1


def common_unit(units: pd.Series, target: str | None, name: str) -> tuple[str, dict[str, float]]:
    """The unit of the results in `name`, by default the commonest, and the factors to it."""
    present = [unit for unit, count in units.value_counts().items() if count]
    if "" in present and len(present) > 1:
        raise ValueError(f"Row {(units == '').idxmax()} has a result but no unit. Fill it in.")
    bases = {basis_of(unit): unit for unit in present}
    if len(bases) > 1 and not basis_of(target or ""):
        example = next(unit for basis, unit in bases.items() if basis)
        raise ValueError(
            f"The units {list(bases.values())} have different bases. Choose one to convert to, "
            f"as in unit={example!r}; results that state none are taken to have it."
        )
    if target and present == [""]:
        warn(f"The file states no unit for {name!r}, so its numbers are taken to be in {target}.")
    if not target:
        target = next(iter(present), "")
        if target and not kind(target):
            warn(
                f"The unit {target!r} of {name!r} is not known, and cannot be converted. Correct "
                f"it, or accept it with unit={target!r} (for heads, head_unit=)."
            )
    scale = {}
    for unit in present:
        try:
            scale[unit] = conversion(unit, target) if unit else 1.0
        except ValueError as error:
            raise ValueError(f"Row {(units == unit).idxmax()}: {error}") from None
    return target, scale


def without_placeholders(units: pd.Series) -> pd.Series:
    """A column of units, empty where it has a word for none."""
    empty = [unit for unit in units.unique() if unit.casefold() in WORDS["no_unit"]]
    return units.mask(units.isin(empty), "") if empty else units
