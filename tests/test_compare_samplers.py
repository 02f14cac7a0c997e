import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from aquifer_sites import small_simulator

import pymc_gwsource as gw


@pytest.fixture(scope="module")
def normal():
    with pm.Model() as model:
        pm.Normal("x", 3, 2)
    return model


def test_the_table_ranks_only_converged_samplers(normal):
    # Off by half a standard deviation, and twice as wide.
    shifted = np.random.default_rng(0).normal(5, 4, (4, 10_000))
    samplers = {name: name for name in ("ISIC", "NUTS", "nutpie", "SMC")}
    samplers["stuck"] = (lambda: pm.Metropolis(scaling=1e-4, tune=False), {"tune": 0})
    results, table = gw.compare_samplers(
        normal,
        samplers,
        chains=2,
        tune=300,
        random_seed=0,
        reference=xr.Dataset({"x": (("chain", "draw"), shifted)}),
        truth={"x": 6},
    )
    assert table.loc["stuck", "status"] == "not converged"
    assert table["rank"].isna().tolist() == [False] * 4 + [True]
    good = table.drop("stuck")
    assert good.sort_values("rank")["ess_per_second"].is_monotonic_decreasing
    assert (good["sampling_seconds"] < good["seconds"]).all()
    assert (good["evaluations"] >= 2000).all()
    np.testing.assert_allclose(good[["mean_error", "sd_error", "truth_error"]], 0.5, atol=0.06)
    assert table.loc["ISIC", "ess_tail"] == az.ess(results["ISIC"], method="tail")["x"]
    assert table.loc["NUTS", "divergences"] == 0


def test_evaluations_are_the_simulator_runs_and_nuts_is_not_passed_off():
    runs = []
    simulator = gw.Simulator(lambda rate: runs.append(rate) or np.array([rate]))
    with pm.Model() as model:
        pm.Normal("c", simulator(rate=pm.Normal("rate")), 0.2, observed=[1.0])
    options = {"draws": 100, "tune": 100, "chains": 2, "random_seed": 0}
    for name in ("CHSIP", "DEMetropolisZ", "SMC"):
        runs.clear()
        assert gw.compare_samplers(model, [name], **options).table["evaluations"].item() == len(
            runs
        )
    with pytest.warns(UserWarning, match="no gradient"):
        results, table = gw.compare_samplers(model, ["NUTS", gw.ISIC], **options)
    assert table.loc["NUTS", "status"].startswith("failed")
    assert list(results) == ["ISIC"]


@pytest.mark.filterwarnings("ignore:The simulator has failed")
def test_nuts_on_the_simulator_is_the_baseline_for_other_models():
    simulator = small_simulator()
    response = simulator.run(rate=1)

    def model(forward):
        with pm.Model() as model:
            pm.Normal("c", forward(rate=pm.Normal("rate", 10, 1)), response, observed=10 * response)
        return model

    # The posterior is normal, with a mean of 10 and a precision of 3; the bias moves it by 2/3.
    models = {"exact": model(lambda rate: rate * response)}
    models["biased"] = model(lambda rate: (rate + 1) * response)
    options = {"draws": 800, "tune": 200, "chains": 2, "random_seed": 0}
    results, table = gw.compare_samplers(models, ["NUTS"], baseline=model(simulator), **options)
    assert list(results) == ["NUTS on the simulator", "NUTS on exact", "NUTS on biased"]
    assert (table["status"] == "converged").all()
    np.testing.assert_allclose(table["mean_error"], [np.nan, 0, 2 / 3 * 3**0.5], atol=0.17)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"samplers": ["Gibbs"]}, "Unknown sampler 'Gibbs'"),
        ({"samplers": ["ISIC", gw.ISIC]}, "Two samplers"),
        ({"samplers": []}, "empty"),
        ({"chains": 1}, "R-hat"),
        ({"truth": {"y": 1}}, "truth names"),
        ({"truth": {"x": [1, 2]}}, "shape"),
        ({"reference": xr.Dataset()}, "reference must"),
    ],
)
def test_bad_input_is_refused_before_sampling(normal, options, message):
    with pytest.raises(ValueError, match=message):
        gw.compare_samplers(normal, **options)
