"""The flow and transport models of a simulation, and their packages."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from ..fortran import number
from .blocks import Block
from .deck import Deck, Package

#: The numbers that follow the cell in a row of each list package of a flow model.
COLUMNS = {
    "wel": ("rate",),
    "rch": ("recharge",),
    "chd": ("head",),
    "ghb": ("head", "conductance"),
    "riv": ("stage", "conductance", "bottom"),
    "drn": ("elevation", "conductance"),
    "evt": ("surface", "rate", "depth"),
}
#: How the names of our own time series start.
SERIES_PREFIX = "gwsource"
#: Transport in lakes, streams, multi-aquifer wells and the unsaturated zone.
FEATURES = ("lkt", "sft", "mwt", "uzt")


@dataclass
class Model:
    """A flow or transport model within its simulation."""

    deck: Deck
    name: str
    names: Package

    def packages(self, *kinds: str) -> dict[str, Package]:
        """The packages of these kinds, by their lower-case names."""
        found, seen = {}, Counter[str]()
        for _, file, *name in self.names.rows("packages"):
            package = self.deck.packages[file]
            seen[package.kind] += 1
            if package.kind in kinds:
                found[name[0].lower() if name else f"{package.kind}-{seen[package.kind]}"] = package
        return found

    def package(self, *kinds: str) -> Package | None:
        return next(iter(self.packages(*kinds).values()), None)

    def required(self, *kinds: str) -> Package:
        package = self.package(*kinds)
        if package is None:
            raise ValueError(
                f"The model {self.name!r} has no {' or '.join(kinds).upper()} package, which "
                "gw.Modflow6 needs. Add one, or wrap the model with gw.Simulator."
            )
        return package

    def add(self, kind: str, name: str, blocks: list[Block]) -> Package:
        package = self.deck.add(kind, blocks)
        self.names.block("packages").lines.append(f"{kind}6 {package.file} {name}")
        return package

    def solver(self) -> Package:
        groups = [block for block in self.deck.root.blocks if block.name == "solutiongroup"]
        for row in (row for group in groups for row in self.deck.root.rows(group)):
            if self.name in map(str.lower, row[2:]):
                return self.deck.packages[row[1]]
        raise ValueError(f"mfsim.nam gives the model {self.name!r} no IMS solver. Add one.")


@dataclass
class Models:
    """A transport model and the flow model that drives it; None if only its output is there."""

    flow: Model | None
    transport: Model
    #: The files of array-based packages that were rewritten as lists.
    listed_arrays: set[str] = field(default_factory=set)

    @property
    def separate(self) -> bool:
        return self.flow is not None and self.flow.deck is not self.transport.deck

    @property
    def decks(self) -> list[Deck]:
        """In the order in which they run."""
        return [*([self.flow.deck] if self.flow and self.separate else []), self.transport.deck]


def list_rows(package: Package, block: Block, indices: int) -> list[list[str]]:
    """The rows of a list package's period block, whose cells have so many `indices`."""
    rows = package.rows(block)
    if rows and rows[0][0].lower() == "open/close":
        values = package.row_length(len(COLUMNS.get(package.kind, ["strength"])))
        layout = [("cell", "<i4", (indices,)), ("values", "<f8", (values,))]
        records = np.frombuffer(package.deck.data[rows[0][1]], layout)
        return [[*map(str, cell), *map(str, numbers)] for cell, numbers in records]
    return rows


def feature_tables(package: Package) -> list[tuple[Block, list[list[str]], int]]:
    """The blocks of one of `FEATURES`, their rows, and the column that holds a concentration."""
    blocks = [(package.block("packagedata"), 1), *((b, 2) for b in package.periods().values())]
    return [(block, package.rows(block), column) for block, column in blocks]


def is_label(row: list[str]) -> bool:
    """Whether a row of `feature_tables` sets something other than a concentration."""
    return row[1].lower() in ("status", "auxiliary")


def largest(package: Package, word: str) -> float:
    """The size of an entry, which is a number or the name of one of the package's time series."""
    if (value := number(word)) is not None:
        return abs(value)
    return package.series_sizes.get(word.lower(), 0.0)
