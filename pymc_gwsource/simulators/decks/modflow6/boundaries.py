"""Unknowns in the numbers that flow packages give by stress period: recharge, stages and rates."""

from collections.abc import Callable, Mapping

import numpy as np

from ....site.slots import Slot, Values
from ..arrays import Binding, Changes, Quantity, Stated
from ..fortran import Files, joined, number
from ..layers import Layers
from ..prepared import Description
from ..units import DeckUnits
from .blocks import Block, binary_array, render, series_file
from .deck import Package
from .models import COLUMNS, Model, largest, list_rows

#: By name: the scale and the shift in each cell, as `Changes.terms` gives them.
type Terms = Mapping[str, tuple[np.ndarray, np.ndarray]]

_LEVEL, _FLUX = Quantity("{length}", "finite", False), Quantity("{length}/{time}", "finite", False)
_QUANTITIES = {
    "conductance": Quantity("{length}2/{time}", "0 or more"),
    "rate": Quantity("{length}3/{time}", "finite", False),
    "recharge": _FLUX,
}
#: These have one entry for each column of cells, whatever its layer.
_AREAL = ("rch", "evt")


class RowTemplate:
    """A package whose period rows are written anew for each run, with some numbers changed.

    Args:
        columns: For a row: the place of each number to change, by name.
    """

    def __init__(
        self, package: Package, grid: Layers, columns: Callable[[list[str]], Mapping[str, int]]
    ) -> None:
        self.file, blocks, entries = package.file, [], []
        for block in package.blocks:
            rows = list_rows(package, block, len(grid.shape)) if block.name == "period" else []
            for row in rows:
                for name, at in sorted(columns(row).items(), key=lambda pair: pair[1]):
                    entries.append((name, grid.cell_in(row), row[at].lower()))
                    row[at] = "\0"
            blocks.append(Block(block.name, list(map(joined, rows)) or block.lines, block.label))
        self.names = np.array([name for name, _, _ in entries])
        self.cells = np.array([cell for _, cell, _ in entries], int)
        self.cells %= grid.columns if package.kind in _AREAL else grid.size
        self._numbers = np.array([number(word) for _, _, word in entries], float)
        self._words = {i: entries[i][2] for i in np.flatnonzero(np.isnan(self._numbers))}
        self.sizes = self._numbers.copy()
        self.sizes[list(self._words)] = [largest(package, word) for word in self._words.values()]
        #: By a new file's name: the methods and columns of a TS file, by series, and its times.
        self._series = {
            package.deck.unused(f"bound.{series.file}"): series.series()
            for series in (package.time_series() if self._words else ())
        }
        if self._series:
            options = next(block for block in blocks if block.name == "options")
            options.lines = [*options.lines, *(f"TS6 FILEIN {file}" for file in self._series)]
        self._template = render(blocks).replace(b"%", b"%%").replace(b"\0", b"%s")

    def stated(self, name: str, size: int) -> Stated:
        """The largest entry of each cell."""
        (chosen,) = np.nonzero(self.names == name)
        chosen = chosen[np.abs(self.sizes[chosen]).argsort()]
        values, active = np.zeros(size), np.zeros(size, bool)
        values[self.cells[chosen]], active[self.cells[chosen]] = self.sizes[chosen], True
        return Stated(values, active)

    def files(self, terms: Terms) -> Files:
        scale, shift = np.ones(len(self.cells)), np.zeros(len(self.cells))
        for name, (scales, shifts) in terms.items():
            cells = self.cells[chosen := self.names == name]
            scale[chosen], shift[chosen] = scales[cells], shifts[cells]
        entries = list(map(repr, (self._numbers * scale + shift).tolist()))
        changed: dict[tuple[str, float, float], str] = {}
        for i, word in self._words.items():
            entries[i] = changed.setdefault((word, scale[i], shift[i]), f"b.{len(changed)}")
        files = {self.file: self._template % tuple(map(str.encode, entries))}
        for index, (file, (times, series)) in enumerate(self._series.items()):
            new = {f"b.none{index}": ("stepwise", 0 * times)}  # a file cannot be empty
            for (word, by, plus), name in changed.items():
                if word in series:
                    new[name] = series[word][0], series[word][1] * by + plus
            methods, columns = zip(*new.values(), strict=True)
            files[file] = series_file(list(new), list(methods), zip(times, *columns, strict=True))
        return files


