"""The data beside the fit, sample by sample and well by well."""

import numpy as np
import pandas as pd

from .intervals import ENDS, interval
from .inversion import Inversion

_TRACE = 0.01  # of a high result; the ratio of two smaller values means nothing


def residual_table(fit: Inversion, prob: float) -> pd.DataFrame:
    if fit.observations is None:
        raise ValueError("The result holds no measurements. Give gw.Answers the observations.")
    rows = fit.observations
    ends = interval(fit.fitted[:, rows["point"]], prob)
    rows = rows.assign(**dict(zip(ENDS, ends, strict=True))).drop(columns="point")
    # A non-detect misses only a fit that lies above its limit.
    measured = rows["value"].where(~rows["censored"], np.minimum(rows["value"], rows["median"]))
    solute = rows["quantity"] == "concentration"
    trace = np.fmax(_TRACE * measured[solute].abs().quantile(0.9), 2 * rows["sigma"][solute].min())
    telling = solute & (np.maximum(measured, rows["median"]) > trace)
    telling &= ~rows["censored"] | (rows["median"] > rows["value"])
    factor = measured.clip(lower=trace) / rows["median"].clip(lower=trace)
    return rows.assign(residual=measured - rows["median"], factor=factor.where(telling))


def by_well(residuals: pd.DataFrame) -> pd.DataFrame:
    """For concentrations: each well's place, its median ``factor``, and its median ``miss``.

    A miss is a factor or its inverse, whichever is larger. Both are NaN where all is clean.
    """
    rows = residuals[residuals["quantity"] == "concentration"]
    logs = pd.DataFrame({"factor": np.log(rows["factor"])})
    logs["miss"] = logs["factor"].abs()
    factors = logs.groupby(rows["well"], sort=False).median().apply(np.exp)
    return factors.join(rows.drop_duplicates("well").set_index("well").filter(["x", "y"]))


def new_samples(draws: np.ndarray, prob: float) -> np.ndarray:
    """The interval of predictive draws, open downward where they stop at a detection limit."""
    lower, median, upper = interval(draws, prob)
    at_limit = (lower == draws.min(axis=0)) & (lower > 0)
    return np.array([np.where(at_limit, 0, lower), median, upper])
