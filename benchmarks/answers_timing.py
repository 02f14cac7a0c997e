"""CPU seconds of each call of gw.Answers, on a site and on one with ten times the cells and wells.

Run: python benchmarks/answers_timing.py

The draws are made up, since only their number and shape matter here.
"""

import runpy
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

import pymc_gwsource as gw

result_of = runpy.run_path(str(Path(__file__).parents[1] / "tests/exact_results.py"))["result_of"]
DRAWS, END = 2000, 4000.0
SUPPLY = {"x": [700.0], "y": [200.0]}
CALLS = {
    "sources": lambda answers: answers.sources(),
    "learned, trade_offs": lambda answers: (answers.learned(), answers.trade_offs()),
    "field": lambda answers: answers.field("K"),
    "forecast (100 runs)": lambda answers: answers.forecast(SUPPLY | {"time": END}),
    "first_exceedance (100 runs)": lambda answers: answers.first_exceedance(SUPPLY, 0.1),
    "contributions (300 runs)": lambda answers: answers.contributions(SUPPLY | {"time": END}),
    "next_samples (500 runs)": lambda answers: answers.next_samples(("A", "share"), count=3),
    "report (100 runs)": lambda answers: answers.report(Path(FOLDER.name) / "r.html", limit=0.1),
    "to_geopandas": lambda answers: answers.to_geopandas(answers.plume(END), "EPSG:32612"),
}
FOLDER = tempfile.TemporaryDirectory()


def made_up(rows, wells):
    rng = np.random.default_rng(0)
    places = pd.DataFrame({"x": rng.uniform(250, 700, wells), "y": rng.uniform(100, 300, wells)})
    table = places.merge(pd.DataFrame({"time": np.linspace(2000, END, 13)}), how="cross")
    sources = [
        gw.Source(110, y, rate=gw.Unknown(name), unit="g/d", times=np.arange(17) * 180, name=name)
        for name, y in (("A", 230), ("B", 170))
    ]
    simulator = gw.Aquifer(
        grid=gw.Grid(rows, 2 * rows, 400 / rows), thickness=10, K=gw.Unknown("K"), porosity=0.25,
        longitudinal_dispersivity=12, transverse_dispersivity=3, sources=sources, end=END, steps=48,
        heads=gw.RegionalFlow(gradient=0.004, azimuth=90),
    ).simulator(table)  # fmt: skip
    shapes = {"K": (rows, 2 * rows), "A": (16,), "B": (16,)}
    posterior, prior = (
        {name: rng.lognormal(2.3, sd, (count, *shape)) for name, shape in shapes.items()}
        for sd, count in ((0.2, DRAWS), (0.5, 500))
    )
    first = {name: draws[0] for name, draws in posterior.items()}
    exact = simulator.run(**first)
    start = time.process_time()
    for _ in range(5):
        simulator.run(**first)
    run = (time.process_time() - start) / 5
    fitted = exact * rng.lognormal(0, 0.1, (DRAWS, len(exact)))
    table = table.assign(value=fitted[0], sigma=0.1 * exact + 0.001)
    return gw.Answers(result_of(simulator, posterior, prior, fitted), simulator, table), run


def timings(rows, wells):
    answers, run = made_up(rows, wells)
    seconds = {"one simulator run": run}
    for name, call in CALLS.items():
        start = time.process_time()
        call(answers)
        seconds[name] = time.process_time() - start
    return seconds


if __name__ == "__main__":
    timings(5, 2)  # pays for the imports
    columns = {"968 cells, 16 wells": timings(22, 16), "9,800 cells, 160 wells": timings(70, 160)}
    print(pd.DataFrame(columns).round(3).to_string())
