"""A result, tied to its simulator and to the table that it observed."""

import json
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from ..forward import flatten, inputs_from_json
from ..likelihood.rows import checked_rows
from ..simulators.base import BaseSimulator, SimulationError
from ..site.matching import matching_points
from ..site.points import as_points, points_from_coords, units_of
from .same_simulator import is_described, refuse_other_inputs, refuse_other_predictions

POSTERIOR, PRIOR = "simulator_inputs", "simulator_prior_inputs"
MAX_FAILED = 0.1
_CLEARLY = 0.25  # one distance is clearly the smaller if it is under this much of the other


class Inversion:
    """What every answer starts from, however the draws were made.

    A draw is known by its row: its position with the chains laid end to end.
    """

    def __init__(
        self, result: xr.DataTree, simulator: BaseSimulator, table: pd.DataFrame | None
    ) -> None:
        if not (isinstance(result, xr.DataTree) and POSTERIOR in result.children):
            raise TypeError("result lacks the simulator's inputs. Give the result of gw.invert.")
        self.result, self.simulator = result, simulator
        record = result[POSTERIOR].attrs
        self.inputs = inputs_from_json(record.get("inputs") or result["surrogate"].attrs["inputs"])
        #: The time that the inversion simulated, if the result says.
        self.duration: float | None = json.loads(record.get("duration", "null"))
        refuse_other_inputs(simulator, self.inputs)
        self._confirmed = is_described(simulator, result)
        points = points_from_coords(result["simulator_output"])
        own = {} if simulator.points is None else units_of(simulator.points)
        #: The points of the inversion.
        self.points = as_points(points, units=own | units_of(points))
        #: The rows of `gw.Measurements`, if the result holds them.
        self.measurements: pd.DataFrame | None = None
        if "measurements" in result.children:
            self.measurements = result["measurements"].to_dataset().to_dataframe()
        #: The measurements in the simulator's units, each with its ``point``; or None.
        self.observations = self._stored() if table is None else self._tied(pd.DataFrame(table))

    def _tied(self, table: pd.DataFrame) -> pd.DataFrame:
        if "value" not in table:
            raise ValueError("observations has no 'value'. Give the table that the model observed.")
        point = matching_points(table, self.points, self.simulator.clock)
        rows = self.points.iloc[point].reset_index(drop=True)
        rows = checked_rows(table, rows).assign(point=point)
        self._refuse_untied(table["value"].to_numpy(float), rows)
        return rows

    def _refuse_untied(self, stated: np.ndarray, rows: pd.DataFrame) -> None:
        """A plain likelihood takes values as they stand, even in another order or unit."""
        draws = self._observing(stated)
        if draws is None or len(stated) != len(self.points):
            return
        compared, fitted = np.median(draws, axis=0), np.median(self.fitted, axis=0)
        scale = np.divide(stated, rows["value"], out=np.ones(len(rows)), where=rows["value"] != 0)
        right = fitted[rows["point"]] * scale
        if np.abs(compared - fitted).sum() < _CLEARLY * np.abs(compared - right).sum():
            raise ValueError(
                "The model compared this table, as it stands, with predictions in another order "
                "or unit, so its result is wrong. Invert again with gw.Measurements, or give the "
                "simulator the same table as its points."
            )

    def _observing(self, values: np.ndarray) -> np.ndarray | None:
        """The predictive draws of the variable that observed `values`, if there is one."""
        if "posterior_predictive" in self.result.children:
            for name, observed in self.result["observed_data"].data_vars.items():
                if observed.shape == values.shape and np.allclose(observed, values, atol=0):
                    return at_rows(self.result["posterior_predictive"][str(name)], slice(None))
        return None

    def _stored(self) -> pd.DataFrame | None:
        if self.measurements is None or (self.measurements["point"] < 0).any():
            return None
        rows = self.measurements[["value", "sigma", "censored", "point"]].reset_index(drop=True)
        return self.points.iloc[rows["point"]].reset_index(drop=True).join(rows)

    def confirm(self) -> None:
        """Make sure of the simulator, which costs one run unless the result's record settles it."""
        # A surrogate that failed its check is no measure of any simulator.
        if not self._confirmed and self.checks["passed"].get("simulator", True):
            row, output = self.central_row, self.result["simulator_output"]
            [values], stored = self.values(np.array([row])), self.fitted[row]
            if self.grid_error is not None:
                stored = stored - self.grid_error[row] * np.asarray(output["grid_change"])
            spread = self.fitted.std(axis=0)
            refuse_other_predictions(self.simulator, values, self.points, stored, spread)
        self._confirmed = True

    def unit_of(self, quantity: str) -> str:
        return self.simulator.unit_of(quantity) or units_of(self.points).get(quantity, "")

    def rows(self, count: int, group: str = POSTERIOR) -> np.ndarray:
        return evenly(self.result[group], count)

    def values(self, rows: np.ndarray, group: str = POSTERIOR) -> Iterator[dict[str, np.ndarray]]:
        """The simulator's inputs by name, draw by draw."""
        draws = {name: at_rows(self.result[group][name], slice(None)) for name in self.inputs}
        return ({name: each[row] for name, each in draws.items()} for row in rows)

    def vectors(self, rows: np.ndarray) -> np.ndarray:
        """The simulator's inputs, flattened, with a row per draw."""
        group = self.result[POSTERIOR]
        return flatten(self.inputs, {name: at_rows(group[name], rows) for name in self.inputs})

    @cached_property
    def fitted(self) -> np.ndarray:
        """The predictions, by draw and point."""
        return at_rows(self.result["simulator_output"]["output"], slice(None))

    @cached_property
    def central_row(self) -> int:
        """The draw whose predictions are nearest to their mean."""
        spread = self.fitted.std(axis=0)
        scores = (self.fitted - self.fitted.mean(axis=0)) / np.where(spread, spread, 1)
        return int(np.square(scores).sum(axis=1).argmin())

    @cached_property
    def grid_error(self) -> np.ndarray | None:
        """For each draw, the multiple of a halved grid's change that its predictions got."""
        stats = self.result.children.get("sample_stats", xr.DataTree())
        return at_rows(stats["grid_error"], slice(None)) if "grid_error" in stats else None

    @cached_property
    def checks(self) -> pd.DataFrame:
        table = self.result["checks"].to_dataset().to_dataframe()
        table["checked"] = table.get("checked", True)
        return table[["passed", "checked", "message"]].astype({"passed": bool, "checked": bool})

    @cached_property
    def predictive(self) -> np.ndarray | None:
        """New samples by draw and point, from the variables that observed the table's values."""
        rows = self.observations if self.measurements is None else self.measurements
        if rows is not None and (rows["point"] < 0).any():
            rows = self.observations
        if rows is None:
            return None
        draws = None
        for _, part in rows.groupby("variable") if "variable" in rows else [(None, rows)]:
            if (found := self._observing(part["value"].to_numpy())) is not None:
                if draws is None:
                    draws = np.full((len(found), len(self.points)), np.nan)
                draws[:, part["point"]] = found
        return draws


def evenly(draws: xr.DataArray | xr.DataTree, count: int) -> np.ndarray:
    """The rows of up to `count` draws, spread evenly over all chains."""
    size = draws.sizes["chain"] * draws.sizes["draw"]
    return np.linspace(0, size - 1, min(count, size)).round().astype(int)


def at_rows(draws: xr.DataArray | xr.DataTree, rows: np.ndarray | slice) -> np.ndarray:
    """Some draws of a variable, with the chains laid end to end."""
    assert isinstance(draws, xr.DataArray)
    values = draws.transpose("chain", "draw", ...).to_numpy()
    return values.reshape(-1, *values.shape[2:])[rows]


def refuse_failures(messages: list[str], runs: int, allowed: float = MAX_FAILED) -> None:
    if len(messages) > allowed * runs:
        raise SimulationError(
            f"{len(messages)} of {runs} runs failed, so the rest would give a biased answer. "
            f"One said: {messages[0]}"
        )
