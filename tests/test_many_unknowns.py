"""The gradient and the ensemble method, against closed forms."""

import runpy
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import xarray as xr
from scipy import special, stats

import pymc_gwsource as gw

QUIET = {"random_seed": 0, "progressbar": False}
EDGES, NOISE = np.linspace(0, 1500, 31), 0.3
POINTS = pd.DataFrame({"x": [150, 210], "y": [50, 70]}).merge(
    pd.DataFrame({"time": np.linspace(400, 1500, 12)}), how="cross"
)
PRIORS = {"A": (200, 30), "B": (15, 2)}


def site(sources, **changes):
    settings = dict(
        grid=gw.Grid(5, 13, 20), thickness=10, K=12, porosity=0.25, end=1500, steps=30,
        longitudinal_dispersivity=15, transverse_dispersivity=4, sources=sources,
        heads=[gw.FixedHead("west", 11), gw.FixedHead("east", 10)],
    )  # fmt: skip
    return gw.Aquifer(**settings | changes)


@pytest.fixture(scope="module")
def linear():
    """With upstream advection, the predictions are a matrix times the 60 rates."""
    sources = [
        gw.Source(x, y, rate=gw.Unknown(name), unit="g/d", times=EDGES, name=name)
        for name, x, y in (("A", 50, 50), ("B", 70, 70))
    ]
    simulator = site(sources, advection="upstream").simulator(POINTS)
    effects = np.array([simulator.run(A=unit[:30], B=unit[30:]) for unit in np.eye(60)]).T
    rng = np.random.default_rng(0)
    rates = np.r_[rng.normal(*PRIORS["A"], 30), np.full(30, 4.0)]
    return simulator, effects, rng.normal(effects @ rates, NOISE)


def closed_form(effects, data, on):
    """The log evidence, and the mean and sd of A's summed rates."""
    mean, sd = np.repeat(list(PRIORS.values()), 30, axis=0).T
    effects = effects * np.repeat([1, on], 30)
    marginal = effects * sd**2 @ effects.T + NOISE**2 * np.eye(len(data))
    shared = (effects * sd**2)[:, :30].sum(axis=1)
    gain = np.linalg.solve(marginal, shared)
    return (
        stats.multivariate_normal(effects @ mean, marginal).logpdf(data) + np.log(0.5),
        mean[:30].sum() + gain @ (data - effects @ mean),
        np.sqrt((sd[:30] ** 2).sum() - gain @ shared),
    )


@pytest.mark.parametrize("method", ["gradient", "ensemble"])
def test_the_default_method_matches_a_closed_form_with_a_switch(method, linear, tmp_path):
    simulator, effects, data = linear
    if method == "ensemble":
        simulator = gw.Simulator(lambda A, B: effects @ np.r_[A, B], points=POINTS)
    with pm.Model() as model:
        A, B = (pm.Normal(name, *prior, shape=30) for name, prior in PRIORS.items())
        pm.Normal("c", simulator(A=A, B=B * pm.Bernoulli("on", 0.5)), NOISE, observed=data)
    gw.invert(model, **QUIET).to_netcdf(tmp_path / "result.nc")
    result = xr.load_datatree(tmp_path / "result.nc")
    assert result.attrs["method"] == method
    assert result.attrs["approximate"] == (method == "ensemble")

    evidence, means, sds = np.transpose([closed_form(effects, data, on) for on in (0, 1)])
    weights, on = special.softmax(evidence), result.posterior["on"].to_numpy()
    assert 0.1 < weights[1] < 0.9
    assert on.mean() == pytest.approx(weights[1], abs=0.05)
    assert result.attrs["log_evidence"] == pytest.approx(special.logsumexp(evidence), abs=0.2)
    assert (result["simulator_inputs"]["B"].to_numpy()[on == 0] == 0).all()
    total, mean = result.posterior["A"].sum(axis=-1).to_numpy(), weights @ means
    assert abs(total.mean() - mean) < 4 * az.mcse(total)
    assert total.std() == pytest.approx(np.sqrt(weights @ (sds**2 + (means - mean) ** 2)), rel=0.1)
    assert gw.check(result, model, progressbar=False).table["passed"]["misfit"]


