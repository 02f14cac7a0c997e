"""What a simulator over a user's own model does, whatever its programs."""

import copy
from abc import abstractmethod
from dataclasses import replace
from typing import Self

import numpy as np
import pandas as pd

from ...site import features
from ...site.slots import Values, inputs_of
from ...site.wording import slot_words
from ..base import BaseSimulator, PlanView, Release
from . import arrays
from .prepared import Description, PreparedDeck
from .programs import RunSettings
from .rehearsal import Rehearsal

_COLUMNS = ("x", "y", "time")


class DeckSimulator[Deck: PreparedDeck](BaseSimulator):
    Array = arrays.Array
    Source = features.Source
    runs_in_threads = True
    points: pd.DataFrame

    def _set_up(self, given: Description, points: pd.DataFrame, settings: RunSettings) -> None:
        deck = self._prepare(copy.deepcopy(given))
        deck.given = deck.settled()
        self.clock, self.concentration_unit = deck.units.clock, given.concentration_unit
        self.length_unit, self.mass_unit = deck.units.length, deck.units.mass
        self.duration, self.points = deck.end, self.read_points(points, _COLUMNS)
        self._deck = deck.at(self.points, needs_height=True)
        self.inputs = inputs_of(deck.slots())
        self._settings, self._rehearsal = settings, Rehearsal()

    @abstractmethod
    def _prepare(self, given: Description) -> Deck:
        """The model as it was read, rewritten for these bindings."""

    @abstractmethod
    def _rehearse(self) -> None:
        """Raise `SimulationError` unless the rewriting keeps the model's own results."""

    def _deck_for(self, values: Values) -> Deck:
        return self._deck

    def shape_of(self, name: str, given: tuple[int | None, ...]) -> tuple[int, ...]:
        uses = [slot for slot in self._deck.slots() if name in dict(slot.unknowns)]
        if given in ((), (1,)) or not uses or not all(slot.per_cell for slot in uses):
            return super().shape_of(name, given)
        grids = [c.shape for c in self._deck.changes() if any(e.slot in uses for e in c.each)]
        shapes = [
            s for grid in grids[:1] for s in (grid, grid[1:]) if all(s in (g, g[1:]) for g in grids)
        ]
        for shape in shapes:
            if len(given) == len(shape) and all(map(lambda a, b: a in (None, b), given, shape)):
                return shape
        if shapes:
            raise ValueError(
                f"Input {name!r} must be one number, or one per cell in a shape of {shapes}, but "
                f"it has {given}."
            )
        return super().shape_of(name, given)

    def simulate(self, values: dict[str, np.ndarray]) -> np.ndarray:
        self._rehearsal.ensure(self._rehearse)
        return self._deck_for(values).predict(values, self._settings)

    def at(self, points: pd.DataFrame) -> Self:
        """The same model at other points. One without a height gives its column's mean."""
        points = self.read_points(points, _COLUMNS)
        return self._copy(points=points, _deck=self._deck.at(points, needs_height=False))

    def tightened(self) -> Self:
        """The same model with solver tolerances a hundredth as large."""
        settings = self._settings._replace(strictness=self._settings.strictness / 100)
        return self._copy(_settings=settings)

    def with_k_factor(self, name: str = "k_factor") -> Self | None:
        """This simulator with one more input: a factor on K in each cell, after all bindings.

        None if K cannot be changed, as when there are only saved flows.
        """
        if name in self.inputs or self._deck.given.k_factor:
            raise ValueError(f"The simulator already has an input {name!r}, or a factor on K.")
        if not self._deck.has_k:
            return None
        deck = self._prepare(replace(self._deck.given, k_factor=name))
        return self._copy(
            _deck=deck.at(self.points, needs_height=False),
            inputs=self.inputs | {name: inputs_of(deck.slots())[name]},
            _rehearsal=self._rehearsal if "k" in self._deck.arrays.base else Rehearsal(),
        )

    def cell_centres(self) -> tuple[np.ndarray, np.ndarray]:
        """Map coordinates x and y, as (layers, rows, columns) or (layers, cells) arrays."""
        grid = self._deck.grid
        x, y = (np.broadcast_to(each, grid.shape).copy() for each in grid.mesh.centres())
        return x, y

    def cell_elevations(self) -> np.ndarray:
        """The elevation of each cell's centre, in the shape of `cell_centres`."""
        grid = self._deck.grid
        return ((grid.top + grid.bottom) / 2).reshape(grid.shape)

    def releases(self, /, **numbers: object) -> dict[str, Release]:
        values = self.checked(numbers)
        if not self._deck.sources:
            return {}
        if self._deck.releases_cost_runs:
            self._rehearsal.ensure(self._rehearse)
        return self._deck_for(values).releases(values, self._settings)

    @property
    def releases_cost_runs(self) -> bool:
        return self._deck.releases_cost_runs

    def plan_view(self) -> PlanView:
        grid, zones = self._deck.grid, self._deck.arrays.zones()
        if zones is not None:
            zones = zones.reshape(grid.layers, -1)
            layer = (grid.active & (zones != 0)).argmax(axis=0)
            zones = zones[layer, np.arange(grid.columns)][grid.mesh.active.ravel()]
        return PlanView(list(grid.mesh.polygons()), zones, grid.mesh.active)

    def properties(self) -> dict[str, str]:
        deck = self._deck
        grid, cells = deck.grid, " by ".join(map(str, deck.grid.shape[1:]))
        found = {
            "model": f"your own, through gw.{type(self).__name__}; all else is as its files say",
            "grid": f"{grid.layers} layer(s) of {cells} cells; {grid.active.sum()} are active",
        }
        for changes in deck.changes():
            found[changes.name] = "; ".join(
                f"{each.how} {slot_words(each.slot)}" for each in changes.each
            )
        return found | deck.arrays.fixed

    def stresses(self) -> dict[str, str]:
        found = {}
        for source in self._deck.sources:
            slots = {"strength": source.strength} | source.timing | source.position
            words = [f"{name} {slot_words(slot)}" for name, slot in slots.items()]
            found[f"Source {source.name!r}"] = "; ".join([source.kind, *words])
        return found
