"""The concentration of the water that a flow package brings in.

Models keep it in an auxiliary column of the flow package. We move it to an SPC file of the
transport model, so that a change of source leaves the flow simulation as it is.
"""

from dataclasses import dataclass

import numpy as np

from ..fortran import Files, joined, number
from ..layers import Layers
from ..sources import OwnSources, SourceSchedule
from .blocks import Block, binary_array, render
from .deck import Package
from .discretisation import active_in
from .models import COLUMNS, SERIES_PREFIX, Model, Models, largest, list_rows
from .timing import Timing

#: By period: the cell of each entry, whether it can let water in, and its concentration.
type Entries = dict[int, tuple[np.ndarray, np.ndarray, np.ndarray | list[str]]]

KINDS = ("wel", "rch", "chd", "ghb", "riv")


@dataclass
class ArraySeries:
    """The concentration of array-based recharge, as a time-array series."""

    file: str
    #: The model's own concentrations by column, from each of `starts` on.
    starts: np.ndarray
    own: list[np.ndarray]
    #: The columns of each source, by its index.
    claims: dict[int, np.ndarray]

    def files(self, schedules: list[SourceSchedule], end: float, gain: float) -> Files:
        edges = [np.r_[self.starts, np.inf], *(schedules[index].times for index in self.claims)]
        blocks, files = [Block("attributes", ["NAME gwsource", "METHOD STEPWISE"])], {}
        for count, time in enumerate(np.unique(np.clip(np.concatenate(edges), 0, 2 * end))):
            array = self.own[np.searchsorted(self.starts, time, "right") - 1].copy()
            for index, columns in self.claims.items():
                array[columns] = schedules[index].at(time)
            files[f"{self.file}.{count}"] = binary_array(array * gain)
            blocks.append(Block("time", [f"OPEN/CLOSE {self.file}.{count} (BINARY)"], str(time)))
        return files | {self.file: render(blocks)}


class Inflow:
    """One flow package, the concentrations that the model gives it, and the sources in it."""

    def __init__(self, models: Models, grid: Layers, name: str) -> None:
        packages = models.flow.packages(*KINDS) if models.flow else {}
        if name not in packages or packages[name].setting("readarraygrid") is not None:
            raise ValueError(
                f"package={name!r} is not a list or recharge package of the flow model that can "
                f"bring water in. These are: {list(packages)}. For others, use edit=."
            )
        self.models, self.grid, self.name, self.package = models, grid, name, packages[name]
        self.is_array = self.package.setting("readasarrays") is not None
        #: A source in it is chosen by column, whatever the layer.
        self.is_areal = self.is_array or self.package.file in models.listed_arrays
        self.claims: dict[int, np.ndarray] = {}
        self.mixing = models.transport.required("ssm")
        self.mixed, self.auxiliary, self.holder = False, None, self.package
        for row in self.mixing.rows("sources"):
            if row[0].lower() == name:
                self.mixed, self.auxiliary = row[1].lower() == "auxmixed", row[2].lower()
        for row in self.mixing.rows("fileinput"):
            if row[0].lower() == name:
                self.mixed = "mixed" in map(str.lower, row[4:5])
                self.holder = models.transport.deck.packages[row[3]]
        self.entries = self._array_entries() if self.is_array else self._list_entries()

    def _list_entries(self) -> Entries:
        package, indices = self.package, len(self.grid.shape)
        flows = package.periods()
        stated = self.holder.periods() if self.holder is not package else {}
        entries: Entries = {}
        rows: list[list[str]] = []
        by_number: dict[int, str] = {}
        for period in sorted({*flows, *stated}):
            rows = list_rows(package, flows[period], indices) if period in flows else rows
            if self.auxiliary:
                at = indices + len(COLUMNS[package.kind])
                at += package.auxiliaries().index(self.auxiliary)
                by_number = {i: row[at] for i, row in enumerate(rows, start=1)}
            elif period in stated:
                by_number |= {int(row[0]): row[2] for row in self.holder.rows(stated[period])}
            rates = [number(row[indices]) if package.kind in ("wel", "rch") else 1 for row in rows]
            entries[period] = (
                np.array([self.grid.cell_in(row) for row in rows], int),
                np.array([rate is None or rate > 0 for rate in rates], bool),
                [by_number.get(i + 1, "0") for i in range(len(rows))],
            )
        return entries

    def _array_entries(self) -> Entries:
        columns = np.arange(self.grid.columns)
        name = self.auxiliary or "concentration"
        is_read = self.auxiliary is not None or self.holder is not self.package
        wet = np.zeros(columns.size, bool)
        for block in self.package.periods().values():
            if lines := self.package.arrays(block).get("recharge"):
                is_series = len(lines) == 1
                wet |= is_series or self.package.array("recharge", columns.size, block) > 0
        entries: Entries = {0: (columns, wet, np.zeros(columns.size))}
        for period, block in self.holder.periods().items() if is_read else ():
            if name in self.holder.arrays(block):
                entries[period] = (columns, wet, self.holder.array(name, columns.size, block))
        return entries

    def _sizes(self, concentrations: np.ndarray | list[str]) -> np.ndarray:
        if self.is_array:
            return np.abs(concentrations)
        return np.array([largest(self.holder, word) for word in concentrations], float)

    def size(self) -> float:
        """The highest of the model's own concentrations, outside the cells of our sources."""
        claimed = np.concatenate([[], *self.claims.values()])
        sizes = [self._sizes(own)[~np.isin(at, claimed)] for at, _, own in self.entries.values()]
        return float(np.concatenate([[0], *sizes]).max())

    def own_sources(self) -> OwnSources:
        """The concentrations of the entries that can let water in."""
        edges = Timing(self.models.transport.deck).edges
        periods = sorted({0, *(period for period in self.entries if period < len(edges) - 1)})
        tables = []
        for period in periods:
            cells, wet, own = self.entries.get(period, (np.empty(0, int), np.empty(0, bool), []))
            values = np.array(own if self.is_array else list(map(number, map(str, own))), float)
            plain = ~np.isnan(values)
            tables.append((cells[wet], np.where(plain, values, self._sizes(own))[wet], plain[wet]))
        return OwnSources.of(edges[[*periods, -1]], tables, add=False)

    def rewire(self, series_files: dict[int, str]) -> None:
        """Point the transport model to a new SPC file, which names the sources' series."""
        deck = self.models.transport.deck
        if self.is_array:
            self._series_file = deck.unused(f"{self.name}.tas")
            blocks = [
                Block("options", ["READASARRAYS", f"TAS6 FILEIN {self._series_file}"]),
                Block("period", ["CONCENTRATION TIMEARRAYSERIES gwsource"], "1"),
            ]
        else:
            own = [self._copied(series) for series in self.holder.time_series()]
            most = (self.package.setting("maxbound", "dimensions") or ["1"])[0]
            blocks = [
                Block("options", [f"TS6 FILEIN {file}" for file in [*own, *series_files.values()]]),
                Block("dimensions", [f"MAXBOUND {most}"]),
            ]
            names = {
                c: f"{SERIES_PREFIX}{i}" for i, cells in self.claims.items() for c in cells.tolist()
            }
            for period, (where, _, stated) in self.entries.items():
                pairs = enumerate(zip(where.tolist(), stated, strict=True), start=1)
                rows = [f"{i} CONCENTRATION {names.get(cell, word)}" for i, (cell, word) in pairs]
                blocks += [Block("period", rows, str(period + 1))] * bool(rows)
        line = f"{self.name} SPC6 FILEIN {deck.add('spc', blocks).file}{' MIXED' * self.mixed}"

        def others(block: str) -> list[str]:
            return [" ".join(row) for row in self.mixing.rows(block) if row[0].lower() != self.name]

        self.mixing.blocks = [
            self.mixing.block("options"),
            Block("sources", others("sources")),
            Block("fileinput", [*others("fileinput"), line]),
        ]

    def _copied(self, series: Package) -> str:
        blocks = [Block(b.name, list(map(" ".join, series.rows(b)))) for b in series.blocks]
        return self.models.transport.deck.add("ts", blocks).file

    def array_series(self) -> ArraySeries:
        edges = Timing(self.models.transport.deck).edges
        periods = [period for period in sorted(self.entries) if period < len(edges) - 1]
        own = [np.asarray(self.entries[period][2]) for period in periods]
        return ArraySeries(self._series_file, edges[periods], own, self.claims)


