"""A worker's result is that of the model as it stands in this process, or it is not used."""

import importlib
import os
import sys
import threading
import time
from pathlib import Path

import loky
import numpy as np
import pytest

import pymc_gwsource as gw
from pymc_gwsource.runs import runner

UNIT = {"a": (0, 1)}


@pytest.fixture
def eager(monkeypatch):
    """Two processes are started however short the job."""
    monkeypatch.setattr(runner, "_START_SECONDS", 0)
    monkeypatch.setattr(runner, "_SLOW_RUN_SECONDS", 0)
    if loky.cpu_count() < 2:
        pytest.skip("one core needs no workers")
    monkeypatch.setenv("LOKY_MAX_CPU_COUNT", "2")


@pytest.mark.filterwarnings("error::UserWarning")
def test_workers_see_the_module_folder_and_environment_as_they_stand(eager, tmp_path, monkeypatch):
    (tmp_path / "users_model.py").write_text(
        "import os, pathlib\nTHICKNESS = 10\n"
        "def model(a):\n"
        "    pathlib.Path(f'{os.getpid()}.pid').touch()\n"
        "    return [a / THICKNESS * float(os.environ['POROSITY'])]\n"
    )
    monkeypatch.syspath_prepend(tmp_path)
    module = importlib.import_module("users_model")
    monkeypatch.setitem(sys.modules, "users_model", module)
    for thickness in (20, 40):
        module.THICKNESS, folder = thickness, tmp_path / str(thickness)
        folder.mkdir()
        monkeypatch.chdir(folder)
        monkeypatch.setenv("POROSITY", str(thickness / 100))
        runs = gw.run_design(gw.Simulator(module.model), UNIT, 8)
        np.testing.assert_allclose(runs["output"][:, 0], runs["a"] / 100)
        assert len(list(folder.glob("*.pid"))) > 1


def test_a_worker_with_another_model_is_not_used(tmp_path, monkeypatch):
    for name in "12":
        (tmp_path / name).mkdir()
        (tmp_path / name / "factor").write_text(name)
    simulator = gw.Simulator(lambda a: [a * float(Path("factor").read_text())])
    with loky.ProcessPoolExecutor(1, initializer=os.chdir, initargs=(tmp_path / "1",)) as pool:
        monkeypatch.chdir(tmp_path / "2")
        with pytest.warns(UserWarning, match="a worker gives .* in place of"):
            runs = gw.run_design(simulator, UNIT, 8, executor=pool)
    np.testing.assert_array_equal(runs["output"][:, 0], 2 * runs["a"])


def test_a_function_that_cannot_be_pickled_runs_here(eager):
    lock = threading.Lock()

    def guarded(a):
        with lock:
            return [a]

    with pytest.warns(UserWarning, match="cannot be sent to another process.*lock"):
        runs = gw.run_design(gw.Simulator(guarded), UNIT, 8)
    np.testing.assert_array_equal(runs["output"][:, 0], runs["a"])


def test_a_crash_loses_only_its_own_run_and_is_not_stored(eager, tmp_path):
    here = os.getpid()

    def crashing(a):
        if a == 5 and os.getpid() != here:
            os._exit(1)
        time.sleep(0.01)
        return [a + 1]

    simulator, inputs = gw.Simulator(crashing, version="1"), {"a": gw.Input(())}
    with runner.Runner(simulator, inputs, store=tmp_path) as first:
        runs = first.run(np.arange(10.0)[:, None])
    assert [run.inputs[0] for run in runs if run.output is None] == [5]
    assert runs[5].outage and "worker was lost" in runs[5].message
    with runner.Runner(simulator, inputs, store=tmp_path) as second:
        assert len(second.store.finished()) == 9 and not second.store.unfinished()


def test_dask_gets_the_simulator_once(tmp_path):
    from distributed import Client

    class Heavy:
        def __init__(self):
            self.data = bytes(1_000_000)

        def __call__(self, a):
            return [a]

        def __getstate__(self):
            with open(tmp_path / "log", "a") as log:
                log.write("packed ")
            return vars(self)

        def __setstate__(self, state):
            with open(tmp_path / "log", "a") as log:
                log.write("unpacked ")

    options = dict(n_workers=2, threads_per_worker=1, dashboard_address=None, protocol="inproc")
    with Client(processes=False, **options) as client:
        runs = gw.run_design(gw.Simulator(Heavy()), UNIT, 20, executor=client)
    np.testing.assert_array_equal(runs["output"][:, 0], runs["a"])
    log = (tmp_path / "log").read_text().split()
    assert log.count("packed") == 1 and 1 <= log.count("unpacked") <= 2
