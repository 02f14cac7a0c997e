"""The built-in engine against the mf6 process, on one thread. Prints Markdown tables.

The mf6 time is that of its process alone, with the files already written, and at the loosest
power-of-ten tolerance that still agrees within 0.01% on the two cases.
"""

import os
import subprocess
import tempfile
import time
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

import pymc_gwsource as gw
from pymc_gwsource.simulators.discrete import concentration_scale, divided
from pymc_gwsource.simulators.mf6_twin import _write

LOOSE = 1e-4


def large_site(n):
    """Oblique flow through a random K field of n x n cells of 10 m, for 20 steps."""
    side = 10.0 * n
    aquifer = gw.Aquifer(
        grid=gw.Grid(n, n, 10.0),
        thickness=10,
        K=np.random.default_rng(0).lognormal(3, 0.5, (n, n)),
        porosity=0.25,
        longitudinal_dispersivity=10,
        transverse_dispersivity=1,
        heads=gw.RegionalFlow(gradient=0.005, azimuth=60),
        sources=[gw.Source(side / 4, side / 4, rate=1, unit="kg/d", stop=250)],
        end=500,
        steps=20,
    )
    rows = [(side / 4 + d, side / 4 + 0.6 * d, t) for d in (40, 100, 160) for t in (250, 500)]
    return aquifer, pd.DataFrame(rows, columns=["x", "y", "time"])


def seconds(job):
    start = time.perf_counter()
    job()
    return time.perf_counter() - start


def compare(name, aquifer, points, values, repeats):
    builtin, twin = (aquifer.simulator(points, engine=each) for each in ("builtin", "modflow6"))
    twin.tolerance = LOOSE
    ours, process, whole = [], [], []
    with tempfile.TemporaryDirectory() as folder:
        problem = twin._discrete.problem(twin.checked(values))
        saved = np.unique(twin._sampling.probes.steps)
        _write(divided(problem, concentration_scale(problem)), Path(folder), LOOSE, saved=saved)
        results = [builtin.run(**values)]

        def mf6():
            subprocess.run([twin.mf6], cwd=folder, stdout=subprocess.DEVNULL, check=True)

        own_work = []
        for _ in range(repeats):
            ours += [seconds(lambda: builtin.run(**values)) for _ in range(3 * repeats)]
            process.append(seconds(mf6))
            start = time.process_time()
            whole.append(seconds(lambda: results.append(twin.run(**values))))
            own_work.append(time.process_time() - start)
    table = builtin.points.assign(error=np.abs(results[0] - results[-1]), peak=results[-1])
    worst = table.groupby("well")[["error", "peak"]].max()
    ours, process = median(ours), median(process)
    print(
        f"| {name} | {1e3 * ours:.1f} | {1e3 * process:.0f} | {process / ours:.0f} "
        f"| {(worst['error'] / worst['peak']).max():.0e} | {1e3 * median(whole):.0f} "
        f"| {median(own_work) / process:.1%} |",
        flush=True,
    )


def growth(n):
    aquifer, points = large_site(n)
    simulator = aquifer.simulator(points)
    tracemalloc.start()  # numba's arrays are traced too
    simulator.run()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    best = min(seconds(simulator.run) for _ in range(2))
    print(f"| {n} x {n} | {best:.3f} | {1e6 * best / n**2:.1f} | {peak / n**2:.0f} |")


def main():
    cases = {name: getattr(gw.cases, name)() for name in ("three_zones", "six_zones")}
    print("| Site | Built-in, ms | mf6 process, ms | Ratio | Difference / peak ", end="")
    print("| `modflow6` engine, ms | Its own CPU / mf6 |\n" + "|---" * 7 + "|")
    for name, case in cases.items():
        compare(name, case.aquifer, case.observations, case.truth, repeats=7)
    for n, repeats in ((100, 3), (300, 1)):
        compare(f"{n} x {n}", *large_site(n), {}, repeats)

    print("\n| Grid | Built-in, s | µs per cell | Bytes per cell |\n|---|---|---|---|", flush=True)
    for n in (50, 100, 300, 600):
        growth(n)

    print("\n| Threads | `six_zones` runs per second |\n|---|---|")
    case = cases["six_zones"]
    for threads in sorted({1, os.cpu_count()}):
        with ThreadPoolExecutor(threads) as pool:
            start = time.perf_counter()
            list(pool.map(lambda _: case.simulator.run(**case.truth), range(400)))
            print(f"| {threads} | {400 / (time.perf_counter() - start):.0f} |")


if __name__ == "__main__":
    main()
