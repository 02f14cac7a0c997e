"""Does a sample at the best-ranked place narrow B's share, and by as much as was predicted?

Run: python benchmarks/next_samples.py [FIRST_SEED LAST_SEED]

For ten `patchy` truths, every cell without a well is ranked. Results at the best and at the
median place are then simulated from the truth, and each updates the posterior by importance
weights, on draws that the ranking did not use. Results simulated from posterior draws give the
same average with less scatter. A truth that `patchy_study.py methods` has inverted keeps that
result; any other gets 1,000 draws by the gradient method, converged or not.
Seeds from 100 served for development.
"""

import sys
from unittest.mock import patch

import numpy as np
import pandas as pd
import patchy
import patchy_study
from scipy import special, stats

import pymc_gwsource as gw
from pymc_gwsource.inference.gradient import nuts

RANKING_DRAWS, REPEATS = 500, 200


def inverted(model, seed):
    if (patchy_study.OUTPUT / f"family_{seed}.nc").exists():
        return patchy_study.reference(model, seed)[0]
    with patch.object(nuts, "_MOST_STRETCHES", 1):
        return patchy_study.inverted(model, grid_error=False, progressbar=False)[0]


def error_terms(result):
    """By draw: the floor and the further scatter of a sample, and both parts of the model error."""
    terms = result["posterior"]["c_error"].stack(row=("chain", "draw"))
    scatter_floor, *others = (
        terms.sel(c_term=f"concentration {name}").to_numpy()
        for name in ("scatter floor", "scatter relative", "model floor", "model relative")
    )
    return np.hypot(float(result["measurements"]["least_floor"][0]), scatter_floor), *others


def log_likelihood(sample, predicted, floor, scatter, model_floor, model):
    """That of gw.Measurements for one sample at a new well, written out, by draw."""
    knee = np.hypot(model_floor / model, floor)
    noise = np.hypot(floor, np.hypot(patchy.NOISE, scatter) * sample.value)
    scale = np.hypot(model, noise / np.hypot(knee, sample.value))
    score = (np.arcsinh(sample.value / knee) - np.arcsinh(predicted / knee)) / scale
    if sample.censored:
        return stats.t.logcdf(score, 4)
    return stats.t.logpdf(score, 4) - np.log(scale * np.hypot(knee, sample.value))


def study(seed):
    truth = patchy.truth("family", seed)
    model, simulator = patchy.model(truth.table)
    result = inverted(model, seed)
    ranking, testing = result.isel(chain=slice(2)), result.isel(chain=slice(2, None))
    x, y = (each.ravel() for each in simulator.aquifer.grid.centres())
    cells = pd.DataFrame({"x": x, "y": y, "time": 12 * patchy.YEAR, "quantity": "concentration"})
    drilled = set(zip(truth.table["x"], truth.table["y"], strict=True))
    cells = cells[[place not in drilled for place in zip(x, y, strict=True)]]
    ranked = gw.Answers(ranking, simulator).next_samples(("B", "share"), cells, draws=RANKING_DRAWS)
    places = ranked.iloc[[0, len(ranked) // 2]]

    share = patchy.answers(testing)["share"].to_numpy()
    predicted = gw.Answers(testing, simulator, draws=len(share)).forecast(places)["simulated"]
    exact, rng = truth.simulator.at(places).run(**truth.inputs), np.random.default_rng(seed)
    errors = error_terms(testing)
    found = {"seed": seed, "x": places["x"].iloc[0], "y": places["y"].iloc[0]}
    for column, name in enumerate(("best", "median")):
        found[f"{name} predicted"] = places["narrowing"].iloc[column]
        draws = predicted[:, column].to_numpy()
        for origin, values in (("truth", exact[column]), ("draws", rng.choice(draws, REPEATS))):
            samples = patchy.measured(places.iloc[[column] * REPEATS], values, rng)
            spreads = [
                np.cov(share, aweights=special.softmax(log_likelihood(sample, draws, *errors)))
                for sample in samples.itertuples()
            ]
            found[f"{name} from {origin}"] = 1 - np.mean(np.sqrt(spreads)) / share.std(ddof=1)
    return found


if __name__ == "__main__":
    first, last = map(int, sys.argv[1:] or (0, 9))
    rows = []
    for seed in range(first, last + 1):
        rows.append(study(seed))
        print({name: round(float(value), 3) for name, value in rows[-1].items()}, flush=True)
    table = pd.DataFrame(rows).filter(regex="best|median")
    print(table.agg(["mean", "sem"]).round(3).to_string())
