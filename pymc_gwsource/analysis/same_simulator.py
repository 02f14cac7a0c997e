"""Refuses a simulator that did not make the result, whose answers would look sound and be wrong."""

import json

import numpy as np
import pandas as pd
import xarray as xr

from ..forward import Input, Inputs
from ..simulators.base import BaseSimulator, SimulationError
from ..site.points import points_from_coords
from ..site.units import conversion

# Of the predictions' size. A longer run has other time steps, which move them a little.
_TOLERANCE = 0.05
_REPAIR = (
    "Give gw.Answers the model's own simulator, or the same site with a later end and time steps "
    "of the same length. For a changed site, use answers.scenarios."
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


def refuse_other_predictions(simulator: BaseSimulator, result: xr.DataTree, inputs: Inputs) -> None:
    """One run at a posterior draw must repeat the predictions that the result holds for it."""
    checks = result["checks"].to_dataset()["passed"].to_series()
    if not checks.get("simulator", True):
        return  # the stored predictions are a surrogate's, and are known to be off
    stored = result["simulator_output"]["output"]
    fitted = stored.to_numpy().reshape(-1, stored.shape[-1])
    spread = fitted.std(axis=0)
    distance = np.square((fitted - fitted.mean(axis=0)) / np.where(spread, spread, 1)).sum(axis=1)
    if "grid_error" in result["sample_stats"]:
        distance = np.abs(result["sample_stats"]["grid_error"].to_numpy().ravel())
    row = int(distance.argmin())
    draw = result["simulator_inputs"].isel(
        dict(zip(("chain", "draw"), divmod(row, stored.shape[1]), strict=True))
    )
    points = points_from_coords(result["simulator_output"])
    if not (simulator.points is None or _same_points(simulator.points, points)):
        simulator = simulator.at(points)
    try:
        found = simulator.run(**{name: draw[name].to_numpy() for name in inputs})
    except SimulationError as error:
        raise SimulationError(f"The simulator fails at a draw of the result: {error}") from None
    if found.size != len(points):
        raise ValueError(
            f"This is not the result's simulator: it gives {found.size} values, not "
            f"{len(points)}. {_REPAIR}"
        )
    for quantity, rows in points.groupby("quantity").indices.items():
        wanted = fitted[row, rows]
        size = np.linalg.norm(wanted - wanted.mean() if quantity == "head" else wanted)
        miss = np.linalg.norm(found[rows] - wanted)
        if miss > _TOLERANCE * size + np.linalg.norm(spread[rows]) + 1e-9 * np.abs(wanted).max():
            worst = rows[np.abs(found[rows] - wanted).argmax()]
            raise ValueError(
                f"This is not the result's simulator: for one of the result's draws it gives a "
                f"{quantity} of {found[worst]:.4g} at well {points['well'][worst]!r}, where the "
                f"result holds {fitted[row, worst]:.4g}. {_REPAIR}"
            )


def _same_points(first: pd.DataFrame, second: pd.DataFrame) -> bool:
    return first.astype(str).equals(second.astype(str))
