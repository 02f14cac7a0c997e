"""Coverage of 90% intervals when a third of the values are non-detects and wells share errors.

Run: python benchmarks/censored_coverage.py [data sets per row]

A pulse of unknown mass, velocity and dispersivity passes eight wells. The truths come from the
priors. The errors do not come from the likelihood under test: they are lognormal factors and
Gaussian noise.
"""

import sys

import arviz as az
import numpy as np
import nutpie
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import explicit_graph_inputs, graph_inputs

import pymc_gwsource as gw
from pymc_gwsource.checks.misfit import misfit

WELLS = 8
UNKNOWNS = ["mass", "velocity", "dispersivity"]
PRIOR_SD = np.array([0.5, 0.1, 0.3])  # of their logarithms
# Log standard deviation of the well's lasting error, of its drifting error, and share of outliers.
ERRORS = {
    "none": (0.0, 0.0, 0.0),
    "offset per well": (0.2, 0.0, 0.0),
    "drift in time": (0.0, 0.2, 0.0),
    "offset, drift, 3% outliers": (0.15, 0.15, 0.03),
}
REFITTERS = {}  # compiled models, by their settings


def pulse(logs, x, time, xp):
    mass, velocity, dispersivity = (xp.exp(logs[..., i, None]) for i in range(3))
    spread = 4 * 20 * dispersivity * velocity * time
    return 1e4 * mass / xp.sqrt(spread) * xp.exp(-((x - velocity * time) ** 2) / spread)


def synthetic(rng, samples, offset, drift, outliers):
    """A truth and its measurements, the lowest third of them reported as non-detects."""
    truth = rng.normal(0, PRIOR_SD)
    well, times = np.repeat(np.arange(WELLS), samples), np.linspace(50, 700, samples)
    table = pd.DataFrame({"well": well, "x": 100 + 40.0 * well, "time": np.tile(times, WELLS)})
    covariance = offset**2 + drift**2 * np.exp(-np.abs(times[:, None] - times) / 200)
    factor = np.exp(rng.multivariate_normal(np.zeros(samples), covariance, WELLS).ravel())
    actual = factor * pulse(truth, table["x"].to_numpy(), table["time"].to_numpy(), np)
    value = rng.normal(actual, np.hypot(0.05 * actual, 1))
    value *= np.where(rng.random(value.size) < outliers, rng.choice([0.1, 10], value.size), 1)
    limit = np.quantile(value, 1 / 3)
    table["censored"], table["value"] = value < limit, np.maximum(value, limit)
    table["sigma"] = np.hypot(0.05 * table["value"], 1)
    return truth, table


def model_of(table, **options):
    with pm.Model() as model:
        logs = pm.Normal("logs", 0, PRIOR_SD)
        predicted = pulse(logs, table["x"].to_numpy(), table["time"].to_numpy(), pt)
        gw.Measurements("c", predicted, table, **options)
    return model


class Refitter:
    """Samples models that differ only in their arrays, with one compilation."""

    def __init__(self, model):
        logp = model.logp()
        start = model.initial_point()
        with pm.Model() as host:
            swaps = {
                value: pm.Flat(value.name, shape=start[value.name].shape, initval=start[value.name])
                for value in explicit_graph_inputs([logp])
            }
            for name, array in self.arrays(logp).items():
                swaps[array] = pytensor.shared(array.data, name, shape=array.type.shape)
            pm.Potential("logp", graph_replace(logp, swaps))
        self.compiled = nutpie.compile_pymc_model(host, jitter_rvs=set())

    @staticmethod
    def arrays(logp):
        arrays = [each for each in graph_inputs([logp]) if np.size(getattr(each, "data", 0)) > 1]
        return {f"array{number}": array for number, array in enumerate(arrays)}

    def sample(self, model, seed):
        data = {name: array.data for name, array in self.arrays(model.logp()).items()}
        trace = nutpie.sample(
            self.compiled.with_data(**data),
            draws=500, tune=300, chains=1, seed=seed, progress_bar=False,
        )  # fmt: skip
        posterior = {"logs": trace.posterior["logs"].to_numpy()}
        posterior["c_error"] = np.exp(trace.posterior["c_error_log__"].to_numpy())
        return az.from_dict({"posterior": posterior}), trace.sample_stats["diverging"].sum().item()


def study(count, errors, samples=12, stated=True, **options):
    """For each of `count` data sets: which intervals hold the truth, and the misfit verdict."""
    rng, results, kind = np.random.default_rng(0), [], (samples, stated, *options.items())
    for seed in range(count):
        truth, table = synthetic(rng, samples, *errors)
        if not stated:
            table, options["measurement_error"] = table.drop(columns="sigma"), 0.05
        model = model_of(table, **options)
        if kind not in REFITTERS:
            REFITTERS[kind] = Refitter(model)
        idata, divergences = REFITTERS[kind].sample(model, seed)
        draws = idata.posterior["logs"].to_numpy()
        low, high = np.quantile(draws, [0.05, 0.95], axis=(0, 1))
        predictions = pulse(draws, table["x"].to_numpy(), table["time"].to_numpy(), np)
        results.append(
            dict(zip(UNKNOWNS, (low < truth) & (truth < high), strict=True))
            | {
                "half-width of mass": (high - low)[0] / 2,
                "misfit flagged": not misfit(idata, model, predictions, None)["passed"].all(),
                "divergent draws": divergences / draws.shape[1],
            }
        )
    return pd.DataFrame(results)


def false_alarms(count):
    """How often the misfit check fails a true model with normal errors, at exact draws."""
    rng = np.random.default_rng(0)
    _, table = synthetic(rng, 12, 0, 0, 0)
    response = pulse(np.zeros(3), table["x"].to_numpy(), table["time"].to_numpy(), np)
    simulator = gw.Simulator(lambda mass: mass * response, points=table)
    with pm.Model() as model:
        measured = pm.Data("measured", response)
        pm.Normal("c", simulator(mass=pm.Flat("mass")), 1, observed=measured)
    alarms, precision = 0, response @ response
    for _ in range(count):
        values = rng.normal(response, 1)
        model.set_data("measured", values)
        mass = rng.normal(values @ response / precision, precision**-0.5, (1, 32))
        idata = az.from_dict({"posterior": {"mass": mass}})
        wells = misfit(idata, model, mass[..., None] * response, simulator.points)
        alarms += not wells["passed"].all()
    return alarms


def main(count=60):
    rows = {name: {"errors": errors} for name, errors in ERRORS.items()}
    mixed = {"errors": ERRORS["offset, drift, 3% outliers"]}
    rows["the same, measurement_error=0.05 for sigma"] = mixed | {"stated": False}
    rows["the same, 60 samples a well"] = mixed | {"samples": 60}
    rows["the same, 60 samples, model_error=0"] = mixed | {"samples": 60, "model_error": 0}
    print(f"{count} data sets a row: a coverage has a standard error of {0.3 / count**0.5:.0%}.\n")
    for number, (name, settings) in enumerate(rows.items()):
        means = study(count, **settings).mean()
        if number == 0:
            print("| Model error |", " | ".join(means.index), "|\n|---" + "|---" * len(means) + "|")
        print(f"| {name} |", " | ".join(f"{mean:.1%}" for mean in means), "|", flush=True)
    print(f"\nMisfit flagged in {false_alarms(10 * count)} of {10 * count} true normal models.")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
