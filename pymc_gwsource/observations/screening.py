"""Which rows are not measurements of the aquifer, or not the ones that were asked for."""

import re

import numpy as np
import pandas as pd

from ..site.units import basis_of
from .cells import TEXT, matches
from .codes import Codes, Meaning, exclusions
from .columns import Names, key
from .selection import Selection
from .vocabulary import VOCABULARY, WORDS

_FRACTIONS = {key(word): name for name, words in VOCABULARY["fractions"].items() for word in words}
_BOTH_FRACTIONS = {"total", "dissolved"}
_ROUNDING = 0.05  # between one result as N and as NO3, each given to two digits


def without(rows: pd.DataFrame, faults: dict[str, np.ndarray]) -> tuple[pd.DataFrame, pd.Series]:
    """The rows that have none of the `faults`, and for each of the others its first."""
    fault = np.select(list(faults.values()), range(len(faults)), -1)
    reasons = pd.Series(np.array(list(faults))[fault[fault >= 0]], rows.index[fault >= 0], TEXT)
    return rows[fault < 0] if len(reasons) else rows, reasons


def samples(cells: pd.DataFrame, names: Names, codes: Codes) -> tuple[pd.DataFrame, pd.Series]:
    """The rows that are valid samples of the aquifer, and why the others are not."""
    wells = names.all("well", cells)
    summary = matches(cells[wells[0]], WORDS["summary"]).copy()
    for heading in names.all("time", cells)[:1]:
        worded = (cells[heading] >= "A").to_numpy()  # digits sort before letters
        summary[worded] |= matches(cells[heading][worded], WORDS["summary"])
    empty = (cells[wells[0]] == "").to_numpy(copy=True)
    if empty.any():
        summary = summary | (empty & matches(cells.iloc[:, 0], WORDS["summary"]))
        empty[empty] = (cells[empty] == "").all(axis=1)
    blank = np.any([matches(cells[heading], WORDS["blank_name"]) for heading in wells], axis=0)
    meanings = np.where(blank, Meaning.BLANK, Meaning.KEEP)
    for role in ("sample_type", "status", "reportable"):
        for heading in names.all(role, cells):
            meanings = np.maximum(meanings, codes.read(cells[heading].mask(summary, ""), role))
    return without(cells, {"empty row": empty, "summary line": summary, **exclusions(meanings)})


def one_fraction(
    cells: pd.DataFrame, names: Names, wanted: list[str]
) -> tuple[pd.DataFrame, pd.Series]:
    """The rows of the `wanted` fractions, or of the only one; total and dissolved never mix."""
    heading, other = _fraction_column(cells, names), np.zeros(len(cells), bool)
    if heading is None and wanted:
        raise ValueError(
            "fraction= is given, but no column of fractions was found. Name it with "
            "columns={'fraction': ...}."
        )
    if heading is not None:
        # Under "Filtered", N is no; under EQuIS's "total_or_dissolved", not applicable.
        words = _FRACTIONS | (
            {"n": "total"} if re.fullmatch("(field)?filtered", key(heading)) else {}
        )
        found = {text: words.get(key(text), key(text)) for text in cells[heading].unique()}
        stated = [text for text, name in found.items() if name]
        chosen = {words.get(key(text), key(text)) for text in wanted}
        if not wanted and not any({found[t] for t in stated} <= {n} for n in _FRACTIONS.values()):
            raise ValueError(
                f"{heading!r} has the fraction(s) {stated}, which differ or are not understood. "
                f"Choose one, as in fraction={stated[0]!r}, or list those to be merged."
            )
        if wanted and chosen.isdisjoint(found.values()):
            raise ValueError(
                f"There is no fraction {wanted} under {heading!r}; there are {stated}."
            )
        if wanted:
            other = ~cells[heading].isin([t for t in found if found[t] in chosen]).to_numpy()
    return without(cells, {"another fraction": other})


def _fraction_column(cells: pd.DataFrame, names: Names) -> str | None:
    """The one with a usual name, or else one that holds both words."""
    heading = names.first("fraction", cells)
    if heading is not None or "fraction" in names.named:
        return heading
    for heading in cells:
        likely = set(map(str.lower, cells[heading].iloc[:100].tolist())) & _BOTH_FRACTIONS
        if likely and set(map(str.lower, cells[heading].unique())) >= _BOTH_FRACTIONS:
            return heading
    return None


def repeats(rows: pd.DataFrame, selection: Selection, names: Names) -> np.ndarray:
    """Copies of other rows. In a long table, a column of heads repeats for each analyte."""
    if selection.wide and names.first("analyte", selection.cells):
        return rows.duplicated(["well", "time", "value"]).to_numpy()
    # Comparing text is slow, so only rows that agree in time and value are compared.
    value, time = (rows[name].to_numpy().view(np.int64) for name in ("value", "time"))
    repeated = pd.Index(value * 31 + time).duplicated(keep=False)
    if repeated.any():
        repeated[repeated] = selection.cells.loc[rows.index[repeated]].duplicated()
    if len(rows) and (heading := names.first("basis", selection.cells)):
        repeated |= _restated(rows, selection.cells.loc[rows.index, heading])
    return repeated


def _restated(rows: pd.DataFrame, bases: pd.Series) -> np.ndarray:
    """The USGS gives one result both as N and as NO3. That on the table's own basis is kept."""
    unit = rows["unit"].iloc[0]
    own = bases.isin([t for t in bases.unique() if basis_of(with_basis("g", t)) == basis_of(unit)])
    sample = [rows["well"], rows["time"], rows["censored"]]
    original = rows["value"].where(own).groupby(sample).transform("first")
    return (~own & np.isclose(rows["value"], original, rtol=_ROUNDING, atol=0)).to_numpy()


def with_basis(unit: str, basis: str) -> str:
    """`unit` with the basis that a column of its own gives, such as ``as N``."""
    if not (unit and basis) or basis.casefold() in WORDS["no_unit"] or basis_of(unit):
        return unit
    return f"{unit} as {basis.split()[-1]}"