def test_the_quick_look_finds_a_source_on_either_side_of_a_line_of_wells():
    leak = gw.Source(
        50, gw.Unknown("y"), rate=gw.Unknown("rate"), unit="g/d", stop=gw.Unknown("stop")
    )
    table = POINTS.assign(well=POINTS["x"], y=90)
    simulator = site([leak], grid=gw.Grid(9, 13, 20)).simulator(table)
    exact = simulator.run(y=125, rate=200, stop=620)
    value = exact * np.random.default_rng(0).lognormal(0, 0.02, len(exact))
    table = table.assign(value=value.clip(0.3), censored=value < 0.3)
    assert table["censored"].any()
    with pm.Model():
        inputs = {"y": pm.Uniform("y", 20, 160), "stop": pm.Uniform("stop", 100, 1400)}
        c = simulator(rate=pm.LogNormal("rate", 5, 0.5), **inputs)
        gw.Measurements("c", c, table, measurement_error=0.02, model_error=0)
        result = gw.invert(method="gradient", quick=True, **QUIET)
    assert (result.posterior["y"] > 90).mean() == pytest.approx(0.5, abs=0.1)
    assert abs(result.posterior["stop"].mean() - 620) < 3 * result.posterior["stop"].std() < 200
    assert result.attrs["approximate"] and not result["checks"]["checked"].sel(check="simulator")


def test_the_search_tries_each_suspect_as_the_culprit():
    """From the priors' median, the climb ends at a lesser mode that gives B a tenth of the mass."""
    patchy = runpy.run_path(Path(__file__).parents[1] / "benchmarks/patchy.py")
    truth = patchy["truth"]("family", 114)
    result = gw.invert(patchy["model"](truth.table)[0], quick=True, grid_error=False, **QUIET)
    low, high = patchy["answers"](result)["share"].quantile([0.01, 0.99])
    assert 0.5 < low < truth.totals["B"] / sum(truth.totals.values()) < high


def test_a_hundred_positive_rates_are_cheap_survive_failures_and_resume(tmp_path):
    rng, times = np.random.default_rng(0), np.linspace(0, 1, 100)
    effects = np.exp(-((np.linspace(0, 1, 30)[:, None] - times) ** 2) / 0.02) / 20
    truth, calls = rng.lognormal(0, 0.5, 100), []

    def convolved(rates):
        calls.append(rates)
        if len(calls) % 17 == 0 and len(calls) < 100:
            raise gw.SimulationError("did not converge")
        return effects @ rates

    with pm.Model() as model:
        c = gw.Simulator(convolved, version="1")(rates=pm.LogNormal("rates", 0, 0.5, shape=100))
        pm.Normal("c", c, 0.05, observed=rng.normal(effects @ truth, 0.05))
    first = gw.invert(model, store=tmp_path, quick=True, **QUIET)
    assert first.attrs["failed_runs"] == 5 and first.attrs["simulator_runs"] == len(calls)
    result = gw.invert(model, store=tmp_path, **QUIET)
    assert result.attrs["new_simulator_runs"] < len(calls) / 2 < 250
    assert result["checks"]["value"].sel(check="simulator") < 0.05
    total = result.posterior["rates"].sum(axis=-1)
    assert abs(total.mean() - truth.sum()) < 3 * total.std() < 0.05 * truth.sum()


@pytest.mark.parametrize(
    ("settings", "error", "message"),
    [
        ({"method": "adjoint"}, ValueError, "Choose one of"),
        ({"method": "gradient"}, ValueError, "needs a simulator with a gradient"),
        ({"method": "ensemble", "surrogate": "dcn"}, ValueError, "not for method='ensemble'"),
    ],
)
def test_a_method_that_cannot_serve_is_refused(settings, error, message):
    with pm.Model(), pytest.raises(error, match=message):
        c = gw.Simulator(lambda a: a * POINTS["x"], points=POINTS)(a=pm.Normal("a"))
        pm.Normal("c", c, observed=POINTS["x"])
        gw.invert(**settings, **QUIET)