class PeriodArrays:
    """As `RowTemplate`, for a package that reads an array for each period."""

    def __init__(self, package: Package, grid: Layers, names: list[str]) -> None:
        self._arrays: dict[str, tuple[str, np.ndarray]] = {}
        self._active, blocks = grid.mesh.active.ravel(), []
        for block in package.blocks:
            arrays = package.arrays(block) if block.name == "period" else {}
            for name in set(names) & set(arrays):
                file = package.deck.unused(f"{package.file}.{name}.{block.label}")
                self._arrays[file] = name, package.array(name, grid.columns, block)
                arrays[name] = [name, f"OPEN/CLOSE {file} (BINARY)"]
            lines = [line for each in arrays.values() for line in each] or block.lines
            blocks.append(Block(block.name, lines, block.label))
        self._package = {package.file: render(blocks)}

    def stated(self, name: str, size: int) -> Stated:
        arrays = np.array([np.zeros(size), *(a for n, a in self._arrays.values() if n == name)])
        values = arrays[np.abs(arrays).argmax(axis=0), np.arange(size)]
        return Stated(values, self._active & (len(arrays) > 1))

    def files(self, terms: Terms) -> Files:
        return self._package | {
            file: binary_array(values * terms[name][0] + terms[name][1])
            for file, (name, values) in self._arrays.items()
        }


class BoundBoundaries:
    """The bindings of `recharge=` and `boundaries=`."""

    def __init__(
        self, flow: Model | None, grid: Layers, given: Description, units: DeckUnits
    ) -> None:
        packages = flow.packages(*COLUMNS) if flow else {}
        wanted = {name.lower(): dict(columns) for name, columns in given.boundaries.items()}
        if given.recharge is not None:
            for name in [n for n, each in packages.items() if each.kind == "rch"] or ["recharge"]:
                if "recharge" in wanted.setdefault(name, {}):
                    raise ValueError(f"recharge= and boundaries= both bind {name}. Keep one.")
                wanted[name]["recharge"] = given.recharge
        self.each: dict[str, tuple[RowTemplate | PeriodArrays, dict[str, Changes]]] = {}
        for name, bindings in wanted.items():
            if name not in packages or packages[name].setting("readarraygrid") is not None:
                raise ValueError(
                    f"Binding {name} changes nothing: the flow model has no such package that "
                    f"reads lists or layer arrays. It has {list(packages)}. For others, use edit=."
                )
            self.each[name] = _bind(name, packages[name], bindings, grid, units)

    def slots(self) -> list[Slot]:
        return [change.slot for changes in self.changes() for change in changes.each]

    def changes(self) -> list[Changes]:
        return [changes for _, columns in self.each.values() for changes in columns.values()]

    def settled(self) -> dict[str, dict[str, Binding]]:
        return {
            name: {column: changes.binding for column, changes in columns.items()}
            for name, (_, columns) in self.each.items()
        }

    def files(self, values: Values | None) -> Files:
        """Without `values`, the files that hold the model's own numbers."""
        files: Files = {}
        for template, columns in self.each.values():
            files |= template.files({name: each.terms(values) for name, each in columns.items()})
        return files


def _bind(
    name: str, package: Package, bindings: Mapping[str, Binding], grid: Layers, units: DeckUnits
) -> tuple[RowTemplate | PeriodArrays, dict[str, Changes]]:
    known = COLUMNS[package.kind]
    if others := [column for column in bindings if column not in known]:
        raise ValueError(f"The package {name!r} has no {others[0]!r}. It has {list(known)}.")
    template: RowTemplate | PeriodArrays
    if package.setting("readasarrays") is None:
        places = {column: len(grid.shape) + known.index(column) for column in bindings}
        template = RowTemplate(package, grid, lambda row: places)
    else:
        template = PeriodArrays(package, grid, list(bindings))
    shape = (1, *grid.shape[1:]) if package.kind in _AREAL else grid.shape
    changes = {}
    for column, binding in bindings.items():
        kind = (
            _FLUX if (package.kind, column) == ("evt", "rate") else _QUANTITIES.get(column, _LEVEL)
        )
        kind = kind._replace(unit=units.label(kind.unit))
        stated = template.stated(column, int(np.prod(shape)))
        changes[column] = Changes(f"{column} of {name}", binding, stated, shape, kind)
    return template, changes
