"""The reference posteriors of the two cases, and distances from them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd

CASES = Path(__file__).resolve().parents[1] / "tests" / "data" / "cases"
NAMES = ("K", "P", "aL", "aT")


def as_matrix(posterior):
    """Draws as (draw, unknown), in the order of the reference."""
    count = posterior.sizes["chain"] * posterior.sizes["draw"]
    return np.hstack([posterior[name].to_numpy().reshape(count, -1) for name in NAMES])


def reference(case_name):
    table = json.loads((CASES / case_name / "reference.json").read_text())["parameters"]
    return pd.DataFrame(table).T


def errors(case_name, draws):
    """The worst mean's error in reference sd, and the worst relative error of an sd."""
    exact = reference(case_name)
    return (
        np.max(np.abs(draws.mean(axis=0) - exact["mean"]) / exact["sd"]),
        np.max(np.abs(draws.std(axis=0) / exact["sd"] - 1)),
    )
