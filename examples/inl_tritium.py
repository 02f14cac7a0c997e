"""Who released the tritium under the Idaho National Laboratory, and when? Sixty years of real data.

Run: python examples/inl_tritium.py FOLDER

FOLDER holds tritium.csv and sites.csv: the USGS tables `samples` and `sites` of the R package
inldata, with map coordinates in metres as x_m and y_m.

One layer, even with a field of K, is a poor picture of fractured basalt. The example takes a quick
look at what such a model can tell, and prints what the checks make of it.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import pymc_gwsource as gw

SUSPECTS = {"INTEC": (205228, 229948), "TRA": (203141, 231576)}
EPOCHS = pd.to_datetime(["1952-01-01", "1968-01-01", "1984-03-01", "1989-01-01", "2015-01-01"])
POROSITY, MIXING_DEPTH = 0.1, 75.0  # assumed; every total is proportional to both
CELL = 250.0
GRADIENT = 1e-3  # only the velocity matters, so K follows from it


def observations(folder):
    """Well-sampled wells in the aquifer, each with one sample per decade."""
    table = gw.read_observations(
        folder / "tritium.csv", ["Tritium, wu", "Tritium, wf"], "pCi/L", wells=folder / "sites.csv"
    )
    table = table[
        table["well_depth_va"].between(450, 800)  # feet; shallower wells hold perched water
        & (table["medium_cd"] == "WG")
        & table["x"].between(201_000, 208_000)
        & table["y"].between(222_000, 232_500)
        & (table["time"] < EPOCHS[-1])
    ]
    for x, y in SUSPECTS.values():  # the grid cannot resolve the plume within two cells of these
        table = table[np.hypot(table["x"] - x, table["y"] - y) > 2 * CELL]
    table = table[table.groupby("well")["value"].transform("size") >= 80]
    table = table.groupby(["well", table["time"].dt.year // 10]).sample(1, random_state=0)
    return table.assign(well=table["site_nm"])  # among these wells, names are unique


def model_of(table):
    aquifer = gw.Aquifer(
        grid=gw.Grid(50, 36, CELL, origin=(200_000, 221_000)),
        thickness=MIXING_DEPTH,
        porosity=POROSITY,
        K=gw.Unknown("K"),
        heads=gw.RegionalFlow(gradient=GRADIENT, azimuth=gw.Unknown("azimuth")),
        longitudinal_dispersivity=gw.Unknown("aL"),
        transverse_dispersivity=gw.Unknown("aT"),
        decay=np.log(2) / (12.32 * 365.25),
        sources=[
            gw.Source(x, y, rate=gw.Unknown(name), unit="Ci/y", times=list(EPOCHS), name=name)
            for name, (x, y) in SUSPECTS.items()
        ],
        start=EPOCHS[0],
        end=EPOCHS[-1],
        steps=126,
        concentration_unit="pCi/L",
    )
    with pm.Model(coords={"epoch": EPOCHS[:-1].year}) as model:
        velocity = pm.LogNormal("velocity", np.log(1.5), 0.7)  # m/d, at the median K
        K = velocity * POROSITY / GRADIENT
        predicted = aquifer.simulator(table)(
            K=gw.Field("K", aquifer, median=K, sd=2, level_sd=0),
            azimuth=pm.Normal("azimuth", 195, 15),
            aL=pm.LogNormal("aL", np.log(150), 0.7),
            aT=pm.LogNormal("aT", np.log(100), 0.7),
            # The same prior for each suspect and epoch, so that any contrast comes from the data.
            **{name: pm.LogNormal(name, np.log(100), 1.5, dims="epoch") for name in SUSPECTS},
        )
        gw.Measurements("tritium", predicted, table, model_error=0.5)
    return model


def report(result):
    draws = result.posterior
    years = np.diff(EPOCHS).astype("timedelta64[D]").astype(float) / 365.25
    released = {name: (draws[name] * years)[..., :3].sum("epoch") for name in SUSPECTS}
    total = sum(released.values())
    findings = [
        ("Released in 1952-88, Ci", total, "about 30,900; only the order can be judged"),
        ("INTEC's share of that", released["INTEC"] / total, ""),
        (
            "INTEC's rate in 1984-88, over that in 1968-84",
            draws["INTEC"][..., 2] / draws["INTEC"][..., 1],
            "routine injection ended in February 1984",
        ),
        ("Velocity, m/d", draws["velocity"], "1.8 to 3"),
        ("Longitudinal dispersivity, m", draws["aL"], "about 100"),
        ("Transverse dispersivity, m", draws["aT"], "about 90"),
    ]
    print("| Quantity | Median | 95% interval | Known |\n|---|--:|---|---|")
    for label, values, known in findings:
        low, median, high = (
            f"{float(f'{value:.2g}'):,g}" for value in np.quantile(values, [0.025, 0.5, 0.975])
        )
        print(f"| {label} | {median} | {low} to {high} | {known} |")
    print(f"\nChecks, after {result.attrs['simulator_runs']} runs:")
    for name, check in (
        result["checks"].to_dataset()[["passed", "message"]].to_dataframe().iterrows()
    ):
        print(f"- {name}: {'' if check['passed'] else 'FAILED. '}{check['message']}")


def main(folder):
    table = observations(Path(folder))
    print(f"{len(table)} samples from {table['well'].nunique()} wells")
    try:
        result = gw.invert(model_of(table), random_seed=0, quick=True, allow_misfit=True)
    except gw.InversionError as error:
        report(error.result)
        raise SystemExit("The posterior above did not pass its checks.") from None
    report(result)


if __name__ == "__main__":
    if len(sys.argv) != 2:
        raise SystemExit(__doc__)
    main(sys.argv[1])
