import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from aquifer_sites import worst_error
from scipy import stats

import pymc_gwsource as gw

DATA = Path(__file__).parent / "data"

CASES = ["three_zones", "six_zones"]


def stored_runs(name):
    for _, row in pd.read_csv(DATA / "cases" / name / "forward.csv").iterrows():
        K, P, output = (row.filter(regex=f"^{letter}").to_numpy() for letter in "KPW")
        yield {"K": K, "P": P, "aL": row["aL"], "aT": row["aT"]}, output


@pytest.mark.parametrize("name", CASES)
def test_builtin_engine_reproduces_the_stored_modflow_runs(name):
    simulator = getattr(gw.cases, name)().simulator
    for values, output in stored_runs(name):
        assert worst_error(simulator.points, simulator.run(**values), output) < 1e-5


@pytest.mark.mf6
@pytest.mark.parametrize("name", CASES)
def test_modflow_engine_reproduces_the_stored_modflow_runs(name):
    simulator = getattr(gw.cases, name)(engine="modflow6").simulator
    for values, output in list(stored_runs(name))[:3]:
        assert worst_error(simulator.points, simulator.run(**values), output) < 1e-5


@pytest.mark.parametrize("name", CASES)
def test_observations_are_the_truth_plus_the_stated_noise(name):
    case = getattr(gw.cases, name)()
    data = case.observations
    z = (data["value"] - case.simulator.run(**case.truth)) / data["sigma"]
    assert 0.001 < stats.chi2(len(z)).cdf((z**2).sum()) < 0.999


@pytest.mark.parametrize("name", CASES)
def test_solver_noise_is_below_a_millionth_of_each_peak(name):
    case, exact = getattr(gw.cases, name)(), getattr(gw.cases, name)().simulator
    exact.tolerance = 1e-12
    rng = np.random.default_rng(0)
    for _ in range(20):
        values = {key: rng.uniform(*limits) for key, limits in case.bounds.items()}
        assert worst_error(exact.points, case.simulator.run(**values), exact.run(**values)) < 1e-6


def test_model_has_the_stated_priors_and_likelihood():
    import pymc as pm

    case = gw.cases.three_zones()
    data = case.published.assign(sigma=20.0)
    model = case.model(observations=data)
    assert [variable.name for variable in model.free_RVs] == ["K", "P", "aL", "aT"]
    prior = pm.logp(model["aL"], 20.0).eval(mode="FAST_COMPILE")
    sd = 80**0.5
    assert prior == pytest.approx(stats.truncnorm(-20 / sd, 15 / sd, 25, sd).logpdf(20))
    given = {model[name]: value for name, value in case.truth.items()}
    likelihood = pm.logp(model["c_obs"], data["value"].to_numpy()).eval(given, mode="FAST_COMPILE")
    expected = stats.norm(case.simulator.run(**case.truth), 20).logpdf(data["value"])
    np.testing.assert_allclose(likelihood, expected)
    with pytest.raises(ValueError, match="'sigma'"):
        case.model(observations=case.published)


def test_simulator_describes_its_inputs_and_pickles():
    case = gw.cases.six_zones()
    assert case.simulator.inputs == {
        "K": gw.Input((6,), "m/d", positive=True),
        "P": gw.Input((3,), "g/s", rate_of="source"),
        "aL": gw.Input((), "m", positive=True),
        "aT": gw.Input((), "m", positive=True),
    }
    copy = pickle.loads(pickle.dumps(case.simulator))
    assert copy.fingerprint == case.simulator.fingerprint
    np.testing.assert_array_equal(copy.run(**case.truth), case.simulator.run(**case.truth))
