"""A `gw.Source` in a user's model: its cells, its schedule, and the source that it replaces."""

from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ...site.features import Source
from ...site.schedule import interval_edges, schedule_slots
from ...site.slots import Slot, Values
from ..base import SimulationError
from .layers import Layers, spread
from .units import DeckUnits

LOADING, HELD, INFLOW = "loading", "held", "inflow"


class SourceSchedule(NamedTuple):
    """A source in one run: n values, in the model's units, between n + 1 times."""

    times: np.ndarray
    values: np.ndarray
    cells: np.ndarray
    #: Of a loading, the part that each cell gets.
    shares: np.ndarray

    def at(self, time: np.ndarray) -> np.ndarray:
        return np.r_[0, self.values, 0][np.searchsorted(self.times, time, "right")]

    def mean(self, start: float, stop: float) -> float:
        """Its mean strength between two times."""
        return float(self.values @ np.diff(self.times.clip(start, stop)) / ((stop - start) or 1))

    def dose(self, end: float) -> float:
        """Its strength, summed over the simulated time."""
        return float(np.abs(self.values) @ np.diff(self.times.clip(0, end)))

    def masses(self, steps: np.ndarray, released: np.ndarray, is_held: bool) -> np.ndarray:
        """By interval, the mass, from the program's running total at the times `steps`."""
        if is_held:
            return np.diff(np.interp(np.r_[0, self.times[1:-1], steps[-1]], steps, released))
        # Within a step, inflow carries mass in proportion to its concentration.
        dose = np.r_[0, np.cumsum(np.abs(self.values) * np.diff(self.times))]
        return np.diff(np.interp(dose, np.interp(steps, self.times, dose), released))


class OwnSources(NamedTuple):
    """The model's own sources of one kind."""

    #: The n + 1 edges of n intervals in which nothing changes.
    edges: np.ndarray
    #: Sorted.
    cells: np.ndarray
    #: By interval and cell: the total of the entries, or the size of their time series.
    values: np.ndarray
    #: By cell: whether all its entries are plain numbers.
    plain: np.ndarray

    @classmethod
    def of(
        cls, edges: np.ndarray, entries: Sequence[tuple[np.ndarray, ...]], add: bool
    ) -> "OwnSources":
        """From the cells, the values and `plain` of each interval's entries, which may `add` up."""
        cells = np.unique(np.concatenate([each[0] for each in entries])).astype(int)
        values, plain = np.full((len(entries), len(cells)), np.nan), np.ones(len(cells), bool)
        for row, (where, strengths, is_plain) in zip(values, entries, strict=True):
            at = np.searchsorted(cells, where)
            order = np.abs(strengths).argsort()
            row[at[order]] = np.bincount(at, strengths)[at[order]] if add else strengths[order]
            plain[at[~is_plain if add else ~is_plain | (row[at] != strengths)]] = False
        return cls(np.unique(edges), cells, values[np.diff(edges) > 0], plain)

    def strengths(self, cells: np.ndarray) -> np.ndarray:
        """The largest that each of `cells` has at any time."""
        largest = dict(zip(self.cells, np.nan_to_num(np.abs(self.values)).max(axis=0), strict=True))
        return np.array([largest.get(cell, 0.0) for cell in cells])

    def releasing(self) -> np.ndarray:
        return self.cells[np.nan_to_num(self.values).any(axis=0)]

    def equivalent(
        self, source: "BoundSource", shape: tuple[int, ...], taken: list[int]
    ) -> Source | None:
        """A source like `source` that does what the model does, in as many of its cells as it can.

        `shape` is that of the grid, or of one layer if the cells are columns. Cells that are
        `taken` are left out, and its own are added to those.
        """
        wanted = self.cells if source.moves else source.cells % np.prod(shape)
        wanted = np.setdiff1d(np.intersect1d(wanted, self.releasing()), taken)
        usable = self.plain & np.isin(self.cells, wanted)
        if not usable.any():
            return None
        cells, values = self.cells[usable], self.values[:, usable]
        values = values if source.kind == HELD else np.nan_to_num(values)
        sizes = self.strengths(cells)
        forms = values / sizes if source.kind == LOADING else values
        strongest = forms[:, [sizes.argmax()]]
        alike = np.isclose(forms, strongest, rtol=1e-9, atol=0, equal_nan=True).all(axis=0)
        mask = np.isin(np.arange(np.prod(shape)), cells[alike]).reshape(shape)
        (on,) = np.nonzero(~np.isnan(strongest[:, 0]))
        if on[-1] - on[0] >= len(on):  # it is held, then free, then held again
            return None
        taken += cells[alike].tolist()
        times, name = self.edges[on[0] : on[-1] + 2], source.name
        if source.kind == LOADING:
            return Source(rate=values[:, alike].sum(axis=1), times=times, cells=mask, name=name)
        package = source.given.package
        return Source(
            concentration=strongest[on, 0], times=times, cells=mask, package=package, name=name
        )


