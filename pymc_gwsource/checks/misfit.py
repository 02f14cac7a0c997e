"""Says whether the likelihood can explain the residuals, and at which wells it cannot."""

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr
from scipy import stats

from .residuals import BY_WELL, residuals
from .verdicts import Verdict, not_checked

_DRAWS, _NAMED_WELLS = 32, 5
_FALSE_ALARMS = 0.005 / 4  # for size and correlation, each in any one well and in all together
# Under gw.Measurements, a well is odd if a third of its samples are this far off, both in
# estimated errors and in measurement errors. Its heavy tails would otherwise write the well off.
_ODD_WELL, _FAR_OFF = 4.0, 5.0
# In measurement errors, over all wells; one well alone may be three times as far off.
_GROSS_ERROR = 5.0


def fit_verdict(
    idata: xr.DataTree, model: pm.Model, y: np.ndarray, points: pd.DataFrame | None
) -> Verdict:
    if (wells := misfit(idata, model, y, points)) is None:
        return not_checked(
            "misfit",
            "the fit to the data, because no observed variable has a CDF and a value per point. "
            "A pm.Potential has neither.",
        )
    reasons = list(wells["reason"][~wells["passed"]])
    message = "The residuals at every well are within the errors that the likelihood allows."
    if reasons:
        message = " ".join(["The model cannot explain the data.", *reasons[:_NAMED_WELLS]])
    if len(reasons) > _NAMED_WELLS:
        message += f" And {len(reasons) - _NAMED_WELLS} more."
    return Verdict("misfit", not reasons, len(reasons), 0, message)


def gross_error(rows: pd.DataFrame | None) -> str:
    """Why `residuals` condemn a model whose structure cannot be tested, if they do."""
    if rows is None or "miss" not in rows:
        return ""
    for quantity, part in rows.dropna(subset="miss").groupby("quantity"):
        overall = np.linalg.norm(part["estimated"]) / np.linalg.norm(part["measurement"])
        wells = part.groupby("well")["miss"].quantile(2 / 3).nlargest(3)
        if overall > _GROSS_ERROR or wells.max() > 3 * _GROSS_ERROR:
            return (
                f"The model misses {quantity} by up to {max(overall, wells.max()):.0f} times the "
                f"measurement error, most of all at {', '.join(wells.index)}. That points to a "
                "wrong site model or a missing source."
            )
    return ""


def some_residuals(
    idata: xr.DataTree, model: pm.Model, predictions: np.ndarray, points: pd.DataFrame | None
) -> pd.DataFrame | None:
    """`residuals` at a few of the draws; the arguments are those of `misfit`."""
    chains, draws, _ = predictions.shape
    kept = np.divmod(np.unique(np.linspace(0, chains * draws - 1, _DRAWS).astype(int)), draws)
    named = {rv.name: idata["posterior"][rv.name].to_numpy()[kept] for rv in model.free_RVs}
    return residuals(model, named, predictions[kept], points)


def misfit(
    idata: xr.DataTree, model: pm.Model, predictions: np.ndarray, points: pd.DataFrame | None
) -> pd.DataFrame | None:
    """Judge each well's residuals. No simulator is run.

    Args:
        idata: Has the ``posterior`` of `model`'s free variables.
        model: Calls a simulator or a surrogate.
        predictions: The forward model's output, by chain, draw and point.
        points: The forward model's points, if it has any.

    Returns:
        A row per ``well`` and ``quantity``, or None if the likelihood offers nothing to judge.
        ``size`` is the RMS of the normal scores of the residuals, and ``correlation`` is that of
        successive scores. ``passed`` and ``reason`` are the verdict.
    """
    if (rows := some_residuals(idata, model, predictions, points)) is None:
        return None
    rows["lagged"] = rows["score"] * rows.groupby(BY_WELL)["score"].shift()
    wells = (
        rows.assign(squared=rows["score"] ** 2)
        .groupby(BY_WELL)
        .agg(
            samples=("score", "size"),
            squares=("squared", "sum"),
            pairs=("lagged", "count"),
            products=("lagged", "sum"),
        )
    )
    wells = wells.join(_score_tests(wells)).assign(reason="")
    if "miss" in rows:
        # Not the largest, so that a few outliers do not condemn their well.
        typical = rows.groupby(BY_WELL)[["miss", "oddness"]].quantile(2 / 3, interpolation="lower")
        odd = typical["miss"][(typical["miss"] > _FAR_OFF) & (typical["oddness"] > _ODD_WELL)]
        _fail(wells, odd, "the model misses a third of the samples by {:.0f} measurement errors.")
    _judge_scores(wells)
    wells["passed"] = wells["reason"] == ""
    return wells[["samples", "size", "correlation", "passed", "reason"]].reset_index()


def _score_tests(sums: pd.DataFrame) -> pd.DataFrame:
    """Size and correlation of the scores, and the chance of as much from independent ones."""
    n = sums["samples"]
    # Residuals far smaller than the stated error do no harm, however smooth they are.
    correlation = sums["products"] / np.maximum(sums["squares"], n)
    shape = (n * (n + 2) / sums["pairs"].clip(lower=1) - 1) / 2  # a beta of the exact variance
    return pd.DataFrame(
        {
            "size": np.sqrt(sums["squares"] / n),
            "correlation": correlation.where(sums["pairs"] > 0),
            "size_chance": stats.chi2.sf(sums["squares"], n),
            "correlation_chance": stats.beta.sf((1 + correlation) / 2, shape, shape),
        }
    )


def _judge_scores(wells: pd.DataFrame) -> None:
    together = _score_tests(wells.sum(numeric_only=True).to_frame().T).iloc[0]
    sentences = {
        "size": "the residuals are {:.1f} times as large as the likelihood allows.",
        "correlation": "the residuals are more correlated in time ({:.2f}) than the likelihood "
        "allows.",
    }
    for test, sentence in sentences.items():
        chance = wells[f"{test}_chance"]
        failed = chance < _FALSE_ALARMS / len(wells)
        if together[f"{test}_chance"] < _FALSE_ALARMS:
            failed |= chance <= max(0.05, chance.min())
        _fail(wells, wells[test][failed], sentence)


def _fail(wells: pd.DataFrame, figures: pd.Series, sentence: str) -> None:
    """Give the wells of `figures` a reason, unless they have one."""
    for (well, quantity), figure in figures.items():
        if not wells.loc[(well, quantity), "reason"]:
            place = well if quantity == "concentration" else f"{well} ({quantity}s)"
            wells.loc[(well, quantity), "reason"] = f"At {place}, {sentence.format(figure)}"
