"""`gw.Answers`: what a hydrogeologist hands over."""

from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from . import plots, tables
from .findings import Findings
from .fit import at_rows


class Answers(Findings):
    """Tables, forecasts, plots and a report, from a result of `gw.invert`.

    Each plot draws on the matplotlib axes `ax`, or on new ones, and returns them.

    Args:
        result: From `gw.invert`, or loaded from its netCDF file.
        simulator: The model's simulator, or one with the same inputs that runs for longer.
        observations: The table that the model observed, to show the data in plots.
        prob: The probability inside each equal-tailed interval.
        draws: Posterior draws for answers that cost a run each: forecasts, maps, and the mass
            from a fixed-concentration source.
        executor: A `concurrent.futures.Executor` or a Dask client, for forecasts.
    """

    def plot_site(self, ax: Any = None) -> Any:
        """A map of zones and wells, with each source or the density of its position."""
        ax = plots.base_map(ax, self.simulator, self.points)
        plots.zones(ax, self.simulator.plan_view())
        plots.source_positions(ax, self.releases)
        return ax

    def plot_history(self, ax: Any = None) -> Any:
        """Each source's release rate through time, with its interval."""
        return plots.history(ax, self.history())

    def plot_breakthrough(self, well: str, ax: Any = None, quantity: str = "concentration") -> Any:
        """One well's data and non-detects, under the fitted and the predictive interval."""
        points = self.points
        rows = points.index[(points["well"] == str(well)) & (points["quantity"] == quantity)]
        if rows.empty:
            wells = points["well"][points["quantity"] == quantity].unique().tolist()
            raise ValueError(f"No {quantity} was observed at {well!r}. The wells are {wells}.")
        times = points.get("time", pd.Series(points.index))[rows].sort_values(kind="stable")
        rows = times.index

        def band(draws: np.ndarray) -> np.ndarray:
            return tables.interval(draws[:, rows], self.prob)

        data = self.observations

        ax = plots.breakthrough(
            ax,
            times.to_numpy(),
            band(self._fit.fitted),
            None if self._predictive is None else band(self._predictive),
            None if data is None else data.set_index("point").reindex(rows),
        )
        plots.label(
            ax, plots.time_label(times, self.simulator), quantity, self.unit_of(quantity), well
        )
        return ax

    def plot_plume(self, time: Any, ax: Any = None) -> Any:
        """A map of the median concentration at `time`."""
        median, unit = self._plume(time)["median"].to_numpy(), self.simulator.concentration_unit
        return self._map(ax, median.clip(0), f"median concentration ({unit})", time, None)

    def plot_exceedance(self, time: Any, limit: float, ax: Any = None) -> Any:
        """A map of the probability that the concentration at `time` is above `limit`."""
        probability = (self._plume(time)["value"] > limit).mean("draw").to_numpy()
        title = f"probability above {limit:g} {self.simulator.concentration_unit}"
        return self._map(ax, probability, title, time, 1.0)

    def report(
        self,
        path: str | Path,
        *,
        title: str = "Source identification",
        time: Any = None,
        limit: float | None = None,
    ) -> Path:
        """Write one self-contained HTML file with the inputs, checks, fit and answers.

        Args:
            path: The file to write.
            title: Its heading.
            time: When to map the plume, which costs `draws` runs; by default, the last sample.
            limit: A concentration, for a map of the probability of exceeding it.
        """
        from .report import render

        page = render(self, title, time, limit)
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        Path(path).write_text(page, encoding="utf-8")
        return Path(path)

    @cached_property
    def _predictive(self) -> np.ndarray | None:
        """Predictive draws by point, of the variable that observed the table's values."""
        if self.observations is not None and "posterior_predictive" in self.result.children:
            values = self.observations["value"].to_numpy()
            for name, observed in self.result["observed_data"].data_vars.items():
                if observed.shape == values.shape and np.allclose(observed, values, atol=0):
                    draws = np.full(self._fit.fitted.shape, np.nan)
                    draws[:, self.observations["point"]] = at_rows(
                        self.result["posterior_predictive"][str(name)], slice(None)
                    )
                    return draws
        return None

    @cached_property
    def _plumes(self) -> dict[Any, xr.Dataset]:
        return {}

    def _plume(self, time: Any) -> xr.Dataset:
        if time not in self._plumes:
            if (plan := self.simulator.plan_view()) is None:
                raise ValueError("A map needs a grid, as gw.Aquifer and gw.Modflow6 have.")
            x, y = np.array([corners.mean(axis=0) for corners in plan.polygons]).T
            self._plumes[time] = self.forecast({"well": "map", "x": x, "y": y, "time": time})
        return self._plumes[time]

    def _map(self, ax: Any, values: np.ndarray, name: str, time: Any, top: float | None) -> Any:
        ax = plots.base_map(ax, self.simulator, self.points)
        plots.cells(ax, self.simulator.plan_view(), values, name, top)
        plots.source_positions(ax, self.releases, density=False)
        clock = self.simulator.clock
        when = clock.labels(clock.elapsed(time))
        ax.set_title(f"{when:g} {clock.unit}" if clock.start is None else str(when)[:10])
        return ax
