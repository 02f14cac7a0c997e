"""Several surrogates, trained and tested on the same runs."""

import copy
import time
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
import xarray as xr

from .base import Surrogate
from .files import KINDS


def compare_surrogates(
    runs: xr.Dataset,
    surrogates: Sequence[Surrogate] | Mapping[str, Surrogate] | None = None,
    *,
    test: xr.Dataset | None = None,
    threshold: float | None = None,
) -> tuple[dict[str, Surrogate], pd.DataFrame]:
    """Fit each surrogate to `runs`, and measure it on runs that none has seen.

    Args:
        runs: From `gw.run_design`.
        surrogates: A list, or a dict by label; by default a DCN, an SAE and a GP.
        test: The runs to test on. By default every fifth of `runs` is held out.
        threshold: The smallest value that counts in a relative error.

    Returns:
        The fitted surrogates by label, and a table by surrogate and well with the columns of
        ``accuracy`` and ``fit_seconds``. The lowest mean relative error comes first.
    """
    if surrogates is None:
        surrogates = {name: kind() for name, kind in KINDS.items()}
    if not isinstance(surrogates, Mapping):
        surrogates = {repr(surrogate): surrogate for surrogate in surrogates}
    if not surrogates or not all(isinstance(each, Surrogate) for each in surrogates.values()):
        raise TypeError("surrogates must hold instances, such as [gw.DCN(), gw.SAE((32, 16))].")
    if test is None:
        held_out = np.arange(runs.sizes["run"]) % 5 == 4
        runs, test = runs.isel(run=~held_out), runs.isel(run=held_out)
    fitted, tables = {}, {}
    for label, surrogate in surrogates.items():
        start = time.perf_counter()
        fitted[label] = copy.copy(surrogate).fit(runs)
        seconds = time.perf_counter() - start
        tables[label] = (
            fitted[label].accuracy(test, threshold=threshold).assign(fit_seconds=seconds)
        )
    ranked = sorted(tables, key=lambda label: tables[label]["mean_relative_error"].mean())
    return fitted, pd.concat({label: tables[label] for label in ranked}, names=["surrogate"])
