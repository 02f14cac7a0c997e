"""Recover a planted source and K from three USGS models with gw.invert.

    python benchmarks/modflow6_inversions.py NAME [--models FOLDER] [--store FOLDER]

mt3dms-p09 takes a minute or two. The others cost about 15 s of CPU a run, and 60 runs or more.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import pymc_gwsource as gw

MODELS = Path(__file__).resolve().parents[2] / "shared" / "outside" / "modflow6"


def mt3dms_p09(models):
    year = 365 * 86400
    places = [(650, 1350), (550, 1250), (350, 1150), (1050, 1050), (650, 750)]
    rows = [(x, y, share * year) for x, y in places for share in (0.3, 0.6, 1, 1.4, 1.9)]
    simulator = gw.Modflow6(
        models / "mt3dms-p09",
        points=pd.DataFrame(rows, columns=["x", "y", "time"]),
        concentration_unit="mg/L",
        k=gw.Modflow6.Array(gw.Unknown("K"), where=lambda k: k > 1e-5),
        sources=gw.Modflow6.Source(concentration=gw.Unknown("c"), package="wel-1", times=[0, year]),
    )
    truth = {"K": 1.1e-4, "c": 80.0}
    observed = np.random.default_rng(0).normal(simulator.run(**truth), 0.05)
    with pm.Model() as model:
        K = pm.LogNormal("K", np.log(1.5e-4), 0.4)
        c = pm.Uniform("c", 0, 200)
        pm.Normal("observed", simulator(K=K, c=c), 0.05, observed=observed)
    return model, truth


def moc3d_p02tg(models, heads):
    places = [(27.5, 0.25, -0.125), (37.5, 1.25, -0.425), (52.5, 0.25, -0.125)]
    rows = [(*place, day, "concentration") for place in places for day in (100, 190, 300, 400)]
    rows += [(*place, 400, "head") for place in places if heads]
    simulator = gw.Modflow6(
        models / "moc3d-p02tg",
        points=pd.DataFrame(rows, columns=["x", "y", "z", "time", "quantity"]),
        concentration_unit="mg/L",
        k=gw.Unknown("K"),
        sources=gw.Modflow6.Source(rate=gw.Unknown("q"), times=[30, 250]),
    )
    truth = {"K": 0.016, "q": 3.4}
    error = np.where(simulator.points["quantity"] == "head", 1.0, 5.0)
    observed = np.random.default_rng(0).normal(simulator.run(**truth), error)
    with pm.Model() as model:
        K = pm.LogNormal("K", np.log(0.0125), 0.4)
        q = pm.Uniform("q", 0, 10)
        pm.Normal("observed", simulator(K=K, q=q), error, observed=observed)
    return model, truth


def prudic2004t2(models):
    places = [(5070, 13120, 25), (5070, 12310, 8), (5070, 11100, 8), (5070, 9490, -22)]
    rows = [(*place, day) for place in places for day in (1000, 2500, 5000, 9000)]
    simulator = gw.Modflow6(
        models / "prudic2004t2",
        points=pd.DataFrame(rows, columns=["x", "y", "z", "time"]),
        concentration_unit="ug/L",
        k=gw.Unknown("K"),
        sources=gw.Modflow6.Source(concentration=gw.Unknown("c"), times=[0, 6000]),
    )
    truth = {"K": 300.0, "c": 650.0}
    observed = np.random.default_rng(0).normal(simulator.run(**truth), 10)
    with pm.Model() as model:
        K = pm.Uniform("K", 40, 500)  # flow does not converge at 100 and below
        c = pm.Uniform("c", 0, 2000)
        pm.Normal("observed", simulator(K=K, c=c), 10, observed=observed)
    return model, truth


CASES = {
    "mt3dms-p09": mt3dms_p09,
    "moc3d-p02tg": partial(moc3d_p02tg, heads=True),
    "moc3d-p02tg-no-heads": partial(moc3d_p02tg, heads=False),
    "prudic2004t2": prudic2004t2,
}


def recovery(model, truth, result):
    """By unknown: how far the posterior is from the truth, and how wide it is."""
    rows = {}
    for name, value in truth.items():
        draws = result.posterior[name].to_numpy()
        prior_width = pm.draw(model[name], 20_000, random_seed=0).std()
        rows[name] = {
            "truth": value,
            "mean": draws.mean(),
            "sd": draws.std(),
            "error in sd": abs(draws.mean() - value) / draws.std(),
            "sd / prior sd": draws.std() / prior_width,
        }
    return pd.DataFrame(rows).T


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=CASES)
    parser.add_argument("--models", type=Path, default=MODELS)
    parser.add_argument("--store", type=Path)
    arguments = parser.parse_args()
    model, truth = CASES[arguments.name](arguments.models)
    start = time.perf_counter()
    result = gw.invert(model, random_seed=0, store=arguments.store)
    seconds = time.perf_counter() - start
    table = recovery(model, truth, result)
    print(f"| Model | Unknown | {' | '.join(table.columns)} |\n{'|---' * (table.shape[1] + 2)}|")
    for name, row in table.iterrows():
        print(f"| {arguments.name} | {name} | {' | '.join(f'{value:.4g}' for value in row)} |")
    runs, failed = result.attrs["simulator_runs"], result.attrs["failed_runs"]
    print(f"\n{runs} simulator runs, {failed} of them failed, in {seconds:.0f} s.")


if __name__ == "__main__":
    main()
