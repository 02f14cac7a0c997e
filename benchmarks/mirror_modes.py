"""How often gw.invert weighs both sides of a line of wells: mirror_modes.py LAYOUT FIRST_SEED.

The data cannot tell a source from its reflection in the line, so the exact weights follow from the
prior alone: each draw's is the prior's density there, over its sum with that at the reflection.
"""

import sys
import time

import numpy as np
import pandas as pd
import pymc as pm
from scipy import special, stats

import pymc_gwsource as gw


def along_the_grid():
    """The built-in engine, with four wells down the middle of the aquifer."""
    release = {name: gw.Unknown(name) for name in ("x", "y", "rate")}
    aquifer = gw.Aquifer(
        grid=gw.Grid(21, 30, 20.0), thickness=10, K=gw.Unknown("K"), porosity=0.25, end=2400,
        longitudinal_dispersivity=25, transverse_dispersivity=8, steps=40,
        heads=gw.RegionalFlow(gradient=0.004, azimuth=90),
        sources=[gw.Source(**release, unit="kg/d", start=0, duration=700, size=40)],
    )  # fmt: skip
    times = np.arange(1, 9) * 300.0
    points = {"x": np.repeat([250, 320, 400, 480], 8), "y": 210, "time": np.tile(times, 4)}
    simulator = aquifer.simulator(points)
    with pm.Model() as model:
        inputs = {"x": pm.Normal("x", 130, 25), "y": pm.Normal("y", 220, 45)}
        inputs |= {"rate": pm.LogNormal("rate", 0, 0.7), "K": pm.LogNormal("K", 2.5, 0.3)}
        observe(simulator(**inputs), simulator.run(x=120, y=155, rate=1.2, K=14))
    return model, (0, 210), 0.0, stats.norm([130, 220], [25, 45])


def oblique():
    """A slug in flow at 35 degrees to the axes, so that the mirror moves both x and y."""
    angle, times = np.radians(35), np.linspace(60, 600, 10)
    wells = pd.DataFrame(
        [
            (f"W{d}", d * np.cos(angle), d * np.sin(angle), t)
            for d in (150, 260, 400)
            for t in times
        ],
        columns=["well", "x", "y", "time"],
    )

    def slug(x, y, mass, velocity, dispersivity):
        east, north, travel = wells["x"] - x, wells["y"] - y, velocity * wells["time"]
        along = east * np.cos(angle) + north * np.sin(angle) - travel
        across = north * np.cos(angle) - east * np.sin(angle)
        spread = 4 * dispersivity * travel
        return np.array(1e4 * mass / spread * np.exp(-(along**2 + 5 * across**2) / spread))

    simulator = gw.Simulator(slug, points=wells)  # with no input declared a rate or positive
    with pm.Model() as model:
        inputs = {"x": pm.Normal("x", 5, 40), "y": pm.Normal("y", -5, 40)}
        inputs["mass"] = pm.LogNormal("mass", 4, 0.7)
        inputs["velocity"] = pm.LogNormal("velocity", 0, 0.3)
        inputs["dispersivity"] = pm.LogNormal("dispersivity", 2.5, 0.4)
        observe(simulator(**inputs), slug(-30, 35, 80, 0.9, 10))
    return model, (0, 0), angle, stats.norm([5, -5], 40)


def observe(predicted, exact):
    sigma = np.hypot(0.05 * exact, 0.005 * exact.max())
    noise = sigma * np.random.default_rng(0).normal(size=exact.size)
    pm.Normal("c", predicted, sigma, observed=exact + noise)


def weights(result, origin, angle, prior):
    """The weight found on the left of the line, and the exact one."""
    place = np.column_stack([result.posterior[name].to_numpy().ravel() for name in "xy"])
    normal = np.array([-np.sin(angle), np.cos(angle)])
    offset = (place - origin) @ normal
    left, right = (place + np.outer(side * abs(offset) - offset, normal) for side in (1, -1))
    odds = (prior.logpdf(left) - prior.logpdf(right)).sum(axis=1)
    return (offset > 0).mean(), special.expit(odds).mean()


if __name__ == "__main__":
    model, *geometry = {"along_the_grid": along_the_grid, "oblique": oblique}[sys.argv[1]]()
    print("| seed | passed | runs | weight | exact | CPU s |")
    for seed in int(sys.argv[2]) + np.arange(20):
        start = time.process_time()
        try:
            result, passed = (
                gw.invert(model, random_seed=int(seed), draws=500, progressbar=False),
                True,
            )
        except gw.InversionError as error:
            result, passed = error.result, False
        found, exact = weights(result, *geometry)
        runs, seconds = result.attrs["simulator_runs"], time.process_time() - start
        print(
            f"| {seed} | {passed} | {runs} | {found:.2f} | {exact:.2f} | {seconds:.0f} |",
            flush=True,
        )
