"""Files that release 0.1.0 wrote open whole."""

import json
import runpy
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import pymc_gwsource as gw

FOLDER = Path(__file__).parent / "data" / "format_1"
EXPECTED = json.loads((FOLDER / "expected.json").read_text())
MODELS = runpy.run_path(str(FOLDER / "models.py"))


def stored_outputs(folder):
    address = f"{(folder / 'runs.sqlite').as_uri()}?immutable=1"
    with closing(sqlite3.connect(address, uri=True)) as db:
        return sorted(blob for (blob,) in db.execute("SELECT output FROM runs"))


@pytest.mark.parametrize(
    "name",
    [
        "store_case",
        "store_aquifer",
        "store_function",
        pytest.param("store_modflow6", marks=pytest.mark.mf6),
    ],
)
def test_a_store_returns_its_runs_and_gains_none(name, tmp_path):
    simulator, bounds = next(rest for found, *rest in MODELS["designs"]() if found == name)
    store = shutil.copytree(FOLDER / name, tmp_path / name)
    for _ in range(2):  # the second pass reads whatever the first has migrated
        runs = gw.run_design(simulator, bounds, 12, random_seed=1, store=store)
        found = sorted(row.astype("<f8").tobytes() for row in runs["output"].to_numpy())
        assert found == stored_outputs(FOLDER / name)
        assert len(stored_outputs(store)) == 12


@pytest.mark.parametrize("name", ["gp.nc", "dcn.nc", "sae.nc", "result.nc"])
def test_a_surrogate_predicts_what_it_did(name):
    saved = xr.load_datatree(FOLDER / name) if name == "result.nc" else FOLDER / name
    surrogate = gw.load_surrogate(saved)
    np.testing.assert_allclose(surrogate.run(**MODELS["TRUTH"]), EXPECTED[name], rtol=1e-9)


def test_runs_train_a_surrogate():
    surrogate = gw.GP()
    surrogate.fit(xr.load_dataset(FOLDER / "runs.nc"))
    exact = MODELS["aquifer"]().run(**MODELS["TRUTH"])
    np.testing.assert_allclose(surrogate.run(**MODELS["TRUTH"]), exact, atol=0.02 * exact.max())


def test_a_result_gives_its_answers_and_passes_its_checks(tmp_path):
    simulator = MODELS["aquifer"]()
    model, table = MODELS["model"](simulator)
    result = xr.load_datatree(FOLDER / "result.nc")
    answers = gw.Answers(result, simulator, table, draws=10)
    total = answers.sources().loc[("tank", "total"), "median"]
    assert total == pytest.approx(EXPECTED["median total, kg"], rel=1e-9)
    assert "tank" in answers.report(tmp_path / "report.html").read_text()
    checks = gw.check(result, model, random_seed=0, progressbar=False).table
    assert checks["passed"][["r_hat", "simulator", "misfit"]].all()
