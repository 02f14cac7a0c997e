import runpy
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.gradient import verify_grad
from scipy import stats

import pymc_gwsource as gw
from pymc_gwsource.likelihood.well_filter import WellFilter
from pymc_gwsource.ops import INTERPRETED

TABLE = pd.DataFrame(
    {
        "well": ["A", "B", "A", "B", "A", "A", "B"],
        "time": pd.Timestamp("2020-01-01") + pd.to_timedelta([90, 0, 0, 30, 30, 0, 0], "D"),
        "value": [80.0, 5.0, -2.0, 40.0, 0.0, 101.5, 100.2],
        "censored": [False, True] + [False] * 5,
        "sigma": [4.0, np.nan, 1.0, 2.0, 0.0, 0.02, 0.02],
        "quantity": ["concentration"] * 5 + ["head"] * 2,
    }
)


def model_of(table, **options):
    with pm.Model() as model:
        gw.Measurements("c", pm.Normal("predicted", 0, 1e6, shape=len(table)), table, **options)
    return model


def pointwise(table, errors=None, **options):
    """Each row's log-likelihood as a function of the predictions; errors default to medians."""
    model = model_of(table, **options)
    logp = model.compile_fn(
        model.logp([model["c"]], sum=False)[0], inputs=model.value_vars, mode=INTERPRETED
    )
    errors = model["c_error"].owner.inputs[2].eval(mode=INTERPRETED) if errors is None else errors
    return lambda predicted: logp(
        {"predicted": np.array(predicted, float), "c_error_log__": errors}
    )


def test_without_model_error_it_is_a_censored_student_t():
    table = TABLE[:2].assign(value=[100.5, 100.0], sigma=0.3, quantity="head")
    found = pointwise(table, np.log([0.4]), model_error=0)([99.0, 101.0])
    law = stats.t(4, [99.0, 101.0], 0.5)
    assert found == pytest.approx([law.logpdf(100.5)[0], law.logcdf(100.0)[1]], rel=1e-5)


def test_the_filter_whitens_as_the_cholesky_factor_does():
    rng = np.random.default_rng(0)
    well, time, share = rng.integers(0, 2, 12), rng.random(12), rng.uniform(0.2, 0.99, 12)
    order = np.lexsort([time, well])
    memory = np.zeros(12)
    memory[order[1:]] = np.exp(-np.diff(time[order])) * (np.diff(well[order]) == 0)
    covariance = (
        np.outer(share, share) * np.exp(-abs(time[:, None] - time)) * (well[:, None] == well)
    )
    np.fill_diagonal(covariance, 1)
    factor = np.linalg.cholesky(covariance[np.ix_(order, order)])
    residual, rest = 0.05 * rng.normal(size=12), (share, memory, order, np.zeros(12, bool))
    surprise, spread = (
        each.eval(mode=INTERPRETED) for each in WellFilter("surprises")(residual, *rest)
    )
    assert surprise[order] == pytest.approx(np.linalg.solve(factor, residual[order]), abs=1e-6)
    assert spread[order] == pytest.approx(np.diag(factor), abs=1e-6)
    assert WellFilter("residuals")(surprise, *rest)[0].eval(mode=INTERPRETED) == pytest.approx(
        residual
    )


@settings(max_examples=5)
@given(st.integers(0, 1000))
def test_the_filters_gradient_with_outliers_and_non_detects(seed):
    rng = np.random.default_rng(seed)
    rest = rng.permutation(10), rng.random(10) < 0.4
    point = [4 * rng.normal(size=10), rng.uniform(0.1, 0.9, 10), rng.random(10)]
    verify_grad(
        lambda *given: pt.concatenate(WellFilter("surprises")(*given, *rest)),
        point, rng=rng, mode=INTERPRETED, n_tests=1,
    )  # fmt: skip


def test_finite_anywhere_and_alike_in_any_order_or_unit():
    logp = pointwise(TABLE)
    for level in (0, -50, 1e12):
        assert np.isfinite(logp([level] * 7)).all()
    predicted = TABLE["value"].to_numpy() * 1.01
    assert pointwise(TABLE[::-1])(predicted[::-1])[::-1] == pytest.approx(logp(predicted))
    scaled = TABLE.assign(value=TABLE["value"] * 1e-6, sigma=TABLE["sigma"] * 1e-6)
    jacobian = np.log(1e6) * ~TABLE["censored"].to_numpy()
    assert pointwise(scaled)(predicted * 1e-6) == pytest.approx(logp(predicted) + jacobian)


