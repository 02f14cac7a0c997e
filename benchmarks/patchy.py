"""`patchy`: two suspects in a heterogeneous aquifer, with as many truths as a study needs.

Truths are drawn from the exact covariances, not from `gw.Field` or `gw.History`.

| Kind | Made by |
|---|---|
| family | The model's own grid and priors |
| rough | Cells and steps half as large, and an exponential covariance |
| innocent | As rough, but B releases nothing |
| uniform | As family, with the field left out |
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pymc as pm
from scipy.spatial.distance import cdist

import pymc_gwsource as gw

KINDS = ("family", "rough", "innocent", "uniform")
YEAR = 365.25
EDGES = YEAR / 2 * np.arange(17)
SUSPECTS = {"A": (110, 230), "B": (190, 170)}
LENGTHS = (100, 50)
WELLS = {270: (130, 190, 250), 350: (110, 170, 230, 290), 450: (130, 190, 250)}
WELLS |= {550: (110, 170, 230, 290), 670: (150, 230)}
# asinh(c / KNEE) has normal noise of sd NOISE; concentrations are in mg/L and heads in m.
KNEE, NOISE, LIMIT, HEAD_NOISE = 1 / 15, 0.15, 0.02, 0.03


class Truth(NamedTuple):
    """`simulator` and `inputs` made `table`; `totals` are in kg."""

    table: pd.DataFrame
    simulator: object
    inputs: dict
    totals: dict


def aquifer(fine=False, **changes):
    by, heads = (2, (20.02, 16.86)) if fine else (1, (20, 16.88))
    sources = [
        gw.Source(x, y, rate=gw.Unknown(name), unit="g/d", times=EDGES, name=name)
        for name, (x, y) in SUSPECTS.items()
    ]
    settings = dict(
        grid=gw.Grid(20 * by, 40 * by, 20 / by), thickness=10, porosity=0.25, K=gw.Unknown("K"),
        longitudinal_dispersivity=12, transverse_dispersivity=3, sources=sources,
        heads=[gw.FixedHead("west", heads[0]), gw.FixedHead("east", heads[1])],
        end=12 * YEAR, steps=48 * by,
    )  # fmt: skip
    return gw.Aquifer(**settings | changes)


def points():
    places = [(x, y) for x, ys in WELLS.items() for y in ys]
    wells = pd.DataFrame([(f"W{x}-{y}", x, y) for x, y in places], columns=["well", "x", "y"])
    samples = wells.merge(pd.DataFrame({"time": YEAR / 2 * np.arange(12, 25)}), how="cross")
    heads = wells.assign(time=12 * YEAR, quantity="head")
    return pd.concat([samples.assign(quantity="concentration"), heads], ignore_index=True)


def _root(scaled, rough=False):
    r = cdist(scaled, scaled)
    covariance = np.exp(-r) if rough else (1 + 3**0.5 * r) * np.exp(-(3**0.5) * r)
    return np.linalg.cholesky(covariance + 1e-10 * np.eye(len(r)))


@cache
def _field_root(fine):
    centres = np.column_stack([each.ravel() for each in aquifer(fine).grid.centres()])
    return _root(centres / LENGTHS, rough=fine)


def drawn_inputs(kind, rng):
    root = _field_root(fine := kind in ("rough", "innocent"))
    field = root @ rng.normal(size=len(root))
    log_k = np.log(10) + rng.normal(0, 0.3) + (0 * field if kind == "uniform" else field)
    inputs = {"K": np.exp(log_k).reshape(40 if fine else 20, -1)}
    for name in SUSPECTS:
        series = 0.8 * _root(EDGES[:-1, None] / (2 * YEAR)) @ rng.normal(size=16)
        inputs[name] = 100 * np.exp(rng.normal() + series)
    return inputs | ({"B": np.zeros(16)} if kind == "innocent" else {})


def truth(kind, seed):
    rng, table = np.random.default_rng([KINDS.index(kind), seed]), points()
    inputs = drawn_inputs(kind, rng)
    simulator = aquifer(fine=kind in ("rough", "innocent")).simulator(table)
    totals = {name: inputs[name] @ np.diff(EDGES) / 1000 for name in SUSPECTS}
    return Truth(measured(table, simulator.run(**inputs), rng), simulator, inputs, totals)


def measured(table, exact, rng):
    """`table` with the noisy values of `exact`, and their stated errors."""
    heads, noise = (table["quantity"] == "head").to_numpy(), rng.normal(size=len(table))
    value = KNEE * np.sinh(np.arcsinh(exact / KNEE) + NOISE * noise)
    censored = ~heads & (value < LIMIT)
    value = np.where(heads, exact + HEAD_NOISE * noise, value.clip(LIMIT))
    sigma = np.where(heads, HEAD_NOISE, NOISE * np.hypot(KNEE, value))
    return table.assign(value=value, censored=censored, sigma=sigma)


def model(table, K="field", switches="", simulator=None):
    """The model and its simulator. `K` is "field", "uniform" or "zones"; `switches` names the
    suspects that may have released nothing."""
    x, y = aquifer().grid.centres()
    zones = (x // (800 / 3)).astype(int) * 2 + (y > 200) if K == "zones" else None
    simulator = simulator or aquifer(zones=zones).simulator(table)
    with pm.Model() as built:
        if K == "field":
            k = gw.Field("K", (x, y), median=10, sd=1, length=LENGTHS, level_sd=0.3)
        else:
            k = pm.LogNormal("K", np.log(10), 0.7, shape=6 if K == "zones" else ())
        rates = {
            name: gw.History(name, EDGES, median=100, sd=0.8, length=2 * YEAR, level_sd=1)
            for name in SUSPECTS
        }
        for name in switches:
            rates[name] = rates[name] * pm.Bernoulli(f"{name}_on", 0.5)
        stated = table.assign(sigma=table["sigma"].where(table["quantity"] == "head"))
        gw.Measurements("c", simulator(K=k, **rates), stated, measurement_error=NOISE)
    return built, simulator


def answers(result):
    return answers_of({name: result["simulator_inputs"][name].to_numpy() for name in SUSPECTS})


def answers_of(rates):
    """A row per draw: each suspect's total in kg and centre in time in years, and B's share."""
    found = {}
    for name in SUSPECTS:
        masses = rates[name].reshape(-1, 16) * np.diff(EDGES) / 1000
        found[name] = masses.sum(axis=1)
        with np.errstate(invalid="ignore"):
            found[f"centre {name}"] = masses @ (EDGES[:-1] + YEAR / 4) / found[name] / YEAR
    return pd.DataFrame(found).assign(share=lambda table: table["B"] / (table["A"] + table["B"]))
