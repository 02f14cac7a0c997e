"""The description of a site with one confined layer, checked and free of any solver."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any

import numpy as np
from scipy import ndimage

from .features import FixedHead, RegionalFlow, Source, Well
from .grid import Grid, whole_number
from .slots import Slot
from .units import Clock, as_dates, factor, kind_of, mass_units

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

    def fill(self, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Its numbers, with `times` as the edges of the intervals in which it is on."""
        numbers = {name: slot.fill(values) for name, slot in self.slots.items()}
        if "times" not in numbers:
            start = numbers.get("start", -np.inf)
            stop = start + numbers["duration"] if "duration" in numbers else np.inf
            numbers["times"] = np.array([start, numbers.get("stop", stop)])
        if (numbers["times"][1:] < numbers["times"][:-1]).any():
            raise ValueError(
                f"{self.label} stops before it starts: its times are {numbers['times']}. Put "
                "them in order; if both are unknown, give start and duration instead."
            )
        return numbers


@dataclass(frozen=True, eq=False, kw_only=True)
class Site:
    """The data of `gw.Aquifer`, which documents them."""

    grid: Grid
    thickness: Any
    K: Any
    porosity: Any
    longitudinal_dispersivity: Any
    transverse_dispersivity: Any
    heads: Sequence[FixedHead] | FixedHead | RegionalFlow
    end: Any
    start: Any = None
    steps: int = 100
    sources: Sequence[Source] = ()
    wells: Sequence[Well] = ()
    zones: Any = None
    diffusion: Any = 0.0
    retardation: Any = 1.0
    decay: Any = 0.0
    recharge: Any = 0.0
    specific_storage: Any = 0.0
    background: Any = 0.0
    advection: str = "tvd"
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
        if self.advection not in ("tvd", "upstream"):
            raise ValueError(f"advection must be 'tvd' or 'upstream', not {self.advection!r}.")
        whole_number("steps", self.steps)
        derived = vars(self)
        derived.update(self._units())
        derived.update(self._calendar())
        derived.update(zone_index=self._zone_index())
        derived.update(
            slots=self._slots(),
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

    def _zone_index(self) -> np.ndarray:
        index = np.zeros(self.grid.shape, int)
        if self.zones is not None:
            zones = self.grid.array("zones", self.zones)[self.grid.active]
            if (zones != zones).any():
                raise ValueError("zones has gaps in active cells. Give every one a zone.")
            index[self.grid.active] = np.unique(zones, return_inverse=True)[1]
        return index

    def _slots(self) -> dict[str, Slot]:
        by_zone = () if self.zones is None else (int(self.zone_index.max()) + 1,)
        slots = {}
        for name, (unit, rule, positive) in FIELDS.items():
            shapes = (by_zone if name == "K" else (), (), by_zone, self.grid.shape)
            unit = unit.format(L=self.length_unit, T=self.time_unit)
            given = getattr(self, name)
            if isinstance(given, Mapping):
                given = self._by_label(name, given)
            given = self._where(self.grid.active, given)
            slots[name] = Slot(name, given, shapes, unit, rule, positive=positive)
        length, concentration = self.length_unit, self.concentration_unit
        return slots | {
            "thickness": Slot("thickness", self.thickness, ((),), length, "above 0", positive=True),
            "background": Slot("background", self.background, ((),), concentration, "0 or more"),
        }

    def _by_label(self, name: str, given: Mapping[Any, Any]) -> list[Any]:
        zones = [] if self.zones is None else np.asarray(self.zones)[self.grid.active]
        labels = np.unique(zones).tolist()
        if set(given) != set(labels):
            raise ValueError(f"{name} is given for {list(given)}, but the zones are {labels}.")
        return [given[label] for label in labels]

    def _where(self, used: np.ndarray, given: Any) -> Any:
        """`given`, with a valid number in the cells where an array's value has no meaning."""
        if np.shape(np.array(given, object) if isinstance(given, list) else given) != used.shape:
            return given
        return np.where(used, given, np.asarray(given)[used][0])

    def _schedule(self, label: str, feature: Any) -> tuple[dict[str, Slot], tuple[Any, ...]]:
        """The slots that say when a feature is on, and the shapes that its strength may have."""
        names = ("times", "start", "stop", "duration")
        given = {n: value for n in names if (value := getattr(feature, n, None)) is not None}
        if ("times" in given and len(given) > 1) or {"stop", "duration"} <= set(given):
            raise ValueError(
                f"{label} has {list(given)}. Give times, or start with one of stop and duration."
            )
        if "times" in given and (np.ndim(feature.times) != 1 or len(feature.times) < 2):
            raise ValueError(f"{label}: times must list the n + 1 edges of n intervals.")
        if "times" not in given and (isinstance(feature, Source) or "duration" in given):
            given.setdefault("start", 0.0)
        if isinstance(given.get("duration"), timedelta | np.timedelta64):
            given["duration"] = self.clock.elapsed(np.timedelta64(given["duration"]))
        slots = {
            name: Slot(
                f"{name} of {label}",
                value,
                ((len(value),) if name == "times" else (),),
                self.time_unit,
                "0 or more" if name == "duration" else "finite",
                clock=None if name == "duration" else self.clock,
            )
            for name, value in given.items()
        }
        return slots, (((len(feature.times) - 1,), ()) if "times" in given else ((),))

    def _position(self, label: str, feature: Source | Well) -> dict[str, Slot]:
        return {
            n: Slot(f"{n} of {label}", getattr(feature, n), unit=self.length_unit) for n in "xy"
        }

    def _source(self, name: str, source: Source) -> Part:
        label = f"Source {name!r}"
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
        slots, shapes = self._schedule(label, source)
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
        slots, shapes = self._schedule(label, well)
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
        slots, shapes = self._schedule(label, boundary)
        if "times" in slots:
            first, last = slots["times"].known[[0, -1]]
            unknown = {index % len(boundary.times) for _, index in slots["times"].unknowns}
            if (
                first > 0
                or last < self.duration * (1 - 1e-9)
                or unknown & {0, len(boundary.times) - 1}
            ):
                raise ValueError(f"{label}: times must cover the simulation, {self.span()}.")
        head = self._where(mask, boundary.head)
        slots["head"] = Slot(f"head of {label}", head, (*shapes, mask.shape), self.length_unit)
        return Part(name, label, slots, mask=mask)

    def _check_known(self, part: Part) -> None:
        """Refuse a bad position or date now, if it does not have to wait for a run."""
        known = {name: slot.known for name, slot in part.slots.items() if not slot.unknowns}
        if "x" in known and "y" in known:
            self.grid.locate(known["x"], known["y"], [part.label])
        if (start := np.min(known.get("times", known.get("start", 0)))) >= self.duration:
            raise ValueError(
                f"{part.label} starts at {self.clock.labels(start)}, outside the simulation, "
                f"{self.span()}. Correct the time, or give a later end."
            )


def outer_edge(active: np.ndarray) -> np.ndarray:
    """The active cells on the outside of the aquifer; those round a hole in it are not."""
    return active & ~ndimage.binary_erosion(ndimage.binary_fill_holes(active))


def _named(features: Any, kind: type) -> list[tuple[str, Any]]:
    features = list(features) if isinstance(features, list | tuple) else [features]
    for feature in features:
        if not isinstance(feature, kind):
            raise TypeError(f"Expected a list of gw.{kind.__name__}, but it holds {feature!r}.")
    return [
        (str(getattr(feature, "name", None) or f"{kind.__name__.lower()} {number}"), feature)
        for number, feature in enumerate(features, start=1)
    ]
