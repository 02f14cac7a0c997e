"""A model made ready for many runs: all that does not change is worked out once."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd

from ...site.features import Source, Time
from ...site.slots import Slot, Values
from ..base import Release
from .arrays import Binding, BoundArrays, Changes
from .layers import Layers
from .programs import RunSettings
from .screens import Screens, locate
from .sources import HELD, LOADING, BoundSource, SourceSchedule
from .units import DeckUnits


@dataclass(frozen=True, kw_only=True)
class Description:
    """What the user said about the model, and what to change in it."""

    concentration_unit: str
    length_unit: str | None
    time_unit: str | None
    start_date: Time | None
    origin: tuple[float, float] | None
    rotation: float | None
    interpolate: bool
    arrays: Mapping[str, Binding]
    sources: Sequence[Source]
    #: By package and column.
    boundaries: Mapping[str, Mapping[str, Binding]] = field(default_factory=dict)
    recharge: Binding | None = None
    k_factor: str | None = None


class PreparedDeck(ABC):
    """Keeps only bytes and arrays, so it is safe to share between threads and to pickle."""

    given: Description
    grid: Layers
    units: DeckUnits
    #: The simulated time.
    end: float
    arrays: BoundArrays
    sources: list[BoundSource]
    #: Whether K can be changed, which needs the flow model.
    has_k: bool
    points: pd.DataFrame
    screens: Screens

    @abstractmethod
    def predict(self, values: Values, settings: RunSettings) -> np.ndarray:
        """A value for each of `points`."""

    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def _plan_output(self, times: np.ndarray) -> None:
        """Have the programs save what `points`, at these `times`, need."""

    @abstractmethod
    def _released(
        self, values: Values, schedules: list[SourceSchedule], settings: RunSettings
    ) -> dict[int, tuple[np.ndarray, np.ndarray]]:
        """By the index of each source that is no loading: times, and its running total of mass."""

    def slots(self) -> list[Slot]:
        return self.arrays.slots + [slot for source in self.sources for slot in source.slots]

    def changes(self) -> list[Changes]:
        return list(self.arrays.changes.values())

    def settled(self) -> Description:
        """`given`, with every function of an array replaced by the mask that it gave."""
        arrays = {name: changes.binding for name, changes in self.arrays.changes.items()}
        return replace(self.given, arrays=arrays)

    def schedules(self, values: Values) -> list[SourceSchedule]:
        return [source.schedule(values, self.grid) for source in self.sources]

    def at(self, points: pd.DataFrame, needs_height: bool) -> Self:
        times = self.units.clock.elapsed(points["time"].to_numpy())
        if (wrong := (times < 0) | (times > self.end * (1 + 1e-9))).any():
            raise ValueError(
                f"points row {wrong.argmax()} (well {points['well'][wrong.argmax()]!r}) is outside "
                f"the simulation, which runs from time 0 to {self.end:g}. Check its time and the "
                "start date, or lengthen the model's last period."
            )
        times, placed = times.clip(max=self.end), (points["quantity"] != "flow").to_numpy()
        other = copy.copy(self)
        other.points = points
        other.screens = locate(
            points[placed], times[placed], self.grid, needs_height, self.given.interpolate
        )
        other._plan_output(times)
        return other

    @property
    def releases_cost_runs(self) -> bool:
        return any(source.kind != LOADING for source in self.sources)

    def releases(self, values: Values, settings: RunSettings) -> dict[str, Release]:
        schedules, releases = self.schedules(values), {}
        totals = self._released(values, schedules, settings) if self.releases_cost_runs else {}
        for index, (source, schedule) in enumerate(zip(self.sources, schedules, strict=True)):
            times = schedule.times.clip(0, self.end)
            if source.kind == LOADING:
                masses = schedule.values * np.diff(times)
            else:
                masses = schedule.masses(*totals[index], source.kind == HELD)
            masses = masses * self.units.mass_per_volume
            releases[source.name] = Release(times, masses, *source.centre(values, self.grid))
        return releases
