"""The covariance of a field is that of its logarithm's slopes by its standard normal terms."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pytensor.graph.replace import graph_replace
from scipy import stats

import pymc_gwsource as gw
from pymc_gwsource.ops import INTERPRETED


def moments(model, name="K", **held):
    """The mean and covariance of the logarithm."""
    terms = model[f"{name}_terms"].type()
    given = {model[f"{name}_terms"]: terms} | {
        model[k]: pt.as_tensor(v, dtype=float) for k, v in held.items()
    }
    logs = pytensor.function([terms], graph_replace(pt.log(model[name]), given), INTERPRETED)
    mean = logs(np.zeros(terms.type.shape)).ravel()
    slopes = np.array([logs(row).ravel() - mean for row in np.eye(terms.type.shape[0])])
    return mean, slopes.T @ slopes


def matern(x, y, along, across, azimuth, z=0, vertical=1):
    dx, dy, dz = (np.subtract.outer(each.ravel(), each.ravel()) for each in (x, y, z + 0 * x))
    sin, cos = np.sin(np.radians(azimuth)), np.cos(np.radians(azimuth))
    gaps = (dx * sin + dy * cos) / along, (dx * cos - dy * sin) / across, dz / vertical
    r = np.sqrt(3) * np.linalg.norm(gaps, axis=0)
    return (1 + r) * np.exp(-r)


@settings(max_examples=8)
@given(st.floats(0, 180), st.floats(-90, 90), st.floats(60, 200), st.floats(0.4, 1))
def test_the_covariance_is_matern_on_any_rotated_grid(azimuth, rotation, along, ratio):
    grid = gw.Grid(12, 16, (15, 12), rotation=rotation, origin=(5e5, 4e6))
    with pm.Model() as model:
        lengths = along, ratio * along
        gw.Field("K", grid, median=10, sd=0.7, level_sd=0.3, length=lengths, azimuth=azimuth)
    mean, covariance = moments(model)
    np.testing.assert_allclose(mean, np.log(10))
    exact = matern(*grid.centres(), *lengths, azimuth)
    np.testing.assert_allclose((covariance - 0.3**2) / 0.7**2, exact, atol=0.07)


def test_irregular_cells_in_layers():
    rng = np.random.default_rng(0)
    x, y = np.broadcast_to(rng.uniform(0, 200, (2, 1, 60)), (2, 4, 60))
    z = -2 * np.arange(4)[:, None] + 0.004 * x
    with pm.Model() as model:
        gw.Field("K", (x, y, z), median=1, level_sd=0, length=(150, 100, 6), azimuth=30)
    assert model.named_vars_to_dims["K"] == ["K_layer", "K_cell"]
    np.testing.assert_allclose(moments(model)[1], matern(x, y, 150, 100, 30, z, 6), atol=0.07)


def test_unknown_lengths_and_zoned_medians():
    grid = gw.Grid(8, 12, 20)
    x, y = grid.centres()
    zones = np.where(x > 100, "sand", "clay")
    with pm.Model() as model:
        length, sd = pm.LogNormal("length", np.log(80), 0.3), pm.HalfNormal("sd")
        medians = {"sand": 20, "clay": 0.5}
        gw.Field("K", grid, median=medians, zones=zones, length=(length, 60), sd=sd)
    mean, covariance = moments(model, length=100, sd=2)
    np.testing.assert_allclose(np.exp(mean), np.where(x > 100, 20, 0.5).ravel())
    levels = 0.5**2 * np.equal.outer(zones.ravel(), zones.ravel())
    np.testing.assert_allclose((covariance - levels) / 4, matern(x, y, 100, 60, 90), atol=0.07)
    np.testing.assert_array_equal(model.coords["K_y"], y[:, 0])


def test_measured_values_give_the_kriged_field_and_inform_its_mean():
    grid, cells, logs = gw.Grid(8, 12, 20), [14, 50, 51], np.log([3.0, 40.0, 30.0])
    x, y = (each.ravel()[cells] + 4 for each in grid.centres())
    with pm.Model() as free:
        gw.Field("K", grid, median=10, length=70)
    with pm.Model() as model:
        measured = {"x": x, "y": y, "value": np.exp(logs), "log_sd": 0.1}
        gw.Field("K", grid, median=pm.LogNormal("m"), length=70, measured=measured)
    prior_mean, prior = moments(free)
    among = prior[np.ix_(cells, cells)] + 0.1**2 * np.eye(3)
    gain = np.linalg.solve(among, prior[cells]).T
    mean, covariance = moments(model, m=10)
    np.testing.assert_allclose(mean, prior_mean + gain @ (logs - np.log(10)))
    np.testing.assert_allclose(covariance, prior - gain @ prior[cells], atol=1e-9)
    evidence = model["K_measured"].eval({model["m"]: 10}, mode=INTERPRETED)
    assert evidence == pytest.approx(stats.multivariate_normal(prior_mean[:3], among).logpdf(logs))


def test_a_history_by_dates():
    edges = pd.to_datetime(
        ["2000", "2001", "2002", "2002-07", "2003", "2004", "2005"], format="ISO8601"
    )
    with pm.Model() as model:
        gw.History("A", edges, median=100, sd=0.8, length=900, level_sd=1)
    days = (edges - edges[0]).days.to_numpy()
    middles = (days[1:] + days[:-1]) / 2
    exact = 1 + 0.8**2 * matern(middles, 0 * middles, 900, 1, 90)
    np.testing.assert_allclose(moments(model, "A")[1], exact, atol=0.04)
    assert pd.Timestamp(model.coords["A_period"][3]) == edges[3]


def test_a_field_on_100_000_cells_keeps_no_matrix_of_cells_by_terms():
    with pm.Model():
        field = gw.Field("K", gw.Grid(250, 400, 5), median=10, length=60)
    constants = pytensor.graph.traversal.graph_inputs([field])
    assert sum(np.size(getattr(each, "data", 0)) for each in constants) < 1_000_000
    assert np.log(pm.draw(field, random_seed=0, mode=INTERPRETED)).std() == pytest.approx(
        1, abs=0.1
    )


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"median": 0}, "median of 'K' must be above 0"),
        ({"length": (1, 2, 3)}, "1 to 2 numbers"),
        ({"measured": {"x": [900], "y": [10], "value": [1]}}, "outside the cells"),
        ({"measured": {"x": [10], "y": [10], "value": [-1]}}, "above 0"),
    ],
)
def test_bad_settings_are_refused_by_name(settings, message):
    with pm.Model(), pytest.raises(ValueError, match=message):
        gw.Field("K", gw.Grid(5, 5, 20), **{"median": 1} | settings)
