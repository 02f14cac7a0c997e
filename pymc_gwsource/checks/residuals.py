"""Each observed value's residual, under whatever likelihood the model has."""

from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pymc.distributions.censored import CensoredRV
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import ancestors
from pytensor.tensor import TensorVariable
from pytensor.tensor.subtensor import AdvancedSubtensor, Subtensor
from scipy import special, stats

from ..inference.cut_model import forward_call
from ..likelihood.error_model import error_model
from ..likelihood.measurements import RESOLUTION
from ..likelihood.rows import stated_error
from ..ops import INTERPRETED

BY_WELL = ["well", "quantity"]
_OUTLIER_SCORE = 3.0  # under a heavy-tailed likelihood, no row counts for more
_HEAVY_TAILED = ("t", "cauchy")
_USUAL_RELATIVE_ERROR = 0.1  # of a concentration with no stated error, in an exact model
_USUAL_HEAD_ERROR = 0.02  # of the heads' range; five times this is the customary calibration limit

Evaluate = Callable[..., list[np.ndarray]]


def residuals(
    model: pm.Model, draws: Mapping[str, np.ndarray], y: np.ndarray, points: pd.DataFrame | None
) -> pd.DataFrame | None:
    """A row for each observed value, in order of time; None if there is nothing to judge.

    Args:
        model: Calls a simulator or a surrogate.
        draws: A few draws of each of its free variables.
        y: The forward model's predictions at those draws.
        points: The forward model's points, if it has any.

    Returns:
        ``well``, ``quantity``, ``time`` and the normal ``score``. ``excess`` is the residual over
        the error that was stated. Rows of `gw.Measurements` also have their ``measurement`` and
        ``estimated`` errors, and the residual's size in each: ``miss`` and ``oddness``.
    """
    known = {rv: draws[rv.name] for rv in model.free_RVs if rv.name in draws}
    if (call := forward_call(model)) is not None:
        known[call.outputs[0]] = y
    parts = [_of_variable(each, model, known, points) for each in model.observed_RVs]
    if all(part is None for part in parts):
        return None
    return pd.concat(parts, ignore_index=True).sort_values("time", kind="stable")


def _of_variable(
    variable: TensorVariable,
    model: pm.Model,
    known: dict[TensorVariable, np.ndarray],
    points: pd.DataFrame | None,
) -> pd.DataFrame | None:
    value = model.rvs_to_values[variable].eval(mode=INTERPRETED)
    upstream = list(ancestors(variable.owner.inputs, blockers=known))
    stand_ins = {each: each.type() for each in upstream if each in known}
    unknown = any(each in model.basic_RVs and each not in known for each in upstream)
    if unknown or not stand_ins or value.dtype.kind != "f":
        return None

    def evaluate(*graphs: TensorVariable) -> list[np.ndarray]:
        outputs = [pt.broadcast_to(each, value.shape).ravel() for each in graphs]
        inputs = list(stand_ins.values())
        function = pytensor.function(inputs, outputs, INTERPRETED, on_unused_input="ignore")
        with np.errstate(all="ignore"):
            results = [function(*row) for row in zip(*map(known.get, stand_ins), strict=True)]
        return [np.array(each) for each in zip(*results, strict=True)]

    law = clone_replace(variable, stand_ins)
    if (measured := error_model(variable, model)) is not None:
        graphs = [measured.predicted, measured.floor, measured.relative, measured.share]
        rows = _against_errors(measured.rows, *evaluate(*clone_replace(graphs, stand_ins)))
        score = _scores(law, value, evaluate, measured.rows["censored"].to_numpy())
        return rows.assign(score=np.clip(score, -_OUTLIER_SCORE, _OUTLIER_SCORE))
    try:
        score = _scores(law, value, evaluate, np.zeros(value.size, bool))
    except NotImplementedError:  # it has no CDF
        return None
    found = _points_of(variable, value.size, points, model)
    return None if found is None else found.assign(score=score, excess=score)


