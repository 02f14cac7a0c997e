"""Unknowns in the model's grid arrays."""

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from ....site.slots import Slot, Values
from .deck import Files, Package, binary_array
from .grid import Grid
from .models import Model, Models
from .timing import Timing, steady_periods


class _Kind(NamedTuple):
    package: str
    unit: str
    rule: str = "above 0"
    #: The array that MODFLOW uses in this one's place when it is not given.
    default: str | None = None


_FRACTION = "above 0 and at most 1"
_KINDS = {
    "k": _Kind("npf", "{length}/{time}"),
    "k22": _Kind("npf", "{length}/{time}", default="k"),
    "k33": _Kind("npf", "{length}/{time}", default="k"),
    "ss": _Kind("sto", "1/{length}", "0 or more"),
    "sy": _Kind("sto", "", _FRACTION),
    "porosity": _Kind("mst", "", _FRACTION),
    "decay": _Kind("mst", "", "finite"),
    "decay_sorbed": _Kind("mst", "", "finite"),
    "bulk_density": _Kind("mst", ""),
    "distcoef": _Kind("mst", "", "0 or more"),
    "sp2": _Kind("mst", ""),
    "diffc": _Kind("dsp", "{length}2/{time}", "0 or more"),
    "alh": _Kind("dsp", "{length}", "0 or more"),
    "alv": _Kind("dsp", "{length}", "0 or more", "alh"),
    "ath1": _Kind("dsp", "{length}", "0 or more"),
    "ath2": _Kind("dsp", "{length}", "0 or more", "ath1"),
    "atv": _Kind("dsp", "{length}", "0 or more", "ath2"),
    "strt": _Kind("ic", "{concentration}", "finite"),
}
#: These may well be 0, so they do not act by ratios.
_ADDITIVE = ("decay", "decay_sorbed", "distcoef", "diffc", "strt")


@dataclass(frozen=True)
class Array:
    """New values for part of a grid array. Give `value` or `factor`.

    Args:
        value: Replaces the model's values; in its units. One per zone, if there are `zones`.
        factor: Multiplies them instead.
        zones: Whole numbers on the grid or on one layer; cells of zone 0 are left alone, and
            the others are in rising order. ``"distinct"`` makes a zone of each value that the
            array has, from the smallest up.
        where: A mask on the grid or on one layer, or a function from the array to a mask.
        layers: Zero-based layers, as in FloPy.
    """

    value: Any = None
    _: KW_ONLY
    factor: Any = None
    zones: Any = None
    where: Any = None
    layers: Any = None


@dataclass(frozen=True)
class _Change:
    slot: Slot
    multiplies: bool
    cells: np.ndarray
    zone: np.ndarray
    count: int


