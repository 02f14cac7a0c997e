"""The numbers that a result and its simulator give."""

from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from typing import Any

import loky
import numpy as np
import pandas as pd
import xarray as xr

from ..forward import flatten, inputs_from_json, unflatten
from ..runs.runner import Runner
from ..simulators.base import BaseSimulator, Release, SimulationError
from ..site.points import points_from_coords, points_to_coords
from . import tables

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
        if not (isinstance(result, xr.DataTree) and "simulator_inputs" in result.children):
            raise TypeError("result lacks the simulator's inputs. Give the result of gw.invert.")
        if not (0 < prob < 1 and draws >= 2):
            raise ValueError(f"prob is {prob} and draws {draws}. Give a fraction, and 2 or more.")
        self.result, self.simulator, self.prob, self.draws = result, simulator, prob, draws
        self._executor = executor
        self._inputs = inputs_from_json(result["surrogate"].attrs["inputs"])
        simulator.input_names(self._inputs)
        #: The points of the inversion.
        self.points = points_from_coords(result["simulator_output"])
        if observations is not None and not (
            "value" in observations and len(observations) == len(self.points)
        ):
            raise ValueError(
                f"observations needs a 'value' for each of the result's {len(self.points)} "
                "points. Give the table that the model observed."
            )
        self.observations = None if observations is None else observations.reset_index(drop=True)

    def _input_draws(self, group: str, count: int) -> np.ndarray:
        x = flatten(self._inputs, self.result[group].to_dataset())
        x = x.reshape(-1, x.shape[-1])
        return x[np.linspace(0, len(x) - 1, min(count, len(x))).round().astype(int)]

    def _releases_at(self, group: str) -> list[dict[str, Release]]:
        def releases(x: np.ndarray) -> dict[str, Release] | SimulationError:
            try:
                return self.simulator.releases(**unflatten(self._inputs, x))
            except SimulationError as error:
                return error

        costly = self.simulator.releases_cost_runs
        x = self._input_draws(group, self.draws if costly else _FREE_DRAWS)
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
        assert simulator.points is not None
        if len(simulator.points) * self.draws > MAX_FORECAST_VALUES:
            raise ValueError(
                f"{len(simulator.points):,} points and {self.draws:,} draws exceed "
                f"{MAX_FORECAST_VALUES:,} values. Use fewer of either."
            )
        with Runner(simulator, self._inputs, executor=self._executor) as runner:
            runs = runner.run(self._input_draws("simulator_inputs", self.draws))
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
        simulator = self.simulator
        return simulator.length_unit if quantity == "head" else simulator.concentration_unit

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
