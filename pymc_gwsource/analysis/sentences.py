"""The findings in plain words."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..site.units import Clock
from .findings import Findings, Time
from .fitted_errors import error_terms
from .intervals import CANNOT_TELL, CONTRADICTED, ENDS, interval
from .releases import ASSUMED, SET, source_table
from .residuals import by_well
from .unknowns import is_field

_POOR_FACTOR = 2.0
_MOST_NAMED = 8
_LEAST_DRAWS = 20  # for an interval


class Finding(NamedTuple):
    headline: str
    details: str = ""
    assumes: str = ""


def number(value: float, digits: int = 3) -> str:
    """Rounded, with separators, and without an exponent where it can be read so."""
    rounded = float(f"{value:.{digits}g}")
    return f"{rounded:,.12g}" if 1e-4 <= abs(rounded) < 1e12 else f"{rounded:g}"


def digits_for(value: float, width: float) -> int:
    """Enough significant digits of `value` to show a fifth of an interval's `width`."""
    return 2 + int(np.log10(max(2 * abs(value) / width, 1))) if width > 0 else 3


def spread(ends: np.ndarray | pd.Series, unit: str = "") -> str:
    """A median and its interval."""
    lower, median, upper = np.asarray(ends, float)
    digits = digits_for(median, upper - lower)
    middle = f"{number(median, digits)} {unit}".strip()
    if lower == upper:
        return middle
    return f"{middle} ({number(lower, digits)} to {number(upper, digits)})"


def chance(probability: float) -> str:
    """Draws cannot prove certainty, so this never claims it."""
    if probability < 0.01:
        return "under 1%"
    return "over 99%" if probability > 0.99 else f"{probability:.0%}"


def time_words(clock: Clock, time: Time, day: bool = False) -> str:
    elapsed = clock.elapsed(time)
    if clock.start is None:
        return f"{number(float(elapsed), 4 if day else 3)} {clock.unit}"
    date = pd.Timestamp(clock.labels(elapsed).item())
    return f"{date.day} {date:%B %Y}" if day else f"{date:%B %Y}"


