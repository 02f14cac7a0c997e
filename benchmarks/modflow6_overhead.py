"""The work that gw.Modflow6 adds to a run, beside mf6's own and FloPy's for the same job.

    python benchmarks/modflow6_overhead.py [NAME ...] [--models FOLDER]

Times are CPU seconds: this process for our work and FloPy's, child processes for mf6.
"""

import argparse
import os
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import flopy
import numpy as np
import pandas as pd
from modflow6_inversions import MODELS

import pymc_gwsource as gw

#: The simulations in running order, the cells to sample, and the source at its base value.
CASES = {
    "mt3dms-p09": (
        ["."],
        [(0, 4, 6), (0, 10, 6)],
        (57.87, dict(concentration=gw.Unknown("s"), package="wel-1", times=[0, 31536000])),
    ),
    "moc3d-p02tg": (
        ["mf6gwf", "mf6gwt"],
        [(2, 655), (6, 660)],
        (2.5, dict(rate=gw.Unknown("s"), times=[0, 400])),
    ),
    "prudic2004t2": (
        ["mf6gwf", "mf6gwt"],
        [(2, 5, 12), (4, 12, 12)],
        (500, dict(concentration=gw.Unknown("s"), times=[0, 9131])),
    ),
}


@contextmanager
def timed(record):
    def children():
        return sum(os.times()[2:4])

    own, mf6 = time.process_time(), children()
    yield
    record.append((time.process_time() - own, children() - mf6))


def with_flopy(source, parts, scratch):
    """Load, edit, write, run and read, as a script would; gives grid, times and arrays."""
    for part in parts:
        simulation = flopy.mf6.MFSimulation.load(sim_ws=source / part, verbosity_level=0)
        simulation.set_sim_path(scratch / part)
        for model in map(simulation.get_model, simulation.model_names):
            if model.model_type == "gwf6":
                model.npf.k.set_data(model.npf.k.array * 1.0)
            else:
                transport = model
                model.oc.saverecord.set_data([("CONCENTRATION", "ALL")], 0)
        simulation.write_simulation(silent=True)
        subprocess.run(["mf6"], cwd=scratch / part, check=True, stdout=subprocess.DEVNULL)
    file = transport.output.concentration()
    ends, arrays = np.array(file.get_times()), file.get_alldata()
    return transport.modelgrid, ends, arrays.reshape(len(ends), *transport.modelgrid.shape)


def measure(name, models, repeats):
    parts, cells, (strength, source) = CASES[name]
    theirs, ours = [], []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch, timed(theirs):
            grid, ends, arrays = with_flopy(models / name, parts, Path(scratch))
    times = ends[-1] * np.array([0.123, 0.377, 0.8, 1])
    x, y, z = map(np.asarray, grid.xyzcellcenters)
    points = [(x[cell[1:]], y[cell[1:]], z[cell], t) for cell in cells for t in times]
    expected = np.concatenate([np.interp(times, ends, arrays[:, *cell]) for cell in cells])
    simulator = gw.Modflow6(
        models / name,
        points=pd.DataFrame(points, columns=["x", "y", "z", "time"]),
        concentration_unit="mg/L",
        k=gw.Modflow6.Array(factor=gw.Unknown("f")),
        sources=gw.Modflow6.Source(**source),
    )
    for _ in range(repeats):
        with timed(ours):
            got = simulator.run(f=1, s=strength)
    (own, mf6), (flopy_own, flopy_mf6) = np.median(ours, axis=0), np.median(theirs, axis=0)
    print(
        f"| {name} | {mf6:.2f} | {own * 1e3:.0f} | {own / mf6:.1%} | {flopy_mf6:.2f} | "
        f"{flopy_own * 1e3:.0f} | {flopy_own / own:.0f}× | "
        f"{np.abs(got - expected).max() / expected.max():.0e} |",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--models", type=Path, default=MODELS)
    arguments = parser.parse_args()
    flopy.mf6.MFSimulation.load(sim_ws=arguments.models / "mt3dms-p09", verbosity_level=0)  # warm
    print(
        "| Model | mf6, s | Our work, ms | Share of mf6 | mf6 under FloPy, s | FloPy's work, ms "
        "| FloPy ÷ ours | Largest difference ÷ peak |\n" + "|---" * 8 + "|"
    )
    for name in arguments.names:
        measure(name, arguments.models, repeats=5 if name == "mt3dms-p09" else 1)


if __name__ == "__main__":
    main()