def _recharged_cells(flow: Model, package: Package, grid: Layers) -> dict[int, np.ndarray]:
    """By period, the active cells that array-based recharge is given to."""
    active, layers, cells = active_in(flow), np.ones(grid.columns), {}
    for period, block in sorted(package.periods().items()):
        if "irch" in package.arrays(block):
            layers = package.array("irch", grid.columns, block, stored_as="<i4")
        every = (layers.astype(int) - 1) * grid.columns + np.arange(grid.columns)
        cells[period] = every[active[every]]
    return cells


def is_misplaced(models: Models, grid: Layers, name: str) -> bool:
    """Whether MODFLOW would give an SPC array of this package to the wrong columns.

    From saved flows it takes the entries to be all columns, or those active in the first layer.
    """
    package = models.flow.packages("rch").get(name) if models.flow and models.separate else None
    if models.flow is None or package is None or package.setting("readasarrays") is None:
        return False
    assumed = np.flatnonzero(active_in(models.flow)[: grid.columns])
    return any(
        cells.size < grid.columns and not np.array_equal(cells % grid.columns, assumed)
        for cells in _recharged_cells(models.flow, package, grid).values()
    )


def list_recharge_if_misplaced(models: Models, grid: Layers, name: str) -> None:
    """Rewrite such recharge as a list, whose concentrations go by row."""
    if models.flow is None or not is_misplaced(models, grid, name):
        return
    package = models.flow.packages("rch")[name]
    if Inflow(models, grid, name).holder is not package:
        raise ValueError(
            f"MODFLOW gives the SPC arrays of {name!r} to the wrong cells, because flow is a "
            "separate simulation and IRCH skips inactive cells. Use an auxiliary array instead."
        )
    arrays = {key: np.zeros(grid.columns) for key in ["recharge", *package.auxiliaries()]}
    blocks = package.periods()
    for period, cells in _recharged_cells(models.flow, package, grid).items():
        for key in arrays.keys() & package.arrays(blocks[period]):
            arrays[key] = package.array(key, grid.columns, blocks[period])
        table = np.transpose([values[cells % grid.columns] for values in arrays.values()]).tolist()
        rows = zip(grid.indices(cells), table, strict=True)
        blocks[period].lines = [joined(map(str, [*cell, *numbers])) for cell, numbers in rows]
    options = [joined(row) for row in package.rows("options") if row[0].lower() != "readasarrays"]
    size = Block("dimensions", [f"MAXBOUND {grid.columns}"])
    package.blocks = [Block("options", options), size, *blocks.values()]
    models.listed_arrays.add(package.file)
