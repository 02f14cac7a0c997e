"""gw.invert with default settings: python benchmarks/inversion.py STUDY, for a study below."""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from itertools import product

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
from reference import NAMES, as_matrix, errors
from scipy import stats

import pymc_gwsource as gw


def timed_invert(model, **options):
    """The result, whether it passed, and the CPU seconds that it took."""
    start = time.process_time()
    try:
        result, passed = gw.invert(model, **{"progressbar": VERBOSE} | options), True
    except gw.InversionError as error:
        print(error)
        result, passed = error.result, False
    return result, passed, time.process_time() - start


def noisy(exact, rng):
    sigma = np.hypot(0.02 * exact, 1)
    return pd.DataFrame({"value": exact + sigma * rng.normal(size=exact.size), "sigma": sigma})


def accuracy(case_name, seeds=range(1000, 1005), **options):
    print(f"| {case_name} {options or ''} | passed | runs | worst mean, sd | worst sd | s |")
    for seed in seeds:
        model = getattr(gw.cases, case_name)().model()
        result, passed, seconds = timed_invert(model, random_seed=seed, **options)
        mean, sd = errors(case_name, as_matrix(result.posterior))
        runs = result.attrs["simulator_runs"]
        print(
            f"| seed {seed} | {passed} | {runs} | {mean:.2f} | {sd:.0%} | {seconds:.0f} |",
            flush=True,
        )


def other_truths(seeds=range(1000, 1005)):
    """Runs needed for truths drawn from the priors."""
    for case, seed in product((gw.cases.three_zones(), gw.cases.six_zones()), seeds):
        rng, unknowns = np.random.default_rng(seed + 777), [case.model()[name] for name in NAMES]
        truth = pm.draw(unknowns, random_seed=rng, mode="FAST_COMPILE")
        data = noisy(case.simulator.run(**dict(zip(NAMES, truth, strict=True))), rng)
        result, passed, _ = timed_invert(case.model(observations=data), random_seed=seed)
        print(len(truth[0]), "zones", passed, result.attrs["simulator_runs"], "runs", flush=True)


def first_call():
    """CPU seconds of the quickstart's inversion in a new process, with empty caches."""
    script = (
        "import time, arviz, pymc_gwsource as gw; model = gw.cases.three_zones().model();"
        "start = time.process_time(); gw.invert(model, random_seed=0, progressbar=False);"
        "print(f'{time.process_time() - start:.1f} s')"
    )
    with tempfile.TemporaryDirectory() as empty:
        caches = {"NUMBA_CACHE_DIR": empty, "PYTENSOR_FLAGS": f"base_compiledir={empty}"}
        subprocess.run([sys.executable, "-c", script], env=os.environ | caches, check=True)


def against_mf6():
    """The whole of three_zones on the built-in engine, beside 200 runs of mf6 in a row."""
    case = gw.cases.three_zones()
    *_, seconds = timed_invert(case.model(), random_seed=0)
    print(f"gw.invert, first call of this process: {seconds:.0f} s")
    if shutil.which("mf6"):
        simulator, start = gw.cases.three_zones("modflow6").simulator, time.perf_counter()
        for _ in range(200):
            simulator.run(**case.truth)
        print(f"200 runs of mf6: {time.perf_counter() - start:.0f} s")


def calibration(seed, truths=50):
    """Ranks of truths drawn from the prior. The noise is 2% + 1 mg/L of the true value."""
    case, rng = gw.cases.three_zones(), np.random.default_rng(seed)
    prior = pm.draw(
        [case.model()[name] for name in NAMES], draws=truths, random_seed=rng, mode="FAST_COMPILE"
    )
    ranks, runs = [], []
    for index, values in enumerate(zip(*prior, strict=True)):
        exact = case.simulator.run(**dict(zip(NAMES, values, strict=True)))
        data = noisy(exact, rng)
        result, passed, seconds = timed_invert(model_with_data(case, data), random_seed=index)
        rank = (as_matrix(result.posterior) < np.hstack(values)).mean(axis=0)
        ranks.append(rank if passed else np.zeros_like(rank))  # an error counts as a miss
        runs.append(result.attrs["simulator_runs"])
        print(index, passed, runs[-1], f"{seconds:.0f} s", rank.round(2), flush=True)
    ranks = np.array(ranks)
    covered = (ranks > 0.05) & (ranks < 0.95)
    print(f"runs: median {np.median(runs):.0f}, most {max(runs)}")
    print(f"90% intervals cover {covered.mean():.1%}; by unknown {covered.mean(axis=0).round(2)}")
    print("KS p-values of uniform ranks:", stats.kstest(ranks, "uniform").pvalue.round(2))


def model_with_data(case, data):
    """The case's priors with an error that follows the prediction, as the data's did.

    An error fixed at 2% of the unknown truth would leak that truth into the likelihood.
    """
    with pm.Model() as model:
        inputs = {}
        for name, (lower, upper) in case.bounds.items():
            prior = case.priors[case.priors.index.str.startswith(name)]
            mean, sd = (
                prior["mean"].to_numpy().squeeze(),
                np.sqrt(prior["variance"]).to_numpy().squeeze(),
            )
            inputs[name] = pm.TruncatedNormal(name, mean, sd, lower=lower, upper=upper)
        c = case.simulator(**inputs)
        pm.Normal("c_obs", c, pm.math.sqrt((0.02 * c) ** 2 + 1), observed=data["value"])
    return model


