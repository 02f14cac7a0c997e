"""The built-in engine's gradient: its accuracy, its cost, and the continuity that it needs.

Give any of ``accuracy``, ``cost``, ``jumps``, ``nuts`` and ``plain``; by default the first four.
"""

import sys
import time
from dataclasses import replace
from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
from engines import large_site
from reference import NAMES, as_matrix, errors, reference
from scipy.ndimage import gaussian_filter

import pymc_gwsource as gw

TESTS = Path(__file__).parents[1] / "tests"


def accuracy(seeds=range(100, 160)):
    sys.path.append(str(TESTS))
    from aquifer_sites import gradient_error, unknown_site

    worst = []
    for seed in seeds:
        aquifer, points, values = unknown_site(seed)
        simulator = aquifer.simulator(points, refine=2 if seed % 7 == 0 else 1)
        rng = np.random.default_rng(seed)
        cotangents = rng.normal(size=(3, len(points)))
        gradients = simulator.linearise(**values).pullback(cotangents)
        worst.append((*gradient_error(simulator, values, gradients, cotangents, rng), seed))
    print(f"Worst input of each of {len(worst)} sites, against central differences:")
    print(f"median {np.median([error for error, *_ in worst]):.1e}; largest {sorted(worst)[-3:]}")


def cpu_seconds(job):
    start = time.process_time()
    job()
    return time.process_time() - start


def cost_row(name, simulator, values, repeats):
    predictions = simulator.run(**values)
    cotangents = np.random.default_rng(0).normal(size=predictions.size) / (predictions + 1)
    jobs = (
        lambda: simulator.run(**values),
        lambda: simulator.linearise(**values).pullback(cotangents),
    )
    run, both = np.min([[cpu_seconds(job) for job in jobs] for _ in range(repeats)], axis=0)
    print(f"| {name} | {1e3 * run:.1f} | {1e3 * both:.1f} | {both / run:.1f} |", flush=True)


def cost():
    print("| Site | Run, ms | Value and gradient, ms | Runs |\n|---|--:|--:|--:|")
    for name in ("three_zones", "six_zones"):
        case = getattr(gw.cases, name)()
        for scheme in ("tvd", "utvd"):
            simulator = replace(case.aquifer, advection=scheme).simulator(case.observations)
            cost_row(f"`{name}`, {scheme}", simulator, case.truth, 30)
    for n, repeats in ((30, 30), (100, 8), (300, 3)):
        aquifer, points = large_site(n)
        simulator = replace(aquifer, K=gw.Unknown("K")).simulator(points)
        cost_row(f"{n} x {n}", simulator, {"K": aquifer.K}, repeats)
    well = gw.Well(1000, 900, rate=gw.Unknown("Q"), times=[100, 300, 500])
    transient = replace(aquifer, K=gw.Unknown("K"), specific_storage=1e-3, wells=[well])
    cost_row(
        "300 x 300, transient", transient.simulator(points), {"K": aquifer.K, "Q": [-50, -9]}, 2
    )


def largest_jump(predict, count=200):
    """In noise sd: what is left of the most irregular step on a path, once it is cut to 1e-9."""
    path = np.linspace(0, 1, count)
    values = np.array([predict(t) for t in path])
    noise = np.hypot(0.02 * values, 1)
    worst = np.abs(np.diff(values, 3, axis=0) / noise[1:-2]).max(axis=1).argmax() + 1
    low, high = path[worst : worst + 2]
    slope = (values[worst + 2] - values[worst + 1]) / path[1]

    def jump(low, high):
        return np.abs((predict(high) - predict(low) - slope * (high - low)) / noise[worst]).max()

    while high - low > 1e-9:
        middle = (low + high) / 2
        low, high = max((low, middle), (middle, high), key=lambda half: jump(*half))
    return jump(low, high)


def jumps():
    """Paths through smooth fields of K, with the flow 30° off the grid."""
    case, rng = gw.cases.three_zones(), np.random.default_rng(1)
    distance = np.repeat([100, 250, 400], 8)
    x, y = 375 + distance * np.sin(np.pi / 3), 575 + distance / 2
    points = {"x": x, "y": y, "time": case.observations["time"]}
    fields = gaussian_filter(rng.normal(size=(3, 2, 24, 32)), 3, axes=(2, 3), mode="wrap")
    print("| Scheme | Largest jump, noise sd |\n|---|--:|")
    for scheme in ("tvd", "utvd"):
        heads = gw.RegionalFlow(gradient=0.005, azimuth=60)
        run = replace(case.aquifer, heads=heads, advection=scheme).simulator(points).run

        def along(ends, run=run):
            return lambda t: run(**case.truth | {"K": 40 * np.exp(ends[0] + t * ends[1])})

        worst = max(largest_jump(along(ends)) for ends in fields / fields.std())
        print(f"| {scheme} | {worst:.1g} |", flush=True)


def nuts():
    """NUTS on the simulator, beside three samplers on each surrogate and against the reference."""
    case = gw.cases.three_zones()
    runs = gw.run_design(case.simulator, case.bounds, n=500, random_seed=0)
    fitted, _ = gw.compare_surrogates(runs, {"GP": gw.GP(), "DCN": gw.DCN(), "SAE": gw.SAE()})
    low_rank = {"adaptation": "low_rank", "max_treedepth": 6}  # a quarter of the gradients
    results, table = gw.compare_samplers(
        {name: case.model(surrogate) for name, surrogate in fitted.items()},
        ["ISIC", "CHSIP", "nutpie"],
        baseline=(case.model(), {"nuts_sampler": "nutpie", "nuts": low_rank, "tune": 300}),
        chains=2,
        random_seed=0,
    )
    table[["mean_from_reference", "sd_from_reference"]] = [
        errors("three_zones", as_matrix(results[label]["posterior"])) for label in table.index
    ]
    print(table.to_string(), f"\n{case.simulator.failures} runs failed")
    against_reference(results["NUTS on the simulator"])


def against_reference(result):
    draws, exact = as_matrix(result["posterior"]), reference("three_zones")
    ess = az.ess(result["posterior"].to_dataset())
    ess = np.hstack([ess[name] for name in NAMES])
    off = (draws.mean(axis=0) - exact["mean"]) / exact["sd"]
    table = exact[[]].assign(ess=ess, mean_error=off, sd_ratio=draws.std(axis=0) / exact["sd"])
    # The reference's own Monte Carlo error is 0.03 sd.
    print(table.assign(z=off / np.hypot(ess**-0.5, 0.03)).round(3).to_string())


def plain():
    """`pm.sample()` with none of its sampler's options, against the reference."""
    result = pm.sample(400, chains=2, model=gw.cases.three_zones().model(), random_seed=0)
    print("gradients in the draws:", int(result["sample_stats"]["n_steps"].sum()))
    print("divergences:", int(result["sample_stats"]["diverging"].sum()))
    against_reference(result)


if __name__ == "__main__":
    for study in sys.argv[1:] or ("accuracy", "cost", "jumps", "nuts"):
        {each.__name__: each for each in (accuracy, cost, jumps, nuts, plain)}[study]()
