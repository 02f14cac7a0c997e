"""A store keeps what says something of the model, and never returns a wrong value."""

import errno
import sqlite3
import subprocess
import warnings
from contextlib import closing

import numpy as np
import pytest

import pymc_gwsource as gw
from pymc_gwsource.runs.store import Run, Store

UNIT = {"a": (0, 1)}


def design(fn, folder, n=10, seed=0):
    return gw.run_design(
        gw.Simulator(lambda a: fn(a), version="1"), UNIT, n, store=folder, random_seed=seed
    )


def wrapped_timeout():
    error = gw.SimulationError("the program hung")
    error.__cause__ = TimeoutError()
    return error


@pytest.mark.parametrize(
    "error",
    [
        OSError(errno.ENOSPC, "disk full"),
        FileNotFoundError("//share/model"),
        subprocess.TimeoutExpired("model", 5),
        RuntimeError("Fortran runtime error: No space left on device"),
        wrapped_timeout(),
    ],
)
def test_an_outage_is_reported_and_not_stored(error, tmp_path):
    def troubled(a):
        if a > 0.5:
            raise error
        return [a]

    with pytest.warns(UserWarning, match="5 of 10 runs failed.*5 met an outage"):
        design(troubled, tmp_path)
    with closing(sqlite3.connect(tmp_path / "runs.sqlite")) as db:
        assert db.execute("SELECT count(*), count(output) FROM runs").fetchone() == (5, 5)
    runs = design(lambda a: [a], tmp_path)
    np.testing.assert_array_equal(runs["output"][:, 0], runs["a"])


def test_a_lasting_outage_stops_the_job_with_its_cause(tmp_path):
    known = design(lambda a: [a], tmp_path)["a"].values

    def down(a):
        if a not in known:
            raise ConnectionError("licence server")
        return [a]

    with pytest.raises(gw.SimulationError, match=r"licence server\s+That is no fault"):
        design(down, tmp_path, seed=1)


def test_failures_are_kept_until_the_function_is_mended(tmp_path):
    calls = []

    def partial(a):
        calls.append(a)
        return [a if a < 0.5 else np.nan]

    for _ in range(2):
        with pytest.warns(UserWarning, match="5 of 10"):
            design(partial, tmp_path)
    assert sum(a > 0.5 for a in calls) == 6
    assert not design(lambda a: [a], tmp_path)["failed"].any()


@pytest.mark.parametrize(
    "changed", [lambda a: [0, 1.001 * max(a - 0.7, 0)], lambda a: [a], lambda a: 1 // 0]
)
def test_a_function_that_changed_under_one_version_is_named(changed, tmp_path):
    design(lambda a: [0, max(a - 0.7, 0)], tmp_path)  # most runs show nothing
    before = (tmp_path / "runs.sqlite").read_bytes()
    with pytest.raises(ValueError, match="function has changed, though its version="):
        design(changed, tmp_path)
    assert (tmp_path / "runs.sqlite").read_bytes() == before


def test_random_noise_is_not_taken_for_a_change(tmp_path):
    rng = np.random.default_rng(0)
    first = design(lambda a: rng.normal(a + 1, 0.005, 5), tmp_path)
    assert design(lambda a: rng.normal(a + 1, 0.005, 5), tmp_path).identical(first)
    with pytest.raises(ValueError, match="has changed"):
        design(lambda a: rng.normal(a + 1.25, 0.005, 5), tmp_path)


def true_runs(points):
    return [Run(np.array([a]), a * np.arange(1.0, points + 1)) for a in np.arange(1, 41) / 7]


def write_format_1(folder, runs):
    with closing(sqlite3.connect(folder / "runs.sqlite")) as db, db:
        db.execute("CREATE TABLE model (version INTEGER, fingerprint TEXT)")
        db.execute("CREATE TABLE runs (inputs BLOB PRIMARY KEY, output BLOB, message TEXT)")
        db.execute("INSERT INTO model VALUES (1, 'model')")
        for run in runs:
            output = None if run.output is None else run.output.tobytes()
            db.execute("INSERT INTO runs VALUES (?, ?, ?)", (run.inputs.tobytes(), output, run[2]))


def write_format_2(folder, runs):
    with closing(Store(folder, "model")) as store:
        for run in runs:
            store.add(run)


def reopened(folder):
    with closing(Store(folder, "model")) as store:
        return store.finished()


@pytest.mark.parametrize("points", [30, 700])  # rows that share a page, and rows that spill over
@pytest.mark.parametrize("write", [write_format_1, write_format_2])
def test_a_damaged_store_keeps_its_sound_runs_and_no_others(write, points, tmp_path):
    write(tmp_path, true_runs(points))
    path = tmp_path / "runs.sqlite"
    whole, rng = path.read_bytes(), np.random.default_rng(points)
    pages = len(whole) // 4096
    damages = [(whole[:-cut], cut + 4096) for cut in (1, 100, 1000, 3000, 4096, len(whole) // 3)]
    for start in 4096 * rng.permutation(np.arange(4, pages))[:8]:
        damages.append((whole[:start] + bytes(4096) + whole[start + 4096 :], 4096))
    if write is write_format_2:
        for at in rng.integers(4 * 4096, len(whole), 10):
            damages.append((whole[:at] + bytes([whole[at] ^ 16]) + whole[at + 1 :], 4096))
    for damaged, bytes_hit in damages:
        path.write_bytes(damaged)
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            kept = reopened(tmp_path)
        assert len(kept) >= 40 - 2 - bytes_hit / (8 * points)
        assert len(kept) == 40 or f"Its {len(kept)} sound runs" in str(said[0].message)
        for run in kept:
            np.testing.assert_array_equal(run.output, run.inputs * np.arange(1.0, points + 1))
        with warnings.catch_warnings(action="error"):
            assert len(reopened(tmp_path)) == len(kept)


def test_rows_show_their_owner_when_the_file_forgets_it(tmp_path):
    write_format_2(tmp_path, true_runs(3))
    path = tmp_path / "runs.sqlite"
    damaged = path.read_bytes()[:4096] + bytes(4096) + path.read_bytes()[8192:]
    for content, fingerprint in [(damaged, "another"), (b"no database" * 500, "model")]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged beyond repair"):
            Store(tmp_path, fingerprint)
        assert path.read_bytes() == content
    path.write_bytes(damaged)
    with pytest.warns(UserWarning, match="40 sound runs"):
        reopened(tmp_path)


def test_format_1_keeps_zeros_and_failures_but_not_outages(tmp_path):
    said = ["did not converge", "OSError: [Errno 5] I/O", "MODFLOW 6 was stopped after 5 s"]
    failures = [Run(np.array([row + 1.0]), None, text) for row, text in enumerate(said)]
    write_format_1(tmp_path, [Run(np.zeros(1), np.zeros(20)), *failures])
    with warnings.catch_warnings(action="error"):
        assert [run.message for run in reopened(tmp_path)] == ["", "did not converge"]
    assert [path.name for path in tmp_path.iterdir()] == ["runs.sqlite"]


def test_two_jobs_share_a_store(tmp_path):
    runs = true_runs(3)
    with closing(Store(tmp_path, "model")) as one, closing(Store(tmp_path, "model")) as other:
        for store, own in [(one, runs[:25]), (other, runs[15:])]:
            store.plan(run.inputs for run in runs)
            for run in own:
                store.add(run)
    assert len(reopened(tmp_path)) == 40
