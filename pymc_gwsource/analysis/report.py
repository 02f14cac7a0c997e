"""The HTML report."""

import base64
import io
from collections.abc import Callable
from functools import partial
from importlib.resources import files
from typing import Any

import jinja2
import numpy as np
import pandas as pd
from matplotlib.figure import Figure

_MAX_WELL_PLOTS = 60


def render(answers: Any, title: str, time: Any, limit: float | None) -> str:
    result, points = answers.result, answers.points
    has_sources, has_grid = bool(answers.releases[0]), answers.simulator.plan_view() is not None
    maps = [answers.plot_site] if has_grid else []
    if has_grid:
        time = points["time"].max() if time is None else time
        maps.append(partial(answers.plot_plume, time))
        if limit is not None:
            maps.append(partial(answers.plot_exceedance, time, limit))
    series = points[["well", "quantity"]].drop_duplicates()
    fits = [
        partial(answers.plot_breakthrough, well, quantity=quantity)
        for well, quantity in series.head(_MAX_WELL_PLOTS).itertuples(index=False)
    ]
    checks = result["checks"].to_dataset()[["passed", "message"]].to_dataframe()
    inputs = answers._inputs
    data = points if answers.observations is None else answers.observations.drop(columns="point")
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined)
    environment.filters["cell"] = _cell
    template = files(__package__).joinpath("report.html").read_text(encoding="utf-8")
    return environment.from_string(template).render(
        title=title,
        prob=f"{answers.prob:.0%}",
        checks=checks,
        sources=answers.sources().reset_index() if has_sources else None,
        history=_image(answers.plot_history, (8, 3.4)) if has_sources else None,
        maps=[_image(draw, (6, 3.8)) for draw in maps],
        fits=[_image(draw, (4.2, 2.9)) for draw in fits],
        fits_left_out=len(series) - len(fits),
        learned=answers.learned().reset_index(),
        trade_offs=answers.trade_offs().head(15),
        inputs=pd.DataFrame(
            [(name, spec.size, spec.unit) for name, spec in inputs.items()],
            columns=["input", "values", "unit"],
        ),
        data=data,
        wells=points["well"].nunique(),
        unit=answers.simulator.concentration_unit,
        record={name: value for name, value in result.attrs.items() if name != "model"},
        model=result.attrs["model"],
    )


def _image(draw: Callable[..., Any], size: tuple[float, float]) -> str:
    figure, buffer = Figure(size, layout="constrained"), io.BytesIO()
    draw(ax=figure.subplots())
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def _cell(value: Any) -> str:
    if pd.isna(value):
        return ""
    if isinstance(value, pd.Timestamp):
        return value.strftime("%Y-%m-%d")
    if isinstance(value, float | np.floating):
        # Whole units for large numbers, so that map coordinates keep their digits.
        return f"{value:,.0f}" if 100 <= abs(float(value)) < 1e12 else f"{value:.3g}"
    return str(value)
