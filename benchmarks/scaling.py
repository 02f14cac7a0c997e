"""Time and peak memory of the public calls, on a usual input and on one ten times as large.

    python benchmarks/scaling.py

Each call is made once before it is timed, so compilation is left out. Memory is what Python and
NumPy allocate, without JAX's and numba's own buffers. Reading files is in reading.py.
"""

import subprocess
import sys
import tempfile
import time
import tracemalloc
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import pymc_gwsource as gw

QUIET = {"random_seed": 0, "progressbar": False}
FOLDER = tempfile.TemporaryDirectory()
FILE = Path(FOLDER.name) / "file"


def simulator(cells=1, points=1, periods=1):
    """By default 800 cells, 60 points and 4 release periods; each argument is a multiple."""
    rows, size = round(20 * cells**0.5), 400 / round(20 * cells**0.5)
    times = np.linspace(0, 1000, 4 * periods + 1)
    aquifer = gw.Aquifer(
        grid=gw.Grid(rows, 2 * rows, size), thickness=10, K=gw.Unknown("K"), porosity=0.25,
        longitudinal_dispersivity=25, transverse_dispersivity=5, end=2500,
        heads=gw.RegionalFlow(gradient=0.004, azimuth=90),
        sources=[gw.Source(150, 200, rate=gw.Unknown("P"), unit="kg/d", times=times)],
    )  # fmt: skip
    places = np.random.default_rng(0).uniform((200, 150), (500, 250), (6 * points, 2))
    wells = pd.DataFrame(places, columns=["x", "y"]).reset_index(names="well")
    return aquifer.simulator(wells.merge(pd.DataFrame({"time": np.arange(1, 11) * 200}), "cross"))


@cache
def design(runs=1, **sizes):
    return gw.run_design(simulator(**sizes), {"K": (8, 25), "P": (0, 1)}, 200 * runs, **QUIET)


@cache
def problem(**sizes):
    forward, rng = simulator(**sizes), np.random.default_rng(0)
    shape = forward.inputs["P"].shape
    exact = forward.run(K=14, P=rng.uniform(0.1, 0.9, shape))
    table = forward.points.assign(sigma=np.hypot(0.05 * exact, 0.1))
    table["value"] = rng.normal(exact, table["sigma"])
    with pm.Model() as model:
        c = forward(K=pm.LogNormal("K", 2.5, 0.3), P=pm.Uniform("P", 0, 1, shape=shape))
        gw.Measurements("c", c, table)
    return model, forward, table


@cache
def inverted(draws=1, **sizes):
    return gw.invert(problem(**sizes)[0], draws=1000 * draws, **QUIET)


def on_design(action):
    def prepare(**sizes):
        runs = design(**sizes)
        return lambda: action(runs)

    return prepare


def on_result(action):
    def prepare(draws=1, **sizes):
        result, (model, forward, table) = inverted(draws, **sizes), problem(**sizes)
        return lambda: action(gw.Answers(result, forward, table), model)

    return prepare


def on_step(step):
    def prepare(draws=1, unknowns=1):
        with pm.Model() as model:
            pm.StudentT("x", 8, shape=5 * unknowns)
        options = {"chains": 2, "cores": 1, "quiet": True, "compute_convergence_checks": False}
        return lambda: pm.sample(1000 * draws, step=step(model=model), model=model, **options)

    return prepare


def anew(function):
    return lambda **sizes: lambda: function.__wrapped__(**sizes)


CALLS = {
    "run_design": (anew(design), ["runs", "cells", "points"]),
    "GP.fit": (on_design(lambda runs: gw.GP().fit(runs)), ["runs", "points", "periods"]),
    "SAE.fit": (on_design(lambda runs: gw.SAE().fit(runs)), ["runs", "points", "periods"]),
    "ISIC": (on_step(gw.ISIC), ["draws", "unknowns"]),
    "CHSIP": (on_step(gw.CHSIP), ["draws", "unknowns"]),
    "invert": (anew(inverted), ["draws", "cells", "points", "periods"]),
    "check": (
        on_result(lambda answers, model: gw.check(answers.result, model, **QUIET)),
        ["draws", "points"],
    ),
    "Answers.sources": (on_result(lambda answers, _: answers.sources()), ["draws", "periods"]),
    "Answers.report": (
        on_result(lambda answers, _: answers.report(FILE, limit=1)),
        ["draws", "cells", "points", "periods"],
    ),
}


def measure(call):
    tracemalloc.start()
    call()
    megabytes = tracemalloc.get_traced_memory()[1] / 1e6
    tracemalloc.stop()
    start = time.perf_counter()
    call()
    return f"{time.perf_counter() - start:.2g} s, {megabytes:.0f} MB"


def import_seconds(modules):
    script = f"import time; t = time.perf_counter(); import {modules}; print(time.perf_counter()-t)"
    return min(float(subprocess.check_output([sys.executable, "-c", script])) for _ in range(5))


if __name__ == "__main__":
    for modules in ("pymc", "pymc, pymc_gwsource", "pymc, pymc_gwsource.inference.invert"):
        print(f"import {modules}: {import_seconds(modules):.2f} s")
    for name in sys.argv[1:] or CALLS:
        prepare, sizes = CALLS[name]
        prepare()()
        print(f"| {name} | {measure(prepare())} |", end=" ", flush=True)
        for size in sizes:
            print(f"{size}: {measure(prepare(**{size: 10}))};", end=" ", flush=True)
        print("|")
