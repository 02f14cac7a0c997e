"""Where to sample next: how much of an answer's spread one more result would explain.

Runs at posterior draws give pairs of an answer and a prediction. The answer is regressed on the
result that the laboratory would report, whose error and detection limit enter in closed form.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import linalg, spatial, special, stats

from ..forward import Table
from .fitted_errors import Noise, noise_of
from .forecasts import Forecaster, Simulated
from .inversion import Inversion, at_rows
from .releases import facts, releases_at

_REMEMBERED = 50  # of a well's samples, those nearest in time tell all about its model error


class Reported(NamedTuple):
    """What candidates would report: the mean by draw and candidate, and the variance about it."""

    mean: np.ndarray
    variance: np.ndarray


def rank_candidates(
    forecaster: Forecaster,
    answer: tuple[str, str] | str | Table,
    candidates: pd.DataFrame,
    count: int,
    spacing: float | None,
    draws: int,
) -> pd.DataFrame:
    """As `gw.Answers.next_samples`. Whatever can be refused is, before any run."""
    fit, points = forecaster.fit, forecaster.simulator.at(candidates).points
    assert points is not None
    sigma = _stated_sigma(fit, candidates, points)
    if isinstance(answer, str | tuple):
        values = _known_answer(fit, answer, fit.rows(draws))
        _refuse_certain(values, answer)
        simulated = forecaster.simulated(points, draws)
    else:
        both = forecaster.simulated(_with_target(forecaster, points, answer), draws)
        simulated = Simulated(points, both.rows, both.values[:, :-1])
        values = pd.Series(both.values[:, -1], both.rows)
        _refuse_certain(values, "forecast")
    kept = np.isin(simulated.rows, values.dropna().index)
    simulated = Simulated(points, simulated.rows[kept], simulated.values[kept])
    table = ranked(
        points,
        values[simulated.rows].to_numpy(float),
        reported(fit, simulated, sigma),
        count,
        usual_spacing(fit.points) if spacing is None else spacing,
    )
    return table.join(candidates.reset_index(drop=True).filter(["cell"]))


def _stated_sigma(
    fit: Inversion, candidates: pd.DataFrame, points: pd.DataFrame
) -> np.ndarray | None:
    if "sigma" in candidates and "value" not in candidates:  # beside a value, it is that value's
        sigma = pd.to_numeric(candidates["sigma"], errors="coerce").to_numpy(float)
        if not (sigma > 0).all():
            raise ValueError("The candidates' sigma must be a number above 0 in every row.")
        return sigma
    for quantity in points["quantity"].unique():
        if noise_of(fit, quantity) is None:
            raise ValueError(
                f"The error of a new sample of {quantity} is not known. Give gw.Answers the "
                "observations with their 'sigma', or give the candidates a column 'sigma'."
            )
    return None


def _known_answer(fit: Inversion, answer: str | tuple[str, str], rows: np.ndarray) -> pd.Series:
    """The draws of a posterior variable, or of a row of the table of sources."""
    if isinstance(answer, str):
        variables = fit.result["posterior"].data_vars
        if answer in (names := [name for name, each in variables.items() if each.ndim == 2]):
            return pd.Series(at_rows(variables[answer], rows), rows)
        raise ValueError(
            f"answer is {answer!r}. Give a pair such as ('source 1', 'share'), a table of one "
            f"point, or one of {names}."
        )
    [first] = releases_at(fit, np.array([fit.central_row])).values()
    if answer not in (names := list(facts([first]).columns)):
        raise ValueError(f"answer is {answer!r}, and the rows of sources() are {names}.")
    found = releases_at(fit, rows)
    return facts(list(found.values()))[answer].set_axis(list(found))


def _with_target(forecaster: Forecaster, points: pd.DataFrame, target: Table) -> pd.DataFrame:
    """The candidates and then the forecast's point, so that one run serves both."""
    point = forecaster.simulator.at(target).points
    if point is None or len(point) != 1:
        raise ValueError("To narrow a forecast, give a table of one point as the answer.")
    tables = [points, point]
    if "time" in points and points["time"].dtype.kind != point["time"].dtype.kind:
        elapsed = forecaster.simulator.clock.elapsed
        tables = [each.assign(time=elapsed(each["time"].to_numpy())) for each in tables]
    return pd.concat(tables, ignore_index=True)


def _refuse_certain(values: pd.Series, answer: object) -> None:
    if values.nunique() < 2:
        raise ValueError(
            f"The answer {answer!r} is the same in all {len(values)} draws, so no sample can "
            "narrow it. Choose another."
        )


