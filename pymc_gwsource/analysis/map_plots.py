"""Maps of the site, of values by cell, of residuals and of places to sample."""

from typing import Any

import numpy as np
import pandas as pd
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import PolyCollection
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LogNorm, Normalize
from matplotlib.ticker import LogLocator, NullLocator, StrMethodFormatter
from scipy.ndimage import gaussian_filter

from ..simulators.base import PlanView
from .plots import axes, label, legend, name_at, with_unit
from .releases import Releases

_PLUME_RANGE = 1000  # from a plume's highest concentration to the lowest that is coloured
_WORST_FACTOR = 4  # ends the scale of residuals
_MAX_WELLS_NAMED, _MAX_ZONES_NAMED = 40, 12
_LOG_RANGE = 5  # a field that spans this factor gets a logarithmic scale


def base_map(ax: Axes | None, points: pd.DataFrame, unit: str, named: bool = True) -> Axes:
    ax = axes(ax)
    if {"x", "y"} <= set(points):
        wells = points.dropna(subset=["x", "y"]).drop_duplicates("well")
        ax.scatter(wells["x"], wells["y"], s=18, c="white", edgecolors="black", zorder=3)
        if named and len(wells) <= _MAX_WELLS_NAMED:
            for well, x, y in zip(wells["well"], wells["x"], wells["y"], strict=True):
                name_at(ax, well, (x, y), size="x-small", zorder=2)
    label(ax, with_unit("x", unit), with_unit("y", unit))
    ax.set_aspect("equal")
    ax.ticklabel_format(useOffset=False, style="plain")
    ax.locator_params(nbins=4)  # map coordinates are long
    return ax


def _grid(ax: Axes, plan: PlanView, **style: Any) -> PolyCollection:
    alike = len({len(corners) for corners in plan.polygons}) == 1  # one array draws far faster
    polygons: Any = np.array(plan.polygons) if alike else plan.polygons
    collection = PolyCollection(polygons, antialiased=False, linewidths=0, zorder=0, **style)
    ax.add_collection(collection)
    ax.margins(0)
    ax.autoscale_view()
    return collection


def _scale(ax: Axes, colours: ScalarMappable, name: str, **options: Any) -> Colorbar:
    bar = ax.figure.colorbar(colours, cax=ax.inset_axes((1.03, 0, 0.03, 1)), **options)
    bar.set_label(name, parse_math=False, fontsize="small")
    if isinstance(norm := colours.norm, LogNorm) and norm.vmin and norm.vmax:
        steps = (1.0,) if norm.vmax / norm.vmin > 100 else (1.0, 2.0, 5.0)
        bar.locator, bar.formatter = LogLocator(subs=steps), StrMethodFormatter("{x:,g}")
        bar.minorlocator = NullLocator()
    return bar


def zones(ax: Axes, plan: PlanView | None) -> None:
    if plan is None:
        return
    names, index = np.unique([0] if plan.zones is None else plan.zones, return_inverse=True)
    colours = colormaps["Greys"](np.linspace(0.08, 0.45, len(names)))
    _grid(ax, plan, facecolors=colours[index])
    if 1 < len(names) <= _MAX_ZONES_NAMED:
        swatches = [ax.fill([], [], color=colour)[0] for colour in colours]
        labels = [f"zone {name}" for name in names]
        legend(ax, swatches, labels, loc="upper left", bbox_to_anchor=(1, 1), frameon=False)


def cells(
    ax: Axes, plan: PlanView, values: np.ndarray, name: str, cmap: str, norm: Normalize
) -> None:
    _scale(ax, _grid(ax, plan, array=values, cmap=cmap, norm=norm), name)


def plume(ax: Axes, plan: PlanView, values: np.ndarray, name: str) -> None:
    top = values.max() if values.max() > 0 else 1.0
    least = top / _PLUME_RANGE
    cells(ax, plan, np.where(values > least, values, np.nan), name, "GnBu", LogNorm(least, top))