class BoundSource:
    """A `gw.Source` whose numbers are checked, and whose cells `place` or `claim` then finds."""

    def __init__(self, source: Source, number: int, units: DeckUnits, end: float) -> None:
        if not isinstance(source, Source):
            raise TypeError(f"sources must hold gw.Source objects, not {source!r}.")
        self.given, self.end = source, end
        name = self.name = source.name or f"source {number}"
        is_rate = source.rate is not None
        if is_rate == (source.concentration is not None) or (is_rate and source.package):
            raise TypeError(
                f"Give {name} a rate, a concentration, or a concentration and a package."
            )
        self.kind = LOADING if is_rate else INFLOW if source.package else HELD
        unit, self.conversion = units.rate(source.unit) if is_rate else units.content(source.unit)
        self.timing, shapes = schedule_slots(name, source, units.clock)
        self.strength = Slot(
            f"The {'rate' if is_rate else 'concentration'} of {name}",
            source.rate if is_rate else source.concentration,
            ((), (1,)) if shapes[0] == (1,) else shapes,
            unit,
            rate_of=name,
        )
        self.position: dict[str, Slot] = {}
        if any(each is not None for each in (source.x, source.y, source.z, source.size)):
            if source.cells is not None or source.x is None or source.y is None:
                raise TypeError(f"Give {name} both x and y, or cells and no position or size.")
            size = 0.0 if source.size is None else source.size
            self.position = {
                "x": Slot(f"x of {name}", source.x, unit=units.length),
                "y": Slot(f"y of {name}", source.y, unit=units.length),
                "size": Slot(f"size of {name}", size, ((), (2,)), units.length, "0 or more"),
            }
        self.moves = any(slot.unknowns for slot in self.position.values())
        if not isinstance(source.z, float | int | np.number | None) or (self.moves and not is_rate):
            raise ValueError(
                f"The place of {name} cannot be unknown in this way, because predictions would "
                "jump from cell to cell. Only a rate may have an unknown x, y or size."
            )
        self.slots = [self.strength, *self.timing.values(), *self.position.values()]
        self.cells, self.shares = np.empty(0, int), np.empty(0)
        #: Its place was given on the map only, so it lies in the uppermost cells.
        self.on_top = False

    def edges(self, values: Values | None) -> np.ndarray:
        """Its times in a run; without `values`, NaN for those that are unknown."""
        if values is None:
            numbers = {name: slot.known.copy() for name, slot in self.timing.items()}
            for name, slot in self.timing.items():
                for _, index in slot.unknowns:
                    numbers[name][index] = np.nan
        else:
            numbers = {name: slot.fill(values) for name, slot in self.timing.items()}
        times = interval_edges(self.name, numbers)
        return np.where(times == np.inf, np.fmax(self.end, times[0]), times)

    def refuse_idle(self, times: np.ndarray, why: str = "") -> None:
        idle = (times[1:] <= times[:-1]) | (times[1:] <= 0) | (times[:-1] >= self.end)
        if idle.any():
            raise ValueError(
                f"Interval {idle.argmax() + 1} of {self.name} changes nothing: it is empty{why} or "
                f"outside the simulation (0 to {self.end:g}). Its times are {self.edges(None)}; "
                "correct them."
            )

    def chosen(self, grid: Layers, interpolate: bool) -> np.ndarray | None:
        """The cells that the user chose, if any, which are columns if it is then `on_top`."""
        source = self.given
        if self.position:
            self.on_top = source.z is None
            if self.moves:
                return self.cells
            cells, self.shares = self._under(grid, {}, interpolate)
            return cells
        if source.cells is None:
            return None
        if is_mask := (given := np.asarray(source.cells)).dtype == bool:
            self.on_top = given.shape == grid.shape[1:]
            mask = given if self.on_top else spread(given, grid.shape, f"The mask of {self.name}")
            cells = np.flatnonzero(mask)
        else:
            try:
                cells = np.unique(np.ravel_multi_index(tuple(np.atleast_2d(given).T), grid.shape))
            except (TypeError, ValueError):
                raise ValueError(
                    f"The cells of {self.name} must be zero-based ids within the grid's shape, "
                    f"{grid.shape}, or a mask of booleans. They are {source.cells!s}."
                ) from None
        active = (grid.mesh.active if self.on_top else grid.active).flat[cells]
        if not active.any() or not (is_mask or active.all()):
            raise ValueError(
                f"Binding {self.name} changes nothing in inactive cells. Choose active ones."
            )
        return cells[active]

    def _under(self, grid: Layers, values: Values, smooth: bool) -> tuple[np.ndarray, np.ndarray]:
        """The cells at its position, or the columns if it has no elevation, and their shares."""
        x, y, size = (slot.fill(values) for slot in self.position.values())
        if self.kind == LOADING and smooth:
            cells, shares = grid.mesh.footprint(float(x), float(y), size, self.name)
            cells, shares = cells[shares > 1e-7], shares[shares > 1e-7]  # more than rounding
        else:
            cells = grid.mesh.centred_under(float(x), float(y), size, self.name)
            shares = grid.mesh.areas()[cells]
        if self.given.z is not None:
            (layer,) = grid.layer_at(grid.mesh.cells_at(x, y, [self.name]), np.array(self.given.z))
            if layer < 0:
                raise ValueError(
                    f"No active cell holds {self.name} at the elevation {self.given.z}."
                )
            active = grid.active[layer, cells]
            cells, shares = layer * grid.columns + cells[active], shares[active]
        return cells, shares / shares.sum()

    def place(self, grid: Layers, own: OwnSources, interpolate: bool) -> None:
        """Find the cells of a loading or a fixed concentration, and a loading's shares."""
        cells = self.chosen(grid, interpolate)
        if cells is None and not (cells := own.releasing()).size:
            kind = "mass loading (SRC)" if self.kind == LOADING else "fixed concentration (CNC)"
            raise ValueError(
                f"The model has no {kind} for {self.name} to take over. Give it cells=, or x= and "
                "y=; for a well or recharge, give package=."
            )
        cells = grid.uppermost(cells) if self.on_top else cells
        self.cells = np.sort(cells)
        if self.position:
            self.shares = self.shares[cells.argsort()]
        else:
            shares = own.strengths(self.cells)
            shares = shares if shares.all() else np.ones(len(shares))
            self.shares = shares / shares.sum()

    def claim(
        self,
        grid: Layers,
        own: OwnSources,
        wet: np.ndarray,
        by_column: bool,
        others: Sequence["BoundSource"],
    ) -> None:
        """Find its cells among those, or the columns, where its package lets water in: `wet`."""
        cells, package = self.chosen(grid, False), self.given.package
        if cells is None:
            self.cells = np.intersect1d(wet, own.releasing())
        elif by_column or self.on_top:
            self.cells = wet[np.isin(wet % grid.columns, cells % grid.columns)]
        else:
            self.cells = np.intersect1d(wet, cells)
        if not self.cells.size:
            raise ValueError(
                f"Binding {self.name} changes nothing: {package} brings in no "
                + ("mass. Give cells=." if cells is None else "water there. Choose other cells.")
            )
        if any(np.intersect1d(self.cells, other.cells).size for other in others):
            raise ValueError(
                f"{self.name} shares cells of {package} with another source, which would then "
                "change nothing there. Give each its own cells, or join their times."
            )

    def schedule(self, values: Values, grid: Layers) -> SourceSchedule:
        times, cells, shares = self.edges(values), self.cells, self.shares
        if self.moves:
            cells, shares = self._under(grid, values, True)
            cells = grid.uppermost(cells) if self.on_top else cells
        strength = np.broadcast_to(self.strength.fill(values), len(times) - 1)
        return SourceSchedule(times, strength * self.conversion, cells, shares)

    def centre(self, values: Values, grid: Layers) -> tuple[float, float]:
        if not self.position:
            return grid.centre(self.cells)
        return float(self.position["x"].fill(values)), float(self.position["y"].fill(values))

    def identity(self) -> list[object]:
        """For fingerprints. What format 1 lacked is there only if it is used."""
        slots = [*self.timing.values(), self.strength]
        slots += self.position.values() if self.moves else []
        parts = [*((slot.known, slot.unknowns) for slot in slots), self.conversion, self.cells]
        parts += [] if "times" in self.timing else [list(self.timing)]
        return parts + ([self.given.z] if self.moves else [])

    def check_delivery(self, schedule: SourceSchedule, came: float, went: float) -> None:
        """Refuse a run in which it had no effect, given the mass that `came` and `went` by it."""
        planned = schedule.dose(self.end)
        if self.kind == LOADING and came < 0.99 * planned and schedule.values.min() >= 0:
            raise SimulationError(
                f"Only {came / planned:.0%} of the mass of {self.name} reached the aquifer: its "
                "cells are dry or held at a fixed concentration. Choose deeper cells."
            )
        if self.kind == HELD and planned and not (came or went):
            raise SimulationError(
                f"No mass came from {self.name}: its cells are dry or cut off. Choose deeper cells."
            )
        if self.kind == INFLOW and planned and not came:
            raise SimulationError(
                f"Binding {self.name} changes nothing: no water came in through its cells while "
                "it was on. Check its cells and times."
            )


