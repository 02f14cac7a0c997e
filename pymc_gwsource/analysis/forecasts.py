"""Runs at posterior draws: forecasts, first exceedance, and each source's part."""

from concurrent.futures import Executor
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..forward import Table, flatten, unflatten
from ..runs.runner import Runner
from ..runs.workers import DaskClient
from ..simulators.base import BaseSimulator, digest
from ..simulators.function import Simulator
from ..site.points import as_points, points_to_coords
from ..site.units import Clock
from .fitted_errors import with_model_error
from .intervals import ENDS, bands, interval, levels
from .inversion import Inversion, refuse_failures

MAX_FORECAST_VALUES = 200_000_000
OTHER = "other"
_TIMES = 200  # at which a first exceedance is looked for


class Simulated(NamedTuple):
    """Predictions by draw and point, for the draws `rows` whose runs succeeded."""

    points: pd.DataFrame
    rows: np.ndarray
    values: np.ndarray


@dataclass
class Forecaster:
    """Runs `simulator`, which may be a scenario, at the draws of `fit`, and nothing twice."""

    fit: Inversion
    simulator: BaseSimulator
    prob: float
    draws: int
    executor: Executor | DaskClient | None
    store: str | Path | None
    _kept: dict[str, np.ndarray] = field(default_factory=dict)

    def simulated(self, points: Table, draws: int) -> Simulated:
        """The predictions at `points`, with the grid's error where the inversion estimated it."""
        fit, simulator, rows = self.fit, self.simulator.at(points), self.fit.rows(draws)
        assert simulator.points is not None
        values = self._run(simulator, fit.vectors(rows))
        if fit.grid_error is not None and (halved := simulator.halved()):
            central = fit.vectors(np.array([fit.central_row]))
            change = self._run(halved, central, "halved") - self._run(simulator, central)
            corrected = values + fit.grid_error[rows, None] * change
            solute = (simulator.points["quantity"] == "concentration").to_numpy()
            values = np.where(solute, np.maximum(corrected, np.minimum(values, 0)), corrected)
        ran = ~np.isnan(values[:, 0])
        return Simulated(simulator.points, rows[ran], values[ran])

    def _run(self, simulator: BaseSimulator, vectors: np.ndarray, variant: str = "") -> np.ndarray:
        """A row of predictions for each vector; NaN where its run failed."""
        assert simulator.points is not None
        size = len(simulator.points)
        if size * len(vectors) > MAX_FORECAST_VALUES:
            raise ValueError(
                f"{size:,} points and {len(vectors):,} draws exceed {MAX_FORECAST_VALUES:,} "
                "values. Use fewer of either."
            )
        key = digest(self.simulator.identity, variant, simulator.points, vectors)
        # A function may read globals that have changed since. A store checks for that.
        if key not in self._kept or isinstance(simulator, Simulator):
            self.fit.confirm()
            store = self.store and Path(self.store) / f"forecast_{simulator.fingerprint[:16]}"
            with Runner(simulator, self.fit.inputs, store=store, executor=self.executor) as runner:
                runs = runner.run(vectors)
            refuse_failures([run.message for run in runs if run.output is None], len(runs))
            while sum(each.size for each in self._kept.values()) > MAX_FORECAST_VALUES / 4:
                del self._kept[next(iter(self._kept))]
            failed = np.full(size, np.nan)
            self._kept[key] = np.array([failed if r.output is None else r.output for r in runs])
        return self._kept[key]

    def _labels(self, points: pd.DataFrame) -> tuple[str, dict[str, Any]]:
        """The unit of predictions at `points`, and their coordinates."""
        units = {quantity: self.fit.unit_of(quantity) for quantity in points["quantity"].unique()}
        by_point = points["quantity"].map(units).to_numpy(str)
        return ", ".join(units.values()), points_to_coords(points) | {"unit": ("point", by_point)}

    def forecast(self, points: Table, limit: float | None) -> xr.Dataset:
        points, rows, simulated = self.simulated(points, self.draws)
        values = with_model_error(self.fit, simulated, points["quantity"], rows)
        unit, coords = self._labels(points)
        forecast = bands(values, self.prob, ("point",), unit, coords | {"draw": rows})
        forecast["value"] = (("draw", "point"), values, {"units": unit})
        forecast["simulated"] = (("draw", "point"), simulated, {"units": unit})
        if limit is not None:
            above = (values > _checked_limit(limit)).mean(axis=0)
            forecast["exceedance"] = ("point", above, {"limit": limit})
        return forecast.assign_attrs(failed_runs=len(self.fit.rows(self.draws)) - len(rows))

    def first_exceedance(self, wells: Table, limit: float, times: ArrayLike | None) -> xr.Dataset:
        limit, clock, duration = (
            _checked_limit(limit),
            self.simulator.clock,
            self.simulator.duration,
        )
        if times is None and duration is None:
            raise ValueError("The simulator does not say how long it runs. Give times=.")
        when = np.linspace(0, duration or 0, _TIMES + 1)[1:] if times is None else times
        when = as_points({"time": when})["time"].drop_duplicates().sort_values()
        if clock.start is None and when.dtype.kind == "M":
            clock = Clock(start=when.iloc[0])
        wells = pd.DataFrame(wells).drop(columns=["time", "time_unit"], errors="ignore")
        wells = wells.assign(well=(places := as_points(wells))["well"].to_numpy())
        wells = wells[~places.duplicated().to_numpy()]
        if (repeated := wells["well"].duplicated()).any():
            raise ValueError(
                f"Well {wells['well'][repeated].iloc[0]!r} has several places or quantities. "
                "Give each its own name."
            )
        forecast = self.forecast(wells.merge(when, how="cross"), None)
        elapsed = clock.elapsed(when.to_numpy())
        first = first_crossing(
            forecast["value"].to_numpy().reshape(-1, len(wells), len(when)), elapsed, limit
        )
        # Without interpolation, which would mix a date with "never".
        ends = np.quantile(first, levels(self.prob), axis=0, method="inverted_cdf")

        def dated(times: np.ndarray) -> np.ndarray:
            return clock.labels(np.where(np.isfinite(times), times, np.nan))

        return xr.Dataset(
            {name: ("well", dated(end)) for name, end in zip(ENDS, ends, strict=True)}
            | {
                "never": ("well", np.isinf(first).mean(axis=0)),
                "probability": (("well", "time"), (first[..., None] <= elapsed).mean(axis=0)),
                "first": (("draw", "well"), dated(first)),
            },
            {"well": wells["well"].to_numpy(str), "time": clock.labels(elapsed)},
            {"limit": limit, "prob": self.prob},
        )

    def contributions(self, points: Table) -> xr.Dataset:
        simulator, vectors = self.simulator.at(points), self.fit.vectors(self.fit.rows(self.draws))
        assert simulator.points is not None
        if (simulator.points["quantity"] != "concentration").any():
            raise ValueError("Only concentrations have parts. Leave out the other rows of points.")
        names = self._separable(vectors[0])
        other = self._run(simulator, self._without(names, vectors))
        parts = {
            name: self._run(simulator, self._without(set(names) - {name}, vectors)) - other
            for name in names
        }
        if np.nanmax(np.abs(other)) > 0:
            parts[OTHER] = other
        values = np.stack(list(parts.values()), axis=1).clip(0)
        values = values[~np.isnan(values).any(axis=(1, 2))]
        total = values.sum(axis=1, keepdims=True)
        shares = interval(values / np.where(total > 0, total, np.nan), self.prob)
        unit, coords = self._labels(simulator.points)
        dims = ("source", "point")
        return bands(values, self.prob, dims, unit, coords | {"source": list(parts)}).assign(
            {f"share_{name}": (dims, end) for name, end in zip(ENDS, shares, strict=True)}
        )

    def _without(self, sources: set[str] | list[str], vectors: np.ndarray) -> np.ndarray:
        inputs = self.fit.inputs
        off = {
            name: np.full(spec.shape or (), spec.rate_of in sources)
            for name, spec in inputs.items()
        }
        return np.where(flatten(inputs, off), 0.0, vectors)

    def _separable(self, vector: np.ndarray) -> list[str]:
        """The sources whose unknown rates switch them off, and no other source with them."""
        inputs = self.fit.inputs
        names = list(dict.fromkeys(spec.rate_of for spec in inputs.values() if spec.rate_of))
        if not names:
            raise ValueError(
                "No input is the rate of a source, so the plume cannot be split. Make the rates "
                "unknown, or mark them with gw.Input(rate_of=name)."
            )
        if not self.simulator.releases_cost_runs:
            on = np.where(self._without(names, np.ones_like(vector)), vector, 1.0)
            for name in names:
                releases = self.simulator.releases(**unflatten(inputs, self._without([name], on)))
                off = [each for each, release in releases.items() if not release.masses.any()]
                if name in releases and (name not in off or len(set(off) & set(names)) > 1):
                    raise ValueError(
                        f"The source {name!r} cannot be switched off alone. Make all its rates "
                        "unknown, under names that no other source uses."
                    )
        return names


