import sqlite3
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import numpy as np
import plumes
import pytest
import xarray as xr
from hypothesis import given
from hypothesis import strategies as st

import pymc_gwsource as gw


def counting(calls, version="1", fail=lambda a: False):
    def fn(a, b):
        calls.append(a)
        if fail(a):
            raise gw.SimulationError("did not converge")
        return a * b

    return gw.Simulator(fn, version=version)


BOUNDS = {"a": (0, 1), "b": ([1, 2], 3)}


@given(st.integers(1, 40), st.integers(0, 2**31), st.floats(-1e3, 1e3), st.floats(1e-3, 1e3))
def test_a_design_has_one_run_in_each_stratum(n, seed, lower, width):
    runs = gw.run_design(counting([]), BOUNDS | {"a": (lower, lower + width)}, n, random_seed=seed)
    assert sorted(((runs["a"].values - lower) / width * n).astype(int)) == list(range(n))
    np.testing.assert_array_equal(runs["output"], runs["a"].values[:, None] * runs["b"].values)


def test_stored_runs_are_not_made_again(tmp_path):
    calls = []
    first = gw.run_design(counting(calls), BOUNDS, 12, store=tmp_path)
    xr.testing.assert_identical(gw.run_design(counting(calls), BOUNDS, 12, store=tmp_path), first)
    assert len(set(calls)) == 12 and len(calls) <= 15  # a few show the function to be unchanged


def test_an_interrupted_design_keeps_its_finished_runs(tmp_path):
    calls = []

    def interrupt(a):
        if len(calls) == 8:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        gw.run_design(counting(calls, fail=interrupt), BOUNDS, 12, store=tmp_path)
    gw.run_design(counting(calls), BOUNDS, 12, store=tmp_path)
    assert len(set(calls[8:]) & set(calls[:7])) <= 3 and len(set(calls)) == 12


def test_a_store_is_refused_to_another_model_or_an_earlier_release(tmp_path):
    gw.run_design(counting([]), BOUNDS, 3, store=tmp_path)
    with pytest.raises(ValueError, match="different model"):
        gw.run_design(counting([], version="2"), BOUNDS, 3, store=tmp_path)
    with pytest.raises(ValueError, match="version="):
        gw.run_design(counting([], version=None), BOUNDS, 3, store=tmp_path)
    with closing(sqlite3.connect(tmp_path / "runs.sqlite")) as db, db:
        db.execute("UPDATE model SET version = 99")
    with pytest.raises(ValueError, match="Upgrade"):
        gw.run_design(counting([]), BOUNDS, 3, store=tmp_path)


def test_a_store_tells_the_two_cases_and_their_grids_apart(tmp_path):
    case = gw.cases.three_zones()
    gw.run_design(case.simulator, case.bounds, 2, store=tmp_path)
    gw.run_design(gw.cases.three_zones().simulator, case.bounds, 2, store=tmp_path)
    with pytest.raises(ValueError, match="different model"):
        gw.run_design(case.simulator.refined(2), case.bounds, 2, store=tmp_path)


def test_failed_runs_keep_their_message_and_stay_out_of_training(tmp_path):
    with pytest.warns(UserWarning, match="5 of 20 runs failed"):
        runs = gw.run_design(counting([], fail=lambda a: a > 0.75), BOUNDS, 20, random_seed=0)
    runs.to_netcdf(tmp_path / "runs.nc")
    runs = xr.load_dataset(tmp_path / "runs.nc")
    assert set(runs["message"].values[runs["failed"]]) == {"did not converge"}
    assert gw.GP().fit(runs).trained_on[:, 0].max() < 0.75


def test_a_design_in_which_all_runs_fail_raises_and_is_not_remembered(tmp_path):
    with pytest.raises(gw.SimulationError, match=r"All 4 runs failed.*did not converge"):
        gw.run_design(counting([], fail=lambda a: True), BOUNDS, 4, store=tmp_path)
    assert not gw.run_design(counting([]), BOUNDS, 4, store=tmp_path)["failed"].any()


@pytest.mark.mf6
def test_a_hanging_modflow_run_is_stopped_and_says_so():
    case = gw.cases.three_zones("modflow6", timeout=0.001)
    with pytest.raises(gw.SimulationError, match=r"All 2 runs failed.*0\.001"):
        gw.run_design(case.simulator, case.bounds, 2)


def test_an_executor_gives_the_same_runs():
    with ThreadPoolExecutor(2) as pool:
        runs = gw.run_design(plumes.simulator(), plumes.BOUNDS, 9, random_seed=3, executor=pool)
    xr.testing.assert_identical(
        runs, gw.run_design(plumes.simulator(), plumes.BOUNDS, 9, random_seed=3)
    )


@pytest.mark.parametrize(
    ("bounds", "n", "message"),
    [
        ({"a": (0, 1)}, 5, r"missing: \['b'\]"),
        (BOUNDS | {"c": (0, 1)}, 5, r"unknown: \['c'\]"),
        (BOUNDS | {"a": (2, 1)}, 5, "bounds of a"),
        (BOUNDS | {"b": ([0, 0], [1, np.inf])}, 5, r"bounds of b\[1\]"),
        (BOUNDS | {"a": 3}, 5, r"bounds\['a'\]"),
        (BOUNDS, 10**9, "n must be"),
    ],
)
def test_bad_designs_are_refused_by_name(bounds, n, message):
    with pytest.raises((TypeError, ValueError), match=message):
        gw.run_design(counting([]), bounds, n)


def test_a_function_that_gives_nan_or_too_few_values_fails():
    with pytest.raises(gw.SimulationError, match="nan for point 1"):
        gw.Simulator(lambda a: [a, np.nan]).run(a=1)
    with pytest.raises(gw.SimulationError, match="1 values for 24 points"):
        gw.Simulator(lambda a: [a], points=plumes.POINTS).run(a=1)
