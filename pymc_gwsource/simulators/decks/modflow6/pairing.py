"""Finding the flow and the transport model in what the user gave."""

import copy
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..fortran import words, write_files
from .blocks import parse
from .deck import Deck
from .models import Model, Models

if TYPE_CHECKING:
    from flopy.mf6 import MFModel, MFSimulation

_FLOPY = threading.Lock()  # FloPy keeps its description of the file formats in shared state


def read_models(given: object, name: str | None) -> Models:
    """The models in a folder, a FloPy simulation, or a list of them."""
    with tempfile.TemporaryDirectory() as scratch:
        places: dict[Path, Path] = {}  # each name file, and where its relative paths start
        every = given if isinstance(given, list | tuple) else [given]
        for index, each in enumerate(every):
            if isinstance(each, str | os.PathLike):
                places |= {f: f.parent for f in _simulations_in(Path(each), name, len(every) == 1)}
            elif hasattr(each, "write_simulation"):
                copied = Path(scratch, str(index))
                with _FLOPY:
                    _write_flopy(copy.deepcopy(each), copied)
                places[copied / "mfsim.nam"] = Path(each.sim_path)  # type: ignore[attr-defined]
            else:
                raise TypeError(f"Give a folder or a FloPy MFSimulation, not {each!r}.")
        return _paired(places, name)


def edited(models: Models, edit: "Callable[[MFModel | None, MFModel], object]") -> Models:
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
        return _paired({f / "mfsim.nam": f for f in folders}, models.transport.name)


def _write_flopy(simulation: "MFSimulation", folder: Path) -> None:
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


def listed_models(name_file: Path, kind: str) -> list[list[str]]:
    blocks = parse(name_file.read_bytes())
    rows = [words(line) for block in blocks if block.name == "models" for line in block.lines]
    return [row for row in rows if row[0].lower() == kind]


def name_files(folder: Path) -> list[Path]:
    """``mfsim.nam`` first, then such as ModelMuse's ``site.mfsim.nam``, which it copies to that."""
    found = [file for file in folder.glob("*mfsim.nam", case_sensitive=False) if file.is_file()]
    distinct: dict[bytes, Path] = {}
    for file in sorted(found, key=lambda file: (len(file.name), file)):
        distinct.setdefault(file.read_bytes(), file)
    return list(distinct.values())


def _simulations_in(path: Path, name: str | None, is_alone: bool) -> list[Path]:
    path = path.expanduser().resolve()
    if path.is_file() and not (is_alone and path.name == "mfsim.nam"):
        return [path]
    folder = path.parent if path.is_file() else path
    found = name_files(folder)
    if found and found[0].name.lower() == "mfsim.nam":
        models = [row[2].lower() for row in listed_models(found[0], "gwt6")]
        if (name.lower() in models if name and models else models) or not (is_alone or models):
            return found[:1]
    found += [
        file
        for depth in ("*/", "*/*/")
        for f in sorted(folder.glob(depth))
        for file in name_files(f)
    ]
    if not found:
        raise FileNotFoundError(
            f"There is no mfsim.nam in {folder} or its subfolders. Give the folder of a "
            "MODFLOW 6 simulation, or the one that holds its flow and transport folders."
        )
    return found


def model_in(deck: Deck, name: str) -> Model:
    row = next(row for row in deck.root.rows("models") if row[2].lower() == name)
    return Model(deck, name, deck.packages[row[1]])


def _paired(places: dict[Path, Path], name: str | None) -> Models:
    every = [(file, row) for file in places for row in listed_models(file, "gwt6")]
    chosen = [each for each in every if name is None or each[1][2].lower() == name.lower()]
    if len(chosen) != 1:
        listing = [f"{row[2]} in {places[file]}" for file, row in every]
        raise ValueError(
            f"gw.Modflow6 needs one transport (GWT) model, and found {listing or 'none'}. "
            "Give the folder that holds it, and name it with model= if there are several."
        )
    ((file, row),) = chosen
    deck = Deck(file, places[file])
    transport = model_in(deck, row[2].lower())
    upstream, links = _flow_simulation(places, deck)
    deck.connect(links)
    for kind, _, flow, other, *_ in deck.root.rows("exchanges"):
        if kind.lower() == "gwf6-gwt6" and other.lower() == transport.name:
            return Models(model_in(deck, flow.lower()), transport)
    interface = transport.package("fmi")
    if upstream and interface:
        read = {deck.links.get(row[2]) for row in interface.rows("packagedata")}
        for row in upstream.root.rows("models"):
            model = model_in(upstream, row[2].lower())
            control = model.package("oc")
            if control and read & {row[-1] for row in control.rows("options")}:
                return Models(model, transport)
    return Models(None, transport)


def _flow_simulation(
    places: dict[Path, Path], transport: Deck
) -> tuple[Deck | None, dict[str, str]]:
    """The simulation, given or nearby, that writes the flow results that `transport` reads."""
    folders = dict.fromkeys(f for path in transport.flow_files.values() for f in path.parents[:3])
    nearby = {file: folder for folder in folders for file in name_files(folder)}
    # One that was given counts even if its results are copied to transport by hand.
    for files, by_name in ((places, False), (places, True), (nearby, False)) if folders else ():
        decks = [Deck(file, home) for file, home in files.items() if listed_models(file, "gwf6")]
        found = [(deck, links) for deck in decks if (links := transport.written_by(deck, by_name))]
        if found and (len(found) == 1 or not by_name):
            return found[0]
    return None, {}