def listed(sources: Source | Iterable[Source]) -> list[Source]:
    return list(sources) if isinstance(sources, Iterable) else [sources]


def equivalents(
    sources: Sequence[BoundSource],
    own_like: Callable[[BoundSource], tuple[OwnSources, tuple[int, ...]]],
) -> list[Source]:
    """Sources in the place of `sources` that leave the model as it is; see `OwnSources`."""
    taken: dict[object, list[int]] = {}
    found = []
    for source in sources:
        own, shape = own_like(source)
        key = source.kind, str(source.given.package).lower()
        found.append(own.equivalent(source, shape, taken.setdefault(key, [])))
    return [source for source in found if source]


def bind_sources(given: Sequence[Source], units: DeckUnits, end: float) -> list[BoundSource]:
    sources = [BoundSource(source, i, units, end) for i, source in enumerate(given, start=1)]
    if len({source.name for source in sources}) < len(sources):
        raise ValueError("Two sources have the same name. Give each its own.")
    for source in sources:
        source.refuse_idle(source.edges(None))
    return sources


def replaced_cells(sources: Sequence[BoundSource], own: OwnSources) -> np.ndarray:
    """The cells in which `sources`, all of one kind, take the place of the model's `own`."""
    cells = np.concatenate([np.empty(0, int), *(source.cells for source in sources)])
    moving = [source for source in sources if source.moves]
    if any(source.given.replaces for source in moving):
        return np.union1d(cells, own.cells)
    undecided = [source.name for source in moving if source.given.replaces is None]
    if undecided and np.setdiff1d(own.releasing(), cells).size:
        raise ValueError(
            f"The model has a mass loading of its own, and {undecided[0]} has an unknown position. "
            "Give it replaces=True if it is that loading, or replaces=False to keep both."
        )
    return cells
