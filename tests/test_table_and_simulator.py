"""A table is tied to its simulator: by unit, by row, and by the site itself."""

import dataclasses
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from pymc.model.fgraph import clone_model

import pymc_gwsource as gw
from pymc_gwsource.likelihood.error_model import error_model, measurements_group
from pymc_gwsource.ops import INTERPRETED
from pymc_gwsource.site.matching import matching_points
from pymc_gwsource.site.points import as_points
from pymc_gwsource.site.units import Clock

FOLDER = Path(__file__).parent / "data" / "format_1"
MODELS = runpy.run_path(str(FOLDER / "models.py"))
SIMULATOR, TRUTH = MODELS["aquifer"](), MODELS["TRUTH"]
SITE = SIMULATOR.aquifer
TABLE = pd.read_csv(FOLDER / "table.csv", parse_dates=["time"])
MICROGRAMS = TABLE.assign(value=TABLE["value"] * 1000, sigma=TABLE["sigma"] * 1000, unit="µg/L")
SHUFFLED = np.random.default_rng(0).permutation(len(TABLE))
IN_B = np.flatnonzero(TABLE["well"] == "B")


def observed(table, through=lambda c: c, forward=SIMULATOR):
    """The rows that the likelihood holds, each with the prediction that it is compared to."""
    with pm.Model() as model:
        gw.Measurements("c", through(forward(**TRUTH)), table)
    copy = clone_model(model)
    found = error_model(copy["c"], copy)
    assert measurements_group(model)["point"].values.tolist() == found.rows["point"].tolist()
    return found.rows.assign(predicted=found.predicted.eval(mode=INTERPRETED))


@pytest.mark.parametrize(
    ("table", "through", "rows"),
    [
        (MICROGRAMS, lambda c: c, slice(None)),
        (MICROGRAMS.iloc[SHUFFLED], lambda c: pm.Deterministic("predicted", c), SHUFFLED),
        (TABLE.iloc[SHUFFLED].drop(columns=["x", "y"]), lambda c: c[SHUFFLED[::-1]], SHUFFLED),
        (TABLE.iloc[SHUFFLED], lambda c: pt.concatenate([c[7:], c[:7]]), SHUFFLED),
        (TABLE.iloc[SHUFFLED].assign(well=lambda t: "MW-" + t["well"]), lambda c: c, SHUFFLED),
        (TABLE.iloc[IN_B], lambda c: pt.maximum(c[IN_B], 0), IN_B),
        (TABLE.iloc[IN_B], lambda c: c, IN_B),
        (TABLE.assign(time=SITE.clock.elapsed(TABLE["time"]) / 365.25, time_unit="yr")[::-1],
         lambda c: c, slice(None, None, -1)),
    ],
)  # fmt: skip
def test_each_row_meets_its_own_prediction_in_its_unit(table, through, rows):
    found = observed(table, through)
    np.testing.assert_allclose(found["predicted"], SIMULATOR.run(**TRUTH)[rows], atol=1e-9)
    np.testing.assert_allclose(found[["value", "sigma"]], TABLE[["value", "sigma"]].iloc[rows])
    assert found["well"].tolist() == table["well"].tolist()


@pytest.mark.parametrize(
    ("table", "through", "message"),
    [
        (MICROGRAMS, lambda c: 1000 * c, "in 'µg/L' and the simulator's in 'mg/L'"),
        (TABLE.assign(unit="pCi/L"), lambda c: c, "Cannot convert 'pCi/L'"),
        (TABLE.iloc[SHUFFLED], lambda c: c + 0.1, "not the simulator's points in their order"),
        (TABLE.assign(time=TABLE["time"] + pd.Timedelta(days=9)), lambda c: c, "no point for 20"),
        (TABLE[:5], lambda c: c[IN_B], "no point .* row 0 .well A"),
    ],
)
def test_what_cannot_be_matched_is_refused(table, through, message):
    with pytest.raises(ValueError, match=message):
        observed(table, through)


