"""Forecasts, first exceedance, scenarios and the next samples, against closed forms."""

import time

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from exact_results import result_of
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import pymc_gwsource as gw
from pymc_gwsource.analysis.forecasts import first_crossing
from pymc_gwsource.runs.heartbeat import heartbeat

DRAWS = 2000
RNG = np.random.default_rng(0)
POSTERIOR = {"a": RNG.normal(10, 1, DRAWS), "b": RNG.normal(20, 2, DRAWS)}
PRIOR = {name: RNG.uniform(0, 40, 200) for name in POSTERIOR}
TABLE = pd.DataFrame({"well": ["P", "Q"], "x": [1.0, 0.0], "y": [0.0, 1.0], "time": 1.0})
TERMS = {
    f"concentration {name}": value
    for name, value in [
        ("scatter floor", 1e-6), ("scatter relative", 1e-6), ("model floor", 0.01),
        ("model relative", 0.2), ("model duration", 1e9),
    ]
}  # fmt: skip
RUNS = []


def linear(a, b, points):
    RUNS.append(a)
    return (a * points["x"].values + b * points["y"].values) * points["time"].values


def simulator_of(function=linear, kind=gw.Simulator):
    inputs = {name: gw.Input(rate_of=name.upper()) for name in POSTERIOR}
    return kind(function, points=TABLE, inputs=inputs, version="1")


def answers_of(terms=None, simulator=None, table=None, **options):
    simulator = simulator or simulator_of()
    result = result_of(simulator, POSTERIOR, PRIOR, np.column_stack([*POSTERIOR.values()]), terms)
    return gw.Answers(result, simulator, table, **{"draws": DRAWS} | options)


def test_bands_hold_the_model_error_but_put_no_solute_where_none_comes():
    points = {"x": [1, 0], "y": [0, 0], "time": 1}
    forecast = answers_of(TERMS).forecast(points, limit=0.005)
    exact = RNG.normal(10, 1, 10**5) * np.exp(0.2 * RNG.standard_t(4, 10**5))
    found = [forecast[name][0] for name in ("lower", "median", "upper")]
    np.testing.assert_allclose(found, np.quantile(exact, [0.05, 0.5, 0.95]), rtol=0.03)
    np.testing.assert_array_equal(forecast["simulated"][:, 0], POSTERIOR["a"])
    assert forecast["exceedance"].values.tolist() == pytest.approx([1, 0], abs=0.002)


def test_each_draw_gets_its_multiple_of_the_finer_grids_change():
    class Gridded(gw.Simulator):
        def halved(self):
            return self._copy(fn=lambda a, b, points: linear(a, b, points) + 3)

    answers, multiples = answers_of(simulator=simulator_of(kind=Gridded)), RNG.random(DRAWS)
    answers.result["sample_stats"] = xr.Dataset(
        {"grid_error": (("chain", "draw"), multiples.reshape(2, -1))}
    )
    found = answers.forecast({"x": [2], "y": [0], "time": [1]})["value"][:, 0]
    np.testing.assert_allclose(found, 2 * POSTERIOR["a"] + 3 * multiples)


def test_first_exceedance_and_never():
    wells = {"well": ["near", "clean"], "x": [1, 0], "y": [0, 0]}
    found = answers_of().first_exceedance(wells, 21, times=[0, 1, 2, 2.1])
    near = found.sel(well="near")  # a × time passes 21 at 21 / a, which is never if a < 10
    assert near["never"] == pytest.approx(0.5, abs=0.04) and np.isnan(near["upper"])
    assert near["lower"] == pytest.approx(21 / stats.norm(10, 1).ppf(0.95), rel=0.015)
    assert near["probability"].sel(time=2) == pytest.approx(stats.norm.sf(0.5), abs=0.04)
    assert found["never"].sel(well="clean") == 1
    with pytest.raises(ValueError, match="Give times="):
        answers_of().first_exceedance(wells, 21)


