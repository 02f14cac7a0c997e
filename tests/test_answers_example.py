"""The two-suspects example, and the answers drawn from it. Its truth is in make_lab_export.py."""

import contextlib
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from exact_results import Page

import pymc_gwsource as gw

EXAMPLE = Path(__file__).parents[1] / "examples" / "two_suspects.py"
pytestmark = pytest.mark.xdist_group("answers")


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    folder = tmp_path_factory.mktemp("example")
    with contextlib.chdir(folder):
        return runpy.run_path(str(EXAMPLE)) | {"folder": folder}


@pytest.fixture
def answers(example):
    return example["answers"]


def test_forty_lines_give_a_self_contained_report(example):
    assert len(EXAMPLE.read_text().splitlines()) <= 40 and example["table"]["censored"].any()
    page = Page(example["folder"] / "output" / "report.html")
    assert all(link.startswith(("data:image/png", "#")) for link in page.links)
    for words in ("approximate", "garage", "log-normal", "random seed", "pymc version", "MW-6"):
        assert words in page.text


def test_the_guilty_total_holds_the_truth_and_the_innocent_is_cleared(answers):
    table = gw.Answers(answers.result, answers.simulator, prob=0.99).sources()
    assert table["lower"]["garage", "total"] < 69.4 < table["upper"]["garage", "total"]
    assert table["median"]["garage", "probability"] > 0.9
    assert table["median"]["laundry", "probability"] < 0.5


def test_totals_and_history_follow_from_the_draws(answers):
    rates = answers.result["simulator_inputs"]["garage"]
    days = np.diff(pd.date_range("2012", "2021", freq="YS")) / np.timedelta64(1, "D")
    total = np.median(rates.to_numpy() @ days / 1000)
    assert answers.sources()["median"]["garage", "total"] == pytest.approx(total, rel=0.02)
    history = answers.history().sel(source="garage")["median"]
    np.testing.assert_allclose(history, rates.median(["chain", "draw"]) / 1000, rtol=0.02)
    assert history.attrs["units"] == "kg/d"


def test_the_data_teach_most_about_k_among_the_wells(answers):
    spread = np.log(answers.result.posterior["K"]).std(["chain", "draw"])
    among, beyond = spread.sel(K_x=slice(290, 550), K_y=slice(310, 130)), spread.sel(K_x=790)
    assert among.mean() < 0.8 * beyond.mean()
