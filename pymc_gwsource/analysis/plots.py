"""Plots against time, and of the fit. Names that a user chose are never parsed as mathematics."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.patheffects import withStroke
from matplotlib.ticker import StrMethodFormatter

from .intervals import ENDS

_HALO = [withStroke(linewidth=2.5, foreground="white")]
_DECADES = 4  # that a concentration axis shows at most, above its linear foot


def axes(ax: Axes | None) -> Axes:
    if ax is None:
        from matplotlib import pyplot  # a report needs no window

        _, ax = pyplot.subplots(layout="constrained")
    return ax


def with_unit(name: str, unit: str) -> str:
    return f"{name} ({unit})" if unit else name


def label(ax: Axes, x: str, y: str, title: str = "") -> None:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.set_title(title, parse_math=False)
    if x == "date":
        ax.xaxis.set_major_locator(AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))


def time_label(times: np.ndarray, unit: str) -> str:
    return "date" if times.dtype.kind == "M" else with_unit("time", unit)


def legend(ax: Axes, handles: Sequence[Artist], names: Sequence[str], **options: Any) -> None:
    for text in ax.legend(handles, names, fontsize="small", **options).get_texts():
        text.set_parse_math(False)


def name_at(ax: Axes, name: str, place: tuple[float, float], **style: Any) -> None:
    offset: Any = {"xytext": (4, 4), "textcoords": "offset points", "path_effects": _HALO}
    ax.annotate(name, place, parse_math=False, **offset | {"size": "small", "zorder": 5} | style)


def log_foot(values: np.ndarray) -> float:
    """The power of ten below which an axis for these concentrations is linear, to show zero."""
    top = np.abs(values).max(initial=0) or 1.0
    least = max(values[values > 0].min(initial=top), top / 10 ** (_DECADES - 1))
    return 10 ** np.floor(np.log10(least))


def logarithmic(ax: Axes, which: str, foot: float, low: float, high: float) -> None:
    """Scale the axes named in `which` ("y" or "xy") for concentrations from `low` to `high`."""
    for name in which:
        getattr(ax, f"set_{name}scale")("symlog", linthresh=foot, linscale=0.5)
        getattr(ax, f"{name}axis").set_major_formatter(StrMethodFormatter("{x:,g}"))
        ax.set(**{f"{name}lim": (min(1.5 * low, -0.15 * foot), 2 * max(high, foot))})


def history(ax: Axes | None, rates: xr.Dataset) -> Axes:
    ax = axes(ax)
    edges = np.append(rates["start"], rates["end"][-1:])
    lines = []
    for number in range(rates.sizes["source"]):
        lower, median, upper = (np.append(rates[n][number], rates[n][number, -1]) for n in ENDS)
        ax.fill_between(edges, lower, upper, step="post", color=f"C{number}", alpha=0.25, lw=0)
        lines += ax.step(edges, median, where="post", color=f"C{number}")
    legend(ax, lines, [str(name) for name in rates["source"].values])
    unit, title = rates["median"].attrs["units"], f"Median and {rates.attrs['prob']:.0%} interval"
    label(ax, time_label(edges, unit.split("/")[-1]), with_unit("release rate", unit), title)
    ax.set_ylim(bottom=min(0, float(rates["lower"].min())))
    return ax


def breakthrough(
    ax: Axes | None,
    times: pd.Series,
    fitted: np.ndarray,
    predictive: np.ndarray | None,
    data: pd.DataFrame | None,
) -> Axes:
    """`fitted` and `predictive` hold three ends for each of `times`, whose index is the point."""
    ax, when = axes(ax), times.to_numpy()
    for band, alpha, name in ((predictive, 0.15, "new samples"), (fitted, 0.4, "fitted")):
        if band is not None and times.nunique() > 1:
            ax.fill_between(when, band[0], band[2], color="C0", alpha=alpha, lw=0, label=name)
        elif band is not None:
            ax.vlines(when, band[0], band[2], color="C0", alpha=alpha, lw=10, label=name)
    ax.plot(when, fitted[1], color="C0")
    if data is not None:
        data = data.join(times.rename("when"), on="point", how="inner")
        data = data.sort_values("when", kind="stable")
        found, limits = data[~data["censored"]], data[data["censored"]]
        if len(found):
            ax.plot(found["when"].values, found["value"].values, "ko", ms=4, label="measured")
        if len(limits):
            ax.plot(
                limits["when"].values,
                limits["value"].values,
                "kv",
                mfc="w",
                label="below this limit",
            )
    ax.legend(fontsize="x-small")
    return ax


def observed_against_simulated(ax: Axes | None, rows: pd.DataFrame, unit: str) -> Axes:
    """`rows` are the residuals of one quantity."""
    ax, quantity = axes(ax), rows["quantity"].iloc[0]
    both = rows[["value", "median"]].to_numpy()
    for censored, marker, name in ((False, "o", "measured"), (True, "<", "below this limit")):
        if len(part := rows[rows["censored"] == censored]):
            ax.vlines(part["value"], part["lower"], part["upper"], color="C0", alpha=0.3, lw=1)
            face = "white" if censored else "C0"
            ax.plot(part["value"], part["median"], marker, c="C0", mfc=face, ms=3.5, label=name)
    line = np.array([both.min(), both.max()], float)
    if quantity == "concentration":
        foot = log_foot(rows["value"].to_numpy())
        logarithmic(ax, "xy", foot, *line)
        line = np.r_[0, np.geomspace(foot / 10, 2 * max(line[1], foot), 60)]
        ax.fill_between(line, line / 2, line * 2, color="0.92", zorder=0, label="within twofold")
        ax.legend(fontsize="x-small", loc="upper left")
    else:
        line += np.array([-1, 1]) * 0.1 * (np.ptp(line) or abs(line[0]) or 1)
        ax.locator_params(nbins=4)
        worst = rows.iloc[rows["residual"].abs().argmax()]
        name_at(ax, worst["well"], (worst["value"], worst["median"]), color="0.35")
    ax.plot(line, line, color="0.4", lw=0.8)
    ax.set_box_aspect(1)
    label(ax, with_unit(f"measured {quantity}", unit), with_unit(f"simulated {quantity}", unit))
    return ax


def first_exceedance(ax: Axes | None, found: xr.Dataset, time_unit: str, unit: str) -> Axes:
    ax, times = axes(ax), found["time"].to_numpy()
    lines = ax.plot(times, found["probability"].to_numpy().T)
    legend(ax, lines, [str(well) for well in found["well"].values])
    ax.set_ylim(-0.02, 1.02)
    title = f"Has passed {found.attrs['limit']:g} {unit}"
    label(ax, time_label(times, time_unit), "probability", title.strip())
    return ax
