"""Says whether the model can explain the data, and at which wells it cannot."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy import special, stats

from ..inference.cut_model import forward_call
from ..likelihood.measurements import RESOLUTION, stated_error
from ..ops import INTERPRETED
from .verdicts import Verdict, not_checked

_DRAWS = 32
_FALSE_ALARMS = 0.005 / 4  # for size and correlation, each in any one well and in all together
_OUTLIER_SCORE = 3.0  # under a heavy-tailed likelihood, no row counts for more
_HEAVY_TAILED = ("t", "cauchy")

# Model error is taken to be independent from well to well. A wrong site model or a coarse grid
# errs in all wells at once, so estimated errors beyond these limits are not taken on trust.
_ERROR_RATIO = 5.0  # all wells, in measurement errors
_WELL_RATIO = 15.0  # any one well, in measurement errors
_ODD_WELL = 4.0  # any one well, in estimated errors
_USUAL_RELATIVE_ERROR = 0.1  # of a concentration with no stated error, in an exact model
_USUAL_HEAD_ERROR = 0.02  # of the heads' range; five times this is the customary calibration limit
_BY_WELL = ["well", "quantity"]


def fit_verdict(idata: Any, model: pm.Model, y: np.ndarray, points: Any) -> Verdict:
    if (wells := misfit(idata, model, y, points)) is None:
        return not_checked("misfit", "no observed variable has a CDF and a value per point.")
    reasons = list(dict.fromkeys(wells["reason"][~wells["passed"]]))
    message = "The model explains the data at every well."
    if reasons:
        message = "The model cannot explain the data. " + " ".join(reasons[:5])
    return Verdict("misfit", not reasons, float((~wells["passed"]).sum()), 0, message)


def misfit(
    idata: Any, model: pm.Model, predictions: np.ndarray, points: pd.DataFrame | None
) -> pd.DataFrame | None:
    """Judge each well's residuals. No simulator is run.

    Under any likelihood, a well fails if its residuals are larger or more correlated in time
    than the likelihood allows. Under `gw.Measurements` it also fails if the estimated error is
    many times the measurement error.

    Args:
        idata: Has the ``posterior`` of `model`'s free variables.
        model: Calls a simulator or a surrogate.
        predictions: The forward model's output, by chain, draw and point.
        points: The forward model's points, if it has any.

    Returns:
        A row per ``well`` and ``quantity``, or None if the likelihood offers nothing to judge.
        ``size`` is the RMS of the normal scores of the residuals, and ``correlation`` is that of
        successive scores. ``error_ratio`` (`gw.Measurements` only) is the miss, in measurement
        errors, that a third of the samples reach. ``passed`` and ``reason`` are the verdict.
    """
    predictions = np.asarray(predictions, dtype=float)
    parts = [_residuals(each, idata, model, predictions, points) for each in model.observed_RVs]
    if all(part is None for part in parts):
        return None
    rows = pd.concat(parts, ignore_index=True).sort_values("time", kind="stable")
    rows["lagged"] = rows["score"] * rows.groupby(_BY_WELL)["score"].shift()
    wells = (
        rows.assign(squared=rows["score"] ** 2)
        .groupby(_BY_WELL)
        .agg(
            samples=("score", "size"),
            squares=("squared", "sum"),
            pairs=("lagged", "count"),
            products=("lagged", "sum"),
        )
    )
    wells = wells.join(_score_tests(wells)).assign(error_ratio=np.nan, reason="")
    if "miss" in rows:
        _judge_estimated_errors(wells, rows.dropna(subset="miss"))
    _judge_scores(wells)
    wells["passed"] = wells["reason"] == ""
    wells.loc[wells["passed"], "reason"] = "The likelihood explains the residuals."
    return wells[
        ["samples", "size", "correlation", "error_ratio", "passed", "reason"]
    ].reset_index()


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


def _judge_estimated_errors(wells: pd.DataFrame, rows: pd.DataFrame) -> None:
    # Not the largest, so that a few outliers do not condemn their well.
    typical = rows.groupby(_BY_WELL)[["miss", "oddness"]].quantile(2 / 3, interpolation="lower")
    wells["error_ratio"] = ratio = typical["miss"]
    for quantity, part in rows.groupby("quantity"):
        overall = np.linalg.norm(part["estimated"]) / np.linalg.norm(part["measurement"])
        if overall > _ERROR_RATIO:
            here = ratio.xs(quantity, level="quantity", drop_level=False)
            worst = here[here >= min(_ERROR_RATIO, here.max())].sort_values(ascending=False)
            wells.loc[worst.index, "reason"] = (
                f"The estimated error of {quantity} is at least {overall:.1f} times the "
                f"measurement error, most of all at {', '.join(w for w, _ in worst.index[:5])}. "
                f"More than {_ERROR_RATIO:.0f} times points to a wrong site model, a missing "
                "source or too coarse a grid."
            )
    failed = (ratio > _WELL_RATIO) | ((ratio > _ERROR_RATIO) & (typical["oddness"] > _ODD_WELL))
    _fail(
        wells,
        ratio[failed],
        "the model misses a third of the samples by {:.0f} measurement errors.",
    )


def _fail(wells: pd.DataFrame, figures: pd.Series, sentence: str) -> None:
    """Give the wells of `figures` a reason, unless they have one."""
    for (well, quantity), figure in figures.items():
        if not wells.loc[(well, quantity), "reason"]:
            place = f"{well} (heads)" if quantity == "head" else well
            wells.loc[(well, quantity), "reason"] = f"At {place}, {sentence.format(figure)}"


def _residuals(
    variable: Any, idata: Any, model: pm.Model, predictions: np.ndarray, points: pd.DataFrame | None
) -> pd.DataFrame | None:
    """Well, time, quantity and normal score of each value of one observed variable."""
    measurements = getattr(variable.owner.op, "measurements", None)
    value = model.rvs_to_values[variable].eval(mode=INTERPRETED)
    known, draws = _upstream_draws(variable, idata, model, predictions)
    if not known or value.dtype.kind != "f":
        return None
    inputs = [each.type() for each in known]
    law = clone_replace(variable, dict(zip(known, inputs, strict=True)))

    def evaluate(*outputs: Any) -> list[np.ndarray]:
        outputs = tuple(pt.broadcast_to(each, value.shape).ravel() for each in outputs)
        function = pytensor.function(inputs, outputs, INTERPRETED, on_unused_input="ignore")
        with np.errstate(all="ignore"):
            results = [function(*draw) for draw in zip(*draws, strict=True)]
        return [np.array(each) for each in zip(*results, strict=True)]

    limits = pt.as_tensor(-np.inf), pt.as_tensor(np.inf)
    if isinstance(law.owner.op, CensoredRV):
        law, *limits = law.owner.inputs[:3]
    try:
        logcdf, lower, upper = evaluate(pm.logcdf(law, value, warn_rvs=False), *limits)
    except NotImplementedError:
        return None
    below, above = value.ravel() <= lower, value.ravel() >= upper
    if measurements is not None:
        parameters = law.owner.op.dist_params(law.owner)[:4]
        rows = _against_measurement_error(measurements, *evaluate(*parameters))
        below = measurements["censored"].to_numpy()
    elif (rows := _points_of(variable, value.size, points, forward_call(model))) is None:
        return None
    score = np.clip(special.ndtri_exp(np.minimum(logcdf, 0)), -8, 8)
    # A censored value scores the mean of the tail that it lies in.
    density = stats.norm.pdf(score)
    score = np.select(
        [np.broadcast_to(below, score.shape), above],
        [-density / special.ndtr(score), density / special.ndtr(-score)],
        score,
    ).mean(axis=0)
    if measurements is not None or getattr(law.owner.op, "name", "") in _HEAVY_TAILED:
        score = np.clip(score, -_OUTLIER_SCORE, _OUTLIER_SCORE)
    return rows.assign(score=score)


def _upstream_draws(
    variable: Any, idata: Any, model: pm.Model, predictions: np.ndarray
) -> tuple[list[Any], list[np.ndarray]]:
    """The random variables and forward output that `variable` reads, and a few draws of each."""
    count = predictions.shape[0] * predictions.shape[1]
    kept = np.unique(np.linspace(0, count - 1, _DRAWS).astype(int))
    chain, draw = np.divmod(kept, predictions.shape[1])
    call = forward_call(model)
    values = {} if call is None else {call.outputs[0]: predictions[chain, draw]}
    for each in model.free_RVs:
        if each.name in idata.posterior:
            values[each] = idata.posterior[each.name].to_numpy()[chain, draw]
    upstream = list(ancestors(variable.owner.inputs, blockers=values))
    if any(each in model.basic_RVs and each not in values for each in upstream):
        return [], []
    known = [each for each in upstream if each in values]
    return known, [values[each] for each in known]


def _points_of(
    variable: Any, size: int, points: pd.DataFrame | None, call: Any
) -> pd.DataFrame | None:
    """The points that a plain likelihood observes: all of them, or those that it indexes."""
    if points is None:
        points = pd.DataFrame({"well": [variable.name] * size, "quantity": "concentration"})
    time = points["time"].rank() if "time" in points else np.arange(len(points))
    points = points[_BY_WELL].assign(time=time).reset_index(drop=True)
    for each in ancestors([variable]):
        indexes = each.owner and isinstance(each.owner.op, Subtensor | AdvancedSubtensor)
        if indexes and call and each.owner.inputs[0].owner is call:
            numbers = pt.as_tensor(np.arange(len(points), dtype=float))
            chosen = each.owner.op(numbers, *each.owner.inputs[1:]).eval(mode=INTERPRETED)
            if chosen.size == size:
                return points.iloc[chosen.ravel().astype(int)]
    return points if len(points) == size else None


def _against_measurement_error(
    rows: pd.DataFrame, centre: Any, floor: Any, relative: Any, share: Any
) -> pd.DataFrame:
    """Each row's `miss` in measurement errors, its `oddness` in estimated errors, and both errors.

    The arrays are draws of the parameters of `gw.Measurements`.
    """
    value, predicted = rows["value"].to_numpy(), np.median(centre, axis=0)
    scatter = np.median(np.hypot(floor, relative * value) * np.sqrt(1 - share**2), axis=0)
    errors = np.empty((2, len(rows)))  # at the measured and at the predicted level
    for quantity, part in rows.groupby("quantity"):
        here, heads = part.index, quantity == "head"
        if part["sigma"].notna().all():
            errors[:, here] = part["sigma"], stated_error(part, predicted[here])
        else:
            stated = part["relative"].fillna(_USUAL_RELATIVE_ERROR * (not heads)).to_numpy()
            levels = np.array([value[here], predicted[here]])
            errors[:, here] = np.hypot(scatter[here].min(), stated * levels)
        least = (_USUAL_HEAD_ERROR if heads else RESOLUTION) * part["level"].to_numpy()
        errors[:, here] = np.hypot(errors[:, here], least)
    value = np.where(rows["censored"], np.minimum(value, predicted), value)
    stretched = np.arcsinh(value * relative / floor) - np.arcsinh(predicted * relative / floor)
    return rows[[*_BY_WELL, "time"]].assign(
        estimated=np.quantile(np.hypot(floor, relative * centre), 0.05, axis=0),
        measurement=errors[1],
        # The geometric mean treats a factor up and a factor down alike.
        miss=np.abs(value - predicted) / np.sqrt(errors.prod(axis=0)),
        oddness=np.median(np.abs(stretched / relative), axis=0),
    )