class BoundArrays:
    """Rewires the models to read the bound arrays from files, and writes those for each run."""

    def __init__(
        self,
        models: Models,
        grid: Grid,
        given: Mapping[str, Any],
        units: Mapping[str, str],
    ) -> None:
        self.base: dict[str, np.ndarray] = {}
        self.changes: dict[str, list[_Change]] = {}
        self.zones: np.ndarray | None = None
        packages = {}
        for name in sorted(given):
            if name not in _KINDS:
                raise TypeError(
                    f"gw.Modflow6 has no argument {name!r}. The arrays are {list(_KINDS)}; "
                    "change anything else with edit=."
                )
            model, packages[name] = _owner(models, grid, name)
            self.base[name] = _read(packages[name], name, grid)
            active = grid.active_in(model)
            parts = given[name] if isinstance(given[name], list | tuple) else [given[name]]
            unit = _KINDS[name].unit
            known = all(text for key, text in units.items() if key in unit)
            is_ratio = packages[name].setting(f"{name}overk") is not None
            unit = unit.format(**units) if known and not is_ratio else ""
            self.changes[name] = [
                self._bind(
                    name, each if isinstance(each, Array) else Array(each), grid, active, unit
                )
                for each in parts
            ]
            self._refuse_overridden(name, grid)
        self.slots = [change.slot for changes in self.changes.values() for change in changes]

        #: K22 and K33 where they are stated apart from K, and so must be scaled along with it.
        self.followers = []
        for name in ("k22", "k33") if "k" in given else ():
            flow = packages["k"]
            if (name in given or name in flow.arrays()) and flow.setting(f"{name}overk") is None:
                self.base[name], packages[name] = _read(flow, name, grid), flow
                self.followers.append(name)
        self.names = {name: package.externalize(name) for name, package in packages.items()}

    def _bind(self, name: str, part: Array, grid: Grid, active: np.ndarray, unit: str) -> _Change:
        if (part.value is None) == (part.factor is None):
            raise TypeError(f"The Array for {name} needs a value or a factor, and not both.")
        base, chosen = self.base[name], active.copy()
        if part.where is not None:
            mask = part.where(base.reshape(grid.shape)) if callable(part.where) else part.where
            chosen &= grid.spread(mask, f"where= for {name}").astype(bool)
        if part.layers is not None:
            if not np.isin(part.layers, np.arange(grid.layers)).all():
                raise ValueError(
                    f"layers={part.layers} for {name}: the layers are 0 to {grid.layers - 1}."
                )
            chosen &= np.isin(np.arange(grid.size) // grid.columns, part.layers)
        labels = np.ones(grid.size, int)
        if isinstance(part.zones, str) and part.zones == "distinct":
            labels[chosen] = np.unique(base[chosen], return_inverse=True)[1] + 1
        elif part.zones is not None:
            labels = grid.spread(part.zones, f"zones= for {name}")
            if labels.dtype.kind not in "biuf" or (labels % 1 != 0).any() or (labels < 0).any():
                raise ValueError(f"zones= for {name} must hold whole numbers from 0 up.")
        if part.factor is not None:
            chosen &= base != 0
        cells = np.flatnonzero(chosen & (labels != 0))
        used, zone = np.unique(labels[cells], return_inverse=True)
        idle = np.setdiff1d(labels, [0, *used])
        if idle.size or not cells.size:
            which = f"zone {idle[0]:g} of {name}" if cells.size else name
            raise ValueError(
                f"Binding {which} changes nothing: it selects no active cell"
                f"{' with a value other than 0' * (part.factor is not None)}. "
                "Check its zones, mask and layers."
            )
        if part.zones is not None and (self.zones is None or name == "k"):
            self.zones = labels
        shapes = ((),) if part.zones is None else ((used.size,),)
        rule, positive = _KINDS[name].rule, name not in _ADDITIVE
        if part.factor is None:
            slot = Slot(name, part.value, shapes, unit, rule, positive=positive)
        else:
            rule = "above 0" if rule == _FRACTION else rule
            slot = Slot(f"The factor of {name}", part.factor, shapes, "", rule, positive=positive)
        return _Change(slot, part.factor is not None, cells, zone, used.size)

    def _refuse_overridden(self, name: str, grid: Grid) -> None:
        replaced = np.zeros(grid.size, bool)
        for change in reversed(self.changes[name]):
            if np.unique(change.zone[~replaced[change.cells]]).size < change.count:
                raise ValueError(
                    f"One binding of {name} changes nothing, because a later one replaces its "
                    "cells. Put the wider one first."
                )
            replaced[change.cells] |= not change.multiplies

    def evaluate(self, values: Values) -> dict[str, np.ndarray]:
        """Every array that a run changes."""
        arrays: dict[str, np.ndarray] = {}
        for name in sorted(self.base):  # K comes before its followers
            array = arrays[name] = self.base[name].copy()
            if name in self.followers:
                array *= np.divide(
                    arrays["k"], self.base["k"], np.ones(array.size), where=self.base["k"] != 0
                )
            for change in self.changes.get(name, ()):
                new = change.slot.fill(values).reshape(-1)[change.zone]
                array[change.cells] = new * array[change.cells] if change.multiplies else new
                if _KINDS[name].rule == _FRACTION and (most := array[change.cells].max()) > 1:
                    raise ValueError(f"The factor makes {name} {most:g}. Keep it at most 1.")
        return arrays

    def files(self, arrays: Mapping[str, np.ndarray], of_flow: bool) -> Files:
        return {
            self.names[name]: binary_array(array)
            for name, array in arrays.items()
            if _is_flow(name) == of_flow
        }


def _is_flow(name: str) -> bool:
    return _KINDS[name].package in ("npf", "sto")


def _read(package: Package, name: str, grid: Grid) -> np.ndarray:
    default = _KINDS[name].default
    if name not in package.arrays() and default:
        return _read(package, default, grid)
    if name == "diffc" and name not in package.arrays():
        return np.zeros(grid.size)
    return package.array(name, grid.size)


def _owner(models: Models, grid: Grid, name: str) -> tuple[Model, Package]:
    """The model and package that hold an array; refuses one that the model does not use."""
    kind = _KINDS[name]
    model = models.flow if _is_flow(name) else models.transport
    package = model.package(kind.package) if model else None
    if model is None:
        reason = "only the flow model's output was found. Give the flow simulation too"
    elif package is None:
        reason = f"the model has no {kind.package.upper()} package. Add one"
    elif not (reason := _why_unused(model, package, grid, name)):
        return model, package
    raise ValueError(f"Binding {name} changes nothing: {reason}.")


def _why_unused(model: Model, package: Package, grid: Grid, name: str) -> str:
    def has(*options: str) -> bool:
        return any(package.setting(option) is not None for option in options)

    arrays = package.arrays()
    if name.startswith("decay") and not has("first_order_decay", "zero_order_decay"):
        return "decay is off. Set FIRST_ORDER_DECAY in the MST package"
    if name in ("decay_sorbed", "bulk_density", "distcoef", "sp2") and not has("sorption"):
        return "sorption is off. Set SORPTION in the MST package"
    if name == "sp2" and package.setting("sorption") in ([], ["linear"]):
        return "linear sorption does not use it. Bind distcoef"
    if name in ("k33", "alv", "ath2", "atv") and grid.layers == 1 and "angle2" not in arrays:
        return "the model has one layer, so nothing moves vertically. Remove the binding"
    if package.kind == "sto":
        if steady_periods(model, len(Timing(model.deck).steps)).all():
            return "flow is steady in every period. Remove the binding"
        if name == "sy" and not package.array("iconvert", grid.size, stored_as="<i4").any():
            return "no cell is convertible (ICONVERT). Bind ss"
    if name not in arrays and name != "diffc" and not _KINDS[name].default:
        return f"{package.file} has no such array. Give it a value there"
    return ""
