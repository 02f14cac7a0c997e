"""`gw.Answers`: what a hydrogeologist hands over."""

from pathlib import Path

import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.colors import Normalize

from ..forward import Table
from . import map_plots, plots, residuals
from .findings import Findings, Time
from .intervals import interval
from .maps import layer_count, plan_of
from .sentences import time_words


class Answers(Findings):
    """Tables, forecasts, plots and a report, from a result of `gw.invert`.

    Each plot draws on the matplotlib axes `ax`, or on new ones, and returns them.

    Args:
        result: From `gw.invert`, or loaded from its netCDF file.
        simulator: The model's simulator, or the same site running for longer. Another is refused.
        observations: The table that the model observed, in any order and unit.
        prob: The probability inside each equal-tailed interval.
        draws: Posterior draws for answers that cost a run each: forecasts, maps, and the mass
            from a fixed-concentration source.
        executor: A `concurrent.futures.Executor` or a Dask client, for forecasts.
        store: A folder that keeps the runs of forecasts. It may be that of `gw.invert`.
    """

    def plot_site(self, ax: Axes | None = None) -> Axes:
        """A map of zones and wells, with each source or the density of its position."""
        ax = self._base_map(ax, named=True, density=True)
        map_plots.zones(ax, self.simulator.plan_view())
        return ax

    def plot_history(self, ax: Axes | None = None) -> Axes:
        """Each source's release rate through time, with its interval."""
        return plots.history(ax, self.history())

    def plot_breakthrough(
        self, well: str, ax: Axes | None = None, quantity: str = "concentration"
    ) -> Axes:
        """One well's data and non-detects, under the fitted and the predictive interval."""
        points, fit, data = self.points, self.fit, self.observations
        alike = points[points["quantity"] == quantity]
        rows = alike.index[alike["well"] == str(well)]
        if rows.empty:
            wells = alike["well"].unique().tolist()
            raise ValueError(f"No {quantity} was observed at {well!r}. The wells are {wells}.")
        times = points.get("time", pd.Series(points.index))[rows].sort_values(kind="stable")
        fitted, predictive = interval(fit.fitted[:, times.index], self.prob), None
        if fit.predictive is not None:
            predictive = residuals.new_samples(fit.predictive[:, times.index], self.prob)
        ax = plots.breakthrough(ax, times, fitted, predictive, data)
        if quantity == "concentration":  # on one scale for all wells
            values = fit.fitted[fit.central_row, alike.index]
            if data is not None and len(measured := data["value"][data["quantity"] == quantity]):
                values = measured.to_numpy()
            high = max(values.max(), fitted.max())
            plots.logarithmic(ax, "y", plots.log_foot(values), values.min(), high)
        time = plots.time_label(times.to_numpy(), self.simulator.clock.unit)
        plots.label(ax, time, plots.with_unit(quantity, fit.unit_of(quantity)), str(well))
        return ax

    def plot_fit(self, ax: Axes | None = None, quantity: str = "concentration") -> Axes:
        """Simulated against measured values, of all wells."""
        rows = self.residuals()
        if (alike := rows[rows["quantity"] == quantity]).empty:
            raise ValueError(f"No {quantity} was observed; only {list(rows['quantity'].unique())}.")
        return plots.observed_against_simulated(ax, alike, self.fit.unit_of(quantity))

    def plot_residuals(self, ax: Axes | None = None) -> Axes:
        """A map of each well's median ratio of measured to simulated concentration."""
        if not {"x", "y"} <= set(wells := residuals.by_well(self.residuals())):
            raise ValueError("A map of residuals needs the x and y of the simulator's points.")
        ax, plan = self._base_map(ax, named=True), self.simulator.plan_view()
        map_plots.zones(ax, plan and plan._replace(zones=None))
        map_plots.residuals(ax, wells)
        return ax

    def plot_plume(self, time: Time, ax: Axes | None = None) -> Axes:
        """A map of the median concentration at `time`."""
        median, ax = self.plume(time)["median"].to_numpy(), self._base_map(ax)
        name = plots.with_unit("median concentration", self.fit.unit_of("concentration"))
        map_plots.plume(ax, plan_of(self._forecaster.simulator), median, name)
        ax.set_title(time_words(self.simulator.clock, time, day=True))
        return ax

    def plot_exceedance(self, time: Time, limit: float, ax: Axes | None = None) -> Axes:
        """A map of the probability that the concentration at `time` is above `limit`."""
        chance, ax = self.plume(time, limit)["exceedance"].to_numpy(), self._base_map(ax)
        name = f"probability above {limit:g} {self.fit.unit_of('concentration')}"
        plan = plan_of(self._forecaster.simulator)
        map_plots.cells(ax, plan, chance, name, "YlOrRd", Normalize(0, 1))
        ax.set_title(time_words(self.simulator.clock, time, day=True))
        return ax

    def plot_field(self, name: str = "K", ax: Axes | None = None, layer: int = 0) -> Axes:
        """A map of the median of an input that has a value per cell."""
        median, ax = self.field(name, layer)["median"], self._base_map(ax)
        title = plots.with_unit(f"median {name}", median.attrs["units"])
        map_plots.field(ax, plan_of(self.simulator), median.to_numpy(), title)
        ax.set_title(self._layer_title(name, layer))
        return ax

    def plot_learned(self, name: str = "K", ax: Axes | None = None, layer: int = 0) -> Axes:
        """A map of how much the data narrowed an input that has a value per cell."""
        percent = 100 * (1 - self.field(name, layer)["width_ratio"].to_numpy())
        ax, title = self._base_map(ax), f"uncertainty of {name} removed (%)"
        map_plots.cells(ax, plan_of(self.simulator), percent, title, "Greens", Normalize(0, 100))
        ax.set_title(self._layer_title(name, layer))
        return ax

    def plot_first_exceedance(self, found: xr.Dataset, ax: Axes | None = None) -> Axes:
        """How the probabilities in `found`, a result of `first_exceedance`, grow with time."""
        unit = self.fit.unit_of("concentration")
        return plots.first_exceedance(ax, found, self.simulator.clock.unit, unit)

    def plot_next_samples(self, ranked: pd.DataFrame, ax: Axes | None = None) -> Axes:
        """A map of `ranked`, a result of `next_samples`, with each place at its best date."""
        if not {"x", "y", "narrowing"} <= set(ranked):
            raise ValueError("Give the table of next_samples, for candidates with x and y.")
        ax = self._base_map(ax)
        map_plots.next_samples(ax, self._forecaster.simulator.plan_view(), ranked)
        return ax

    def report(
        self,
        path: str | Path,
        *,
        title: str = "Source identification",
        time: Time | None = None,
        limit: float | None = None,
        receptors: Table | None = None,
    ) -> Path:
        """Write one self-contained HTML file: findings, fit, what was set, and checks.

        Args:
            path: The file to write.
            title: Its heading.
            time: When to map the plume, which costs `draws` runs; by default, the last sample.
            limit: A concentration, for a map of the probability of exceeding it.
            receptors: A table of wells, with ``x`` and ``y``, for when each first passes `limit`.
        """
        from .report import render

        if receptors is not None and limit is None:
            raise ValueError("receptors needs limit=, the concentration that they must not pass.")
        if self._forecaster.simulator is not self.simulator:
            raise ValueError("A report is about the site as it is. Call it without what_if.")
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(render(self, title, time, limit, receptors), encoding="utf-8")
        return Path(path)

    def _layer_title(self, name: str, layer: int) -> str:
        layers = layer_count(self.fit, name)
        return f"layer {layer} of 0 to {layers - 1}" if layers > 1 else ""

    def _base_map(self, ax: Axes | None, named: bool = False, density: bool = False) -> Axes:
        ax = map_plots.base_map(ax, self.points, self.simulator.length_unit, named)
        if self.has_sources:
            map_plots.source_positions(ax, self.releases, density)
        return ax
