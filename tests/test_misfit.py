import re

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from scipy import optimize

import pymc_gwsource as gw
from pymc_gwsource.checks.misfit import gross_error, misfit, some_residuals
from pymc_gwsource.ops import INTERPRETED

POINTS = pd.DataFrame({"well": np.repeat(list("ABCD"), 20), "time": np.tile(np.arange(20.0), 4)})
RESPONSE = 0.2 + np.exp(-((POINTS["time"].to_numpy() - 9) ** 2) / 40)
SIMULATOR = gw.Simulator(lambda rate: rate * RESPONSE, points=POINTS)
IN_C = (POINTS["well"] == "C").to_numpy()
LIKELIHOODS = {
    "normal": lambda c, y: pm.Normal("y", c, 2, observed=y),
    "student": lambda c, y: pm.StudentT("y", nu=5, mu=c, sigma=2, observed=y),
    "lognormal": lambda c, y: pm.LogNormal("y", pt.log(c + 100), 2 / (c + 100), observed=y + 100),
    "censored": lambda c, y: pm.Censored(
        "y", pm.Normal.dist(c, 2), lower=45, upper=None, observed=y.clip(45)
    ),
    "split": lambda c, y: [
        pm.Normal("y", c[IN_C], 2, observed=y[IN_C]),
        pm.Normal("z", c[~IN_C], 2, observed=y[~IN_C]),
    ],
    "measurements": lambda c, y: gw.Measurements("y", c, POINTS.assign(value=y, sigma=2.0)),
}


def noisy(seed=0):
    return np.random.default_rng(seed).normal(100 * RESPONSE, 2)


def judged(likelihood, y, rate=100.0, gross=False):
    """The verdicts at the true rate, with the other unknowns at their most probable values."""
    with pm.Model() as model:
        likelihood(SIMULATOR(rate=pm.Normal("rate", 100, 50)), y)
    with pm.Model() as fixed:
        likelihood(pt.as_tensor(rate * RESPONSE), y)
    posterior = most_probable(fixed) | {"rate": np.full((1, 1), rate)}
    idata = az.from_dict({"posterior": posterior})
    arguments = idata, model, rate * RESPONSE[None, None], SIMULATOR.points
    if gross:
        return gross_error(some_residuals(*arguments))
    wells = misfit(*arguments)
    return wells if wells is None else wells.set_index("well")


def most_probable(model):
    """The mode of a model's one positive variable, if it has one, as a posterior of one draw."""
    if not model.free_RVs:
        return {}
    [(name, start)] = model.initial_point().items()
    both = model.compile_fn([-model.logp(), -model.dlogp()], mode=INTERPRETED)
    best = optimize.minimize(
        lambda x: both({name: x.reshape(start.shape)}), start.ravel(), jac=True, tol=1e-2
    )
    return {model.free_RVs[0].name: np.exp(best.x).reshape(1, 1, *start.shape)}


@pytest.mark.parametrize("name", [name for name in LIKELIHOODS if name != "measurements"])
def test_a_missed_plume_is_traced_to_its_well(name):
    assert judged(LIKELIHOODS[name], noisy())["passed"].all()
    wells = judged(LIKELIHOODS[name], noisy() + 60 * IN_C * RESPONSE)
    assert list(wells.index[~wells["passed"]]) == ["C"]
    assert " C" in wells["reason"]["C"]


def test_an_estimated_scale_does_not_hide_a_wrong_shape():
    def estimated(c, y):
        pm.Normal("y", c, pm.HalfNormal("scale", 20), observed=y)

    wells = judged(estimated, noisy() + 10 * np.sin(POINTS["time"].to_numpy() / 3))
    assert wells["size"].mean() == pytest.approx(1, abs=0.1)
    assert not wells["passed"].any()
    assert "correlated" in wells["reason"]["A"]


def test_measurements_absorbs_modest_model_error_and_outliers_but_not_gross_error():
    offsets = np.repeat([0.06, -0.05, 0.03, -0.04], 20)
    outliers = 300 * (np.arange(80) % 37 == 5)
    assert judged(LIKELIHOODS["measurements"], noisy() * (1 + offsets) + outliers)["passed"].all()
    assert not judged(LIKELIHOODS["measurements"], noisy() * (1 + offsets) + outliers, gross=True)
    for y, well in ((noisy() * (1 + 7 * offsets), "[AB]"), (noisy() + 60 * IN_C * RESPONSE, "C")):
        reason = judged(LIKELIHOODS["measurements"], y, gross=True)
        assert re.search(f"times the measurement error, most of all at {well}", reason)


def test_true_models_and_generous_errors_raise_no_alarm():
    assert all(judged(LIKELIHOODS["normal"], noisy(seed))["passed"].all() for seed in range(25))
    assert judged(LIKELIHOODS["normal"], 100 * RESPONSE, rate=100.5)["passed"].all()


def test_a_potential_gives_nothing_to_judge():
    assert judged(lambda c, y: pm.Potential("y", -((c - y) ** 2).sum()), noisy()) is None