def first_crossing(values: np.ndarray, times: np.ndarray, limit: float) -> np.ndarray:
    """When a series along the last axis first passes `limit`, linearly; infinite if never."""
    above = values > limit
    after = above.argmax(axis=-1)
    before = np.maximum(after - 1, 0)
    low, high = (
        np.take_along_axis(values, each[..., None], -1)[..., 0] for each in (before, after)
    )
    part = (limit - low) / np.where(high > low, high - low, np.inf)
    return np.where(
        above.any(axis=-1), times[before] + part * (times[after] - times[before]), np.inf
    )


def _checked_limit(limit: float) -> float:
    if not (isinstance(limit, int | float | np.number) and np.isfinite(limit)):
        raise ValueError(f"limit must be a number, in the simulator's unit, not {limit!r}.")
    return float(limit)


def side_by_side(forecasts: dict[str, xr.Dataset], prob: float) -> xr.Dataset:
    """Forecasts along ``scenario``, each with its change from the first, draw by draw."""
    names = pd.Index(list(forecasts), name="scenario", dtype=object)
    joined = xr.concat(
        list(forecasts.values()), names, join="inner", coords="minimal", compat="override"
    )
    change = (joined["value"] - joined["value"][0]).transpose("draw", "scenario", "point")
    ends = zip(ENDS, interval(change.to_numpy(), prob), strict=True)
    dims, attrs = ("scenario", "point"), joined["value"].attrs
    return joined.assign({f"change_{name}": (dims, end, attrs) for name, end in ends})
