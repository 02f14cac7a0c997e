"""What `gw.Measurements` leaves in a model's graph, and how checks and results read it back."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from pytensor.tensor import TensorVariable

from ..site.points import QUANTITIES

CLASS_NAME = "Measurements"
# The table travels as constant parameters of the distribution, so every copy of a model has it.
_NUMBERS = ("time", "value", "sigma", "relative", "level", "least_floor", "least_relative")
_COLUMNS = ("well", "quantity", "point", "censored", *_NUMBERS)


class ErrorModel(NamedTuple):
    """The rows of one `gw.Measurements`, and graphs with a value for each row.

    Args:
        rows: ``well``, ``time`` (days, for dates), ``quantity``, ``value`` and ``censored``;
            the stated ``sigma`` or ``relative`` error, and both as ``least_floor`` and
            ``least_relative``; the ``level`` of the quantity; and ``point``, the row of the
            simulator's points, or -1 where that cannot be told.
        predicted: The centre of the distribution.
        floor: The whole error near zero.
        relative: The whole error of large values, as a fraction.
        share: The model error's standard deviation, over that of the whole.
        memory: The correlation of the model error with that of the well's previous sample.
    """

    rows: pd.DataFrame
    predicted: TensorVariable
    floor: TensorVariable
    relative: TensorVariable
    share: TensorVariable
    memory: TensorVariable


def as_constants(name: str, rows: pd.DataFrame) -> list[np.ndarray]:
    """The columns of `rows` as numbers; the wells' names become a coordinate of the model."""
    model, (well, names) = pm.modelcontext(None), pd.factorize(rows["well"])
    model.add_coord(f"{model.name_for(name)}_well", list(names))
    coded = rows.assign(well=well, quantity=rows["quantity"].map(QUANTITIES.index))
    return [coded[column].to_numpy(float) for column in _COLUMNS]


def error_model(variable: TensorVariable, model: pm.Model) -> ErrorModel | None:
    """None unless `gw.Measurements` made this observed variable of `model`."""
    node = variable.owner
    if type(node.op).__name__ != CLASS_NAME:
        return None
    parameters = list(node.op.dist_params(node))
    graphs, constants = parameters[: -len(_COLUMNS)], parameters[-len(_COLUMNS) :]
    rows = pd.DataFrame({name: each.data for name, each in zip(_COLUMNS, constants, strict=True)})
    rows = rows.astype({"well": int, "quantity": int, "point": int, "censored": bool})
    rows["well"] = np.array(model.coords[f"{variable.name}_well"])[rows["well"]]
    rows["quantity"] = np.array(QUANTITIES)[rows["quantity"]]
    return ErrorModel(rows, *graphs)


def measurements_group(model: pm.Model) -> xr.Dataset | None:
    """The rows of every `gw.Measurements` in `model`, each with its ``variable``, for a result."""
    tables = [
        found.rows.assign(variable=variable.name)
        for variable in model.observed_RVs
        if (found := error_model(variable, model))
    ]
    if not tables:
        return None
    rows = pd.concat(tables).drop(columns=["time", "well"])
    return xr.Dataset({name: ("row", np.array(rows[name].tolist())) for name in rows})
