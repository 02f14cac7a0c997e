"""Posterior error against simulator runs, for gw.invert and three alternatives.

    uv run --group benchmarks python benchmarks/runs_needed.py [CASE ...]

The error is the worst posterior mean's, in reference standard deviations. One seed each.
"""

import sys
import warnings

import matplotlib.pyplot as plt
import numpy as np
import pymc as pm
from iterative_ensemble_smoother import ESMDA
from reference import NAMES, as_matrix, errors
from scipy import stats

import pymc_gwsource as gw

QUIET = {"random_seed": 0, "progressbar": False, "compute_convergence_checks": False}


def invert(case):
    """With a budget too small to pass, the unchecked result that the error carries."""
    for budget in (90, None):
        try:
            result = gw.invert(case.model(), random_seed=0, max_runs=budget, progressbar=False)
        except gw.InversionError as error:
            result = error.result
        yield result.attrs["simulator_runs"], as_matrix(result.posterior)


def fixed_surrogate(case):
    """The papers' procedure, with our DCN and ISIC."""
    dcn = gw.DCN().fit(gw.run_design(case.simulator, case.bounds, 400, random_seed=0))
    with case.model(dcn):
        yield 400, as_matrix(pm.sample(step=gw.ISIC(), chains=2, cores=1, **QUIET).posterior)


def es_mda(case):
    """In normal scores of the priors, which keeps every member inside the bounds.

    Falling inflation and no truncation each did better here than the library's defaults.
    """
    table, sd = case.priors, np.sqrt(case.priors["variance"])
    ends = ((table[end] - table["mean"]) / sd for end in ("lower", "upper"))
    prior, rng = stats.truncnorm(*ends, table["mean"], sd), np.random.default_rng(0)
    cuts = np.cumsum([np.size(case.truth[name]) for name in NAMES])[:-1]
    data = case.observations
    for members, steps in ((30, 4), (60, 8), (200, 10)):
        inflation = np.geomspace(1000, 1, steps)
        smoother = ESMDA(
            data["sigma"].to_numpy() ** 2, data["value"].to_numpy(), inflation, seed=rng
        )
        scores = rng.normal(size=(len(table), members))
        for _ in range(steps):
            values = prior.ppf(stats.norm.cdf(scores.T))
            inputs = [dict(zip(NAMES, np.split(row, cuts), strict=True)) for row in values]
            predicted = np.array([case.simulator.run(**i) for i in inputs])
            smoother.prepare_assimilation(Y=predicted.T, truncation=1.0)
            scores = smoother.assimilate_batch(X=scores)
        yield members * steps, prior.ppf(stats.norm.cdf(scores.T))


def de_metropolis(case):
    """One chain on the simulator itself. Each step costs a run, and the first half is dropped."""
    with case.model():
        step = pm.DEMetropolisZ(tune="scaling", scaling=0.01)
        trace = pm.sample(
            5000, tune=5000, step=step, chains=1, discard_tuned_samples=False, **QUIET
        )
    chain = np.vstack([as_matrix(trace.warmup_posterior), as_matrix(trace.posterior)])
    for runs in (500, 2000, 10_000):
        yield runs, chain[runs // 2 : runs]


METHODS = {
    "gw.invert": invert,
    "fixed DCN": fixed_surrogate,
    "ES-MDA": es_mda,
    "DEMetropolisZ": de_metropolis,
}

if __name__ == "__main__":
    warnings.filterwarnings("ignore", "Numba will use object mode")
    names = sys.argv[1:] or ["three_zones", "six_zones"]
    figure, axes = plt.subplots(
        1, len(names), figsize=(9, 3.6), sharey=True, layout="constrained", squeeze=False
    )
    for ax, name in zip(axes[0], names, strict=True):
        for label, method in METHODS.items():
            curve = [
                (runs, errors(name, draws)[0]) for runs, draws in method(getattr(gw.cases, name)())
            ]
            print(
                f"| {name} | {label} |",
                ", ".join(f"{e:.2f} at {r}" for r, e in curve),
                "|",
                flush=True,
            )
            ax.loglog(*zip(*curve, strict=True), "o-", label=label)
        ax.axhline(0.2, color="black", lw=0.8, ls=":")
        ax.set(title=name, xlabel="simulator runs")
    axes[0, 0].set_ylabel("worst mean's error (reference sd)")
    axes[0, 0].legend()
    figure.savefig("docs/runs_needed.png", dpi=110)
