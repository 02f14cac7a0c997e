"""gw.Modflow6 on three models from the USGS's examples."""

import re
import runpy
import shutil
from pathlib import Path

import flopy
import numpy as np
import pandas as pd
import pytest
from modflow6_models import assert_close, run_plain, saved

import pymc_gwsource as gw

pytestmark = pytest.mark.mf6
U, Array, Source = gw.Unknown, gw.Modflow6.Array, gw.Modflow6.Source


@pytest.fixture
def models(shared):
    return shared / "outside" / "modflow6"


def rewrite(file, old, new):
    text, count = re.subn(old, new, file.read_text())
    assert count
    file.write_text(text)


@pytest.mark.parametrize(
    ("name", "period", "cells", "strength", "source"),
    [
        ("mt3dms-p09", None, [(0, 4, 6), (0, 10, 6)], 57.87,
         Source(concentration=U("s"), package="wel-1", times=[0, 31536000])),
        # The slow two are cut to their first three time steps.
        ("moc3d-p02tg", "12 3 1", [(0, 651), (2, 652)], 2.5, Source(rate=U("s"), times=[0, 12])),
        ("prudic2004t2", "91.31 3 1", [(0, 1, 12), (2, 1, 12)], 500,
         Source(concentration=U("s"), times=[0, 91.31])),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)  # fmt: skip
def test_base_values_give_what_plain_mf6_gives(
    models, tmp_path, name, period, cells, strength, source
):
    folder = shutil.copytree(models / name, tmp_path / name, copy_function=shutil.copyfile)
    if period:
        rewrite(folder / "mf6gwt" / "trans.tdis", r"(?<=BEGIN perioddata\n).*", period)
    plain = shutil.copytree(folder, tmp_path / "plain")
    if not period:
        rewrite(plain / "gwt-p09-mf6.oc", "SAVE  CONCENTRATION  LAST", "SAVE CONCENTRATION ALL")
    run_plain(plain)
    simulation = flopy.mf6.MFSimulation.load(
        sim_ws=plain / "mf6gwt" if period else plain, load_only=["dis"], verbosity_level=0
    )
    grid = simulation.get_model().modelgrid
    ends, arrays = saved(plain)
    arrays = arrays.reshape(len(ends), *grid.shape)
    times = ends[-1] * np.array([0.377, 0.8, 1])
    x, y, z = map(np.asarray, grid.xyzcellcenters)
    rows = [(x[cell[1:]], y[cell[1:]], z[cell], time) for cell in cells for time in times]
    expected = np.concatenate([np.interp(times, ends, arrays[:, *cell]) for cell in cells])

    simulator = gw.Modflow6(
        folder,
        points=pd.DataFrame(rows, columns=["x", "y", "z", "time"]),
        concentration_unit="mg/L",
        k=Array(factor=U("f")),
        sources=source,
    )
    assert_close(simulator.run(f=1, s=strength), expected, 1e-10)
    assert_close(simulator.run(f=1, s=strength * 1e-6), expected * 1e-6)
    if name == "prudic2004t2":
        assert_close(simulator.tightened().run(f=1, s=strength), expected, 1e-4)
        with pytest.raises(gw.SimulationError, match="did not converge"):
            simulator.run(f=0.2, s=strength)


def test_invert_recovers_a_planted_source_and_k(models):
    script = runpy.run_path(Path(__file__).parents[1] / "benchmarks" / "modflow6_inversions.py")
    model, truth = script["mt3dms_p09"](models)
    table = script["recovery"](model, truth, gw.invert(model, random_seed=0))
    assert (table["error in sd"] < 3).all()
    assert (table["sd / prior sd"] < 0.2).all()


def test_the_layered_example_is_proportional_to_its_leak(tmp_path):
    script = runpy.run_path(Path(__file__).parents[1] / "examples" / "own_model.py")
    simulator = script["own_simulator"](tmp_path)
    K = np.random.default_rng(0).lognormal(0, 0.5, (3, 10, 16))
    truth = {"K": K, "recharge": 4e-4, "x": 120, "y": 160, "rate": np.arange(8.0)}
    once, twice = (simulator.run(**truth | {"rate": n * truth["rate"]}) for n in (1, 2))
    np.testing.assert_allclose(
        twice, np.where(simulator.points["quantity"] == "concentration", 2, 1) * once, 1e-3
    )
