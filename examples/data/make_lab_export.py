"""Writes the synthetic lab.csv and wells.csv of two_suspects.py.

The garage released solvent from 2013 to 2018, 69.4 kg in all, and the laundry nothing. The aquifer
is rougher than the model of it: its cells are half as large, and ln K has an exponential
covariance. Errors are 15%, and 3 cm in heads; the detection limit is 5 ug/L.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm

import pymc_gwsource as gw

here, rng = Path(__file__).parent, np.random.default_rng(0)
places = [(x, y) for x in (290, 410, 550) for y in (130, 190, 250, 310)]
names = pd.Index([f"MW-{number}" for number in range(1, 13)], name="well")
wells = pd.DataFrame(places, names, ["x", "y"]).reset_index()
dates = pd.DataFrame({"time": pd.date_range("2018-04-01", "2023-10-01", freq="6MS")})
samples = wells.merge(dates, how="cross")
levels = wells.assign(time=dates["time"].iloc[-1], quantity="head")

grid = gw.Grid(rows=40, columns=80, cell_size=10)
with pm.Model():
    K = gw.Field("K", grid, median=10, length=(100, 50), level_sd=0, smoothness=0.5, terms=8000)
years = pd.date_range("2013", "2019", freq="YS")
aquifer = gw.Aquifer(
    grid=grid, thickness=10, K=pm.draw(K, random_seed=rng), porosity=0.25,
    longitudinal_dispersivity=12, transverse_dispersivity=3,
    heads=gw.RegionalFlow(gradient=0.004, azimuth=90, head=20),
    sources=[gw.Source(130, 230, rate=[10, 30, 60, 50, 30, 10], unit="g/d", times=years)],
    start="2012-01-01", end="2027-01-01", steps=120, concentration_unit="ug/L",
)  # fmt: skip
values = aquifer.simulator(samples).run() * rng.lognormal(0, 0.15, len(samples))
heads = aquifer.simulator(levels).run() + rng.normal(0, 0.03, len(levels))
solvent = [f"{value:.1f}" if value >= 5 else "<5" for value in values.tolist()]
export = pd.concat(
    [
        samples.assign(Analyte="TCE", Result=solvent, Units="ug/L"),
        levels.assign(Analyte="Water level", Result=heads.round(2), Units="m"),
    ]
).rename(columns={"well": "Well", "time": "Sample date"})
export[["Well", "Sample date", "Analyte", "Result", "Units"]].to_csv(here / "lab.csv", index=False)
wells.to_csv(here / "wells.csv", index=False)