@given(st.lists(st.floats(0, 10), min_size=1, max_size=8), st.floats(0, 10))
def test_a_series_stays_below_its_limit_until_its_first_crossing(values, limit):
    values, times = np.array(values), np.arange(float(len(values)))
    first = first_crossing(values, times, limit)
    assert (values[times < first] <= limit).all() and np.isinf(first) == (values.max() <= limit)
    if 0 < first < np.inf:
        assert np.interp(first, times, values) == pytest.approx(limit, abs=1e-9)


def test_each_sources_part_and_the_background():
    simulator = simulator_of(lambda a, b, points: linear(a, b, points) + 5 * (points["x"] > 1))
    found = answers_of(simulator=simulator, draws=400).contributions({"x": [3], "y": 1, "time": 1})
    assert found["source"].values.tolist() == ["A", "B", "other"]
    np.testing.assert_allclose(found["median"][:, 0], [30, 20, 5], rtol=0.025)
    np.testing.assert_allclose(found["share_median"][:, 0], np.array([30, 20, 5]) / 55, atol=0.01)


def test_scenarios_are_paired_and_no_run_is_paid_for_twice(tmp_path):
    halved = simulator_of(lambda a, b, points: linear(a, b, points) / 2)
    point, counts = {"x": [1], "y": [1], "time": [1]}, []
    for _ in range(2):
        answers = answers_of(draws=50, store=tmp_path)
        RUNS.clear()
        found = answers.scenarios({"pumped": halved}, point, limit=20)
        counts.append(len(RUNS))
    assert counts[0] == 100 and counts[1] <= 6  # opening a store repeats a few of its runs
    assert found["exceedance"].values.tolist() == [[1], [0]]
    np.testing.assert_allclose(found["change_lower"][1], -found["upper"][0] / 2)
    with pytest.raises(TypeError, match="The inputs are"):
        answers.what_if(gw.Simulator(lambda a: a))


def test_narrowing_is_that_of_the_gaussian_posterior():
    design = np.array([[1, 0], [1.01, 0], [0.3, 1], [0, 1], [0, 0]])
    candidates = pd.DataFrame(design, columns=["x", "y"]).assign(time=1, sigma=1.0)
    target = {"x": [1], "y": [0.25], "time": [1]}

    def exact(rows):
        after = np.linalg.inv(np.diag([1, 1 / 4]) + design[rows].T @ design[rows])
        return 1 - np.sqrt(np.array([1, 0.25]) @ after @ [1, 0.25] / 1.25)

    found = answers_of().next_samples(target, candidates, count=2, spacing=0.1, draws=DRAWS)
    alone = [exact([row]) for row in range(5)]
    np.testing.assert_allclose(found["narrowing"].sort_index(), alone, atol=0.02)
    first, second = found.index[:2]
    assert first in (0, 1) and second == 2  # not its neighbour
    assert found["together"][second] == pytest.approx(exact([first, second]), abs=0.02)


def test_a_non_detect_and_a_known_well_tell_little():
    table = TABLE.assign(value=[10, 5], sigma=[0.1, 0.05], censored=[False, True])
    candidates = {"x": [1, 1.001, 0.1], "y": 0, "time": 1}
    again, new, faint = (
        answers_of(TERMS, table=table).next_samples("a", candidates)["narrowing"].sort_index()
    )
    # A 10% spread meets a 20% error, whose tails cost two fifths more variance.
    assert new == pytest.approx(1 - (1 + 0.1**2 / (1.4 * 0.2**2)) ** -0.5, abs=0.01)
    assert again < 0.005 and faint < 0.005


@pytest.mark.parametrize(
    ("answer", "message"),
    [("c", r"one of \['a', 'b'\]"), (("A", "share"), "describes no sources"), (TABLE, "one point")],
)
def test_an_unknown_answer_costs_no_run(answer, message):
    RUNS.clear()
    with pytest.raises(ValueError, match=message):
        answers_of().next_samples(answer, TABLE.assign(sigma=1))
    assert not RUNS


def test_a_long_job_says_that_it_is_alive(capsys):
    with heartbeat(lambda: "3 of 7 simulator runs", seconds=0.01):
        time.sleep(0.3)
    assert "3 of 7 simulator runs" in capsys.readouterr().err
