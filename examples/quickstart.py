"""Find a release history and an aquifer's parameters from 24 noisy concentrations."""

from pathlib import Path

import arviz as az

import pymc_gwsource as gw

case = gw.cases.three_zones()
result = gw.invert(case.model(), random_seed=0)
print(az.summary(result))
print(f"Checked against the simulator, in {result.attrs['simulator_runs']} runs.")

Path("output").mkdir(exist_ok=True)
gw.Answers(result, case.simulator).plot_history().figure.savefig("output/release_history.png")
print("Saved output/release_history.png")
