"""A likelihood for monitoring data: non-detects, outliers, and a model that is not exact."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.tensor import TensorVariable as Tensor

from ..forward import Table
from .error_model import CLASS_NAME, as_constants
from .predictions import tied_to
from .rows import checked_rows, with_levels
from .well_filter import WellFilter

#: No error is smaller than this fraction of the data's level. Simulators are not that accurate,
#: and without it a few trace values would outweigh the plume.
RESOLUTION = 1e-3
_LEAST_RELATIVE_ERROR = 0.01  # of a concentration with no stated error, in an exact model
_MOST_RELATIVE_ERROR = 0.1  # any more of a stated error counts as its floor
_ADDITIVE = 1e-9  # a relative error so small that the asinh below is linear


def Measurements(
    name: str,
    predicted: pt.TensorLike,
    table: Table,
    *,
    measurement_error: float | None = None,
    model_error: float = 0.2,
    dims: str | None = None,
) -> Tensor:
    """Observe `table`, in one line of a PyMC model.

    A row's error has three parts: the stated measurement error, further scatter between samples,
    and a model error that the samples of a well share and that fades with the time between them.
    The last two are estimated, each with a floor and a relative part, in the variable
    ``<name>_error``. Heads and flows have floors of their own and no relative part. Errors are
    additive near zero, act as factors on large concentrations, and have Student-t tails (4 degrees
    of freedom). A non-detect counts as the probability of lying below its limit.

    The model error is integrated out, so wells add no unknowns. A row's pointwise
    log-likelihood is conditional on the earlier samples of its well.

    Args:
        name: Name of the observed variable.
        predicted: The output of a simulator or a surrogate, or part of it. Each row of `table`
            is matched to its point, and converted from its ``unit``. Any other vector must
            have the table's order and unit.
        table: Has ``well``, ``time`` and ``value``, and optionally ``censored`` (then ``value``
            is the limit), ``sigma`` (the measurement's standard deviation) and ``quantity``.
        measurement_error: The relative standard deviation of a measured concentration, such as
            0.1. Needed if `table` gives no ``sigma`` for them: only against this can the misfit
            check tell a wrong model from noisy data.
        model_error: Prior median of the relative model error; 95% of the prior lies within a
            factor of 7 of it. Zero declares the model exact, for heads too.
        dims: Name of the model's dimension along the rows, if it has one.

    Returns:
        The observed variable.
    """
    table = pd.DataFrame(table)
    if missing := [name for name in ("well", "time", "value") if name not in table]:
        raise ValueError(
            f"The table lacks the column(s) {missing}; it has {list(table.columns)}. "
            "gw.read_observations gives such a table."
        )
    predicted = pt.as_tensor(predicted, allow_xtensor_conversion=True).astype("float64")
    predicted, points = tied_to(table, predicted)
    rows = with_levels(checked_rows(table, points))
    if rows["time"].dtype.kind == "M":
        rows["time"] = (rows["time"] - rows["time"].min()) / pd.Timedelta(days=1)
    if not 0 <= model_error < np.inf:
        raise ValueError(f"model_error must be a fraction of 0 or more, not {model_error!r}.")
    rows["relative"] = _relative_error(rows, measurement_error, needed=model_error > 0)
    rows["least_floor"], rows["least_relative"] = _stated_parts(rows)
    if predicted.type.shape not in ((None,), (len(rows),)):
        raise ValueError(
            f"predicted has shape {predicted.type.shape}, but the table has {len(rows)} rows. "
            "Give the simulator the same table as its points."
        )
    order = rows.sort_values(["quantity", "well", "time"]).index.to_numpy()
    censored, limit = rows["censored"].to_numpy(), rows["value"].to_numpy()

    def surprises(value: Tensor, *parameters: Tensor) -> tuple[Tensor, Tensor]:
        centre, floor, relative, share, memory, *_ = parameters
        residual = pt.arcsinh(value * relative / floor) - pt.arcsinh(centre * relative / floor)
        surprise, spread = WellFilter("surprises")(
            residual / relative, share, memory, order, censored
        )
        return surprise, spread * pt.sqrt(floor**2 + (relative * value) ** 2)

    def logcdf(value: Tensor, *parameters: Tensor) -> Tensor:
        return _student_logcdf(surprises(value, *parameters)[0])

    def logp(value: Tensor, *parameters: Tensor) -> Tensor:
        surprise, scale = surprises(value, *parameters)
        density = pt.log(3 / 8 / scale) - 2.5 * pt.log1p(surprise**2 / 4)
        return pt.where(censored, _student_logcdf(surprise), density) if censored.any() else density

    def draw(*parameters: Tensor) -> Tensor:
        centre, floor, relative, share, memory, *_ = parameters
        surprise = pm.StudentT.dist(nu=4, shape=len(rows))
        residual, _ = WellFilter("residuals")(surprise, share, memory, order, censored)
        stretched = pt.arcsinh(centre * relative / floor) + relative * residual
        value = pt.sinh(stretched) * floor / relative
        return pt.where(censored, pt.maximum(value, limit), value)

    return pm.CustomDist(
        name,
        pt.specify_shape(predicted, len(rows)),
        *_error_parameters(name, rows, order, model_error),
        *as_constants(name, rows),
        dist=draw,
        logp=logp,
        logcdf=logcdf,
        class_name=CLASS_NAME,
        observed=limit,
        dims=dims,
    )


def _relative_error(rows: pd.DataFrame, given: float | None, needed: bool) -> pd.Series:
    """The relative measurement error of the concentrations that have no `sigma`, else NaN."""
    concentrations = rows["quantity"] == "concentration"
    lacking = concentrations & rows["sigma"].isna()
    if given is None and needed and lacking.any():
        raise ValueError(
            "The table gives no sigma for its concentrations, and without their error a wrong "
            "model cannot be told from noisy data. Give it as a fraction, as in "
            "measurement_error=0.1; field duplicates show its size."
        )
    if given is not None and not 0 < given <= 1:
        raise ValueError(f"measurement_error must be a fraction, such as 0.1, not {given!r}.")
    if given is not None and not lacking.any() and concentrations.any():
        raise ValueError(
            "Both measurement_error and the table's sigma state the error. Leave out the "
            "argument, or drop the column."
        )
    return pd.Series(given, rows.index, float).where(lacking)


def _student_logcdf(t: Tensor) -> Tensor:
    """With 4 degrees of freedom the CDF is (1 + x)² (2 - x) / 4, where x = t / √(4 + t²)."""
    return 2 * pt.arcsinh(t / 2) - pt.log1p(t**2 / 4) + pt.log((2 - t / pt.sqrt(4 + t**2)) / 4)


def _error_parameters(
    name: str, rows: pd.DataFrame, order: np.ndarray, model_error: float
) -> tuple[Tensor | np.ndarray, ...]:
    """Each row's total floor and relative error, the model's share of it, and its memory."""
    priors = _priors(rows, model_error)
    terms = [f"{quantity} {term}" for quantity, term in priors]
    pm.modelcontext(None).add_coord(f"{name}_term", terms)
    median, width = np.array(list(priors.values())).T
    sizes = pm.LogNormal(
        f"{name}_error", np.log(median), width, dims=f"{name}_term", shape=len(terms)
    )

    def size(term: str, absent: float = 0.0) -> Any:
        result = absent
        for quantity in rows["quantity"].unique():
            if (quantity, term) in priors:
                here = (rows["quantity"] == quantity).to_numpy()
                estimate = sizes[list(priors).index((quantity, term))]
                result = estimate if here.all() else pt.where(here, estimate, result)
        return result

    least_floor, least_relative = rows["least_floor"].to_numpy(), rows["least_relative"].to_numpy()
    measured, zeros = rows["value"].to_numpy(), np.zeros(len(rows))
    floor_squared = least_floor**2 + size("scatter floor") ** 2
    noise = floor_squared + (least_relative**2 + size("scatter relative") ** 2) * measured**2
    if not model_error:
        return pt.sqrt(noise), zeros + _ADDITIVE, zeros, zeros
    # The model error must be exactly additive in asinh(value / knee), and the noise must not
    # depend on the prediction. Otherwise every further sample of a well adds to a bias.
    shared = size("model relative", _ADDITIVE)
    knee_squared = (size("model floor") / shared) ** 2 + floor_squared
    total = pt.sqrt(shared**2 + noise / (knee_squared + measured**2))
    gap = rows.iloc[order].groupby(["quantity", "well"])["time"].diff().sort_index()
    memory = gap.notna().to_numpy() * pt.exp(-gap.fillna(0).to_numpy() / size("model duration", 1))
    return total * pt.sqrt(knee_squared), total, shared / total, memory


def _stated_parts(rows: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Each row's `sigma` as a floor and a relative part, which is the same for all rows."""
    solute, sigma, value = rows["quantity"] == "concentration", rows["sigma"], rows["value"].abs()
    smallest = (sigma / value)[solute].clip(upper=_MOST_RELATIVE_ERROR).min()
    relative = rows["relative"].fillna(smallest).fillna(_LEAST_RELATIVE_ERROR)
    relative = np.where(solute, relative, _ADDITIVE)
    rest = (sigma**2 - (relative * value) ** 2).fillna(0).clip(lower=0)
    return np.sqrt(rest + (RESOLUTION * rows["level"]) ** 2).to_numpy(), relative


def _priors(rows: pd.DataFrame, model_error: float) -> dict[tuple[str, str], tuple[float, float]]:
    """Median and log standard deviation of each estimated term, by quantity."""
    priors = {}
    for quantity, part in rows.groupby("quantity"):
        level, stated = part["level"].iloc[0], part[["sigma", "relative"]].notna().any(axis=None)
        if quantity != "concentration":
            terms = {"scatter floor": (0.003 * level, 1.5), "model floor": (0.02 * level, 1.5)}
        else:
            terms = {
                "scatter floor": (0.003 * level, 1.5),
                "scatter relative": (0.01 if stated else 0.05, 1.0),
                "model floor": (0.003 * level, 1.5),
                "model relative": (model_error, 1.0),
            }
        terms["model duration"] = (np.ptp(part["time"]) or 1.0, 3.0)
        for term, prior in terms.items():
            if model_error or not term.startswith("model"):
                priors[str(quantity), term] = prior
    return priors
