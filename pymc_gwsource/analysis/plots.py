"""Drawing. Names that a user chose are never parsed as mathematics."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib import colormaps
from matplotlib.collections import PolyCollection
from matplotlib.colors import PowerNorm
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.patheffects import withStroke
from scipy.ndimage import gaussian_filter

from .tables import Releases

_MAX_NAMED_WELLS = 40
_HALO = [withStroke(linewidth=2.5, foreground="white")]


def _axes(ax: Any) -> Any:
    if ax is None:
        from matplotlib import pyplot  # a report needs no window

        _, ax = pyplot.subplots(layout="constrained")
    return ax


def label(ax: Any, x: str, y: str, unit: str, title: str = "") -> None:
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(f"{y} ({unit})" if unit else y, parse_math=False)
    ax.set_title(title, parse_math=False)
    if x == "date":
        ax.xaxis.set_major_locator(AutoDateLocator(minticks=3, maxticks=7))
        ax.xaxis.set_major_formatter(ConciseDateFormatter(ax.xaxis.get_major_locator()))


def time_label(times: Any, simulator: Any) -> str:
    return "date" if times.dtype.kind == "M" else f"time ({simulator.clock.unit})"


def _legend(ax: Any, handles: list[Any], names: list[str], **options: Any) -> None:
    for text in ax.legend(handles, names, fontsize="small", **options).get_texts():
        text.set_parse_math(False)


def _name(ax: Any, name: str, place: Any, **style: Any) -> None:
    offset = {"xytext": (4, 4), "textcoords": "offset points", "path_effects": _HALO}
    ax.annotate(name, place, fontsize="small", parse_math=False, zorder=5, **offset | style)


def base_map(ax: Any, simulator: Any, points: pd.DataFrame) -> Any:
    ax = _axes(ax)
    if {"x", "y"} <= set(points):
        wells = points.drop_duplicates("well")
        ax.scatter(wells["x"], wells["y"], s=22, c="white", edgecolors="black", zorder=4)
        if len(wells) <= _MAX_NAMED_WELLS:
            for well, x, y in zip(wells["well"], wells["x"], wells["y"], strict=True):
                _name(ax, well, (x, y))
    unit = simulator.length_unit
    label(ax, f"x ({unit})" if unit else "x", "y", unit)
    ax.set_aspect("equal")
    ax.ticklabel_format(useOffset=False, style="plain")
    ax.locator_params(nbins=4)  # map coordinates are long
    return ax


def _grid(ax: Any, plan: Any, **style: Any) -> Any:
    collection = ax.add_collection(PolyCollection(plan.polygons, antialiased=False, **style))
    ax.margins(0)
    ax.autoscale_view()
    return collection


def zones(ax: Any, plan: Any) -> None:
    if plan is None:
        return
    names, index = np.unique([0] if plan.zones is None else plan.zones, return_inverse=True)
    colours = colormaps["Greys"](np.linspace(0.08, 0.45, len(names)))
    _grid(ax, plan, facecolors=colours[index], linewidths=0)
    if 1 < len(names) <= 12:
        swatches = [ax.fill([], [], color=colour)[0] for colour in colours]
        labels = [f"zone {name}" for name in names]
        _legend(ax, swatches, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def cells(ax: Any, plan: Any, values: np.ndarray, name: str, top: float | None) -> None:
    # A square-root scale shows a plume's faint edge beside its core.
    norm = PowerNorm(1 if top else 0.5, 0, top or values.max() or 1)
    collection = _grid(
        ax, plan, array=values, cmap="YlOrRd" if top else "GnBu", norm=norm, linewidths=0
    )
    ax.figure.colorbar(collection, cax=ax.inset_axes((1.03, 0, 0.03, 1)), label=name)


def source_positions(ax: Any, releases: Releases, density: bool = True) -> None:
    """A star at each source, or shading that holds 50% and 90% of an unknown position."""
    for number, name in enumerate(releases[0]):
        places = np.array([(each[name].x, each[name].y) for each in releases])
        middle, colour = places[np.argsort(places[:, 1])[len(places) // 2]], f"C{number}"
        if shaded := density and np.ptp(places, axis=0).any():
            pad = 0.25 * np.ptp(places, axis=0) + 0.05 * np.ptp(places, axis=0).max()
            extent = np.c_[places.min(axis=0) - pad, places.max(axis=0) + pad]
            counts, x, y = np.histogram2d(places[:, 0], places[:, 1], bins=60, range=extent)
            smooth = gaussian_filter(counts, 2).T
            ranked = np.sort(smooth, axis=None)[::-1]
            levels = ranked[np.searchsorted(ranked.cumsum() / ranked.sum(), [0.9, 0.5])]
            for level in levels:
                centres = (x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2
                ax.contourf(*centres, smooth, [level, np.inf], colors=colour, alpha=0.5)
        if not shaded:
            ax.scatter(
                *middle, marker="*", s=110, c=colour, edgecolors="black", linewidths=0.5, zorder=4
            )
        below = middle[0], np.quantile(places[:, 1], 0.02) if shaded else middle[1]
        _name(ax, name, below, xytext=(0, -14), ha="center", fontweight="bold")


def history(ax: Any, rates: xr.Dataset) -> Any:
    ax = _axes(ax)
    edges = np.append(rates["start"], rates["end"][-1:])
    lines = []
    for number in range(rates.sizes["source"]):
        lower, median, upper = (
            np.append(rates[name][number], rates[name][number, -1])
            for name in ("lower", "median", "upper")
        )
        ax.fill_between(edges, lower, upper, step="post", color=f"C{number}", alpha=0.25, lw=0)
        lines += ax.step(edges, median, where="post", color=f"C{number}")
    _legend(ax, lines, [str(name) for name in rates["source"].values])
    unit = rates["median"].attrs["units"]
    time = "date" if edges.dtype.kind == "M" else f"time ({unit.split('/')[-1]})"
    label(ax, time, "release rate", unit, f"Median and {rates.attrs['prob']:.0%} interval")
    ax.set_ylim(bottom=min(0, float(rates["lower"].min())))
    return ax


def breakthrough(
    ax: Any, times: np.ndarray, fitted: np.ndarray, predictive: Any, data: pd.DataFrame | None
) -> Any:
    """`fitted` and `predictive` hold a lower end, a median and an upper end for each time."""
    ax = _axes(ax)
    for band, alpha, name in ((predictive, 0.15, "new samples"), (fitted, 0.4, "fitted")):
        if band is not None and len(np.unique(times)) > 1:
            ax.fill_between(times, band[0], band[2], color="C0", alpha=alpha, lw=0, label=name)
        elif band is not None:
            ax.vlines(times, band[0], band[2], color="C0", alpha=alpha, lw=10, label=name)
    ax.plot(times, fitted[1], color="C0")
    if data is not None:
        values = data["value"].to_numpy()
        censored = np.broadcast_to(np.asarray(data.get("censored", False), bool), values.shape)
        ax.plot(times[~censored], values[~censored], "ko", ms=4, label="measured")
        if censored.any():
            ax.plot(times[censored], values[censored], "kv", mfc="white", label="below this limit")
    ax.legend(fontsize="small")
    return ax