def field(ax: Axes, plan: PlanView, values: np.ndarray, name: str) -> None:
    wide = values.max() > _LOG_RANGE * values.min() > 0
    cells(ax, plan, values, name, "cividis", LogNorm() if wide else Normalize())


def residuals(ax: Axes, wells: pd.DataFrame) -> None:
    """Colours the wells that have a ``factor``; clean ones that the fit keeps clean stay white."""
    wells, norm = wells.dropna(subset="factor"), LogNorm(1 / _WORST_FACTOR, _WORST_FACTOR)
    style: Any = {"s": 110, "cmap": "RdBu_r", "norm": norm, "edgecolors": "black", "zorder": 4}
    dots = ax.scatter(wells["x"], wells["y"], c=wells["factor"], **style)
    bar = _scale(ax, dots, "measured ÷ simulated", extend="both")
    bar.set_ticks([1 / 4, 1 / 2, 1, 2, 4])


def next_samples(ax: Axes, plan: PlanView | None, table: pd.DataFrame) -> None:
    name, percent = "expected narrowing (%)", 100 * table["narrowing"]
    norm = Normalize(0, percent.max() or 1)
    if plan is not None and "cell" in table:
        values = percent.groupby(table["cell"]).max().reindex(range(len(plan.polygons)))
        cells(ax, plan, values.to_numpy(), name, "Purples", norm)
    else:
        zones(ax, plan and plan._replace(zones=None))
        best = percent.groupby([table["x"], table["y"]]).max().reset_index()
        style: Any = {"marker": "s", "s": 70, "cmap": "Purples", "norm": norm}
        _scale(ax, ax.scatter(best["x"], best["y"], c=best["narrowing"], **style), name)
    picks = table.dropna(subset="pick")
    ax.scatter(picks["x"], picks["y"], marker="X", s=70, c="gold", edgecolors="black", zorder=4)
    for number, x, y in zip(picks["pick"], picks["x"], picks["y"], strict=True):
        name_at(ax, str(number), (x, y), fontweight="bold")


def source_positions(ax: Axes, releases: Releases, density: bool = True) -> None:
    """A star at each source, or shading that holds 50% and 90% of an unknown position."""
    for number, name in enumerate(releases[0]):
        # A source that is switched off may be anywhere.
        present = [each[name] for each in releases if each[name].masses.sum() > 0]
        places = np.array([(each.x, each.y) for each in present or [releases[0][name]]])
        if not np.isfinite(places).all() or (not present and _moves(releases, name)):
            continue
        middle, colour = places[np.argsort(places[:, 1])[len(places) // 2]], f"C{number}"
        if shaded := density and np.ptp(places, axis=0).any():
            _shade(ax, places, colour)
        else:
            style: Any = {"marker": "*", "s": 110, "edgecolors": "black", "linewidths": 0.5}
            ax.scatter(middle[0], middle[1], c=colour, zorder=4, **style)
        below = middle[0], np.quantile(places[:, 1], 0.02) if shaded else middle[1]
        name_at(ax, name, below, xytext=(0, -14), ha="center", fontweight="bold")


def _moves(releases: Releases, name: str) -> bool:
    return len({(each[name].x, each[name].y) for each in releases}) > 1


def _shade(ax: Axes, places: np.ndarray, colour: str) -> None:
    pad = 0.25 * np.ptp(places, axis=0) + 0.05 * np.ptp(places, axis=0).max()
    extent = np.c_[places.min(axis=0) - pad, places.max(axis=0) + pad]
    counts, x, y = np.histogram2d(places[:, 0], places[:, 1], bins=60, range=extent)
    smooth, centres = gaussian_filter(counts, 2).T, ((x[1:] + x[:-1]) / 2, (y[1:] + y[:-1]) / 2)
    ranked = np.sort(smooth, axis=None)[::-1]
    for level in ranked[np.searchsorted(ranked.cumsum() / ranked.sum(), [0.9, 0.5])]:
        ax.contourf(*centres, smooth, [level, np.inf], colors=colour, alpha=0.5)