def recovery(model, truth):
    result, passed, seconds = timed_invert(model, random_seed=0)
    z = np.hstack(
        [
            (result.posterior[name].mean(("chain", "draw")) - value)
            / result.posterior[name].std(("chain", "draw"))
            for name, value in truth.items()
        ]
    )
    print(
        f"passed {passed}; {result.attrs['simulator_runs']} runs; {seconds:.0f} s; the truths lie "
        f"{np.sqrt(np.mean(z**2)):.2f} sd from the means (rms), at most {np.abs(z).max():.1f}"
    )


def wells(xs, ys, times):
    return pd.MultiIndex.from_product([xs, ys, times], names=["x", "y", "time"]).to_frame(
        index=False
    )


def thirty_unknowns():
    rng, times = np.random.default_rng(1), np.arange(11) * 73.0
    aquifer = gw.Aquifer(
        grid=gw.Grid(24, 32, 50.0),
        thickness=30,
        zones=1 + np.arange(32) // 11 + 3 * (np.arange(24)[:, None] // 12),
        K=gw.Unknown("K"),
        porosity=gw.Unknown("n"),
        longitudinal_dispersivity=gw.Unknown("aL"),
        transverse_dispersivity=gw.Unknown("aT"),
        heads=[gw.FixedHead("west", gw.Unknown("h")), gw.FixedHead("east", 50.0)],
        sources=[
            gw.Source(275, y, rate=gw.Unknown(name), unit="g/s", times=times, name=name)
            for name, y in (("north", 725), ("south", 475))
        ],
        end=1095,
        steps=75,
    )
    simulator = aquifer.simulator(wells([375, 625, 925], [475, 625, 725], np.arange(1, 16) * 73.0))
    truth = {"K": [60, 35, 45, 30, 70, 40], "n": 0.28, "aL": 25, "aT": 4, "h": 58.3}
    truth |= {"north": rng.uniform(2, 28, 10), "south": rng.uniform(2, 28, 10)}
    data = noisy(simulator.run(**truth), rng)
    with pm.Model() as model:
        c = simulator(
            K=pm.LogNormal("K", np.log(45), 0.4, shape=6),
            n=pm.Uniform("n", 0.2, 0.4),
            aL=pm.Uniform("aL", 10, 40),
            aT=pm.Uniform("aT", 1, 8),
            h=pm.Normal("h", 58, 0.5),
            north=pm.Uniform("north", 0, 30, shape=10),
            south=pm.Uniform("south", 0, 30, shape=10),
        )
        pm.Normal("c_obs", c, data["sigma"].to_numpy(), observed=data["value"])
    recovery(model, truth)


def many_observations():
    case = gw.cases.three_zones()
    points = wells(np.arange(425, 925, 50), np.arange(525, 775, 50), np.arange(1, 41) * 18.25)
    simulator = case.simulator.at(points)
    data = noisy(simulator.run(**case.truth), np.random.default_rng(1))
    with pm.Model() as model:
        c = simulator(**{name: pm.Uniform(name, *case.bounds[name]) for name in NAMES})
        pm.Normal("c_obs", c, data["sigma"].to_numpy(), observed=data["value"])
    recovery(model, case.truth)


def noise_free():
    """The papers' setting: exact data. The point estimate is each marginal density's peak."""
    for case in (gw.cases.three_zones(), gw.cases.six_zones()):
        data = pd.DataFrame({"value": case.simulator.run(**case.truth), "sigma": 0.1})
        result, passed, seconds = timed_invert(case.model(observations=data), random_seed=0)
        draws, truth = as_matrix(result.posterior), np.hstack([case.truth[n] for n in NAMES])
        peaks = np.array([grid[density.argmax()] for grid, density, _ in map(az.kde, draws.T)])
        print(f"passed {passed}; {result.attrs['simulator_runs']} runs; {seconds:.0f} s")
        print("  error of the peak, %:", (100 * np.abs(peaks / truth - 1)).round(2))
        print("  posterior sd, %:     ", (100 * draws.std(axis=0) / truth).round(2), flush=True)


STUDIES = {
    "three_zones": lambda: accuracy("three_zones"),
    "six_zones": lambda: accuracy("six_zones"),
    "dcn": lambda: accuracy("three_zones", surrogate="dcn"),
    "isic": lambda: accuracy("three_zones", sampler="isic"),
    "other_truths": other_truths,
    "first_call": first_call,
    "time": against_mf6,
    "calibration": lambda: calibration(2027),
    "thirty_unknowns": thirty_unknowns,
    "many_observations": many_observations,
    "noise_free": noise_free,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=STUDIES)
    parser.add_argument("--verbose", action="store_true", help="print each round")
    arguments = parser.parse_args()
    VERBOSE = arguments.verbose
    for study in arguments.studies:
        STUDIES[study]()
