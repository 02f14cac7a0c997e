"""The numbers that a result and its simulator give."""

import copy
from collections.abc import Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from datetime import date
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..forward import Table
from ..runs.workers import DaskClient
from ..simulators.base import BaseSimulator, Release
from . import forecasts, maps, next_samples, releases, residuals, unknowns
from .intervals import ENDS, bands
from .inversion import POSTERIOR, PRIOR, Inversion
from .same_simulator import refuse_other_inputs

if TYPE_CHECKING:
    import geopandas

Time = float | str | date | np.datetime64 | np.ndarray
BASELINE = "as it is"
_FREE_DRAWS = 1000  # used where they cost no run
_LEAST_DESIGN_DRAWS = 30


class Findings:
    """The tables of `gw.Answers`."""

    def __init__(
        self,
        result: xr.DataTree,
        simulator: BaseSimulator,
        observations: pd.DataFrame | None = None,
        *,
        prob: float = 0.9,
        draws: int = 100,
        executor: Executor | DaskClient | None = None,
        store: str | Path | None = None,
    ) -> None:
        if not (0 < prob < 1 and draws >= 2):
            raise ValueError(f"prob is {prob} and draws {draws}. Give a fraction, and 2 or more.")
        self.result, self.simulator, self.prob, self.draws = result, simulator, prob, draws
        self.fit = fit = Inversion(result, simulator, observations)
        self.points, self.observations = fit.points, fit.observations
        self._table = pd.DataFrame(observations)
        self._forecaster = forecasts.Forecaster(fit, simulator, prob, draws, executor, store)
        self.has_sources = simulator.releases_cost_runs or bool(
            simulator.releases(**next(fit.values(fit.rows(1))))
        )
        if self.has_sources:  # otherwise only forecasts use the simulator
            fit.confirm()

    def _releases(self, group: str) -> list[dict[str, Release]]:
        self._need_sources()
        rows = self.fit.rows(
            self.draws if self.simulator.releases_cost_runs else _FREE_DRAWS, group
        )
        return list(releases.releases_at(self.fit, rows, group).values())

    def _need_sources(self) -> None:
        if not self.has_sources:
            raise ValueError(
                "The simulator describes no sources. Give it sources=, or add a pm.Deterministic "
                "for each total to the model."
            )

    @cached_property
    def releases(self) -> list[dict[str, Release]]:
        """What each source released, for each of some posterior draws."""
        return self._releases(POSTERIOR)

    @cached_property
    def source_draws(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The posterior and prior draws behind `sources`, with a column for each of its rows."""
        return releases.facts(self.releases), releases.facts(self._releases(PRIOR))

    def sources(self) -> pd.DataFrame:
        """Each source's total, share, start, stop, position, and probability of being a source.

        Totals and shares include the chance that it released nothing. Dates and positions hold
        if it did release; start and stop bound the periods with the middle 95% of the mass.
        ``note`` says where the data cannot tell or contradict the prior, and where presence was
        assumed because the prior rules out zero.
        """
        table = releases.source_table(*self.source_draws, self.prob)
        simulator, quantity = self.simulator, table.index.get_level_values("quantity")
        time = simulator.clock.unit if simulator.clock.start is None else "date"
        units = dict.fromkeys(["share", "probability"], "fraction")
        units |= {"total": simulator.mass_unit, "start": time, "stop": time}
        table.insert(3, "unit", [units.get(each, simulator.length_unit) for each in quantity])
        if time == "date":
            for column in ENDS:
                table[column] = [
                    pd.Timestamp(simulator.clock.labels(value)).round("D")
                    if unit == time
                    else value
                    for value, unit in zip(table[column], table["unit"], strict=True)
                ]
        return table

    def source_count(self) -> pd.DataFrame:
        """The ``probability`` of each number of sources, beside its ``prior``."""
        return releases.count_table(*self.source_draws)

    def history(self) -> xr.Dataset:
        """The ``lower``, ``median`` and ``upper`` release rate by ``source`` and ``period``."""
        names, edges = list(self.releases[0]), releases.history_edges(self.releases)
        rates = np.stack(
            [releases.mean_rates(self.releases, name, edges) for name in names], axis=1
        )
        clock = self.simulator.clock
        labels = clock.labels(edges)
        return bands(
            rates,
            self.prob,
            ("source", "period"),
            f"{self.simulator.mass_unit}/{clock.unit}",
            {"source": names, "start": ("period", labels[:-1]), "end": ("period", labels[1:])},
        )

    def learned(self, var_names: str | Sequence[str] | None = None) -> pd.DataFrame:
        """Each unknown's prior and posterior interval, and the ratio of their widths.

        A field, or any variable of over 50 values, takes one row unless `var_names` names it.
        """
        return unknowns.learning_table(self.result, self.prob, var_names)

    def trade_offs(
        self, threshold: float = 0.6, var_names: str | Sequence[str] | None = None
    ) -> pd.DataFrame:
        """Pairs of unknowns whose rank correlation reaches `threshold`, strongest first.

        A field, or any variable of over 50 values, is left out unless `var_names` names it.
        """
        return unknowns.trade_off_table(self.result, threshold, var_names)

    def residuals(self) -> pd.DataFrame:
        """Each measurement, with the ``lower``, ``median`` and ``upper`` fit and the ``residual``.

        ``factor`` is a measured concentration over its fit; it is empty where both are traces.
        """
        return residuals.residual_table(self.fit, self.prob)

    def forecast(self, points: Table, limit: float | None = None) -> xr.Dataset:
        """Run the simulator at posterior draws, to predict at any places and times.

        The bands hold the uncertainty of the unknowns, and the errors of the model and its grid
        where the inversion estimated them. They hold no measurement error.

        Args:
            points: A table with ``x``, ``y`` and ``time``, inside the simulated time.
            limit: A concentration, in the simulator's unit.

        Returns:
            ``value`` by ``draw`` and ``point``, and ``simulated``, the same without model error;
            ``lower``, ``median`` and ``upper`` by ``point``; and, given a limit, ``exceedance``,
            the probability of lying above it.
        """
        return self._forecaster.forecast(points, limit)

    def first_exceedance(
        self, wells: Table, limit: float, times: ArrayLike | None = None
    ) -> xr.Dataset:
        """When the concentration at each well first passes `limit`.

        Args:
            wells: A table with ``x`` and ``y``.
            limit: A concentration, in the simulator's unit.
            times: When to look; by default at 200 times through the whole simulation.

        Returns:
            By ``well``: ``never``, the probability of no exceedance up to the last time, and the
            ``lower``, ``median`` and ``upper`` time, which are empty where they mean never.
            ``probability`` of an exceedance by each ``time``, and ``first`` for each ``draw``.
        """
        return self._forecaster.first_exceedance(wells, limit, times)

    def contributions(self, points: Table) -> xr.Dataset:
        """Each source's part of the concentration at `points`, from runs with it alone.

        Returns:
            By ``source`` and ``point``: the ``lower``, ``median`` and ``upper`` concentration, and
            ``share_lower``, ``share_median`` and ``share_upper``. Background and sources of known
            strength are the source ``"other"``.
        """
        return self._forecaster.contributions(points)

    def what_if(self, simulator: BaseSimulator) -> Self:
        """These answers, with forecasts and maps from a changed site that has the same inputs."""
        if not isinstance(simulator, BaseSimulator):
            raise TypeError(
                f"A scenario is a simulator, not a {type(simulator).__name__}. Make one as in "
                "dataclasses.replace(aquifer, wells=[...]).simulator(table)."
            )
        refuse_other_inputs(simulator, self.fit.inputs)
        for quantity in self.points["quantity"].unique():
            if (new := simulator.unit_of(quantity)) != (old := self.simulator.unit_of(quantity)):
                raise ValueError(f"The scenario gives {quantity} in {new!r}. Keep to {old!r}.")
        changed = copy.copy(self)
        changed._forecaster = replace(self._forecaster, simulator=simulator)
        return changed

    def scenarios(
        self, simulators: Mapping[str, BaseSimulator], points: Table, limit: float | None = None
    ) -> xr.Dataset:
        """The `forecast` of the site ``"as it is"`` and of each named change, on the same draws.

        Returns:
            As `forecast`, by ``scenario``, with ``change_lower``, ``change_median`` and
            ``change_upper``: the difference from the site as it is.
        """
        if BASELINE in simulators:
            raise ValueError(f"{BASELINE!r} names the unchanged site. Choose another name.")
        each = {BASELINE: self} | {name: self.what_if(one) for name, one in simulators.items()}
        found = {name: answers.forecast(points, limit) for name, answers in each.items()}
        return forecasts.side_by_side(found, self.prob)

    def next_samples(
        self,
        answer: tuple[str, str] | str | Table,
        candidates: Table | None = None,
        *,
        count: int = 1,
        spacing: float | None = None,
        draws: int = 500,
    ) -> pd.DataFrame:
        """Rank places and dates by how much one sample there would narrow an answer.

        Args:
            answer: A row of `sources`, such as ``("laundry", "share")``, ``("laundry", "total")``
                or ``("laundry", "probability")``; the name of a number in the posterior; or a
                table of one point, for the forecast there.
            candidates: A table with ``x``, ``y`` and ``time``; by default every cell, at the time
                of the last sample. A column ``sigma`` replaces the fitted error.
            count: How many to pick together, each at another well.
            spacing: The least distance between picks; by default the usual one between wells.
            draws: Posterior draws, of one run each. Fewer flatter the best candidates.

        Returns:
            The candidates, picks first and then best first. ``narrowing`` is the expected cut in
            the answer's standard deviation from that sample alone, as a fraction. ``pick``
            numbers those chosen, and ``together`` is the cut from all picks so far.
        """
        if count < 1 or draws < _LEAST_DESIGN_DRAWS:
            raise ValueError(
                f"count is {count} and draws {draws}. Give at least 1 and {_LEAST_DESIGN_DRAWS}."
            )
        if candidates is None:
            candidates = self._cells(self.points["time"].max())
            candidates = candidates.assign(well="cell " + candidates["cell"].astype(str))
        if isinstance(answer, tuple):
            self._need_sources()
        return next_samples.rank_candidates(
            self._forecaster, answer, pd.DataFrame(candidates), count, spacing, draws
        )

    def _cells(self, time: Time) -> pd.DataFrame:
        cells = pd.DataFrame(maps.centres(maps.plan_of(self._forecaster.simulator)))
        return cells.assign(cell=cells.index, well="map", time=time)

    def plume(self, time: Time, limit: float | None = None) -> xr.Dataset:
        """The `forecast` for every ``cell`` at `time`, with the cells' ``x`` and ``y``."""
        cells = self._cells(time)
        forecast = self.forecast(cells, limit).reset_coords(drop=True).rename(point="cell")
        return forecast.assign_coords({name: ("cell", cells[name]) for name in "xy"})

    def field(self, name: str = "K", layer: int = 0) -> xr.Dataset:
        """An input that has a value per cell, and what the data taught about it.

        Returns:
            By ``cell``: ``lower``, ``median``, ``upper``, and ``width_ratio``, the posterior's
            standard deviation over the prior's (of the logarithm, for K and its like).
        """
        return maps.field_map(self.fit, name, layer, self.prob)

    def to_geopandas(
        self, values: xr.Dataset | pd.DataFrame, crs: Any = None
    ) -> "geopandas.GeoDataFrame":
        """A map, a forecast or ranked samples as a GeoDataFrame, whose ``to_file`` saves it.

        Args:
            values: From `plume`, `field`, `forecast`, `scenarios` or `next_samples`.
            crs: The site's projected coordinate system, such as ``"EPSG:26912"``; by default
                that of the observations' wells.
        """
        if crs is None and len(stated := self._table.get("crs", pd.Series()).dropna()):
            crs = stated.iloc[0] or None
        return maps.to_geopandas(values, self.simulator, crs, "xy_unit" in self._table)
