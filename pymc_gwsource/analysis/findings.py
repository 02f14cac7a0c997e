"""The numbers that a result and its simulator give."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import loky
import numpy as np
import pandas as pd
import xarray as xr

from ..forward import unflatten
from ..runs.runner import Runner
from ..simulators.base import BaseSimulator, Release, SimulationError
from ..site.points import points_to_coords, units_of
from . import tables
from .fit import Fit

MAX_FORECAST_VALUES = 200_000_000
# Draws used where they cost no run.
_FREE_DRAWS = 1000
_MAX_FAILED = 0.1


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
        executor: Any = None,
    ) -> None:
        if not (0 < prob < 1 and draws >= 2):
            raise ValueError(f"prob is {prob} and draws {draws}. Give a fraction, and 2 or more.")
        self.result, self.simulator, self.prob, self.draws = result, simulator, prob, draws
        self._executor = executor
        self._fit = fit = Fit(result, simulator, observations)
        self._inputs, self.points, self.observations = fit.inputs, fit.points, fit.observations
        self._has_sources = simulator.releases_cost_runs or bool(
            simulator.releases(**unflatten(fit.inputs, fit.input_draws(1)[0]))
        )
        if self._has_sources:  # otherwise only forecasts use the simulator
            fit.confirm()

    def _releases_at(self, group: str) -> list[dict[str, Release]]:
        def releases(x: np.ndarray) -> dict[str, Release] | SimulationError:
            try:
                found = self.simulator.releases(**unflatten(self._inputs, x))
            except SimulationError as error:
                return error
            return {name: tables.until(each, self._fit.duration) for name, each in found.items()}

        if not self._has_sources:
            return [{}]
        costly = self.simulator.releases_cost_runs
        x = self._fit.input_draws(self.draws if costly else _FREE_DRAWS, group)
        with ThreadPoolExecutor(loky.cpu_count() if costly else 1) as pool:
            found = list(pool.map(releases, x))
        failures = [str(each) for each in found if isinstance(each, SimulationError)]
        # The prior may well reach inputs at which the simulator fails.
        _refuse_failures(failures, len(x), _MAX_FAILED if group == "simulator_inputs" else 0.9)
        return [each for each in found if isinstance(each, dict)]

    @cached_property
    def releases(self) -> list[dict[str, Release]]:
        """What each source released, for each of some posterior draws."""
        return self._releases_at("simulator_inputs")

    @cached_property
    def _prior_releases(self) -> list[dict[str, Release]]:
        return self._releases_at("simulator_prior_inputs")

    def _source_names(self) -> list[str]:
        if not self.releases[0]:
            raise ValueError(
                "The simulator describes no sources. Only gw.Aquifer, and gw.Modflow6 with "
                "sources=, do; for a function, add a pm.Deterministic to the model."
            )
        return list(self.releases[0])

    def sources(self) -> pd.DataFrame:
        """Each source's total mass, share of all sources' total, start, stop and position.

        Start and stop bound the release periods that hold the middle 95% of the mass. ``note``
        says "the data cannot tell" where the interval keeps three quarters of the prior's width,
        or where that of a share spans more than 0.6.
        """
        self._source_names()
        table = tables.source_table(self.releases, self._prior_releases, self.prob)
        simulator, quantity = self.simulator, table.index.get_level_values("quantity")
        time = simulator.clock.unit if simulator.clock.start is None else "date"
        units = {"total": simulator.mass_unit, "share": "fraction", "start": time, "stop": time}
        table.insert(3, "unit", [units.get(each, simulator.length_unit) for each in quantity])
        if time == "date":
            for column in ("lower", "median", "upper"):
                table[column] = [
                    pd.Timestamp(simulator.clock.labels(value)).round("D")
                    if unit == time
                    else value
                    for value, unit in zip(table[column], table["unit"], strict=True)
                ]
        return table

    def history(self) -> xr.Dataset:
        """The ``lower``, ``median`` and ``upper`` release rate by ``source`` and ``period``."""
        names, edges = self._source_names(), tables.history_edges(self.releases)
        rates = np.stack([tables.mean_rates(self.releases, name, edges) for name in names], axis=1)
        clock = self.simulator.clock
        labels = clock.labels(edges)
        return self._bands(
            rates,
            ("source", "period"),
            f"{self.simulator.mass_unit}/{clock.unit}",
            {"source": names, "start": ("period", labels[:-1]), "end": ("period", labels[1:])},
        )

    def learned(self) -> pd.DataFrame:
        """Each unknown's prior and posterior interval, and the ratio of their widths."""
        return tables.learning_table(self._columns("posterior"), self._columns("prior"), self.prob)

    def trade_offs(self, threshold: float = 0.6) -> pd.DataFrame:
        """Pairs of unknowns whose rank correlation reaches `threshold`, strongest first."""
        return tables.trade_off_table(self._columns("posterior"), threshold)

    def _columns(self, group: str) -> pd.DataFrame:
        return tables.as_columns(
            self.result[group].to_dataset()[list(self.result["prior"].data_vars)]
        )

    def forecast(self, points: Any, limit: float | None = None) -> xr.Dataset:
        """Run the simulator at posterior draws, to predict at any places and times.

        The bands hold the uncertainty of the unknowns, without measurement or model error.

        Args:
            points: A table with ``x``, ``y`` and ``time``, inside the simulated time.
            limit: A concentration, in the simulator's unit.

        Returns:
            ``value`` by ``draw`` and ``point``; ``lower``, ``median`` and ``upper`` by ``point``;
            and, given a limit, ``exceedance``, the probability of lying above it.
        """
        simulator = self.simulator.at(points)
        self._fit.confirm()
        assert simulator.points is not None
        if len(simulator.points) * self.draws > MAX_FORECAST_VALUES:
            raise ValueError(
                f"{len(simulator.points):,} points and {self.draws:,} draws exceed "
                f"{MAX_FORECAST_VALUES:,} values. Use fewer of either."
            )
        with Runner(simulator, self._inputs, executor=self._executor) as runner:
            runs = runner.run(self._fit.input_draws(self.draws))
        _refuse_failures(
            [run.message for run in runs if run.output is None], len(runs), _MAX_FAILED
        )
        values = np.array([run.output for run in runs if run.output is not None])
        units = [self.unit_of(quantity) for quantity in simulator.points["quantity"]]
        coords = points_to_coords(simulator.points) | {"unit": ("point", units)}
        forecast = self._bands(values, ("point",), ", ".join(dict.fromkeys(units)), coords)
        forecast["value"] = (("draw", "point"), values, forecast["median"].attrs)
        if limit is not None:
            forecast["exceedance"] = ("point", (values > limit).mean(axis=0), {"limit": limit})
        return forecast.assign_attrs(failed_runs=len(runs) - len(values))

    def unit_of(self, quantity: str) -> str:
        return self.simulator.unit_of(quantity) or units_of(self.points).get(quantity, "")

    def _bands(
        self, draws: np.ndarray, dims: tuple[str, ...], unit: str, coords: Any
    ) -> xr.Dataset:
        bands = zip(("lower", "median", "upper"), tables.interval(draws, self.prob), strict=True)
        variables = {name: (dims, values, {"units": unit}) for name, values in bands}
        return xr.Dataset(variables, coords, {"prob": self.prob})


def _refuse_failures(messages: list[str], runs: int, allowed: float) -> None:
    if len(messages) > allowed * runs:
        raise SimulationError(
            f"{len(messages)} of {runs} runs failed, so the rest would give a biased answer. "
            f"One said: {messages[0]}"
        )
