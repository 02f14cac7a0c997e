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
    for words in ("checks passed", "garage", "log-normal", "random seed", "pymc version", "MW-6"):
        assert words in page.text


def test_totals_shares_and_dates_hold_the_truth(answers):
    table = gw.Answers(answers.result, answers.simulator, prob=0.99).sources()
    truth = {
        ("garage", "total"): 36,
        ("laundry", "total"): 16.8,
        ("garage", "share"): 36 / 52.8,
        ("garage", "start"): pd.Timestamp("2014-06-01"),
        ("laundry", "stop"): pd.Timestamp("2019-07-02"),
    }
    for row, value in truth.items():
        assert table["lower"][row] < value < table["upper"][row] and not table["note"][row], row


def test_totals_and_history_follow_from_the_draws(answers):
    draws = answers.result.posterior
    total = draws["garage_rate"] * draws["garage_duration"] / 1000
    assert answers.sources()["median"]["garage", "total"] == pytest.approx(
        float(total.median()), rel=0.02
    )
    history = answers.history().sel(source="garage")
    during = history["median"].values[
        np.searchsorted(history["start"], np.datetime64("2015-06-01"))
    ]
    assert during == pytest.approx(float(draws["garage_rate"].median()) / 1000, rel=0.02)
    assert history["median"].attrs["units"] == "kg/d"


def test_a_forecast_at_an_observed_point_repeats_the_fit(answers):
    fitted = answers.result["simulator_output"]["output"].values[..., 30].ravel()
    forecast = answers.forecast(answers.points.iloc[[30]], limit=np.quantile(fitted, 0.7))
    above = (forecast["simulated"] > forecast["exceedance"].attrs["limit"]).mean()
    assert abs(forecast["median"] - np.median(fitted)) < 0.5 * fitted.std()
    assert above == pytest.approx(0.3, abs=0.18)  # 4 standard errors


def test_what_was_learned_and_what_trades_off(answers):
    assert answers.learned()["width_ratio"]["K"] < 0.3
    pairs = answers.trade_offs().set_index(["first", "second"])["correlation"]
    assert pairs["garage_rate", "garage_duration"] < -0.6
