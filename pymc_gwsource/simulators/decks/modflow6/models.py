"""Finding the flow and transport models in what the user gave, and their packages."""

import copy
import os
import tempfile
import threading
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from .deck import Block, Deck, Package, number, parse, words, write_files

#: How many numbers stand between the cell and the auxiliaries in a row of each list package.
VALUES_PER_ROW = {"wel": 1, "rch": 1, "chd": 1, "ghb": 2, "riv": 3, "src": 1, "cnc": 1}
#: How the names of our own time series start.
SERIES_PREFIX = "gwsource"
#: Transport in lakes, streams, multi-aquifer wells and the unsaturated zone.
FEATURES = ("lkt", "sft", "mwt", "uzt")
_FLOPY = threading.Lock()  # FloPy keeps its description of the file formats in shared state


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
        values = VALUES_PER_ROW[package.kind] + len(auxiliaries(package))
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


def auxiliaries(package: Package) -> list[str]:
    return package.setting("auxiliary") or package.setting("aux") or []


def largest(package: Package, word: str) -> float:
    """The size of an entry, which is a number or the name of one of the package's time series."""
    if (value := number(word)) is not None:
        return abs(value)
    return package.series_sizes.get(word.lower(), 0.0)


def read_models(given: Any, name: str | None) -> Models:
    """The models in a folder, a FloPy simulation, or a list of them."""
    with tempfile.TemporaryDirectory() as scratch:
        places: dict[Path, Path] = {}  # where each simulation's files are, and where it belongs
        for index, each in enumerate(given if isinstance(given, list | tuple) else [given]):
            if isinstance(each, str | os.PathLike):
                places |= {folder: folder for folder in _simulations_in(Path(each))}
            elif hasattr(each, "write_simulation"):
                copied = Path(scratch, str(index))
                with _FLOPY:
                    _write_flopy(copy.deepcopy(each), copied)
                places[copied] = Path(each.sim_path)
            else:
                raise TypeError(f"Give a folder or a FloPy MFSimulation, not {each!r}.")
        return _paired(places, name)


def edited(models: Models, edit: Callable[[Any, Any], Any]) -> Models:
    """New models, after `edit` has changed FloPy's view of the flow and transport models."""
    import flopy

    with _FLOPY, tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(index)) for index in range(len(models.decks))]
        simulations = []
        for deck, folder in zip(models.decks, folders, strict=True):
            folder.mkdir()
            files = deck.files()
            for package in deck.packages.values() if deck.links else ():
                if package.kind == "fmi":
                    for link, written in deck.links.items():
                        old, new = f" {link}\n", f" ../0/{written}\n"
                        files[package.file] = files[package.file].replace(
                            old.encode(), new.encode()
                        )
            write_files(files, folder)
            simulations.append(flopy.mf6.MFSimulation.load(sim_ws=folder, verbosity_level=0))
        flow = simulations[0].get_model(models.flow.name) if models.flow else None
        edit(flow, simulations[-1].get_model(models.transport.name))
        for simulation, folder in zip(simulations, folders, strict=True):
            _write_flopy(simulation, folder)
        return _paired({folder: folder for folder in folders}, models.transport.name)


def _write_flopy(simulation: Any, folder: Path) -> None:
    settings = simulation.simulation_data
    # FloPy's default of 8 decimals would round the model, and an unknown's small changes.
    settings.float_precision, settings.float_characters = 16, 24
    settings.set_sci_note_lower_thres(np.inf)
    simulation.set_all_data_internal()  # or FloPy would write to the user's external files
    simulation.set_sim_path(folder)
    for owner in [simulation, *map(simulation.get_model, simulation.model_names)]:
        packages = getattr(owner, "sim_package_list", None) or owner.packagelist
        for package in [owner.name_file, *packages]:
            path = Path(package.get_file_path()).resolve()
            if not path.is_relative_to(folder.resolve()):
                raise ValueError(
                    f"The FloPy simulation writes {package.filename!r} outside its own folder. "
                    "Write the simulation yourself, and give gw.Modflow6 the folder."
                )
    simulation.write_simulation(silent=True)


def _listed(folder: Path, kind: str) -> list[list[str]]:
    blocks = parse((folder / "mfsim.nam").read_bytes())
    rows = [words(line) for block in blocks if block.name == "models" for line in block.lines]
    return [row for row in rows if row[0].lower() == kind]


def _simulations_in(folder: Path) -> list[Path]:
    folder = folder.expanduser().resolve()
    folder = folder.parent if folder.name == "mfsim.nam" else folder
    if (folder / "mfsim.nam").is_file() and _listed(folder, "gwt6"):
        return [folder]
    found = [file.parent for depth in range(3) for file in folder.glob("*/" * depth + "mfsim.nam")]
    if not found:
        raise FileNotFoundError(
            f"There is no mfsim.nam in {folder} or its subfolders. Give the folder of a "
            "MODFLOW 6 simulation, or the one that holds its flow and transport folders."
        )
    return sorted(found)


def _model(deck: Deck, name: str) -> Model:
    row = next(row for row in deck.root.rows("models") if row[2].lower() == name)
    return Model(deck, name, deck.packages[row[1]])


def _paired(places: dict[Path, Path], name: str | None) -> Models:
    every = [(folder, row) for folder in places for row in _listed(folder, "gwt6")]
    chosen = [each for each in every if name is None or each[1][2].lower() == name.lower()]
    if len(chosen) != 1:
        listing = [f"{row[2]} in {places[folder]}" for folder, row in every]
        raise ValueError(
            f"gw.Modflow6 needs one transport (GWT) model, and found {listing or 'none'}. "
            "Give the folder that holds it, and name it with model= if there are several."
        )
    ((folder, row),) = chosen
    deck = Deck(folder, places[folder])
    transport = _model(deck, row[2].lower())
    upstream = _flow_simulation(places, deck)
    deck.connect(upstream)
    for kind, _, flow, other, *_ in deck.root.rows("exchanges"):
        if kind.lower() == "gwf6-gwt6" and other.lower() == transport.name:
            return Models(_model(deck, flow.lower()), transport)
    interface = transport.package("fmi")
    if upstream and interface:
        read = {deck.links.get(row[2]) for row in interface.rows("packagedata")}
        for row in upstream.root.rows("models"):
            model = _model(upstream, row[2].lower())
            control = model.package("oc")
            if control and read & {row[-1] for row in control.rows("options")}:
                return Models(model, transport)
    return Models(None, transport)


def _flow_simulation(places: dict[Path, Path], transport: Deck) -> Deck | None:
    """The simulation, given or nearby, that writes the flow results that `transport` reads."""
    paths = transport.flow_files.values()
    nearby = {parent: parent for path in paths for parent in path.parents[:3]}
    for folder, home in (places | nearby).items() if paths else ():
        if (folder / "mfsim.nam").is_file() and _listed(folder, "gwf6"):
            deck = Deck(folder, home)
            if deck.outputs.keys() & paths:
                return deck
    return None