def test_one_busy_well_does_not_outvote_the_others():
    table = pd.DataFrame({"well": list("ABC") + ["D"] * 200, "time": [0] * 3 + list(range(200))})
    table = table.assign(value=np.where(table["well"] == "D", 130.0, 100.0), sigma=5.0)
    levels = np.arange(90, 140)
    best = {}
    for model_error in (0.2, 0):
        logp = pointwise(table, model_error=model_error)
        best[model_error] = levels[np.argmax([logp([level] * 203).sum() for level in levels])]
    assert best[0] >= 129
    assert best[0.2] < 115  # the plain mean of the four wells is 107.5


def test_predictive_draws_share_their_wells_error_and_rows_have_log_likelihoods():
    table = pd.DataFrame({"well": list("AAB"), "time": [0, 1, 0], "value": 100.0, "sigma": 1.0})
    model, errors = model_of(table), [0.01, 0.01, 0.01, 0.2, 1e6]
    draws = {"predicted": np.full((1, 600, 3), 100.0), "c_error": np.tile(errors, (1, 600, 1))}
    idata = az.from_dict({"posterior": draws})
    options = {"model": model, "progressbar": False, "compile_kwargs": {"mode": INTERPRETED}}
    values = pm.sample_posterior_predictive(idata, random_seed=0, **options).posterior_predictive
    logs = np.log(values["c"][0].to_numpy() / 100)
    assert stats.kstest(logs[:, 2] / 0.2, stats.t(4).cdf).pvalue > 0.01
    assert stats.spearmanr(logs).statistic[0, 1:] == pytest.approx([1, 0], abs=0.12)
    few = pm.compute_log_likelihood(idata.isel(draw=[0]), **options).log_likelihood["c"]
    assert few.shape == (1, 1, 3)


def test_jax_gives_the_same_gradient():
    import jax
    from pymc.sampling.jax import get_jaxified_logp

    model = model_of(TABLE)
    point = model.initial_point()
    values = [point[each.name] for each in model.value_vars]
    found = jax.grad(get_jaxified_logp(model))(values)
    assert np.concatenate(found) == pytest.approx(model.compile_dlogp(mode=INTERPRETED)(point))


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (TABLE.drop(columns="well"), r"lacks the column\(s\) \['well'\]"),
        (TABLE.assign(value="<5"), "Row 0 .* has value <5"),
        (TABLE.assign(censored="no"), "True or False"),
        (TABLE[:3], "the table has 3 rows"),
        (TABLE.drop(columns="sigma"), "no sigma .* measurement_error=0.1"),
    ],
)
def test_bad_tables_are_refused(table, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        gw.Measurements("c", np.ones(7), table)


def test_a_relative_measurement_error_equals_a_column_of_it():
    table = TABLE[:2].drop(columns="sigma")
    column = table.assign(sigma=0.08 * table["value"])
    assert pointwise(table, measurement_error=0.08)([70, 4]) == pytest.approx(
        pointwise(column)([70, 4])
    )
    with pytest.raises(ValueError, match=r"a fraction, such as 0\.1, not 8"):
        model_of(table, measurement_error=8)
    with pytest.raises(ValueError, match="Both measurement_error and the table's sigma"):
        model_of(column, measurement_error=0.08)


@pytest.fixture(scope="module")
def benchmark():
    return runpy.run_path(Path(__file__).parents[1] / "benchmarks/censored_coverage.py")


def test_dense_sampling_builds_up_no_bias(benchmark):
    rng, shifts, best = np.random.default_rng(0), np.linspace(-0.3, 0.3, 9), []
    for _ in range(6):
        truth, table = benchmark["synthetic"](rng, 100, 0.15, 0.15, 0.03)
        exact = benchmark["pulse"](truth, table["x"].to_numpy(), table["time"].to_numpy(), np)
        logp = pointwise(table)
        best.append(shifts[np.argmax([logp(exact * np.exp(shift)).sum() for shift in shifts])])
    assert abs(np.mean(best)) < 3 * 0.075 / 6**0.5  # eight wells leave a data set 7.5% off


def test_intervals_cover_with_non_detects_shared_errors_and_outliers(benchmark):
    results = benchmark["study"](25, benchmark["ERRORS"]["offset, drift, 3% outliers"])
    assert (results[benchmark["UNKNOWNS"]].sum() >= stats.binom.ppf(0.01, 25, 0.9)).all()
    assert results["half-width of mass"].mean() < 0.2  # the prior's is 0.82
    assert results["divergent draws"].mean() < 0.002
