"""Writes the synthetic lab.csv and wells.csv of two_suspects.py.

The garage released 40 g/d for 900 days from 2014-06-01 (36 kg), and the laundry 12 g/d for
1,400 days from 2015-09-01 (16.8 kg). K is 12 m/d, errors are 10%, and the detection limit 5 ug/L.
"""

from pathlib import Path

import numpy as np
import pandas as pd

import pymc_gwsource as gw

here, rng = Path(__file__).parent, np.random.default_rng(0)
wells = pd.DataFrame(
    {"x": [290, 370, 450, 530, 610, 670], "y": [270, 150, 210, 290, 130, 230]},
    pd.Index([f"MW-{number}" for number in range(1, 7)], name="well"),
)
dates = pd.DataFrame({"time": pd.date_range("2015-04-01", "2023-10-01", freq="6MS")})
points = wells.reset_index().merge(dates, how="cross")
aquifer = gw.Aquifer(
    grid=gw.Grid(rows=20, columns=40, cell_size=20),
    thickness=10,
    K=12,
    porosity=0.25,
    longitudinal_dispersivity=25,
    transverse_dispersivity=5,
    heads=gw.RegionalFlow(gradient=0.004, azimuth=90),
    sources=[
        gw.Source(170, 255, rate=40, unit="g/d", start="2014-06-01", duration=900),
        gw.Source(250, 165, rate=12, unit="g/d", start="2015-09-01", duration=1400),
    ],
    start="2012-01-01",
    end="2027-01-01",
    concentration_unit="ug/L",
)
values = aquifer.simulator(points, refine=2).run() * rng.lognormal(0, 0.1, len(points))
export = {
    "Well": points["well"],
    "Sample date": points["time"],
    "Analyte": "TCE",
    "Result": [f"{value:.3g}" if value >= 5 else "<5" for value in values],
    "Units": "ug/L",
}
pd.DataFrame(export).to_csv(here / "lab.csv", index=False)
wells.to_csv(here / "wells.csv")
