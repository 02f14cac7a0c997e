"""Small MODFLOW 6 models built with FloPy, and what plain mf6 gives for them."""

import subprocess
from pathlib import Path

import flopy
import numpy as np
import pandas as pd

import pymc_gwsource as gw

mf6 = flopy.mf6
SHAPE = (3, 5, 8)
SIZE = 10.0
BOTTOMS = [20.0, 10.0, 0.0]
PERIODS = [(40.0, 5, 1.3), (60.0, 6, 1.0), (50.0, 4, 0.8)]
ZONES = np.tile(np.where(np.arange(8) < 4, 1, 2), (5, 1))
K = np.array([4.0, 9.0])[ZONES - 1] * np.array([1.0, 2.0, 0.5])[:, None, None]
INJECTOR, PUMP = (1, 2, 1), (1, 2, 6)
SAMPLED = [(0, 2, 2), (1, 2, 3), (2, 1, 4), (1, 3, 5)]
TIMES = [2.0, 33.0, 40.0, 77.0, 150.0]


def _grid(model, vertices, **where):
    layers, rows, columns = SHAPE
    common = dict(nlay=layers, top=30.0, botm=BOTTOMS, length_units="meters", **where)
    if not vertices:
        package = mf6.ModflowGwfdis if model.model_type == "gwf6" else mf6.ModflowGwtdis
        return package(model, nrow=rows, ncol=columns, delr=SIZE, delc=SIZE, **common)
    corners = [(j * SIZE, (rows - i) * SIZE) for i in range(rows + 1) for j in range(columns + 1)]
    cells = []
    for i, j in np.ndindex(rows, columns):
        first = i * (columns + 1) + j
        ring = [first, first + 1, first + columns + 2, first + columns + 1]
        cells.append([len(cells), *centre((0, i, j))[:2], 4, *ring])
    package = mf6.ModflowGwfdisv if model.model_type == "gwf6" else mf6.ModflowGwtdisv
    numbered = [[n, *corner] for n, corner in enumerate(corners)]
    return package(
        model, ncpl=len(cells), nvert=len(corners), vertices=numbered, cell2d=cells, **common
    )


def centre(cell):
    layer, row, column = cell
    return (column + 0.5) * SIZE, (SHAPE[1] - row - 0.5) * SIZE, BOTTOMS[layer] + 5


def points(cells=SAMPLED, times=TIMES, quantity="concentration"):
    rows = [(str(cell), *centre(cell), time, quantity) for cell in cells for time in times]
    return pd.DataFrame(rows, columns=["well", "x", "y", "z", "time", "quantity"])


