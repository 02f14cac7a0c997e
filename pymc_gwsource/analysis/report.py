"""The HTML report."""

import base64
import io
import re
from collections.abc import Callable, Iterator
from functools import partial
from importlib.resources import files
from typing import Any, NamedTuple

import jinja2
import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.figure import Figure

from ..forward import Table
from . import sentences
from .answers import Answers
from .findings import Time
from .intervals import ENDS, interval
from .inversion import POSTERIOR, PRIOR, at_rows
from .maps import field_names
from .releases import ASSUMED, SET
from .residuals import by_well
from .sentences import digits_for, number, spread

_MAX_WELL_PLOTS, _MAX_ROWS, _MAX_TRADE_OFFS = 24, 5000, 10
_MAP, _SQUARE, _WIDE, _PANEL = (5.6, 3.3), (4.2, 4.0), (8.5, 3.0), (3.7, 2.5)  # inches
_FAMILIES = {
    "LogNormal": "log-normal",
    "TruncatedNormal": "truncated normal",
    "HalfNormal": "half-normal",
    "StudentT": "Student's t",
    "Bernoulli": "a switch",
}


class Picture(NamedTuple):
    source: str
    caption: str


def render(
    answers: Answers, title: str, time: Time | None, limit: float | None, receptors: Table | None
) -> str:
    result, simulator, data = answers.result, answers.simulator, answers.observations
    has_sources = answers.has_sources
    findings = (sentences.about_sources if has_sources else sentences.about_unknowns)(answers)
    series = (
        [_picture(answers.plot_history, _WIDE, "What each source released.")] if has_sources else []
    )
    if receptors is not None and limit is not None:
        passing = answers.first_exceedance(receptors, limit)
        findings += sentences.about_exceedance(answers, passing)
        draw = partial(answers.plot_first_exceedance, passing)
        series.append(_picture(draw, _WIDE, "When the limit is first passed."))
    wells = _wells_to_draw(answers)
    rows = answers.points if data is None else data.drop(columns="point").dropna(how="all", axis=1)
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["cell"] = _cell
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=title,
        prob=f"{answers.prob:.0%}",
        checks=_checks(answers),
        approximate=bool(result.attrs.get("approximate", 0)),
        findings=findings,
        has_sources=has_sources,
        fit=[] if data is None else sentences.about_fit(answers),
        sources=_estimated(answers) if has_sources else None,
        series=series,
        maps=list(_maps(answers, time, limit)),
        comparisons=list(_comparisons(answers)),
        wells=[
            _picture(partial(answers.plot_breakthrough, well), _PANEL, f"The fit at {well}.")
            for well in wells[:_MAX_WELL_PLOTS]
        ],
        wells_left_out=len(wells[_MAX_WELL_PLOTS:]),
        fixed=simulator.properties() | simulator.stresses(),
        priors=_priors(answers),
        trade_offs=answers.trade_offs().head(_MAX_TRADE_OFFS).round(2),
        data=rows.head(_MAX_ROWS),
        samples=len(rows),
        well_count=rows["well"].nunique(),
        unit=answers.fit.unit_of("concentration"),
        record={str(k).replace("_", " "): v for k, v in result.attrs.items() if k != "model"},
    )


def _checks(answers: Answers) -> pd.DataFrame:
    checks = answers.fit.checks.copy()
    checks["verdict"] = np.select(
        [~checks["checked"], checks["passed"]], ["not checked", "passed"], "failed"
    )
    if checks["verdict"].get("misfit") == "passed":  # which says nothing of how large that error is
        checks.loc["misfit", "message"] = "The misses are no larger than the errors allow."
    return checks


def _estimated(answers: Answers) -> pd.DataFrame:
    table = answers.sources()
    return table[~table["note"].isin([SET, ASSUMED]) & table["median"].notna()].reset_index()


def _maps(answers: Answers, time: Time | None, limit: float | None) -> Iterator[Picture]:
    if (plan := answers.simulator.plan_view()) is None:
        return
    yield _picture(answers.plot_site, _MAP, "Wells, and sources or their probable positions.")
    time = answers.points["time"].max() if time is None else time
    yield _picture(partial(answers.plot_plume, time), _MAP, "The plume.")
    if limit is not None:
        draw = partial(answers.plot_exceedance, time, limit)
        yield _picture(draw, _MAP, "Where the limit may be passed.")
    for name in field_names(answers.fit, plan):
        caption = f"{name}, cell by cell. The real aquifer is patchier than this median."
        yield _picture(partial(answers.plot_field, name), _MAP, caption)
        yield _picture(partial(answers.plot_learned, name), _MAP, f"Where the data tell of {name}.")