def test_a_saved_surrogate_knows_its_rows_and_units(tmp_path):
    bounds = {name: (0.9 * value, 1.1 * value) for name, value in TRUTH.items()}
    gw.GP().fit(gw.run_design(SIMULATOR, bounds, 12, random_seed=0)).save(tmp_path / "gp.nc")
    found = observed(MICROGRAMS.iloc[SHUFFLED], forward=gw.load_surrogate(tmp_path / "gp.nc"))
    np.testing.assert_allclose(found["predicted"], SIMULATOR.run(**TRUTH)[SHUFFLED], atol=0.05)
    np.testing.assert_allclose(found["value"], TABLE["value"][SHUFFLED])


def test_a_simulator_converts_places_and_times_and_refuses_other_values():
    days = SITE.clock.elapsed(TABLE["time"])
    other = TABLE.assign(x=TABLE["x"] / 0.3048, y=TABLE["y"] / 0.3048, time=24 * days)
    other = other.assign(xy_unit="ft", time_unit="hours", unit="ppm")
    np.testing.assert_allclose(
        SITE.simulator(other).run(**TRUTH), SIMULATOR.run(**TRUTH), atol=1e-9
    )
    with pytest.raises(ValueError, match=r"in 'µg/L', but .* in 'mg/L'"):
        SITE.simulator(MICROGRAMS)
    with pytest.raises(ValueError, match=r"head values are in 'ft amsl', but .* head_unit='m'"):
        SITE.simulator(TABLE.assign(quantity="head", unit="ft amsl"))


@given(st.permutations(range(24)), st.sampled_from(["well", "x", "none"]))
def test_rows_are_found_in_any_order_with_repeats_and_depths(order, dropped):
    table = pd.DataFrame(np.indices((3, 2, 4)).reshape(3, -1).T, columns=["x", "z", "time"])
    table = table.assign(well="W" + table["x"].astype(str), time=table["time"].clip(1) / 3)
    shuffled = table.iloc[list(order)]
    found = matching_points(
        shuffled.drop(columns=dropped, errors="ignore"), as_points(table), Clock()
    )
    assert sorted(found) == list(range(24))
    assert (table.iloc[found].to_numpy() == shuffled.to_numpy()).all()


@pytest.fixture(scope="module", params=["format 1", "described"])
def result(request):
    result = xr.load_datatree(FOLDER / "result.nc")
    if request.param == "described":
        result["simulator_inputs"].attrs |= SIMULATOR.description()
    return result


def changed(**changes):
    return dataclasses.replace(SITE, **changes).simulator(TABLE)


def test_answers_refuse_another_site_and_take_a_longer_one(result):
    [leak] = SITE.sources
    others = {
        "takes it in 'g/s'": {"sources": [dataclasses.replace(leak, unit="g/s")]},
        "not the result's simulator: (porosity is 0.3 and was 0.25|for one)": {"porosity": 0.3},
        "not the result's simulator: for": {"sources": [dataclasses.replace(leak, stop="2020")]},
    }
    for message, changes in others.items():
        with pytest.raises(ValueError, match=message):
            gw.Answers(result, changed(**changes))
    longer = gw.Answers(result, changed(end="2034-01-01", steps=80).at(TABLE[:1]), draws=3)
    assert longer.forecast({"x": [550], "y": [150], "time": ["2030-01-01"]})["median"] > 0


def test_answers_plot_each_wells_own_data(result):
    answers = gw.Answers(result, SIMULATOR, MICROGRAMS.iloc[SHUFFLED])
    ax = answers.plot_breakthrough("B", ax=Figure().subplots())
    [measured] = [line.get_ydata() for line in ax.lines if line.get_label() == "measured"]
    np.testing.assert_allclose(measured, TABLE["value"][IN_B])


@pytest.mark.parametrize("table", [TABLE.iloc[SHUFFLED], MICROGRAMS.assign(value=TABLE["value"])])
def test_a_result_that_took_the_table_as_it_stood_is_refused(result, table):
    as_it_stood = table.assign(value=TABLE["value"].to_numpy())
    with pytest.raises(ValueError, match="another order or unit, so its result is wrong"):
        gw.Answers(result, SIMULATOR, as_it_stood)
