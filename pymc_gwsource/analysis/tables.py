"""From draws to the numbers in a report."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr

from ..simulators.base import Release

CANNOT_TELL = "the data cannot tell"
# An interval that keeps this much of the prior's width has taught next to nothing, and so has
# one that spans this much of all possible shares.
_UNINFORMED_WIDTH, _UNINFORMED_SHARE = 0.75, 0.6
# A trickle of less than this share of a source's mass does not count as its start or stop.
_TRICKLE = 0.025

Releases = Sequence[dict[str, Release]]


def interval(draws: np.ndarray, prob: float) -> np.ndarray:
    """Lower end, median and upper end along the first axis."""
    return np.nanquantile(draws, [(1 - prob) / 2, 0.5, (1 + prob) / 2], axis=0)


def until(release: Release, end: float | None) -> Release:
    """The part of a release before `end`: a longer simulation must not add to the totals."""
    if end is None or release.times[-1] <= end:
        return release
    times = release.times.clip(max=end)
    released = np.interp(times, release.times, np.r_[0, release.masses.cumsum()])
    return replace(release, times=times, masses=np.diff(released))


def _facts(releases: dict[str, Release]) -> dict[tuple[str, str], float]:
    everything = sum(release.masses.sum() for release in releases.values())
    facts: dict[tuple[str, str], float] = {}
    for name, release in releases.items():
        total, running = release.masses.sum(), release.masses.cumsum()
        start = stop = np.nan
        if total > 0:
            start = release.times[np.argmax(running > _TRICKLE * total)]
            stop = release.times[np.argmax(running >= (1 - _TRICKLE) * total) + 1]
        share = total / everything if everything > 0 else np.nan
        values = dict(total=total, share=share, start=start, stop=stop, x=release.x, y=release.y)
        facts |= {(name, quantity): value for quantity, value in values.items()}
    return facts


def source_table(posterior: Releases, prior: Releases, prob: float) -> pd.DataFrame:
    """By source and quantity: the interval, and a note where the data did not set it."""
    quantiles = [(1 - prob) / 2, 0.5, (1 + prob) / 2]
    after, before = (
        pd.DataFrame(map(_facts, draws))
        .quantile(quantiles)
        .set_axis(["lower", "median", "upper"])
        .T
        for draws in (posterior, prior)
    )
    after.index = before.index = pd.MultiIndex.from_tuples(
        after.index, names=["source", "quantity"]
    )
    width, prior_width = after["upper"] - after["lower"], before["upper"] - before["lower"]
    vague = (width > _UNINFORMED_WIDTH * prior_width) | width.isna()
    vague |= (after.index.get_level_values("quantity") == "share") & (width > _UNINFORMED_SHARE)
    fixed = (prior_width == 0) & (width == 0)
    return after.assign(note=np.select([fixed, vague], ["set by the model", CANNOT_TELL], ""))


def mean_rates(releases: Releases, name: str, edges: np.ndarray) -> np.ndarray:
    """Mass per unit of time between `edges`, as (draw, interval)."""
    released = [
        np.interp(edges, each[name].times, np.r_[0, each[name].masses.cumsum()])
        for each in releases
    ]
    return np.diff(released, axis=1) / np.diff(edges)


def history_edges(releases: Releases) -> np.ndarray:
    """The sources' own intervals if they are fixed; otherwise a fine, even division."""
    edges = np.unique(np.concatenate([r.times for each in releases for r in each.values()]))
    return edges if len(edges) <= 201 else np.linspace(edges[0], edges[-1], 201)


def as_columns(draws: xr.Dataset) -> pd.DataFrame:
    """A row per draw and a column per scalar, named as ArviZ names them."""
    columns = {}
    for name, variable in draws.data_vars.items():
        values = variable.transpose("chain", "draw", ...)
        for index in np.ndindex(values.shape[2:]):
            where = [
                str(values[dim].values[i]) for dim, i in zip(values.dims[2:], index, strict=True)
            ]
            label = f"{name}[{', '.join(where)}]" if where else str(name)
            columns[label] = values.values[(..., *index)].ravel()
    return pd.DataFrame(columns)


def learning_table(posterior: pd.DataFrame, prior: pd.DataFrame, prob: float) -> pd.DataFrame:
    (low, _, high), (lower, median, upper) = interval(prior, prob), interval(posterior, prob)
    width = (upper - lower) / np.where(high > low, high - low, np.nan)
    columns = dict(prior_lower=low, prior_upper=high, lower=lower, median=median, upper=upper)
    note = np.where(width > _UNINFORMED_WIDTH, CANNOT_TELL, "")
    table = pd.DataFrame(columns | {"width_ratio": width, "note": note}, posterior.columns)
    return table.rename_axis("unknown")


def trade_off_table(posterior: pd.DataFrame, threshold: float) -> pd.DataFrame:
    matrix = posterior.rank().corr().to_numpy()
    first, second = np.nonzero(np.triu(np.abs(matrix) >= threshold, 1))
    names = posterior.columns
    table = pd.DataFrame(
        {"first": names[first], "second": names[second], "correlation": matrix[first, second]}
    )
    return table.sort_values("correlation", key=abs, ascending=False, ignore_index=True)
