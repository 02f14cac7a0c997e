"""The two-suspects example, and the answers drawn from it. Its truth is in make_lab_export.py."""

import contextlib
import runpy
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure

import pymc_gwsource as gw
from pymc_gwsource.analysis import tables
from pymc_gwsource.simulators.base import Release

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


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(path.read_text(encoding="utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data


def test_forty_lines_give_a_self_contained_report(example):
    assert len(EXAMPLE.read_text().splitlines()) <= 40 and example["table"]["censored"].any()
    page = Page(example["folder"] / "output" / "report.html")
    assert len(page.links) == 10 and all(link.startswith("data:image/png") for link in page.links)
    for words in ("checks passed", "garage", "LogNormal", "random seed", "pymc version", "MW-6"):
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
    assert abs(forecast["median"] - np.median(fitted)) < 0.5 * fitted.std()
    assert forecast["exceedance"].item() == pytest.approx(0.3, abs=0.18)  # 4 standard errors


def test_what_was_learned_and_what_trades_off(answers):
    assert answers.learned()["width_ratio"]["K"] < 0.3
    pairs = answers.trade_offs().set_index(["first", "second"])["correlation"]
    assert pairs["garage_rate", "garage_duration"] < -0.6


def test_plots_draw_on_the_axes_given(answers):
    arguments = {
        "site": (),
        "history": (),
        "breakthrough": ("MW-5",),
        "plume": ("2026-01-01",),
        "exceedance": ("2026-01-01", 5),
    }
    for name, given_arguments in arguments.items():
        ax = Figure().subplots()
        assert getattr(answers, f"plot_{name}")(*given_arguments, ax=ax) is ax and ax.has_data()
    with pytest.raises(ValueError, match="The wells are"):
        answers.plot_breakthrough("MW-9")


def test_names_stay_text_and_a_failed_check_heads_the_report(answers, tmp_path):
    name = r"<script>alert(1)</script> $\bad{$ {{7*7}}"
    result = answers.result.copy(deep=True)
    output = result["simulator_output"].to_dataset()
    result["simulator_output"] = output.assign_coords(
        point_well=("point", [name] * output.sizes["point"])
    )
    result["checks"]["passed"].values[0] = False
    page = Page(
        gw.Answers(result, answers.simulator, draws=3).report(tmp_path / "r.html", title=name)
    )
    assert "script" not in page.tags and page.text.count(name) > 100
    assert "Do not rely" in page.text


def releases(masses):
    times = np.arange(3.0)
    return [{"a": Release(times, m[:2], 0, 0), "b": Release(times, m[2:], 1, 1)} for m in masses]


def test_a_split_that_the_data_leave_open_is_said_to_be():
    prior = np.random.default_rng(0).uniform(0, 10, (2000, 4))
    same_total = prior / prior.sum(axis=1, keepdims=True)
    table = tables.source_table(releases(same_total), releases(prior), 0.9)
    assert table["note"]["a", "share"] == "the data cannot tell"
    assert table["note"]["a", "total"] == "" and table["note"]["a", "x"] == "set by the model"


@given(st.lists(st.floats(0, 1e6), min_size=4, max_size=4), st.integers(1, 30))
def test_a_history_keeps_the_mass(masses, periods):
    edges = np.linspace(-1, 3, periods + 1)
    rates = tables.mean_rates(releases([np.array(masses)]), "b", edges)
    assert rates[0] @ np.diff(edges) == pytest.approx(sum(masses[2:]), abs=1e-6)