def _comparisons(answers: Answers) -> Iterator[Picture]:
    if (data := answers.observations) is None:
        return
    for quantity in sorted(data["quantity"].unique()):
        caption = f"Every {quantity}. A perfect fit would lie on the line."
        yield _picture(partial(answers.plot_fit, quantity=quantity), _SQUARE, caption)
    if {"x", "y"} <= set(data) and (data["quantity"] == "concentration").any():
        caption = "Red wells hold more than the model gives, and blue wells less."
        yield _picture(answers.plot_residuals, _MAP, caption)


def _wells_to_draw(answers: Answers) -> list[str]:
    """The wells with concentrations; if they are too many, the worst fitted first."""
    points = answers.points
    wells = list(points["well"][points["quantity"] == "concentration"].unique())
    if len(wells) > _MAX_WELL_PLOTS and answers.observations is not None:
        misses = by_well(answers.residuals())["miss"].reindex(wells)
        return list(misses.sort_values(ascending=False).index)
    return wells


def _priors(answers: Answers) -> pd.DataFrame:
    """The inputs that the model computes, then each unknown before and after the data."""
    result, fit, prob = answers.result, answers.fit, answers.prob
    families = dict(re.findall(r"^ *(.+?) ~ ([A-Za-z]+)\(", result.attrs["model"], re.MULTILINE))
    prior = result["prior"].data_vars
    direct = [
        name
        for name in fit.inputs
        if name in prior and _same(result["posterior"][name], result[POSTERIOR][name])
    ]
    rows = [(name, _derived(answers, name), "", "") for name in fit.inputs if name not in direct]
    for label, row in answers.learned().iterrows():
        name = str(label) if label in prior else str(label).rpartition("[")[0]
        family, draws = families.get(name, ""), prior[name].to_numpy()
        family = _FAMILIES.get(family, family.lower())
        unit = fit.inputs[name].unit if name in direct else ""
        if pd.isna(row["median"]):
            before, after = f"{draws[0, 0].size:,} values", ""
        elif np.isin(draws, (0, 1)).all():
            before, after = "0 or 1", ""
        else:
            before = _between(row["prior_lower"], row["prior_upper"], unit, prob)
            after = spread(row[list(ENDS)], unit)
        rows.append((label, "; ".join(filter(None, [family, before])), after, row["note"]))
    return pd.DataFrame(rows, columns=["unknown", "before the data", "after the data", "note"])


def _derived(answers: Answers, name: str) -> str:
    """The prior of an input that the model computes, with all its values pooled."""
    spec, draws = answers.fit.inputs[name], at_rows(answers.result[PRIOR][name], slice(None))
    if (draws == draws[0]).all():
        return f"set to {draws.mean():g} {spec.unit}" + (" on average" if spec.size > 1 else "")
    low, _, high = interval(draws.ravel(), answers.prob)
    between = _between(low, high, spec.unit, answers.prob)
    return f"{spec.size:,} values; {between}" if spec.size > 1 else between


def _same(first: xr.DataArray | xr.DataTree, second: xr.DataArray | xr.DataTree) -> bool:
    one, other = (at_rows(each, np.arange(2)) for each in (first, second))
    return one.shape == other.shape and np.allclose(one, other, atol=0)


def _between(low: float, high: float, unit: str, prob: float) -> str:
    digits = digits_for(high, high - low)
    return f"{prob:.0%} between {number(low, digits)} and {number(high, digits)} {unit}".strip()


def _picture(draw: Callable[..., object], size: tuple[float, float], caption: str) -> Picture:
    figure, buffer = Figure(size, layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    figure.savefig(buffer, format="png", dpi=150, metadata={"Software": None})
    return Picture("data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode(), caption)


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, pd.Timestamp):
        return value.strftime("%Y-%m-%d")
    if isinstance(value, bool | np.bool_):
        return "yes" if value else ""
    if isinstance(value, float | np.floating):
        # Whole units for large numbers, so that map coordinates keep their digits.
        return f"{value:,.0f}" if 1000 <= abs(float(value)) < 1e12 else number(float(value), 4)
    return str(value)
