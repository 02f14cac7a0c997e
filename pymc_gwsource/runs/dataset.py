"""Runs as an `xarray.Dataset`, and back as the arrays that a surrogate trains on."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from ..forward import Input, Inputs, flatten, inputs_from_json, inputs_to_json, unflatten
from ..site.points import as_points, points_from_coords, points_to_coords
from .attempt import Run

FORMAT_VERSION = 1
_RESERVED = {"run", "point", "output", "failed", "message", "chain", "draw", "log_weight"}


class Examples(NamedTuple):
    """Successful runs: inputs `x` as (run, input) and predictions `y` as (run, point)."""

    inputs: dict[str, Input]
    points: pd.DataFrame
    x: np.ndarray
    y: np.ndarray

    def take(self, rows: np.ndarray) -> "Examples":
        return self._replace(x=self.x[rows], y=self.y[rows])


def check_names(inputs: Inputs) -> None:
    if taken := sorted(_RESERVED.intersection(inputs)):
        raise ValueError(f"The input name(s) {taken} are used to label results. Choose others.")


def input_variables(inputs: Inputs, vectors: np.ndarray, dims: tuple[str, ...]) -> dict[str, tuple]:
    """Flattened inputs as xarray variables with units; `dims` names the leading axes."""
    return {
        name: (
            (*dims, *(f"{name}_dim_{axis}" for axis in range(value.ndim - len(dims)))),
            value,
            {"units": inputs[name].unit},
        )
        for name, value in unflatten(inputs, vectors).items()
    }


def points_or_default(points: pd.DataFrame | None, size: int) -> pd.DataFrame:
    """A function without points counts as one well."""
    return as_points({"well": ["all"] * size}) if points is None else points


def to_dataset(inputs: Inputs, points: pd.DataFrame | None, runs: Sequence[Run]) -> xr.Dataset:
    sizes = {run.output.size for run in runs if run.output is not None}
    if len(sizes) > 1:
        raise ValueError(
            f"The simulator gave {sorted(sizes)} values in different runs. "
            "It must give one value per point in every run."
        )
    size = sizes.pop()
    outputs = [np.full(size, np.nan) if run.output is None else run.output for run in runs]
    variables: Mapping[str, tuple] = {
        **input_variables(inputs, np.array([run.inputs for run in runs]), ("run",)),
        "output": (("run", "point"), np.array(outputs)),
        "failed": ("run", [run.output is None for run in runs]),
        "message": ("run", np.array([run.message for run in runs], dtype=object)),
    }
    return xr.Dataset(
        variables,
        coords=points_to_coords(points_or_default(points, size)),
        attrs={"inputs": inputs_to_json(inputs), "format_version": FORMAT_VERSION},
    )


def examples_from(runs: xr.Dataset) -> Examples:
    """The runs that succeeded."""
    if not (isinstance(runs, xr.Dataset) and "inputs" in runs.attrs and "output" in runs):
        raise TypeError(f"runs must be a Dataset made by gw.run_design, not {type(runs).__name__}.")
    if runs.attrs["format_version"] > FORMAT_VERSION:
        raise ValueError("These runs were made by a later release. Upgrade pymc_gwsource.")
    inputs = inputs_from_json(runs.attrs["inputs"])
    y = runs["output"].transpose("run", "point").to_numpy()
    good = ~runs["failed"].to_numpy().astype(bool) & np.isfinite(y).all(axis=1)
    x = flatten(inputs, {name: runs[name].transpose("run", ...) for name in inputs})
    return Examples(inputs, points_from_coords(runs), x[good], y[good])
