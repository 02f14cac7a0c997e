"""Invert a layered MODFLOW 6 model of your own, and write the report.

    python examples/own_model.py [FOLDER]

The model has three layers, a water table and a river. Unknown are K in every cell, the recharge,
and the position and history of a leak. The data are invented: they come from the same model, with
a patchy K that the inversion is not told. It needs mf6, and takes about a minute.
"""

import sys
from pathlib import Path

import flopy
import numpy as np
import pandas as pd
import pymc as pm

import pymc_gwsource as gw

ROWS, COLUMNS, SIZE = 10, 16, 30.0
YEARS = pd.date_range("2012", "2020", freq="YS")


def write_model(folder):
    """Stands in for the model that you already have. It has no source."""
    mf6 = flopy.mf6
    simulation = mf6.MFSimulation(sim_ws=folder, verbosity_level=0)
    mf6.ModflowTdis(
        simulation, perioddata=[(4383, 16, 1)], time_units="days", start_date_time="2012-01-01"
    )
    flow = mf6.ModflowGwf(simulation, modelname="flow", newtonoptions="NEWTON")
    transport = mf6.ModflowGwt(simulation, modelname="transport")
    for model, grid in ((flow, mf6.ModflowGwfdis), (transport, mf6.ModflowGwtdis)):
        solver = mf6.ModflowIms(
            simulation, filename=f"{model.name}.ims", linear_acceleration="bicgstab",
            outer_dvclose=1e-5, inner_dvclose=1e-6, outer_maximum=100,
        )  # fmt: skip
        simulation.register_ims_package(solver, [model.name])
        grid(
            model, nlay=3, nrow=ROWS, ncol=COLUMNS, delr=SIZE, delc=SIZE, top=26, botm=[14, 8, 0],
            length_units="meters",
        )  # fmt: skip
    mf6.ModflowGwfnpf(flow, icelltype=[1, 0, 0], k=[8, 3, 12], k33=[0.8, 0.3, 1.2])
    mf6.ModflowGwfic(flow, strt=22)
    mf6.ModflowGwfrcha(flow, recharge=5e-4)
    west = [((layer, row, 0), 22.0) for layer in range(3) for row in range(ROWS)]
    mf6.ModflowGwfchd(flow, stress_period_data=west)
    river = [((0, row, COLUMNS - 1), 20.0, 200.0, 17.0) for row in range(ROWS)]
    mf6.ModflowGwfriv(flow, stress_period_data=river, pname="river")
    mf6.ModflowGwtic(transport, strt=0)
    mf6.ModflowGwtmst(transport, porosity=0.25)
    mf6.ModflowGwtadv(transport)
    mf6.ModflowGwtdsp(transport, alh=10, ath1=3, ath2=0.3, xt3d_off=True)
    mf6.ModflowGwtssm(transport)
    mf6.ModflowGwfgwt(simulation, exgmnamea="flow", exgmnameb="transport")
    simulation.write_simulation(silent=True)


def sampling_plan():
    """Shallow and deep screens, sampled yearly; a head in each, and the river's gain."""
    places = [(200, 110), (210, 190), (280, 150), (290, 230), (370, 100), (380, 180)]
    wells = pd.DataFrame(
        [
            (f"MW{number}{letter}", x, y, top, bottom)
            for number, (x, y) in enumerate(places, start=1)
            for letter, top, bottom in (("S", 21, 15), ("D", 11, 4))
        ],
        columns=["well", "x", "y", "screen_top", "screen_bottom"],
    )
    years = pd.DataFrame({"time": pd.date_range("2017", "2023", freq="YS")})
    samples = wells.merge(years, how="cross").assign(quantity="concentration")
    heads = wells.assign(time=years["time"].max(), quantity="head")
    gauge = pd.DataFrame({"well": ["river"], "time": years["time"].max(), "quantity": "flow"})
    return pd.concat([samples, heads, gauge], ignore_index=True)


def own_simulator(folder):
    write_model(folder)
    x, y, rate = map(gw.Unknown, ["x", "y", "rate"])
    return gw.Modflow6(
        folder,
        points=sampling_plan(),
        concentration_unit="mg/L",
        k=gw.Modflow6.Array(factor=gw.Unknown("K")),
        recharge=gw.Unknown("recharge"),
        sources=gw.Source(x, y, rate=rate, unit="g/d", times=YEARS, name="leak"),
    )


def priors(simulator):
    return {
        "K": gw.Field("K", simulator, median=1, sd=0.5, level_sd=0.3, length=(150, 90, 10)),
        "recharge": pm.LogNormal("recharge", np.log(5e-4), 0.4),
        "x": pm.Normal("x", 110, 20),
        "y": pm.Normal("y", 150, 30),
        "rate": gw.History("rate", YEARS, median=100, sd=0.7, level_sd=1),
    }


def invent_data(simulator, seed):
    with pm.Model():
        inputs = priors(simulator)
    truth = dict(zip(inputs, pm.draw(list(inputs.values()), random_seed=seed), strict=True))
    exact, quantity = simulator.run(**truth), simulator.points["quantity"]
    sigma = np.select(
        [quantity == "head", quantity == "flow"], [0.02, 0.05 * abs(exact)], 0.1 * exact + 0.01
    )
    value = np.random.default_rng(seed).normal(exact, sigma)
    return simulator.points.assign(value=value, sigma=sigma), truth


def main(folder="own_model", seed=0):
    folder = Path(folder)
    simulator = own_simulator(folder / "model")
    data, truth = invent_data(simulator, seed)

    with pm.Model():
        gw.Measurements("measured", simulator(**priors(simulator)), data)
        result = gw.invert(random_seed=seed, store=folder / "runs")

    answers = gw.Answers(result, simulator, data, draws=40)
    print(answers.sources().to_string())
    leak = simulator.releases(**truth)["leak"]
    print(f"The truth: {leak.masses.sum():.0f} kg at ({leak.x:.0f}, {leak.y:.0f}).")
    print(answers.report(folder / "report.html", title="A leak above a river", limit=1))
    return answers, truth


if __name__ == "__main__":
    main(*sys.argv[1:])
