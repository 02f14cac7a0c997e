"""From a laboratory export to a report: which of two neighbours released the solvent, and when?"""

from pathlib import Path

import pandas as pd
import pymc as pm

import pymc_gwsource as gw

data = Path(__file__).parent / "data"
table = gw.read_observations(
    data / "lab.csv", "TCE", "ug/L", head="Water level", wells=data / "wells.csv"
)
suspects = {"garage": (130, 230), "laundry": (190, 170)}
years = pd.date_range("2012", "2021", freq="YS")
aquifer = gw.Aquifer(
    grid=gw.Grid(rows=20, columns=40, cell_size=20), thickness=10, K=gw.Unknown("K"),
    porosity=0.25, longitudinal_dispersivity=12, transverse_dispersivity=3,
    heads=gw.RegionalFlow(gradient=0.004, azimuth=90, head=20),
    sources=[gw.Source(x, y, rate=gw.Unknown(name), unit="g/d", times=years, name=name)
             for name, (x, y) in suspects.items()],
    start="2012-01-01", end="2027-01-01", steps=60, concentration_unit="ug/L",
)  # fmt: skip
simulator = aquifer.simulator(table)

with pm.Model():
    K = gw.Field("K", aquifer, median=10, length=(100, 50))  # m/d
    rates = {
        name: gw.History(name, years, median=20) * pm.Bernoulli(f"{name}_on", 0.5)  # g/d
        for name in suspects
    }
    gw.Measurements("TCE", simulator(K=K, **rates), table, measurement_error=0.15)
    result = gw.invert(quick=True, random_seed=0)  # without quick=, exact in a few minutes

answers = gw.Answers(result, simulator, table)
print(answers.sources().to_string())
print("Saved", answers.report("output/report.html", time="2026-01-01", limit=5))
