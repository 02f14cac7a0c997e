"""What the sources released: totals, shares, dates, presence and histories."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import loky
import numpy as np
import pandas as pd

from ..runs.heartbeat import heartbeat
from ..simulators.base import Release, SimulationError
from .intervals import CANNOT_TELL, CONTRADICTED, ENDS, compared
from .inversion import MAX_FAILED, POSTERIOR, Inversion, refuse_failures

SET, ASSUMED, IF_PRESENT = "set by the model", "presence was assumed", "if it was a source"
_UNINFORMED_SHARE = 0.6  # an interval that spans this much of all possible shares says little
_WEAK_EVIDENCE = 3.0  # by custom, odds that change by less than this factor count for nothing
_TRICKLE = 0.025  # less than this share of a source's mass does not count as its start or stop
_MAX_FAILED_IN_PRIOR = 0.9  # a prior may well reach inputs at which the simulator fails
_MAX_PERIODS = 200

Releases = Sequence[dict[str, Release]]


def releases_at(
    fit: Inversion, rows: np.ndarray, group: str = POSTERIOR
) -> dict[int, dict[str, Release]]:
    """What each source released, for those of the draws `rows` at which the simulator runs."""

    def releases(values: dict[str, np.ndarray]) -> dict[str, Release] | SimulationError:
        try:
            found = fit.simulator.releases(**values)
        except SimulationError as error:
            return error
        return {name: until(release, fit.duration) for name, release in found.items()}

    found: list[dict[str, Release] | SimulationError] = []
    with (
        ThreadPoolExecutor(loky.cpu_count()) as pool,
        heartbeat(lambda: f"{len(found)} of {len(rows)} simulator runs"),
    ):
        apply = pool.map if fit.simulator.releases_cost_runs else map
        found.extend(apply(releases, fit.values(rows, group)))
    failures = [str(each) for each in found if isinstance(each, SimulationError)]
    refuse_failures(failures, len(rows), MAX_FAILED if group == POSTERIOR else _MAX_FAILED_IN_PRIOR)
    return {int(row): each for row, each in zip(rows, found, strict=True) if isinstance(each, dict)}


def until(release: Release, end: float | None) -> Release:
    """The part of a release before `end`: a longer simulation must not add to the totals."""
    if end is None or release.times[-1] <= end:
        return release
    times = release.times.clip(max=end)
    released = np.interp(times, release.times, np.r_[0, release.masses.cumsum()])
    return replace(release, times=times, masses=np.diff(released))


def facts(releases: Releases) -> pd.DataFrame:
    """A row per draw, and a column per source and quantity; NaN where a source was off."""
    table = pd.DataFrame(map(_facts, releases))
    table.columns = pd.MultiIndex.from_tuples(table.columns, names=["source", "quantity"])
    return table


def _facts(releases: dict[str, Release]) -> dict[tuple[str, str], float]:
    everything = sum(max(release.masses.sum(), 0) for release in releases.values())
    found: dict[tuple[str, str], float] = {}
    for name, release in releases.items():
        total, running = release.masses.sum(), release.masses.cumsum()
        values = dict(total=total, share=0.0, start=np.nan, stop=np.nan, x=np.nan, y=np.nan)
        if total > 0:
            values.update(
                share=total / everything,
                start=release.times[np.argmax(running > _TRICKLE * total)],
                stop=release.times[np.argmax(running >= (1 - _TRICKLE) * total) + 1],
                x=release.x,
                y=release.y,
            )
        values["probability"] = float(total > 0)
        found |= {(name, quantity): value for quantity, value in values.items()}
    return found


def presence(facts: pd.DataFrame) -> pd.DataFrame:
    """By draw and source: 1 if it released anything, and 0 if not."""
    return facts.T.xs("probability", level="quantity").T


def source_table(posterior: pd.DataFrame, prior: pd.DataFrame, prob: float) -> pd.DataFrame:
    """From `facts`: each interval, and a note where the data did not set it."""
    table = pd.DataFrame(compared(posterior.to_numpy(), prior.to_numpy(), prob), posterior.columns)
    chance, prior_chance = presence(posterior).mean(), presence(prior).mean()
    fixed = pd.concat([posterior, prior]).nunique() == 1
    for (name, quantity), row in table.iterrows():
        note, here = row["note"], (name, quantity)
        if quantity == "probability":
            table.loc[here, list(ENDS)] = chance[name]
            note = _presence_note(chance[name], prior_chance[name])
        elif fixed[here]:
            table.loc[here, list(ENDS)] = pd.concat([posterior[here], prior[here]]).max()
            note = SET
        elif quantity == "share":
            if note != CONTRADICTED and row["upper"] - row["lower"] > _UNINFORMED_SHARE:
                note = CANNOT_TELL
        elif quantity != "total" and chance[name] < 1:
            note = note or IF_PRESENT
        table.loc[here, "note"] = note
    return table[[*ENDS, "note"]]


def _presence_note(chance: float, prior: float) -> str:
    if chance == prior == 1:
        return ASSUMED
    if chance == prior == 0:
        return SET
    support, against = chance * (1 - prior), prior * (1 - chance)
    return CANNOT_TELL if max(support, against) < _WEAK_EVIDENCE * min(support, against) else ""


def count_table(posterior: pd.DataFrame, prior: pd.DataFrame) -> pd.DataFrame:
    """From `facts`: the probability of each number of sources."""
    columns = {}
    for name, draws in (("prior", presence(prior)), ("probability", presence(posterior))):
        counts = np.bincount(draws.sum(axis=1).astype(int), minlength=draws.shape[1] + 1)
        columns[name] = counts / len(draws)
    return pd.DataFrame(columns).rename_axis("sources")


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
    if len(edges) <= _MAX_PERIODS + 1:
        return edges
    return np.linspace(edges[0], edges[-1], _MAX_PERIODS + 1)
