"""The built-in engine as a differentiable Op."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from aquifer_sites import small_simulator

import pymc_gwsource as gw

QUIET = {"progressbar": False, "compute_convergence_checks": False, "random_seed": 0}


def test_a_value_and_its_gradient_share_one_run():
    simulator = small_simulator(gw.Unknown("K"))
    linearise, runs = simulator.linearise, []
    simulator.linearise = lambda **numbers: runs.append(1) or linearise(**numbers)
    K, rate = pt.matrix("K"), pt.scalar("rate")
    cost = (simulator(K=K, rate=rate) ** 2).sum()
    both = pytensor.function([K, rate], [cost, *pt.grad(cost, [K, rate])], mode="FAST_COMPILE")
    field = np.random.default_rng(0).uniform(5, 20, (3, 6))
    value, by_K, by_rate = both(field, 3.0)
    assert len(runs) == 1
    assert by_rate == pytest.approx(2 * value / 3, rel=1e-5)  # the plume is proportional to it
    up, down = (both(field + step * np.eye(3, 6), 3.0)[0] for step in (1e-3, -1e-3))
    assert np.trace(by_K) == pytest.approx((up - down) / 2e-3, rel=1e-3)


@pytest.fixture(scope="module")
def half_normal():
    """A normal posterior centred on a rate of 0, below which the engine refuses to run."""
    simulator = small_simulator()
    response = simulator.run(rate=1)
    with pm.Model() as model:
        rate = pm.Normal("rate", 0, 1, initval=1.5)
        pm.Normal("c", simulator(rate=rate), response, observed=[0, 0])
    return simulator, model, 3**-0.5


@pytest.mark.filterwarnings("ignore:The simulator has failed", "ignore:.*fork")
@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_chains_on_two_cores_outlive_failed_runs(half_normal, sampler):
    simulator, model, sd = half_normal
    before = simulator.failures
    result = pm.sample(400, tune=100, chains=2, cores=2, nuts_sampler=sampler, model=model, **QUIET)
    rate = result["posterior"]["rate"]
    assert rate.min() >= 0
    assert rate.mean() == pytest.approx(sd * (2 / np.pi) ** 0.5, abs=0.1)  # 3 sd at an ESS of 100
    divergences = result["sample_stats"]["diverging"].sum()
    assert divergences > 0
    if sampler == "nutpie":  # its chains are threads of this process
        assert simulator.failures - before >= divergences


def test_nuts_on_the_three_zones_simulator_finds_the_reference_posterior():
    """Short chains, by the gradient method. The benchmarks have long ones, by `pm.sample`."""
    model, settings = gw.cases.three_zones().model(), {"random_seed": 0, "progressbar": False}
    with pytest.raises(gw.InversionError, match="ESS") as too_short:
        gw.invert(model, method="gradient", chains=2, draws=150, **settings)
    posterior = too_short.value.result["posterior"]
    draws = np.dstack([posterior[name].to_numpy() for name in ("K", "P", "aL", "aT")])
    file = Path(__file__).parent / "data/cases/three_zones/reference.json"
    exact = pd.DataFrame(json.loads(file.read_text())["parameters"]).T
    # Four standard errors at an ESS of 60, of the 300 draws.
    np.testing.assert_allclose((draws.mean(axis=(0, 1)) - exact["mean"]) / exact["sd"], 0, atol=0.5)
    np.testing.assert_allclose(draws.std(axis=(0, 1)) / exact["sd"], 1, atol=0.37)


def test_a_failed_run_is_counted_and_says_why():
    simulator = small_simulator()
    with pytest.warns(UserWarning, match="failed 1 time.*'rate'.*0 or more"):
        assert np.isnan(simulator(rate=-1.0).eval(mode="FAST_COMPILE")).all()
    assert simulator.failures == 1


def test_find_map_recovers_the_truth_from_exact_data():
    simulator = small_simulator(gw.Unknown("K"))
    data = simulator.run(K=14, rate=3)
    with pm.Model():
        predicted = simulator(K=pm.LogNormal("K", 2, 1), rate=pm.LogNormal("rate", 0, 1))
        pm.Normal("c", predicted, 1e-3 * data, observed=data)
        best = pm.find_MAP(jitter=False, return_inferencedata=True, progressbar=False)["posterior"]
    np.testing.assert_allclose([best["K"].item(), best["rate"].item()], [14, 3], rtol=0.01)
