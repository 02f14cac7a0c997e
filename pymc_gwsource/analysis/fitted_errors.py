"""The errors that an inversion estimated, carried to places and times that were not sampled."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import optimize, stats

from .inversion import Inversion, at_rows

_TAILS = stats.t(4)  # those of gw.Measurements
_TAIL_VARIANCE = 7 / 5  # a normal error of this variance tells as much as one with those tails
_TRACE = 1e-5  # of the highest fitted concentration; simulators resolve no less
_ADDITIVE = 1e-9  # a relative error so small that the asinh of `Noise.scores` is linear


class Noise(NamedTuple):
    """The error of a new sample, whose variance is floor² + (relative × value)².

    Args:
        model_floor: The part of `floor` that the samples of a well share.
        model_relative: The same part of `relative`.
        duration: Over which the shared part fades; in days, if the points have dates.
        limit: Below which a result is a non-detect.
    """

    floor: float
    relative: float
    model_floor: float = 0.0
    model_relative: float = 0.0
    duration: float = 1.0
    limit: float = -np.inf

    def scores(self, values: np.ndarray | float) -> np.ndarray:
        """Values on the scale on which the error is 1 everywhere."""
        relative = max(self.relative, _ADDITIVE)
        return np.arcsinh(np.multiply(values, relative / self.floor)) / relative

    def share(self, values: np.ndarray) -> np.ndarray:
        """The shared error's standard deviation, over that of the whole."""
        shared = np.hypot(self.model_floor, self.model_relative * values)
        return shared / np.hypot(self.floor, self.relative * values)


def error_terms(fit: Inversion, quantity: str) -> dict[str, np.ndarray]:
    """Draws of the terms that `gw.Measurements` estimated, such as ``"model floor"``."""
    for variable in fit.result["posterior"].data_vars.values():
        labels = variable[variable.dims[-1]].values.tolist()
        if variable.ndim == 3 and f"{quantity} scatter floor" in labels:
            terms = zip(labels, at_rows(variable, slice(None)).T, strict=True)
            prefix = f"{quantity} "
            return {name.removeprefix(prefix): v for name, v in terms if name.startswith(prefix)}
    return {}


def with_model_error(
    fit: Inversion, simulated: np.ndarray, quantities: pd.Series, rows: np.ndarray
) -> np.ndarray:
    """Predictions by draw and point, each draw with one error that all its points share.

    Sharing it keeps maps smooth and scenarios paired, and each point's own distribution is right.
    """
    levels = (np.random.default_rng(0).permutation(len(rows)) + 0.5) / len(rows)
    error, values = _TAILS.ppf(levels)[:, None], simulated.copy()
    for quantity in quantities.unique():
        terms, here = error_terms(fit, quantity), (quantities == quantity).to_numpy()
        if "model floor" not in terms:
            continue
        exact, floor = simulated[:, here], terms["model floor"][rows, None]
        if "model relative" not in terms:
            values[:, here] += floor * error
            continue
        # The floor was learned in the plume. It must put no solute where no draw brings any.
        sampled = fit.fitted[fit.central_row, (fit.points["quantity"] == quantity).to_numpy()]
        trace = _TRACE * np.abs(sampled).max(initial=0) + np.finfo(float).tiny
        floor = np.minimum(floor, np.abs(exact).max(axis=0) + trace)
        relative = terms["model relative"][rows, None]
        stretched = np.arcsinh(exact * relative / floor) + relative * error
        values[:, here] = np.maximum(np.sinh(stretched) * floor / relative, np.minimum(exact, 0))
    return values


def noise_of(fit: Inversion, quantity: str) -> Noise | None:
    """The error of a new sample like those observed; None if nothing states one."""
    table = fit.observations if fit.measurements is None else fit.measurements
    if table is None or (rows := table[table["quantity"] == quantity]).empty:
        return None
    if "least_floor" in rows:
        floor, relative = rows["least_floor"].median(), rows["least_relative"].median()
    elif len(stated := rows.dropna(subset="sigma")):
        parts = (
            np.c_[np.ones(len(stated)), stated["value"] ** 2] / stated[["sigma"]].to_numpy() ** 2
        )
        floor, relative = np.sqrt(optimize.nnls(parts, np.ones(len(stated)))[0])
        floor = floor or stated["sigma"].min()
    else:
        return None
    terms = {name: float(np.median(each)) for name, each in error_terms(fit, quantity).items()}
    widen = np.sqrt(_TAIL_VARIANCE) if terms else 1.0
    scatter, model = (
        np.array([terms.get(f"{part} floor", 0), terms.get(f"{part} relative", 0)])
        for part in ("scatter", "model")
    )
    whole = np.linalg.norm([(floor, relative), scatter, model], axis=0)
    limits = rows["value"][rows["censored"]]
    return Noise._make(
        [
            *widen * whole,
            *widen * model,
            terms.get("model duration", 1.0),
            limits.median() if len(limits) else -np.inf,
        ]
    )