def listed(words: list[str]) -> str:
    if len(words) > _MOST_NAMED:
        words = [*words[: _MOST_NAMED - 1], f"{len(words) - _MOST_NAMED + 1} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))


def about_sources(answers: Findings) -> list[Finding]:
    posterior, prior = answers.source_draws
    table = source_table(posterior, prior, answers.prob)
    names = table.index.unique("source")
    findings = [_about_source(answers, name, table.loc[name]) for name in names]
    counts = answers.source_count()
    if len(names) > 1 and counts["prior"].max() < 1:
        ranked = counts["probability"].sort_values(ascending=False)
        chances = [f"{chance(p)} for {count}" for count, p in ranked.items()]
        findings.append(
            Finding(
                f"The likeliest number of sources among the {len(names)} is {ranked.index[0]}.",
                f"The probability is {listed(chances)}.",
            )
        )
    return findings


def _about_source(answers: Findings, name: str, rows: pd.DataFrame) -> Finding:
    simulator, ends, notes = answers.simulator, rows[list(ENDS)], rows["note"]
    probability, unit = ends["median"]["probability"], simulator.mass_unit
    totals, prior = answers.source_draws[0][name, "total"], answers.source_draws[1][name]
    details, assumes = [], []
    if notes["total"] == SET:
        headline = f"The release of {name}, {spread(ends.loc['total'], unit)}, was set."
    elif notes["probability"] == ASSUMED:
        headline = f"{name} released {spread(ends.loc['total'], unit)}."
        assumes.append("it was a source (presence was assumed: the prior rules out zero)")
    else:
        headline = f"{name} was a source with a probability of {chance(probability)}."
        if ends["upper"]["total"] > 0:
            total = spread(ends.loc["total"], unit)
            details.append(f"Counting the chance of none, it released {total}.")
        if _LEAST_DRAWS <= (totals > 0).sum() < len(totals):
            total = spread(interval(totals[totals > 0].to_numpy(), answers.prob), unit)
            details.append(f"If it was a source, it released {total}.")
        before = prior["probability"].mean()
        before = round(before, 1) if 0.15 < before < 0.85 else before  # it is counted from draws
        assumes.append(f"the probability was about {before:.0%} before the data")
    if len(answers.releases[0]) > 1 and ends["upper"]["share"] > 0:
        lower, median, upper = (f"{end:.0%}" for end in ends.loc["share"])
        share = median if lower == upper else f"{median} ({lower} to {upper})"
        details.append(f"Its share of all that was released is {share}.")
    when, where = _dates(simulator.clock, ends), _position(simulator.length_unit, ends, notes)
    for words, parts in ((when, ["start", "stop"]), (where, ["x", "y"])):
        if words and (notes[parts] == SET).all():
            assumes.append(words)
        elif words and ends["upper"]["total"] > 0:
            sentence = f"if it was a source, {words}" if probability < 1 else words
            details.append(f"{sentence[0].upper()}{sentence[1:]}.")
        else:
            notes = notes.drop(parts)
    called = {"probability": "presence", "x": "position in x", "y": "position in y"}
    for note, words in ((CANNOT_TELL, "cannot tell"), (CONTRADICTED, "contradict the prior of")):
        if found := [called.get(each, each) for each in notes.index[notes == note]]:
            details.append(f"The data {words} its {listed(found)}.")
    return Finding(headline, " ".join(details), ", and that ".join(assumes))


def _dates(clock: Clock, ends: pd.DataFrame) -> str:
    def words(which: str) -> str:
        lower, median, upper = (time_words(clock, each) for each in ends.loc[which])
        return median if lower == upper else f"{median} ({lower} to {upper})"

    if ends.loc[["start", "stop"]].isna().any(axis=None):
        return ""
    at = "at" if clock.start is None else "in"
    return f"the release began {at} {words('start')} and ended {at} {words('stop')}"


def _position(unit: str, ends: pd.DataFrame, notes: pd.Series) -> str:
    if ends.loc[["x", "y"]].isna().any(axis=None):
        return ""
    x, y = (
        f"{ends['median'][axis]:,.10g} {unit}".strip()
        if notes[axis] == SET
        else spread(ends.loc[axis], unit)
        for axis in "xy"
    )
    return f"it lies at x = {x}, y = {y}"


def about_unknowns(answers: Findings) -> list[Finding]:
    """For a simulator without sources: the model's first few numbers."""
    prior, table = answers.result["prior"].data_vars, answers.learned()
    names = [name for name, each in prior.items() if each.ndim == 2 and not is_field(each)]
    return [
        Finding(f"{name} is {spread(row[list(ENDS)])}.", f"{note}.".capitalize() if note else "")
        for name, row in table.loc[names[:_MOST_NAMED]].iterrows()
        for note in [row["note"]]
    ]


def about_exceedance(answers: Findings, found: xr.Dataset) -> list[Finding]:
    clock, findings = answers.simulator.clock, []
    limit = f"{found.attrs['limit']:g} {answers.fit.unit_of('concentration')}".strip()
    end = time_words(clock, found["time"].values[-1])
    for well in found["well"].values:
        here = found.sel(well=well)
        lower, median, upper = (
            "never" if pd.isna(time := here[name].values[()]) else time_words(clock, time)
            for name in ENDS
        )
        passes = chance(1 - float(here["never"]))
        findings.append(
            Finding(
                f"{well} passes {limit} by {end} with a probability of {passes}.",
                f"The time at which it first does: {median} ({lower} to {upper})."
                if lower != "never"
                else "",
                "pumping, boundaries and releases go on as listed below",
            )
        )
    return findings


def about_fit(answers: Findings) -> list[str]:
    """How closely the model matches the data, in numbers."""
    rows, fit, sentences = answers.residuals(), answers.fit, []
    if len(factors := rows["factor"].dropna()):
        half, most = np.exp(np.quantile(np.abs(np.log(factors)), [0.5, 0.9]))
        sentences.append(
            f"In the plume, the model matches half of the {len(factors):,} concentrations within a "
            f"factor of {half:.2f}, and nine in ten within {most:.2f}."
        )
        misses = by_well(rows)["miss"].dropna().sort_values(ascending=False)
        if poor := [f"{well} ({miss:.1f})" for well, miss in misses.items() if miss > _POOR_FACTOR]:
            sentences.append(
                f"It typically misses by a factor of more than {_POOR_FACTOR:g} at {listed(poor)}."
            )
    for quantity, part in rows[rows["quantity"] != "concentration"].groupby("quantity"):
        miss = f"{number(np.sqrt(np.mean(part['residual'] ** 2)), 2)} {fit.unit_of(str(quantity))}"
        sentences.append(f"It misses {quantity}s by {miss.strip()} (root mean square).")
    if (relative := error_terms(fit, "concentration").get("model relative")) is not None:
        lower, median, upper = interval(relative, answers.prob)
        sentences.append(
            f"The model's own error, beyond that of the measurements, is estimated at {median:.0%} "
            f"({lower:.0%} to {upper:.0%}) of a concentration."
        )
    return sentences
