"""From a laboratory export to a report: which of two neighbours released the solvent, and when?"""

from pathlib import Path

import pymc as pm

import pymc_gwsource as gw

data = Path(__file__).parent / "data"
table = gw.read_observations(data / "lab.csv", "TCE", "ug/L", wells=data / "wells.csv")
suspects = {"garage": (170, 255), "laundry": (250, 165)}
sources = []
for name, (x, y) in suspects.items():
    release = {what: gw.Unknown(f"{name}_{what}") for what in ("rate", "start", "duration")}
    sources.append(gw.Source(x, y, unit="g/d", name=name, **release))
aquifer = gw.Aquifer(
    grid=gw.Grid(rows=20, columns=40, cell_size=20), thickness=10, K=gw.Unknown("K"),
    porosity=0.25, longitudinal_dispersivity=25, transverse_dispersivity=5,
    heads=gw.RegionalFlow(gradient=0.004, azimuth=90), sources=sources,
    start="2012-01-01", end="2027-01-01", concentration_unit="ug/L",
)  # fmt: skip
simulator = aquifer.simulator(table, refine=2)  # on 20 m cells, the grid check fails

with pm.Model() as model:
    inputs = {"K": pm.LogNormal("K", 2.3, 0.3)}  # m/d
    for name in suspects:  # g/d, days from the aquifer's start, and days
        inputs[f"{name}_rate"] = pm.LogNormal(f"{name}_rate", 3, 1)
        inputs[f"{name}_start"] = pm.Uniform(f"{name}_start", 0, 2200)
        inputs[f"{name}_duration"] = pm.Uniform(f"{name}_duration", 200, 2200)
    gw.Measurements("TCE", simulator(**inputs), table, measurement_error=0.1)

answers = gw.Answers(gw.invert(model, random_seed=0), simulator, table)
print(answers.sources().to_string())
print("Saved", answers.report("output/report.html", time="2026-01-01", limit=5))
