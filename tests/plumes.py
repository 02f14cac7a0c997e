"""An analytic plume for tests: a slug in uniform flow, seen from wells along the x axis."""

import numpy as np
import pandas as pd

import pymc_gwsource as gw

POINTS = pd.DataFrame(
    [(f"W{x}", x, 0.0, time) for x in (100, 200, 300) for time in np.linspace(50, 400, 8)],
    columns=["well", "x", "y", "time"],
)
INPUTS = {
    "mass": gw.Input((), "kg", rate_of="spill"),
    "velocity": gw.Input((), "m/d", positive=True),
    "offset": gw.Input((), "m"),
}
BOUNDS = {"mass": (10, 300), "velocity": (0.6, 1.6), "offset": (-60, 60)}
TRUTH = {"mass": 100.0, "velocity": 1.0, "offset": 30.0}


def slug(mass, velocity, offset, points):
    """mg/L. Inputs may carry leading axes, for a posterior by quadrature."""
    x, y, time = (points[name].to_numpy() for name in ("x", "y", "time"))
    spread = (x - velocity * time) ** 2 / (40 * time) + (y - offset) ** 2 / (8 * time)
    return 100 * mass / time * np.exp(-spread)


def simulator(fn=slug):
    return gw.Simulator(fn, points=POINTS, inputs=INPUTS, version="1")


def data(seed=0):
    return slug(**TRUTH, points=POINTS) + np.random.default_rng(seed).normal(size=len(POINTS))
