"""gw.Mt3d on the Ayvaz benchmark's own deck: the published data's totals, and our overhead.

    python benchmarks/mt3d_ayvaz.py rates|field|overhead [--outside FOLDER] [--seed N]

The deck and the data are those shipped with genES-MDA (Todaro et al. 2022). It needs mf2005 and
mt3dusgs. `field` frees K in every cell and both release histories, and writes a report.
"""

import argparse
import os
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import pymc_gwsource as gw

OUTSIDE = Path(__file__).resolve().parents[2] / "shared" / "outside"
PLACES = {"S1": (350, 1150), "S2": (650, 1150)}
NOISE = 0.0033


def simulator(outside, times, **arrays):
    """The simulator, the data and the true totals in kg."""
    data = pd.read_csv(
        outside / "ayvaz" / "Obs.txt", sep="\t", names=["x", "y", "z", "time", "value"]
    )
    data["well"] = "O" + (data.groupby("x").ngroup() + 1).astype(str)
    rates = np.loadtxt(outside / "ayvaz" / "Par.txt")[:, 4].reshape(2, 4)
    sources = [
        gw.Source(*place, rate=gw.Unknown(name), unit="kg/d", times=times, name=name)
        for name, place in PLACES.items()
    ]
    deck = outside / "mt3d" / "ayvaz"
    model = gw.Mt3d(deck, points=data, concentration_unit="kg/m3", sources=sources, **arrays)
    return model, data, dict(zip(PLACES, 180 * rates.sum(axis=1), strict=True))


def rates(outside, seed):
    model, data, totals = simulator(outside, 180 * np.arange(5))
    with pm.Model():
        inputs = {name: pm.Uniform(name, 1000, 9000, shape=4) for name in PLACES}
        gw.Measurements("c", model(**inputs), data, measurement_error=NOISE)
        result = gw.invert(random_seed=seed, progressbar=False)
    return gw.Answers(result, model, data), totals


def field(outside, seed):
    times = 60 * np.arange(19)  # half as long again as the true releases
    model, data, totals = simulator(outside, times, k=gw.Mt3d.Array(factor=gw.Unknown("K")))
    with pm.Model():
        inputs = {name: gw.History(name, times, median=2000, level_sd=1) for name in PLACES}
        inputs["K"] = gw.Field("K", model, median=1, sd=0.3, level_sd=0.1, length=400)
        gw.Measurements("c", model(**inputs), data, measurement_error=0.03)
        result = gw.invert(method="ensemble", random_seed=seed)
    answers = gw.Answers(result, model, data)
    print(answers.report("ayvaz.html", limit=0.5))
    return answers, totals


def overhead(outside, seed):
    patchy = gw.Mt3d.Array(factor=gw.Unknown("K"))
    print("| Changes | Programs, ms | Our work, ms |\n|---|--:|--:|")
    for label, times, arrays in [
        ("Rates by period", 180 * np.arange(5), {}),
        ("A K field, and rates every 45 d", 45 * np.arange(17), {"k": patchy}),
    ]:
        model, rng = simulator(outside, times, **arrays)[0], np.random.default_rng(seed)
        spent = []
        for _ in range(51):
            values = {name: rng.uniform(1000, 9000, len(times) - 1) for name in PLACES}
            values |= {"K": rng.lognormal(0, 0.3, (15, 25))} if arrays else {}
            model.run(**values)
            spent.append((sum(os.times()[2:4]), time.process_time()))
        programs, own = 1000 * np.diff(spent, axis=0).mean(axis=0)
        print(f"| {label} | {programs:.0f} | {own:.0f} |")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", choices=["rates", "field", "overhead"])
    parser.add_argument("--outside", type=Path, default=OUTSIDE)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    if found := globals()[arguments.study](arguments.outside, arguments.seed):
        answers, totals = found
        table = answers.sources().xs("total", level="quantity")
        print(table[["lower", "median", "upper"]].astype(float).div(pd.Series(totals), axis=0))
        print(f"Totals are over the true ones. {answers.result.attrs['simulator_runs']} runs.")


if __name__ == "__main__":
    main()
