"""Refuses a simulator that did not make the result, whose answers would look sound and be wrong."""

import json
from collections.abc import Mapping

import numpy as np
import pandas as pd
import xarray as xr

from ..forward import Input, Inputs
from ..simulators.base import BaseSimulator, SimulationError
from ..site.units import conversion

# Of the predictions' size. A longer run has other time steps, which move them a little.
_TOLERANCE = 0.05
_REPAIR = (
    "Give gw.Answers the model's own simulator, or the same site with a later end and time steps "
    "of the same length. For a changed site, use answers.what_if."
)


def refuse_other_inputs(simulator: BaseSimulator, inputs: Inputs) -> None:
    """The simulator must take the result's draws, with the meaning that they had."""
    simulator.input_names(inputs)
    for name, then in inputs.items():
        now = simulator.inputs.get(name, Input())
        simulator.shape_of(name, then.shape or ())
        if now.unit and then.unit and not _same_unit(now.unit, then.unit):
            raise ValueError(
                f"The result holds {name!r} in {then.unit!r}, but this simulator takes it in "
                f"{now.unit!r}. Describe the site in the units of the inversion."
            )


def _same_unit(first: str, second: str) -> bool:
    try:
        return bool(np.isclose(conversion(first, second), 1, atol=0))
    except ValueError:
        return False


def is_described(simulator: BaseSimulator, result: xr.DataTree) -> bool:
    """Whether the result's record proves this to be its simulator; raises if it disproves that."""
    then, now = result["simulator_inputs"].attrs, simulator.description()
    before, after = (json.loads(each.get("properties", "{}")) for each in (then, now))
    if changes := [
        f"{name} is {after[name]} and was {words}"
        for name, words in before.items()
        if after.get(name, words) != words
    ]:
        raise ValueError(f"This is not the result's simulator: {'; '.join(changes)}. {_REPAIR}")
    return bool(now["fingerprint"]) and now["fingerprint"] == then.get("fingerprint")


def refuse_other_predictions(
    simulator: BaseSimulator,
    values: Mapping[str, np.ndarray],
    points: pd.DataFrame,
    stored: np.ndarray,
    spread: np.ndarray,
) -> None:
    """A run at one draw must repeat its `stored` predictions, give or take their `spread`."""
    if not (simulator.points is None or _same_points(simulator.points, points)):
        simulator = simulator.at(points)
    try:
        found = simulator.run(**values)
    except SimulationError as error:
        raise SimulationError(f"The simulator fails at a draw of the result: {error}") from None
    if found.size != len(points):
        raise ValueError(
            f"This is not the result's simulator: it gives {found.size} values, not "
            f"{len(points)}. {_REPAIR}"
        )
    for quantity, rows in points.groupby("quantity").indices.items():
        wanted = stored[rows]
        size = np.linalg.norm(wanted - wanted.mean() if quantity == "head" else wanted)
        miss = np.linalg.norm(found[rows] - wanted)
        if miss > _TOLERANCE * size + np.linalg.norm(spread[rows]) + 1e-9 * np.abs(wanted).max():
            worst = rows[np.abs(found[rows] - wanted).argmax()]
            raise ValueError(
                f"This is not the result's simulator: for one of the result's draws it gives a "
                f"{quantity} of {found[worst]:.4g} at well {points['well'][worst]!r}, where the "
                f"result holds {stored[worst]:.4g}. {_REPAIR}"
            )


def _same_points(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    return first.astype(str).equals(second.astype(str))