def build(
    folder,
    *,
    separate=False,
    vertices=False,
    periods=PERIODS,
    transient=False,
    unconfined=False,
    k=K,
    injected=50.0,
    tolerance=1e-9,
    more=None,
    store=None,
    **where,
):
    """Write a three-layer site with an injector and a pump; gives its FloPy simulations.

    `more(flow, transport)` adds to the models, and `store` is "text" or "binary" for external data.
    """

    def cell(index):
        return (index[0], index[1] * SHAPE[2] + index[2]) if vertices else index

    def simulation(name):
        new = mf6.MFSimulation(sim_ws=Path(folder, name), verbosity_level=0)
        mf6.ModflowTdis(new, nper=len(periods), perioddata=periods, time_units="days")
        return new

    def solver(model, closure):
        settings = dict(outer_dvclose=closure, inner_dvclose=closure, outer_maximum=200)
        ims = mf6.ModflowIms(
            model.simulation,
            linear_acceleration="bicgstab",
            filename=f"{model.name}.ims",
            **settings,
        )
        model.simulation.register_ims_package(ims, [model.name])

    simulations = [simulation(name) for name in (["flow", "transport"] if separate else [""])]
    flow = mf6.ModflowGwf(simulations[0], modelname="flow", save_flows=True)
    solver(flow, 1e-9)
    _grid(flow, vertices, **where)
    k = k.reshape(SHAPE[0], -1) if vertices else k
    mf6.ModflowGwfnpf(
        flow, k=k, k33=k / 4, icelltype=int(unconfined), save_specific_discharge=True,
        save_saturation=True,
    )  # fmt: skip
    mf6.ModflowGwfic(flow, strt=32.0)
    if transient:
        mf6.ModflowGwfsto(flow, ss=2e-2, steady_state={0: True}, transient={1: True})
    west, east = (19.0, 17.0) if unconfined else (34.0, 32.0)
    heads = [
        (cell((layer, row, column)), head)
        for layer in range(unconfined, 3)
        for row in range(5)
        for column, head in ((0, west), (7, east))
    ]
    mf6.ModflowGwfchd(flow, stress_period_data=heads, pname="chd")
    wells = {
        0: [(cell(INJECTOR), 5.0, injected), (cell(PUMP), -3.0, 0.0)],
        1: [(cell(PUMP), -20.0, 0.0), (cell(INJECTOR), 5.0, 0.0)],
    }
    mf6.ModflowGwfwel(flow, stress_period_data=wells, auxiliary="conc", pname="wells")
    mf6.ModflowGwfoc(
        flow,
        head_filerecord="flow.hds",
        budget_filerecord="flow.bud",
        saverecord=[("HEAD", "ALL"), ("BUDGET", "ALL")],
    )

    transport = mf6.ModflowGwt(simulations[-1], modelname="transport")
    solver(transport, tolerance)
    _grid(transport, vertices, **where)
    mf6.ModflowGwtic(transport, strt=0.0)
    mf6.ModflowGwtadv(transport, scheme="tvd")
    mf6.ModflowGwtdsp(transport, alh=5.0, ath1=1.0)
    mf6.ModflowGwtmst(transport, porosity=0.25)
    mf6.ModflowGwtssm(transport, sources=[("wells", "AUX", "conc")])
    mf6.ModflowGwtoc(
        transport, concentration_filerecord="c.ucn", saverecord=[("CONCENTRATION", "ALL")]
    )
    if separate:
        files = [("GWFHEAD", "../flow/flow.hds"), ("GWFBUDGET", "../flow/flow.bud")]
        mf6.ModflowGwtfmi(transport, packagedata=files)
    else:
        mf6.ModflowGwfgwt(simulations[0], exgmnamea="flow", exgmnameb="transport")
    if more:
        more(flow, transport)
    for each in simulations:
        if store:
            each.set_all_data_external(external_data_folder="my data", binary=store == "binary")
        each.write_simulation(silent=True)
    return simulations


def stepwise(package, times, values, name="s"):
    series = [*zip(times, values, strict=True), (999.0, values[-1])]
    package.ts.initialize(
        filename=f"{package.package_name}.ts",
        timeseries=series,
        time_series_namerecord=name,
        interpolation_methodrecord="stepwise",
    )


def simulator(folder, **arguments):
    return gw.Modflow6(folder, **{"points": points(), "concentration_unit": "mg/L"} | arguments)


def run_plain(folder):
    for name_file in sorted(Path(folder).rglob("mfsim.nam")):
        done = subprocess.run(["mf6"], cwd=name_file.parent, capture_output=True, text=True)
        assert "Normal termination" in done.stdout, done.stdout[-2000:]


def saved(folder, pattern="*.ucn", text="concentration"):
    """The times and arrays of a finished plain run, as FloPy reads them."""
    with flopy.utils.HeadFile(next(Path(folder).rglob(pattern)), text=text) as file:
        return np.array(file.get_times()), file.get_alldata()


def plain(folder, cells=SAMPLED, times=TIMES, start=0.0):
    """What plain mf6 gives at `points(cells, times)`."""
    run_plain(folder)
    ends, arrays = saved(folder)
    arrays = arrays.reshape(-1, *SHAPE)
    series = [np.interp(times, np.r_[0, ends], np.r_[start, arrays[:, *cell]]) for cell in cells]
    return np.concatenate(series)


def assert_close(got, expected, share=1e-6):
    assert np.abs(expected).max() > 0
    np.testing.assert_allclose(got, expected, rtol=0, atol=share * np.abs(expected).max())
