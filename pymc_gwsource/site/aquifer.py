"""The description of a site with one confined layer, checked and free of any solver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import ndimage

from .features import FixedHead, Number, Numbers, RegionalFlow, Source, Time, Well
from .grid import Grid, whole_number
from .schedule import interval_edges, schedule_slots
from .slots import Slot, Values
from .units import Clock, as_dates, factor, kind_of, mass_units
from .zones import Zones

#: One number, one for each zone in order or by its label, or one for each cell.
type Field = Numbers | Mapping[Any, Number]

# Numbers that may vary by zone or by cell: unit, allowed values, and whether they act by ratios.
FIELDS = {
    "K": ("{L}/{T}", "above 0", True),
    "porosity": ("", "above 0 and at most 1", True),
    "longitudinal_dispersivity": ("{L}", "0 or more", True),
    "transverse_dispersivity": ("{L}", "0 or more", True),
    "diffusion": ("{L}2/{T}", "0 or more", False),
    "retardation": ("", "1 or more", True),
    "decay": ("1/{T}", "0 or more", False),
    "recharge": ("{L}/{T}", "0 or more", False),
    "specific_storage": ("1/{L}", "0 or more", True),
}
ADVECTION = ("utvd", "tvd", "upstream")
_FOR_DECKS = ("z", "cells", "package", "replaces")
_EDGES: dict[str, Any] = {
    "west": np.s_[:, 0],
    "east": np.s_[:, -1],
    "north": np.s_[0],
    "south": np.s_[-1],
}


@dataclass(frozen=True, eq=False)
class Part:
    """A source, well or boundary, with its numbers as slots."""

    name: str
    label: str
    slots: dict[str, Slot]
    #: Turns a source's strength into the site's concentration, or concentration x volume / time.
    conversion: float = 1.0
    #: The cells of a fixed head.
    mask: np.ndarray | None = None

    def fill(self, values: Values) -> dict[str, np.ndarray]:
        """Its numbers, with `times` as the edges of the intervals in which it is on."""
        numbers = {name: slot.fill(values) for name, slot in self.slots.items()}
        return numbers | {"times": interval_edges(self.label, numbers)}

    def pull(self, values: Values, worth: Values, gradients: dict[str, np.ndarray]) -> None:
        """The reverse of `fill`: add the derivatives by its numbers to those by the inputs."""
        for name, slot in self.slots.items():
            if not slot.unknowns:
                continue
            if name in ("start", "stop", "duration"):
                first, last = worth["times"].T
                of_start = first + last if "duration" in self.slots else first
                slot.pull(values, of_start if name == "start" else last, gradients)
            else:
                slot.pull(values, worth[name], gradients)

    def has_unknown(self, *names: str) -> bool:
        return any(self.slots[name].unknowns for name in names if name in self.slots)

    @property
    def is_timed(self) -> bool:
        return not self.slots.keys().isdisjoint(("times", "start", "stop"))


@dataclass(frozen=True, eq=False, kw_only=True)
class Site:
    """The data of `gw.Aquifer`, which documents them."""

    grid: Grid
    thickness: Number
    K: Field
    porosity: Field
    longitudinal_dispersivity: Field
    transverse_dispersivity: Field
    heads: Sequence[FixedHead] | FixedHead | RegionalFlow
    end: Time
    start: Time | None = None
    steps: int = 100
    sources: Sequence[Source] = ()
    wells: Sequence[Well] = ()
    zones: ArrayLike | None = None
    diffusion: Field = 0.0
    retardation: Field = 1.0
    decay: Field = 0.0
    recharge: Field = 0.0
    specific_storage: Field = 0.0
    background: Number = 0.0
    advection: str = "utvd"
    length_unit: str = "m"
    time_unit: str = "d"
    concentration_unit: str = "mg/L"
    mass_unit: str = ""

    clock: Clock = field(init=False, repr=False)
    duration: float = field(init=False, repr=False)
    #: For each cell, the position of its zone among the sorted zones.
    zone_index: np.ndarray = field(init=False, repr=False)
    #: The mass, in `mass_unit`, of a unit of volume at a unit of concentration.
    mass_per_volume: float = field(init=False, repr=False)
    slots: dict[str, Slot] = field(init=False, repr=False)
    source_parts: list[Part] = field(init=False, repr=False)
    well_parts: list[Part] = field(init=False, repr=False)
    head_parts: list[Part] = field(init=False, repr=False)

    def __post_init__(self) -> None:
        if not isinstance(self.grid, Grid):
            raise TypeError(f"grid must be a gw.Grid(rows, columns, cell_size), not {self.grid!r}.")
        if self.advection not in ADVECTION:
            raise ValueError(f"advection must be one of {ADVECTION}, not {self.advection!r}.")
        whole_number("steps", self.steps)
        derived = vars(self)
        derived.update(self._units())
        derived.update(self._calendar())
        zones = None
        if self.zones is not None:
            zones = Zones(self.grid.array("zones", self.zones), self.grid.active)
        derived.update(
            zone_index=zones.index if zones else np.zeros(self.grid.shape, int),
            slots=self._slots(zones),
            source_parts=[self._source(*each) for each in _named(self.sources, Source)],
            well_parts=[self._well(*each) for each in _named(self.wells, Well)],
            head_parts=self._boundaries(),
        )
        names = [part.name for part in self.source_parts + self.well_parts]
        if repeated := {name for name in names if names.count(name) > 1}:
            raise ValueError(f"Sources and wells need different names, but share {repeated}.")
        for part in self.source_parts + self.well_parts:
            self._check_known(part)

    def all_slots(self) -> list[Slot]:
        """In the order that inputs are listed: K, sources, wells, heads, then the rest."""
        K, *others = self.slots.values()
        parts = self.source_parts + self.well_parts + self.head_parts
        return [K, *(slot for part in parts for slot in part.slots.values()), *others]

    def span(self) -> str:
        """The simulated time, for messages."""
        first, last = self.clock.labels([0, self.duration])
        return f"{first} to {last}" + (f" {self.time_unit}" if self.start is None else "")

    def _units(self) -> dict[str, Any]:
        for name, kinds in {
            "length_unit": ["length"],
            "time_unit": ["time"],
            "concentration_unit": ["mass/volume", "activity/volume"],
        }.items():
            if kind_of(unit := getattr(self, name)) not in kinds:
                raise ValueError(f"{name} must measure {' or '.join(kinds)}; {unit!r} does not.")
        mass, per_volume = mass_units(self.concentration_unit, self.length_unit, self.mass_unit)
        return {"mass_unit": mass, "mass_per_volume": per_volume}

    def _calendar(self) -> dict[str, Any]:
        if isinstance(self.start, int | float | np.number):
            raise ValueError("start must be a date. Without one, time is counted from 0.")
        clock = Clock(self.time_unit, None if self.start is None else as_dates(self.start))
        end = Slot("end, counted from the start,", self.end, rule="above 0", clock=clock)
        if end.unknowns:
            raise ValueError("end cannot be unknown. Give the last time that you will predict.")
        return {"clock": clock, "duration": float(end.known)}

    def _slots(self, zones: Zones | None) -> dict[str, Slot]:
        by_zone = (len(zones.labels),) if zones else ()
        slots = {}
        for name, (unit, rule, positive) in FIELDS.items():
            shapes = (by_zone if name == "K" else (), (), by_zone, self.grid.shape)
            unit = unit.format(L=self.length_unit, T=self.time_unit)
            given = getattr(self, name)
            if isinstance(given, Mapping) and not zones:
                raise ValueError(f"{name} is given for the zones {list(given)}. Give zones too.")
            given = _where(self.grid.active, zones.ordered(name, given) if zones else given)
            slots[name] = Slot(name, given, shapes, unit, rule, positive=positive)
        length, concentration = self.length_unit, self.concentration_unit
        return slots | {
            "thickness": Slot("thickness", self.thickness, ((),), length, "above 0", positive=True),
            "background": Slot("background", self.background, ((),), concentration, "0 or more"),
        }

    def _position(self, label: str, feature: Source | Well) -> dict[str, Slot]:
        return {
            n: Slot(f"{n} of {label}", getattr(feature, n), unit=self.length_unit) for n in "xy"
        }

    def _source(self, name: str, source: Source) -> Part:
        label = f"Source {name!r}"
        if given := [n for n in _FOR_DECKS if getattr(source, n) is not None]:
            raise ValueError(f"{label} has {given}, which only your own model can use. Omit them.")
        if source.x is None or source.y is None:
            raise ValueError(f"{label} needs a position. Give x and y.")
        if (source.rate is None) == (source.concentration is None):
            raise ValueError(f"{label} needs either a rate or a concentration.")
        if source.rate is None:
            kind, unit = "concentration", source.unit or self.concentration_unit
            conversion, size = factor(unit, self.concentration_unit), self.grid.cell_size
        elif source.unit is None:
            raise ValueError(f"{label} needs the unit of its rate, such as unit='kg/d'.")
        else:
            kind, unit, size = "rate", source.unit, np.zeros(2)
            conversion = factor(unit, f"{self.mass_unit}/{self.time_unit}") / self.mass_per_volume
        slots, shapes = schedule_slots(label, source, self.clock)
        strength = getattr(source, kind)
        slots[kind] = Slot(f"{kind} of {label}", strength, shapes, unit, "0 or more", rate_of=name)
        slots["size"] = Slot(
            f"size of {label}",
            size if source.size is None else source.size,
            ((), (2,)),
            self.length_unit,
            "0 or more" if kind == "rate" else "above 0",
        )
        return Part(name, label, self._position(label, source) | slots, conversion)

    def _well(self, name: str, well: Well) -> Part:
        label = f"Well {name!r}"
        slots, shapes = schedule_slots(label, well, self.clock)
        unit = f"{self.length_unit}3/{self.time_unit}"
        slots["rate"] = Slot(f"rate of {label}", well.rate, shapes, unit)
        if well.concentration is not None:
            slots["concentration"] = Slot(
                f"concentration of {label}",
                well.concentration,
                shapes,
                self.concentration_unit,
                "0 or more",
                rate_of=name,
            )
        return Part(name, label, self._position(label, well) | slots)

    def _boundaries(self) -> list[Part]:
        if isinstance(self.heads, RegionalFlow):
            slots = {
                name: Slot(name, getattr(self.heads, name), unit=unit, rule=rule)
                for name, unit, rule in [
                    ("gradient", "", "0 or more"),
                    ("azimuth", "degrees", "finite"),
                    ("head", self.length_unit, "finite"),
                ]
            }
            parts = [Part("regional flow", "RegionalFlow", slots)]
            count = outer_edge(self.grid.active).astype(int)
        else:
            parts = [self._fixed_head(*each) for each in _named(self.heads, FixedHead)]
            count = np.sum([np.zeros(self.grid.shape), *(part.mask for part in parts)], axis=0)
        if (count > 1).any():
            raise ValueError(
                f"The cell {np.argwhere(count > 1)[0].tolist()} has two fixed heads. List the "
                "cells of one of them, and leave that cell out."
            )
        regions, _ = ndimage.label(self.grid.active)
        if (adrift := self.grid.active & ~np.isin(regions, regions[count > 0])).any():
            raise ValueError(
                f"No fixed head is connected to the cell {np.argwhere(adrift)[0].tolist()}, so "
                "its head is undetermined. Add one to heads, or make the cell inactive."
            )
        return parts

    def _fixed_head(self, name: str, boundary: FixedHead) -> Part:
        label, mask = f"FixedHead {name.split()[-1]}", np.zeros(self.grid.shape, bool)
        cells = np.asarray(boundary.cells)
        if isinstance(boundary.cells, str) and boundary.cells in _EDGES:
            mask[_EDGES[boundary.cells]] = self.grid.active[_EDGES[boundary.cells]]
        elif cells.dtype == bool:
            mask = self.grid.array(f"cells of {label}", cells)
        elif cells.dtype.kind in "iu" and cells.shape[1:] == (2,):
            if (outside := ((cells < 0) | (cells >= self.grid.shape)).any(axis=1)).any():
                raise ValueError(
                    f"{label}: the cell {cells[outside][0].tolist()} is outside the grid of "
                    f"{self.grid.shape}. Count (row, column) from 0."
                )
            mask[tuple(cells.T)] = True
        else:
            raise ValueError(
                f"{label}: cells must be one of {list(_EDGES)}, a list of (row, column), or an "
                "array of booleans."
            )
        if not mask.any() or (mask & ~self.grid.active).any():
            raise ValueError(f"{label} has no cells, or lies in inactive ones. Give active cells.")
        slots, shapes = schedule_slots(label, boundary, self.clock)
        if "times" in slots:
            first, last = slots["times"].known[[0, -1]]
            ends = {0, len(slots["times"].known) - 1}
            unknown_end = any(index in ends for _, index in slots["times"].unknowns)
            if first > 0 or last < self.duration * (1 - 1e-9) or unknown_end:
                raise ValueError(f"{label}: times must cover the simulation, {self.span()}.")
        head = _where(mask, boundary.head)
        slots["head"] = Slot(f"head of {label}", head, (*shapes, mask.shape), self.length_unit)
        return Part(name, label, slots, mask=mask)

    def _check_known(self, part: Part) -> None:
        """Refuse a bad position or date now, if it does not have to wait for a run."""
        known = {name: slot.known for name, slot in part.slots.items() if not slot.unknowns}
        if "x" in known and "y" in known:
            self.grid.cells_at(known["x"], known["y"], [part.label])
        if (start := np.min(known.get("times", known.get("start", 0)))) >= self.duration:
            raise ValueError(
                f"{part.label} starts at {self.clock.labels(start)}, outside the simulation, "
                f"{self.span()}. Correct the time, or give a later end."
            )


def outer_edge(active: np.ndarray) -> np.ndarray:
    """The active cells on the outside of the aquifer; those round a hole in it are not."""
    return active & ~ndimage.binary_erosion(ndimage.binary_fill_holes(active))


def _where(used: np.ndarray, given: Any) -> Any:
    """`given`, with a valid number in the cells where an array's value has no meaning."""
    if np.shape(np.array(given, object) if isinstance(given, list) else given) != used.shape:
        return given
    return np.where(used, given, np.asarray(given)[used][0])


def _named[Feature](features: Any, kind: type[Feature]) -> list[tuple[str, Feature]]:
    features = list(features) if isinstance(features, list | tuple) else [features]
    for feature in features:
        if not isinstance(feature, kind):
            raise TypeError(f"Expected a list of gw.{kind.__name__}, but it holds {feature!r}.")
    return [
        (str(getattr(feature, "name", None) or f"{kind.__name__.lower()} {number}"), feature)
        for number, feature in enumerate(features, start=1)
    ]
