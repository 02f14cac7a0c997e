"""Unknowns in a model's grid arrays, and in any other numbers that belong to cells."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import ArrayLike

from ...site.features import Numbers
from ...site.slots import Slot, Values
from ...site.unknown import Unknown
from ...site.zones import Zones
from .layers import spread
from .units import DeckUnits


class Quantity(NamedTuple):
    #: A pattern for `DeckUnits.label`.
    unit: str
    #: The values that it may take, as `Slot` has them.
    rule: str = "above 0"
    #: It acts by ratios, and is never 0.
    positive: bool = True


_FRACTION = "above 0 and at most 1"
ARRAYS = {
    "k": Quantity("{length}/{time}"),
    "k22": Quantity("{length}/{time}"),
    "k33": Quantity("{length}/{time}"),
    "ss": Quantity("1/{length}", "0 or more"),
    "sy": Quantity("", _FRACTION),
    "porosity": Quantity("", _FRACTION),
    "decay": Quantity("", "finite", False),
    "decay_sorbed": Quantity("", "finite", False),
    "bulk_density": Quantity(""),
    "distcoef": Quantity("", "0 or more", False),
    "sp2": Quantity(""),
    "diffc": Quantity("{length}2/{time}", "0 or more", False),
    **dict.fromkeys(("alh", "alv", "ath1", "ath2", "atv"), Quantity("{length}", "0 or more")),
    **dict.fromkeys(("trpt", "trpv"), Quantity("", "0 or more")),
    "strt": Quantity("{content}", "finite", False),
}
OF_FLOW = ("k", "k22", "k33", "ss", "sy")


@dataclass(frozen=True)
class Array:
    """New values for some cells. Give one of `value`, `factor` and `offset`.

    Each is one number, one per zone if there are `zones`, or one per cell of the grid or of a
    layer. Without `zones`, a `gw.Unknown` takes either one number or one per cell.

    Args:
        value: Replaces the model's values; in its units.
        factor: Multiplies them.
        offset: Is added to them.
        zones: Labels on the grid or on one layer. Give a list in the order of the sorted labels,
            or a dict. Cells labelled 0 are left alone, unless the dict names that label.
            ``"distinct"`` makes a zone of each value that the array has.
        where: A mask on the grid or on one layer, or a function from the array to a mask.
        layers: Zero-based layers, as in FloPy.
    """

    value: Numbers | Mapping[object, float | Unknown] | None = None
    _: KW_ONLY
    factor: Numbers | Mapping[object, float | Unknown] | None = None
    offset: Numbers | Mapping[object, float | Unknown] | None = None
    zones: ArrayLike | None = None
    where: ArrayLike | Callable[[np.ndarray], np.ndarray] | None = None
    layers: int | Sequence[int] | None = None


type Binding = float | Unknown | np.ndarray | Array | Sequence[float | Unknown | Array]


class Stated(NamedTuple):
    """An array as the model has it, by cell."""

    values: np.ndarray
    active: np.ndarray
    #: It is in another unit than its name says, such as a ratio to K.
    is_ratio: bool = False


class Change(NamedTuple):
    slot: Slot
    #: ``value``, ``factor`` or ``offset``.
    how: str
    cells: np.ndarray
    zone: np.ndarray
    #: The label of every cell, if there are zones.
    labels: np.ndarray | None


class Changes:
    """The bindings of one array, applied in turn."""

    def __init__(
        self, name: str, given: Binding, stated: Stated, shape: tuple[int, ...], kind: Quantity
    ) -> None:
        self.name, self.shape, self.kind = name, shape, kind
        parts = given if isinstance(given, list | tuple) else [given]
        arrays = [part if isinstance(part, Array) else Array(part) for part in parts]  # type: ignore[arg-type]
        #: As given, but with masks in place of functions, which may not pickle.
        self.binding = [
            replace(part, where=part.where(stated.values.reshape(shape)))
            if callable(part.where)
            else part
            for part in arrays
        ]
        self.each = [self._bind(part, stated) for part in self.binding]
        replaced = np.zeros(stated.active.size, bool)
        for change in reversed(self.each):
            if np.unique(change.zone[~replaced[change.cells]]).size <= change.zone.max():
                raise ValueError(
                    f"One binding of {name} changes nothing, because a later one replaces its "
                    "cells. Put the wider one first."
                )
            replaced[change.cells] |= change.how == "value"

    def _bind(self, part: Array, stated: Stated) -> Change:
        name, kind = self.name, self.kind
        hows = [how for how in ("value", "factor", "offset") if getattr(part, how) is not None]
        if len(hows) != 1:
            raise TypeError(f"The Array for {name} needs one of a value, a factor and an offset.")
        (how,) = hows
        given, chosen, labels = getattr(part, how), self._chosen(part, stated), None
        if isinstance(part.zones, str) and part.zones == "distinct":
            labels = np.where(chosen, Zones(stated.values, chosen).index + 1, 0)
        elif part.zones is not None:
            labels = spread(part.zones, self.shape, f"zones= for {name}")
        zoned = np.ones(chosen.size, bool)
        if labels is not None and not (isinstance(given, Mapping) and 0 in given):
            zoned = labels != 0
        chosen &= zoned & ((stated.values != 0) if how == "factor" else True)
        zones = Zones(chosen if labels is None else labels, chosen, f"zones= for {name}")
        named = zones.index if labels is None else labels
        idle = np.setdiff1d(named[zoned & (named == named)], named[chosen])
        if len(idle) or not chosen.any():
            which = f"zone {idle[0]} of {name}" if chosen.any() else name
            raise ValueError(
                f"Binding {which} changes nothing: it selects no active cell"
                f"{' with a value other than 0' if how == 'factor' else ''}. "
                "Check its zones, mask and layers."
            )
        shapes = ((), self.shape, self.shape[1:]) if labels is None else ((len(zones.labels),),)
        label, unit, rule, positive = name, *kind
        if how == "factor":
            label, unit, rule = f"The factor of {name}", "", rule.replace(_FRACTION, "above 0")
        elif how == "offset":
            label, rule, positive = f"The offset of {name}", "finite", False
        slot = Slot(label, zones.ordered(name, given), shapes, unit, rule, positive=positive)
        return Change(slot, how, np.flatnonzero(chosen), zones.index[chosen], labels)

    def _chosen(self, part: Array, stated: Stated) -> np.ndarray:
        chosen, count = stated.active.copy(), self.shape[0]
        if part.where is not None:
            chosen &= spread(np.asarray(part.where), self.shape, f"where= for {self.name}").astype(
                bool
            )
        if part.layers is not None:
            if not np.isin(part.layers, np.arange(count)).all():
                raise ValueError(
                    f"layers={part.layers} for {self.name}: the layers are 0 to {count - 1}."
                )
            chosen &= np.isin(np.arange(count), part.layers).repeat(chosen.size // count)
        return chosen

    def identity(self) -> list[tuple[object, ...]]:
        """For fingerprints."""
        return [
            (
                self.name,
                slot.known,
                slot.unknowns,
                how if how == "offset" else how == "factor",
                cells,
                zone,
            )
            for slot, how, cells, zone, _ in self.each
        ]

    def terms(self, values: Values | None) -> tuple[np.ndarray, np.ndarray]:
        """By cell, the scale and the shift that turn the model's value into this run's.

        Without `values` they change nothing.
        """
        scale, shift = np.ones(self.shape).ravel(), np.zeros(self.shape).ravel()
        for slot, how, cells, zone, labels in self.each if values is not None else ():
            new = slot.fill(values or {})
            if labels is not None:
                new = new[zone]
            elif new.ndim:
                new = spread(new, self.shape, slot.label)[cells]
            by = {"value": 0.0, "factor": new, "offset": 1.0}[how]
            scale[cells] *= by
            shift[cells] = shift[cells] * by + (0 if how == "factor" else new)
        return scale, shift

    def check(self, result: np.ndarray) -> None:
        """Refuse bound values that a factor or an offset has taken out of their range."""
        if self.kind.rule == _FRACTION or any(change.how == "offset" for change in self.each):
            Slot(f"{self.name}, once changed,", result, (result.shape,), rule=self.kind.rule)


class ArrayFiles(Protocol):
    """Where a format keeps its grid arrays."""

    names: Sequence[str]

    def read(self, name: str) -> Stated: ...

    def refuse_unused(self, name: str) -> None:
        """Raise ValueError for an array that the model does not use."""

    def followers(self, bound: Sequence[str]) -> list[str]:
        """Those of K22 and K33 that are stated apart from K, and so must be scaled with it."""


class BoundArrays:
    """The grid arrays that a run changes.

    Args:
        k_factor: The name of an input that multiplies K in each cell, after all other bindings.
    """

    def __init__(
        self,
        files: ArrayFiles,
        shape: tuple[int, ...],
        given: Mapping[str, Binding],
        units: DeckUnits,
        k_factor: str | None,
    ) -> None:
        self.base: dict[str, np.ndarray] = {}
        self.changes: dict[str, Changes] = {}
        for name in sorted(given):
            if name not in files.names:
                raise TypeError(f"There is no argument {name!r}. The arrays are {files.names}.")
            files.refuse_unused(name)
            stated = files.read(name)
            kind = ARRAYS[name]
            kind = kind._replace(unit="" if stated.is_ratio else units.label(kind.unit))
            self.base[name] = stated.values
            self.changes[name] = Changes(name, given[name], stated, shape, kind)
        self.followers = files.followers(list(given)) if "k" in given or k_factor else []
        for name in ["k", *self.followers] if "k" in given or k_factor else []:
            if name not in self.base:
                self.base[name] = files.read(name).values
        self.slots = [change.slot for each in self.changes.values() for change in each.each]
        #: For reports: the model's own values of the main arrays that are not bound.
        self.fixed: dict[str, str] = {}
        for name in (name for name in ("k", "porosity", "alh") if name not in given):
            with suppress(ValueError):  # the model has no such array
                values, active, _ = files.read(name)
                span = " to ".join(
                    dict.fromkeys(f"{f(values[active]):.6g}" for f in (np.min, np.max))
                )
                self.fixed[name] = f"{span} {units.label(ARRAYS[name].unit)}".strip()
        self._k_factor = None
        if k_factor:
            label = "The last factor of k"
            self._k_factor = Slot(label, Unknown(k_factor), (shape,), "", "above 0", positive=True)
            self.slots.append(self._k_factor)

    def zones(self) -> np.ndarray | None:
        """The labels of K's zones, or else of any other array's."""
        names = sorted(self.changes, key=lambda name: name != "k")
        found = (change.labels for name in names for change in self.changes[name].each)
        return next((labels for labels in found if labels is not None), None)

    def identity(self) -> list[tuple[object, ...]]:
        changes = [part for each in self.changes.values() for part in each.identity()]
        return changes + ([("k_factor", self._k_factor.unknowns)] if self._k_factor else [])

    def terms(self, values: Values | None) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """As `Changes.terms`, for every array that a run changes."""
        terms: dict[str, tuple[np.ndarray, np.ndarray]] = {}
        for name in sorted(self.base):  # K comes before its followers
            size = self.base[name].size
            changes = self.changes.get(name)
            scale, shift = changes.terms(values) if changes else (np.ones(size), np.zeros(size))
            if name in self.followers:
                k, (k_scale, k_shift) = self.base["k"], terms["k"]
                scale = scale * (k_scale + np.divide(k_shift, k, np.zeros(size), where=k != 0))
            terms[name] = scale, shift
        if self._k_factor and values is not None:
            factor = self._k_factor.fill(values).ravel()
            for name in ("k", *self.followers):
                terms[name] = terms[name][0] * factor, terms[name][1] * factor
        return terms

    def evaluate(self, values: Values | None) -> dict[str, np.ndarray]:
        arrays = {
            n: self.base[n] * scale + shift for n, (scale, shift) in self.terms(values).items()
        }
        for name, changes in self.changes.items() if values is not None else ():
            changes.check(arrays[name][np.concatenate([change.cells for change in changes.each])])
        return arrays
