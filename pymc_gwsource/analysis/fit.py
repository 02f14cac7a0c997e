"""A result, tied to its simulator and to the table that it observed."""

import json
from functools import cached_property

import numpy as np
import pandas as pd
import xarray as xr

from ..forward import flatten, inputs_from_json
from ..likelihood.rows import checked_rows
from ..simulators.base import BaseSimulator
from ..site.matching import matching_points
from ..site.points import as_points, points_from_coords, units_of
from .same_simulator import is_described, refuse_other_inputs, refuse_other_predictions


class Fit:
    """What every answer starts from, however the draws were made."""

    def __init__(
        self, result: xr.DataTree, simulator: BaseSimulator, table: pd.DataFrame | None
    ) -> None:
        if not (isinstance(result, xr.DataTree) and "simulator_inputs" in result.children):
            raise TypeError("result lacks the simulator's inputs. Give the result of gw.invert.")
        self.result, self.simulator = result, simulator
        record = result["simulator_inputs"].attrs
        self.inputs = inputs_from_json(record.get("inputs") or result["surrogate"].attrs["inputs"])
        #: The time that the inversion simulated, if the result says.
        self.duration: float | None = json.loads(record.get("duration", "null"))
        refuse_other_inputs(simulator, self.inputs)
        self._confirmed = is_described(simulator, result)
        points = points_from_coords(result["simulator_output"])
        own = {} if simulator.points is None else units_of(simulator.points)
        #: The points of the inversion.
        self.points = as_points(points, units=own | units_of(points))
        #: The measurements in the simulator's units, each with its ``point``; or None.
        self.observations = None if table is None else self._tied(pd.DataFrame(table))

    def _tied(self, table: pd.DataFrame) -> pd.DataFrame:
        if "value" not in table:
            raise ValueError("observations has no 'value'. Give the table that the model observed.")
        point = matching_points(table, self.points, self.simulator.clock)
        rows = self.points.iloc[point].reset_index(drop=True)
        return checked_rows(table, rows).assign(point=point)

    def confirm(self) -> None:
        """Make sure of the simulator, which costs one run unless the result's record settles it."""
        if not self._confirmed:
            refuse_other_predictions(self.simulator, self.result, self.inputs)
            self._confirmed = True

    def rows(self, count: int, group: str = "simulator_inputs") -> np.ndarray:
        """The positions of up to `count` draws, spread evenly over the chains laid end to end."""
        size = self.result[group].sizes["chain"] * self.result[group].sizes["draw"]
        return np.linspace(0, size - 1, min(count, size)).round().astype(int)

    def input_draws(self, count: int, group: str = "simulator_inputs") -> np.ndarray:
        """The flattened inputs at `rows`."""
        rows = self.rows(count, group)
        return flatten(self.inputs, {n: at_rows(self.result[group][n], rows) for n in self.inputs})

    @cached_property
    def fitted(self) -> np.ndarray:
        """The predictions, by draw and point."""
        return at_rows(self.result["simulator_output"]["output"], slice(None))


def at_rows(draws: xr.DataArray | xr.DataTree, rows: np.ndarray | slice) -> np.ndarray:
    """Some draws of a variable, with the chains laid end to end."""
    assert isinstance(draws, xr.DataArray)
    values = draws.transpose("chain", "draw", ...).to_numpy()
    return values.reshape(-1, *values.shape[2:])[rows]