def _scores(
    law: TensorVariable, value: np.ndarray, evaluate: Evaluate, non_detects: np.ndarray
) -> np.ndarray:
    """Each value's quantile in its distribution, as a normal one, averaged over the draws."""
    limits = -np.inf, np.inf
    if isinstance(law.owner.op, CensoredRV):
        law, *limits = law.owner.inputs[:3]
    logcdf, lower, upper = evaluate(pm.logcdf(law, value, warn_rvs=False), *limits)
    score = np.clip(special.ndtri_exp(np.minimum(logcdf, 0)), -8, 8)
    # A censored value scores the mean of the tail that it lies in.
    density = stats.norm.pdf(score)
    score = np.select(
        [non_detects | (value.ravel() <= lower), value.ravel() >= upper],
        [-density / special.ndtr(score), density / special.ndtr(-score)],
        score,
    ).mean(axis=0)
    if getattr(law.owner.op, "name", "") in _HEAVY_TAILED:
        return np.clip(score, -_OUTLIER_SCORE, _OUTLIER_SCORE)
    return score


def _points_of(
    variable: TensorVariable, size: int, points: pd.DataFrame | None, model: pm.Model
) -> pd.DataFrame | None:
    """The points that a plain likelihood observes: all of them, or those that it indexes."""
    if points is None:
        points = pd.DataFrame({"well": [variable.name] * size, "quantity": "concentration"})
    time = points["time"].rank() if "time" in points else np.arange(len(points))
    points = points[BY_WELL].assign(time=time).reset_index(drop=True)
    call = forward_call(model)
    for each in ancestors([variable]):
        indexes = each.owner and isinstance(each.owner.op, Subtensor | AdvancedSubtensor)
        if indexes and call and each.owner.inputs[0].owner is call:
            numbers = pt.as_tensor(np.arange(len(points), dtype=float))
            chosen = each.owner.op(numbers, *each.owner.inputs[1:]).eval(mode=INTERPRETED)
            if chosen.size == size:
                return points.iloc[chosen.ravel().astype(int)]
    return points if len(points) == size else None


def _against_errors(
    rows: pd.DataFrame,
    centre: np.ndarray,
    floor: np.ndarray,
    relative: np.ndarray,
    share: np.ndarray,
) -> pd.DataFrame:
    """The arrays are draws of the parameters of `gw.Measurements`."""
    value, predicted = rows["value"].to_numpy(), np.median(centre, axis=0)
    scatter = np.median(np.hypot(floor, relative * value) * np.sqrt(1 - share**2), axis=0)
    solute, level = (rows["quantity"] == "concentration").to_numpy(), rows["level"].to_numpy()
    stated = np.empty((2, len(rows)))  # at the measured and at the predicted level
    for _, part in rows.groupby("quantity"):
        here = part.index
        if part["sigma"].notna().all():
            stated[:, here] = part["sigma"], stated_error(part, predicted[here])
        elif solute[here[0]]:
            fraction = part["relative"].fillna(_USUAL_RELATIVE_ERROR).to_numpy()
            stated[:, here] = np.hypot(
                scatter[here].min(), fraction * [value[here], predicted[here]]
            )
        else:
            stated[:, here] = 0
    stated = np.hypot(stated, RESOLUTION * level)
    usual = np.hypot(stated, np.where(solute, 0, _USUAL_HEAD_ERROR * level))
    value = np.where(rows["censored"], np.minimum(value, predicted), value)
    stretched = np.arcsinh(value * relative / floor) - np.arcsinh(predicted * relative / floor)
    # The geometric mean treats a factor up and a factor down alike.
    return rows[[*BY_WELL, "time"]].assign(
        excess=(value - predicted) / np.sqrt(stated.prod(axis=0)),
        measurement=usual[1],
        estimated=np.quantile(np.hypot(floor, relative * centre), 0.05, axis=0),
        miss=np.abs(value - predicted) / np.sqrt(usual.prod(axis=0)),
        oddness=np.median(np.abs(stretched / relative), axis=0),
    )
