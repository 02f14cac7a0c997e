"""The work that gw.Modflow6 and gw.Mt3d add to a run with an unknown K in each of 10,000 cells.

    python benchmarks/deck_fields.py

Times are CPU seconds: this process for our work, and child processes for the programs. It needs
mf6, mf2005 and mt3dms.
"""

import os
import tempfile
import time
import warnings

import flopy
import numpy as np
import pandas as pd

import pymc_gwsource as gw

SIDE, RUNS = 100, 10


def write_modflow6(folder):
    aquifer = gw.Aquifer(
        grid=gw.Grid(SIDE, SIDE, 10), thickness=10, K=10, porosity=0.25,
        longitudinal_dispersivity=10, transverse_dispersivity=1, advection="upstream",
        heads=gw.RegionalFlow(gradient=0.004, azimuth=90), end=1000, steps=20,
    )  # fmt: skip
    aquifer.to_flopy(folder).write_simulation(silent=True)


def write_mt3d(folder):
    mf, mt = flopy.modflow, flopy.mt3d
    flow = mf.Modflow("flow", model_ws=folder)
    mf.ModflowDis(flow, 1, SIDE, SIDE, delr=10, delc=10, top=10, botm=0, perlen=1000)
    ibound = np.ones((1, SIDE, SIDE), int)
    ibound[..., [0, -1]] = -1
    mf.ModflowBas(flow, ibound=ibound, strt=np.linspace(24, 20, SIDE) * np.ones(ibound.shape))
    mf.ModflowLpf(flow, hk=10)
    mf.ModflowPcg(flow, mxiter=200, iter1=100, rclose=1e-3)
    mf.ModflowLmt(flow)
    flow.write_input()
    model = mt.Mt3dms("transport", modflowmodel=flow, model_ws=folder, ftlfilename="mt3d_link.ftl")
    mt.Mt3dBtn(model, prsity=0.25)
    mt.Mt3dAdv(model, mixelm=-1, percel=0.15)
    mt.Mt3dDsp(model, al=10)
    mt.Mt3dGcg(model)
    mt.Mt3dSsm(model, mxss=3 * SIDE, stress_period_data={0: [(0, 0, 0, 0, 1)]})
    model.write_input()


def spent():
    return np.array([sum(os.times()[2:4]), time.process_time()])


def main():
    rng = np.random.default_rng(0)
    wells = pd.DataFrame(rng.uniform(300, 700, (20, 2)), columns=["x", "y"])
    points = wells.merge(pd.DataFrame({"time": np.linspace(100, 1000, 10)}), how="cross")
    source = gw.Source(
        gw.Unknown("x"), 500, rate=np.ones(16), unit="kg/d", times=50 * np.arange(17)
    )
    print("| Simulator | Programs, s | Our work, ms | Share |\n|---|--:|--:|--:|")
    for kind, write in ((gw.Modflow6, write_modflow6), (gw.Mt3d, write_mt3d)):
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(action="ignore"):
            write(folder)
            simulator = kind(
                folder, points=points, concentration_unit="mg/L", k=gw.Unknown("K"), sources=source
            )
        marks = []
        for _ in range(RUNS + 1):  # the first run also checks the rewritten deck
            simulator.run(K=rng.lognormal(2.3, 0.5, (SIDE, SIDE)), x=rng.uniform(150, 250))
            marks.append(spent())
        programs, own = (marks[-1] - marks[0]) / RUNS
        print(f"| gw.{kind.__name__} | {programs:.2f} | {1000 * own:.0f} | {own / programs:.1%} |")


if __name__ == "__main__":
    main()
