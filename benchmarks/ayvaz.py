"""Two suspects, with data from another simulator: is the default workflow ever confidently wrong?

Run: python benchmarks/ayvaz.py FOLDER [row numbers]

FOLDER holds Kfield_indices.txt, Par.txt and Obs.txt of the Ayvaz benchmark, as shipped with
genES-MDA (Todaro et al. 2022). Its data were made with MT3D-USGS on cells of 100 m, so they hold
numerical dispersion of their own, which a finer grid does not reproduce.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import pymc_gwsource as gw

PERIOD = 180.0
NOISE = 0.0033
SUSPECTS = ("S1", "S2")
ROWS = [
    {"refine": 1},
    {"refine": 3},
    {"refine": 1, "error": 0.1},
    {"refine": 2, "error": 0.1},
    {"refine": 3, "error": 0.1},
]


def site(folder):
    """The aquifer, the measurements, and the true rates (kg/d) by suspect and period."""
    zones = np.loadtxt(folder / "Kfield_indices.txt", dtype=int)
    truth = np.loadtxt(folder / "Par.txt").reshape(2, 4, 5)
    data = pd.read_csv(folder / "Obs.txt", sep="\t", names=["x", "y", "z", "time", "value"])
    data = data.drop(columns="z")
    data["well"] = "O" + (data.groupby("x").ngroup() + 1).astype(str)
    periods = PERIOD * np.arange(5)
    aquifer = gw.Aquifer(
        grid=gw.Grid(15, 25, 100.0, active=zones),
        zones=zones,
        K=[34.56, 17.28, 8.64, 25.92, 60.48],
        thickness=30.0,
        porosity=0.3,
        longitudinal_dispersivity=40.0,
        transverse_dispersivity=4.0,
        heads=[
            gw.FixedHead([(0, 3), (1, 2), (2, 2), (3, 1), (4, 0)], 100.0),
            gw.FixedHead([(10, 24), (11, 23), (12, 22), (13, 21), (14, 20)], 80.0),
        ],
        sources=[
            gw.Source(*rows[0, :2], rate=gw.Unknown(name), unit="kg/d", times=periods, size=100.0)
            for name, rows in zip(SUSPECTS, truth, strict=True)
        ],
        end=10 * PERIOD,
        concentration_unit="kg/m3",
    )
    return aquifer, data, truth[..., 4]


def model_of(aquifer, data, refine, error=NOISE):
    with pm.Model() as model:
        inputs = {name: pm.Uniform(name, 1000, 9000, shape=4) for name in SUSPECTS}
        predicted = aquifer.simulator(data, refine=refine)(**inputs)
        gw.Measurements("c", predicted, data, measurement_error=error)
    return model


def main(folder, *numbers):
    aquifer, data, truth = site(Path(folder))
    print(
        "| Settings | Runs | S1 / truth (95%) | S2 / truth (95%) | Checks |\n|---|--:|---|---|---|"
    )
    for settings in [ROWS[int(number)] for number in numbers] or ROWS:
        try:
            result = gw.invert(
                model_of(aquifer, data, **settings), random_seed=0, progressbar=False
            )
        except gw.InversionError as error:
            result = error.result
        totals = [
            "{1:.2f} ({0:.2f} to {2:.2f})".format(
                *np.quantile(result.posterior[name].sum(axis=-1) / rates.sum(), [0.025, 0.5, 0.975])
            )
            for name, rates in zip(SUSPECTS, truth, strict=True)
        ]
        checks = result["checks"]
        failed = " ".join(checks["message"].to_numpy()[~checks["passed"].to_numpy()])
        label = ", ".join(f"{name}={value}" for name, value in settings.items())
        cells = [label, str(result.attrs["simulator_runs"]), *totals, failed or "All pass."]
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