def reported(fit: Inversion, simulated: Simulated, sigma: np.ndarray | None) -> Reported:
    """Each candidate's result, in errors; `sigma`, if given, is the whole error of each."""
    points, rows, values = simulated
    if sigma is not None:
        return Reported(values / sigma, np.ones(len(points)))
    mean, variance = np.empty_like(values), np.empty(len(points))
    for quantity, here in points.groupby("quantity").indices.items():
        noise = noise_of(fit, str(quantity))
        assert noise is not None
        scores = noise.scores(values[:, here])
        mean[:, here], spread, detected = _censored(scores, noise.scores(noise.limit))
        variance[here] = spread.mean(axis=0)
        for column, old in _sampled_before(fit, points.iloc[here], noise):
            new = here[column]
            level = np.median(values[:, new])
            weights, explained = _carried_error(fit, old, points["time"][new], level, noise)
            known = noise.scores(fit.fitted[np.ix_(rows, old["point"])]) @ weights
            mean[:, new] -= detected[:, column].mean() * known
            variance[new] *= 1 - explained
    return Reported(mean, variance)


def _censored(scores: np.ndarray, limit: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Mean and variance of a unit normal that is raised to `limit`, and its chance of more."""
    if np.isinf(limit):
        return scores, np.ones_like(scores), np.ones_like(scores)
    gap = scores - limit
    above, density = special.ndtr(gap), stats.norm.pdf(gap)
    mean = gap * above + density
    return mean, (above + mean * (gap - mean)).clip(0, 1), above


def _sampled_before(
    fit: Inversion, points: pd.DataFrame, noise: Noise
) -> list[tuple[int, pd.DataFrame]]:
    """The candidates at wells whose model error the data have seen, each with those samples."""
    old = fit.observations
    if old is None or not noise.model_floor or "time" not in points:
        return []
    old = old[(old["quantity"] == points["quantity"].iloc[0]) & ~old["censored"]]
    place = [name for name in ("x", "y") if name in old and name in points] or ["well"]
    wells = dict(list(old.groupby(place)))
    keys = points[place].itertuples(index=False, name=None)
    return [(column, wells[key]) for column, key in enumerate(keys) if key in wells]


def _carried_error(
    fit: Inversion, old: pd.DataFrame, time: pd.Timestamp | float, level: float, noise: Noise
) -> tuple[np.ndarray, float]:
    """Weights that predict a new sample's error from `old` ones, and the variance they explain."""
    clock = fit.simulator.clock
    if old["time"].dtype.kind == "M":
        now = time if isinstance(time, pd.Timestamp) else clock.labels(time)
        gaps = ((old["time"] - now) / pd.Timedelta(days=1)).to_numpy()
    else:
        gaps = old["time"].to_numpy() - clock.elapsed(time)
    near, weights = np.argsort(np.abs(gaps))[:_REMEMBERED], np.zeros(len(old))
    gaps, share = np.r_[0, gaps[near]], noise.share(np.r_[level, old["value"].to_numpy()[near]])
    covariance = np.outer(share, share) * np.exp(-np.abs(gaps[:, None] - gaps) / noise.duration)
    np.fill_diagonal(covariance, 1)
    weights[near] = linalg.solve(covariance[1:, 1:], covariance[0, 1:], assume_a="pos")
    return weights, float(weights[near] @ covariance[0, 1:])


def usual_spacing(points: pd.DataFrame) -> float:
    """The median distance from a well to its nearest neighbour."""
    if not {"x", "y"} <= set(points) or len(places := points[["x", "y"]].drop_duplicates()) < 2:
        return 0.0
    return float(np.median(spatial.KDTree(places).query(places, 2)[0][:, 1]))


def ranked(
    points: pd.DataFrame, answer: np.ndarray, results: Reported, count: int, spacing: float
) -> pd.DataFrame:
    """`points`, best first, with `count` picks of which each adds most to those before it."""
    draws = len(answer)
    left = (answer - answer.mean()) / answer.std() / np.sqrt(draws)
    signals = (results.mean - results.mean.mean(axis=0)) / np.sqrt(draws)
    places = points.reindex(columns=["x", "y"]).to_numpy()
    pick, together = np.full((2, len(points)), np.nan)
    free, unexplained, table = np.ones(len(points), bool), 1.0, points
    for number in range(1, count + 1):
        strength = np.einsum("ij,ij->j", signals, signals)
        whole = strength + results.variance + np.finfo(float).tiny
        # Leaving out each draw's product with itself keeps a few odd draws from making a place
        # look good, and gives an unrelated signal no credit.
        by_chance = np.einsum("i,ij,ij->j", left**2, signals, signals)
        gain = (((left @ signals) ** 2 - by_chance) / whole).clip(0, unexplained)
        if number == 1:
            table = points.assign(narrowing=1 - np.sqrt(1 - gain))
        if not free.any():
            break
        best = np.where(free, gain, -1).argmax()
        unexplained -= gain[best]
        pick[best], together[best] = number, 1 - np.sqrt(unexplained)
        free &= (points["well"] != points["well"][best]).to_numpy()
        free &= ~(np.linalg.norm(places - places[best], axis=1) < spacing)
        # The square-root form of a Kalman update leaves the spread that this pick cannot explain.
        signal = signals[:, best].copy()
        step = signal / (whole[best] + np.sqrt(whole[best] * results.variance[best]))
        left, signals = left - step * (signal @ left), signals - np.outer(step, signal @ signals)
    table = table.assign(pick=pd.array(pick, "Int64"), together=together)
    return table.sort_values(["pick", "narrowing"], ascending=[True, False], kind="stable")
