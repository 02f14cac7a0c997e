"""A small MODFLOW-2005 and MT3D model built with FloPy, and what the plain programs give for it."""

import shutil
import subprocess
import warnings

import flopy
import numpy as np
import pandas as pd
import pytest

SHAPE = (2, 5, 8)
K = np.where(np.arange(8) < 4, 4.0, 9.0) * np.ones(SHAPE)
CELLS = [(0, 2, 2), (1, 2, 3), (0, 3, 5)]
TIMES = [33.0, 77.0, 150.0]
WELL = (1, 2, 1)


def needs(*programs):
    absent = [program for program in programs if shutil.which(program) is None]
    return pytest.mark.skipif(bool(absent), reason=f"{absent} not on PATH; see FloPy's get-modflow")


def points(cells=CELLS, times=TIMES, **more):
    rows = [(10 * c + 5, 45 - 10 * r, 15 - 10 * layer, t) for layer, r, c in cells for t in times]
    return pd.DataFrame(rows, columns=["x", "y", "z", "time"]).assign(**more)


def build(
    folder,
    *,
    usgs=False,
    periods=(40, 110),
    steps=None,
    k=K,
    rows=None,
    rain=0.0,
    species=1,
    link="unformatted",
    advection=-1,
    iterations=100,
    btn=None,
    rct=None,
    transient=False,
):
    """Two layers, the upper unconfined, with recharge and two wells in one cell.

    `rows` gives, by period, the cell, the value and the type of each SSM entry of the last species.
    """
    with warnings.catch_warnings(action="ignore"):  # FloPy looks for the programs
        mf, mt = flopy.modflow, flopy.mt3d
        flow = mf.Modflow("flow", model_ws=folder)
        grid = dict(delr=10, delc=10, top=20, botm=[10, 0])
        if transient:  # with a confining bed, and MT3D-USGS's other style of arrays
            grid |= dict(steady=[True, False], laycbd=[1, 0], botm=[10, 9, 0])
            btn = dict(dz=[10, 9], MFStyleArr=usgs)
        mf.ModflowDis(
            flow, *SHAPE, len(periods), perlen=list(periods), nstp=steps or [1, 2], **grid
        )
        ibound = np.ones(SHAPE, int)
        ibound[..., [0, -1]] = -1
        mf.ModflowBas(flow, ibound=ibound, strt=np.linspace(19, 17, 8) * np.ones(SHAPE))
        mf.ModflowLpf(flow, laytyp=[1, 0], hk=k, vka=k / 4, vkcb=1.0)
        mf.ModflowWel(flow, stress_period_data=[[*WELL, 3.0], [*WELL, 2.0]])
        mf.ModflowRch(flow, rech={0: 0.002, 1: 0.02} if transient else 0.002)
        mf.ModflowPcg(flow, hclose=1e-6, rclose=1e-4)
        mf.ModflowOc(flow, stress_period_data={(0, 0): ["save head"]})
        mf.ModflowLmt(flow, output_file_format=link)
        flow.write_input()

        model = mt.Mt3dms(
            "transport", modflowmodel=flow, model_ws=folder, ftlfilename="mt3d_link.ftl",
            version="mt3d-usgs" if usgs else "mt3dms", ftlfree=link == "formatted",
        )  # fmt: skip
        others = {"sconc2": 0.0} if species == 2 else {}
        settings = dict(
            ncomp=species, mcomp=species, prsity=0.25, nprs=3, timprs=TIMES, laycon=[1, 0]
        )
        mt.Mt3dBtn(model, **settings | others | (btn or {}))
        mt.Mt3dAdv(model, mixelm=advection)
        mt.Mt3dDsp(model, al=5.0, trpt=0.2, trpv=0.1)
        mt.Mt3dGcg(model, iter1=iterations, cclose=1e-7)
        if rct:
            mt.Mt3dRct(model, igetsc=0, **rct)
        rows = rows or {0: [(WELL, 50.0, 2)] * 2, 1: [(WELL, 0.0, 2)] * 2}
        table = {
            period: [
                (*cell, value, kind, *([7.0, value] if others else []))
                for cell, value, kind in each
            ]
            for period, each in rows.items()
        }
        rains = {"crch": 1.0, "crch2": rain} if others else {"crch": rain}
        mt.Mt3dSsm(model, stress_period_data=table, mxss=60, **rains)
        model.write_input()
    return folder


def run_plain(folder, *commands):
    for command in commands:
        done = subprocess.run(command.split(), cwd=folder, capture_output=True, text=True)
        assert "Normal termination" in done.stdout or "completed" in done.stdout, done.stdout[-999:]


def plain(folder, program="mt3dms", species=1):
    run_plain(folder, "mf2005 flow.nam", f"{program} transport.nam")
    with flopy.utils.UcnFile(folder / f"MT3D00{species}.UCN") as file:
        return np.array([file.get_data(totim=time)[cell] for cell in CELLS for time in TIMES])
