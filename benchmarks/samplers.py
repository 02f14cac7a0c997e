"""ISIC and CHSIP beside DEMetropolisZ and NUTS, on the cases' surrogate posteriors.

    python benchmarks/samplers.py [CASE[=SURROGATE.nc] ...] [--seeds N]

Without a file, a DCN is fitted to 400 runs. ISIC and CHSIP start from the prior. The others are
given a start in the main mode, which they would not always find. With --seeds, it instead repeats
ISIC and CHSIP at their defaults and reports the worst run.
"""

import argparse
import logging

import pandas as pd
import pymc as pm

import pymc_gwsource as gw


def surrogate_model(argument):
    name, _, path = argument.partition("=")
    case = getattr(gw.cases, name)()
    if path:
        surrogate = gw.load_surrogate(path)
    else:
        surrogate = gw.DCN().fit(gw.run_design(case.simulator, case.bounds, n=400, random_seed=0))
    return name, case.model(forward=surrogate)


def print_table(title, table):
    print(f"\n### {title}\n")
    table = table.reset_index()
    print("|", " | ".join(table), "|\n|" + "---|" * table.shape[1])
    for row in table.itertuples(index=False):
        print("|", " | ".join(map(cell, row)), "|", flush=True)


def cell(value):
    if pd.isna(value):
        return ""
    if isinstance(value, float):
        return f"{value:.0f}" if value >= 100 else f"{value:.3f}" if value < 2 else f"{value:.1f}"
    return str(value)


def no_jitter():
    """nutpie's jitter can throw a chain from the given start into a minor mode."""
    return {"jitter_rvs": set()}


def reference_posterior(model):
    """NUTS from the best point of a search. From the truth, it can end in a minor mode."""
    options = {"model": model, "random_seed": 1, "quiet": True}
    found = pm.sample(100, step=gw.ISIC(model=model), chains=2, cores=1, **options)
    best = found.posterior.to_dataset().isel(found.sample_stats["lp"].argmax(...))
    start = {name: value.values for name, value in best.items()}
    careful = {"adaptation": "low_rank", "target_accept": 0.95}
    return pm.sample(
        2000, chains=4, initvals=start, nuts=careful, compile_kwargs=no_jitter(), **options
    )


def race(model, reference):
    median = reference.posterior.to_dataset().median(("chain", "draw"))
    in_mode = {"initvals": {name: value.values for name, value in median.items()}}
    long = in_mode | {"tune": 10_000, "draws": 25_000}
    low_rank = {"adaptation": "low_rank", "target_accept": 0.9}
    samplers = {
        "ISIC": "ISIC",
        "CHSIP": "CHSIP",
        "ISIC, no jumps": lambda: gw.ISIC(jumps=0),
        # On three_zones this was twice as fast as tuning lambda.
        "DEMetropolisZ": (lambda: pm.DEMetropolisZ(tune="scaling"), long),
        "NUTS (nutpie), diagonal": ("nutpie", in_mode | {"compile_kwargs": no_jitter()}),
        "NUTS (nutpie), low rank": (
            "nutpie",
            in_mode | {"nuts": low_rank, "compile_kwargs": no_jitter()},
        ),
    }
    table = gw.compare_samplers(
        model, samplers, draws=3000, random_seed=0, reference=reference, quiet=True
    ).table
    for rival in ("DEMetropolisZ", "nutpie"):
        best = table.filter(like=rival, axis=0)["ess_per_second"].max()
        table[f"× {rival}"] = table["ess_per_second"] / best
    return table


def worst_of(seeds, model, reference):
    steps = {"ISIC": gw.ISIC(model=model), "CHSIP": gw.CHSIP(model=model)}
    runs = pd.concat(
        gw.compare_samplers(model, steps, random_seed=seed, reference=reference, quiet=True).table
        for seed in range(seeds)
    )
    worst = {name: (name, "max") for name in ("r_hat", "mean_error", "sd_error")}
    converged = ("status", lambda status: f"{sum(status == 'converged')} of {len(status)}")
    return runs.groupby("sampler").agg(converged=converged, ess_tail=("ess_tail", "min"), **worst)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=["three_zones", "six_zones"])
    parser.add_argument("--seeds", type=int)
    arguments = parser.parse_args()
    logging.getLogger("pymc").setLevel(logging.ERROR)
    for name, model in map(surrogate_model, arguments.cases):
        reference = reference_posterior(model)
        if arguments.seeds:
            print_table(name, worst_of(arguments.seeds, model, reference))
        else:
            print_table(name, race(model, reference))


if __name__ == "__main__":
    main()
