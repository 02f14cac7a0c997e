"""Where MT3D's flows come from: saved files, MODFLOW-2005 or -NWT, or MODFLOW 6."""

import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from ...base import SimulationError
from ...mf6_process import find_mf6, run_mf6
from ..arrays import Stated
from ..fortran import Files, free_values, number, words, write_files
from ..layers import Layers
from ..modflow6.accuracy import Budget
from ..modflow6.boundaries import Terms
from ..modflow6.deck import Deck
from ..modflow6.flow_model import FlowModel
from ..modflow6.grid_arrays import ArrayWriter, GridArrays
from ..modflow6.pairing import model_in
from ..programs import LONGEST_MESSAGE, RunSettings, find_program, run_program
from ..screens import Saved
from .binary import linked_packages, saved_arrays
from .name_file import LINK, LISTING, NAME_FILE, NameFile
from .records import Records
from .transport_model import TransportModel

ADVICE = "FloPy's get-modflow command downloads it. Put it on PATH, or give its path as {}=."
_HEADS = "heads.out"


class SavedFlow:
    """Flows that cannot change. The other two add what can."""

    #: The usual name of its program.
    program: str | None = None
    #: Why its arrays cannot be bound, if they cannot.
    why_fixed = "there are only saved flows. Give the flow model too"
    time_unit = length_unit = ""

    def __init__(self, transport: TransportModel) -> None:
        model = transport.model
        self.untouched: Files = {name: model.read(path) for name, path in model.links.items()}
        #: By MT3D's name for each file of flows, the name that it has here.
        self.links = {name: name for name in model.links}
        links = self.untouched.values() if "ftl" in model.units else ()
        self.linked = {name for link in links for name in linked_packages(link)}
        self.top, self.bottom, self.active = transport.top, transport.bottom, transport.active

    def attach(self, grid: Layers) -> None:
        self.unconfined = np.zeros(grid.size, bool)

    def read(self, name: str) -> Stated:
        raise ValueError(f"Binding {name} changes nothing: {self.why_fixed}.")

    def followers(self, bound: Sequence[str]) -> list[str]:
        return []

    def rewire(self, names: list[str]) -> None:
        """Make ready to write these arrays for each run."""

    def files(self, arrays: Mapping[str, np.ndarray], terms: Terms, strictness: float) -> Files:
        """Those that differ from `untouched`."""
        return {}

    def run(self, files: Files, folder: Path, settings: RunSettings) -> None:
        write_files(files, folder)

    def check_water(self, folder: Path) -> None: ...

    def heads(self, folder: Path) -> Saved | None:
        return None


class Modflow2005Flow(SavedFlow):
    def __init__(self, model: NameFile, transport: TransportModel) -> None:
        self.program = "mfnwt" if "nwt" in model.units else "mf2005"
        self.links, self.linked = dict.fromkeys(transport.model.links, LINK), set(model.units)
        self._ends = np.concatenate([period.times[1:] for period in transport.periods])
        beds, periods = self._read_grid(Records(model, "dis", transport.shape))
        self._steady = np.repeat(
            [row[3].lower() == "ss" for row in periods], [int(row[1]) for row in periods]
        )
        bas = Records(model, "bas6", transport.shape)
        is_free = "free" in bas.peek().lower()
        next(bas)
        self.active = transport.active & (bas.layers("") != 0)
        self._blanks = [(free_values(bas, 1) if is_free else bas.fixed(1, 1))[0]]
        self._initial, self._kinds = bas.layers("").ravel(), transport.unconfined
        self.why_fixed = (
            "K is not given as arrays of an LPF, UPW or BCF package, without parameters"
        )
        self._properties: Records | None = None
        for kind in model.units.keys() & {"lpf", "upw", "bcf6"}:
            records = self._properties = Records(model, kind, transport.shape)
            self._read_bcf(records, is_free) if kind == "bcf6" else self._read_lpf(records, beds)
        link = model.file("lmt6")
        kept = re.sub(rb"(?im)^\s*output_file_name.*", b"", model.files[link])
        link_unit = int((re.findall(rb"(?im)^\s*output_file_unit\s+(\d+)", kept) or [333])[0])
        names = model.files[NAME_FILE].replace(
            f" {model.names.get(link_unit)}".encode(), f" {LINK}".encode()
        )
        self.untouched = model.files | {
            NAME_FILE: names,
            link: f"OUTPUT_FILE_NAME {LINK}\n".encode() + kept,
        }
        self._control = self._output_control(names, max(*model.names, link_unit) + 1, periods)

    def _read_grid(self, dis: Records) -> tuple[list[float], list[list[str]]]:
        dis.peek()
        *shape, count, time, length = map(int, free_values(dis, 6))
        if tuple(shape) != dis.shape:
            raise ValueError(f"The flow model's grid is {shape}, but MT3D's is {list(dis.shape)}.")
        self.time_unit = dict(enumerate(["s", "min", "h", "d", "y"], start=1)).get(time, "")
        self.length_unit = {1: "ft", 2: "m", 3: "cm"}.get(length, "")
        beds = [*free_values(dis, shape[0])[:-1], 0]
        dis.array("", None, shape[2]), dis.array("", None, shape[1])
        surfaces = np.array(
            [dis.array("", 0) for _ in range(1 + len(beds) + np.count_nonzero(beds))]
        )
        tops = np.r_[0, np.cumsum(1 + np.not_equal(beds, 0))[:-1]]
        self.top, self.bottom = surfaces[tops], surfaces[tops + 1]
        return beds, [words(next(dis)) for _ in range(count)]

    def _read_lpf(self, lpf: Records, beds: list[float]) -> None:
        _, dry, parameters, *options = words(lpf.peek().lower())
        next(lpf)
        kinds, _, anisotropy, by_ratio, wetting = (
            np.array(free_values(lpf, len(beds))) for _ in range(5)
        )
        self._kinds = kinds > 0 if "thickstrt" in options else kinds != 0
        self._blanks.append(number(dry) or 0)
        if wetting.any():
            free_values(lpf, 3)
        for layer in range(len(beds)) if not number(parameters) else ():
            names = [
                "k",
                *([""] if anisotropy[layer] <= 0 else []),
                "" if by_ratio[layer] else "k33",
            ]
            if not self._steady.all():
                names += [
                    "" if "storagecoefficient" in options else "ss",
                    *(["sy"] if self._kinds[layer] else []),
                ]
            for name in names + [""] * np.count_nonzero([beds[layer], wetting[layer]]):
                lpf.array(name, layer)

    def _read_bcf(self, bcf: Records, is_free: bool) -> None:
        count = bcf.shape[0]
        _, dry, wetting, *_ = free_values(bcf, 6) if is_free else bcf.fixed(6, 6)
        kinds = np.array(free_values(bcf, count) if is_free else bcf.fixed(count, 40, 2)) % 10
        self._kinds = kinds % 2 == 1
        self._blanks.append(dry)
        bcf.array("", None, count)
        stores, thickness = not self._steady.all(), np.where(self.active, self.top - self.bottom, 1)
        for layer, kind in enumerate(kinds):
            if stores:
                bcf.array(
                    "sy" if kind == 1 else "ss", layer, factor=1 if kind == 1 else thickness[layer]
                )
            bcf.array("k", layer, factor=1 if kind % 2 else thickness[layer])
            present = {
                "vcont": layer < count - 1,
                "sy": stores and kind > 1,
                "": wetting and kind % 2,
            }
            for name in (name for name in present if present[name]):
                bcf.array(name, layer)

    def _output_control(self, names: bytes, unit: int, periods: list[list[str]]) -> Files:
        lines = [f"HEAD SAVE UNIT {unit}"]
        for period, row in enumerate(periods, start=1):
            for step in range(1, int(row[1]) + 1):
                lines += [f"PERIOD {period} STEP {step}", "SAVE HEAD"]
        added = f"OC {unit + 1} heads.oc\nDATA(BINARY) {unit} {_HEADS}\n".encode()
        control = "\n".join([*lines, "PRINT BUDGET", ""]).encode()
        return {NAME_FILE: re.sub(rb"(?m)^OC .*\n", b"", names) + added, "heads.oc": control}

    def attach(self, grid: Layers) -> None:
        self.unconfined, self._grid = self._kinds.repeat(grid.columns), grid
        if self._properties and self._properties.named("k"):
            self.why_fixed = ""

    def read(self, name: str) -> Stated:
        if self.why_fixed or self._properties is None:
            return super().read(name)
        if not self._properties.named(name):
            raise ValueError(f"Binding {name} changes nothing: the flow model has no such array.")
        return self._properties.stated(name, self.active)

    def followers(self, bound: Sequence[str]) -> list[str]:
        return ["k33"] if self._properties and self._properties.named("k33") else []

    def files(self, arrays: Mapping[str, np.ndarray], terms: Terms, strictness: float) -> Files:
        if self._properties is None or not arrays:
            return self._control
        if "k" in arrays and self._properties.named("vcont"):  # it follows the K on either side
            own = self.read("k").values
            resistance = np.divide(own, arrays["k"], np.ones(own.size), where=arrays["k"] > 0)
            resistance = (resistance + np.roll(resistance, -self._grid.columns)) / 2
            arrays = {
                **arrays,
                "vcont": self.read("vcont").values / np.where(own > 0, resistance, 1),
            }
        return self._control | {self._properties.file: self._properties.render(arrays, self.active)}

    def run(self, files: Files, folder: Path, settings: RunSettings) -> None:
        write_files(files, folder)
        program = find_program(
            settings.flow_program or str(self.program), ADVICE.format("flow_executable")
        )
        status, printed = run_program("MODFLOW", [program, NAME_FILE], folder, settings.timeout)
        if "failed to meet solver" in printed.lower() or "failure to meet" in printed.lower():
            raise SimulationError(
                f"MODFLOW did not converge. It said: {last_words(printed, folder)}"
            )
        if status or "normal termination" not in printed.lower():
            raise SimulationError(f"MODFLOW failed. It said: {last_words(printed, folder)}")

    def check_water(self, folder: Path) -> None:
        Budget(folder / LISTING, "water", title="MODFLOW").check(1e-9 * self._grid.volume.sum())

    def heads(self, folder: Path) -> Saved:
        values = mapped_arrays(folder / _HEADS, self._grid)["values"][: len(self._ends)]
        times = np.r_[self._ends[: len(values) - 1], self._ends[-1]]  # steady flow lasts to the end
        return Saved(times, values, self._initial, self._steady, tuple(self._blanks))


class Modflow6Flow(SavedFlow):
    program, why_fixed = "mf6", ""

    def __init__(self, name_file: Path, transport: TransportModel) -> None:
        deck, self._edges = Deck(name_file), transport.edges
        written = {path.name.lower(): name for path, name in deck.outputs.items()}
        self.links = {
            name: written[file_name(path)] for name, path in transport.model.links.items()
        }
        self._model = model_in(deck, deck.root.rows("models")[0][2].lower())
        self.untouched, self.linked = deck.files(), set()
        self.top, self.bottom, self.active = transport.top, transport.bottom, transport.active

    def attach(self, grid: Layers) -> None:
        self._flow = FlowModel(self._model, grid, self._edges, separate=True)
        self._arrays, self.unconfined = GridArrays(self._model, None, grid), self._flow.unconfined

    def read(self, name: str) -> Stated:
        return self._arrays.read(name)

    def followers(self, bound: Sequence[str]) -> list[str]:
        return self._arrays.followers(bound)

    def rewire(self, names: list[str]) -> None:
        self._writer = ArrayWriter(self._arrays, names)
        self._rewired = dict(self._model.deck.files().items() - self.untouched.items())

    def files(self, arrays: Mapping[str, np.ndarray], terms: Terms, strictness: float) -> Files:
        controls = self._flow.control_files(self._edges, []) | self._flow.solver_files(strictness)
        return self._rewired | controls | self._writer.flow_files(arrays, terms)

    def run(self, files: Files, folder: Path, settings: RunSettings) -> None:
        write_files(files, folder)
        run_mf6(folder, find_mf6(settings.flow_program), settings.timeout)

    def check_water(self, folder: Path) -> None:
        self._flow.check_water(folder)

    def heads(self, folder: Path) -> Saved:
        return self._flow.heads(folder)


def file_name(path: str) -> str:
    return re.split(r"[\\/]", path)[-1].lower()


def mapped_arrays(file: Path, grid: Layers) -> np.ndarray:
    """`saved_arrays` by time and layer, without loading them."""
    raw = np.asarray(np.memmap(file, np.uint8, "r"))
    return saved_arrays(raw, *grid.shape[1:]).reshape(-1, grid.layers)


def last_words(printed: str, folder: Path) -> str:
    """These programs give some errors on the screen, and others only in their listing."""
    listing = folder / LISTING
    ending = listing.read_bytes()[-LONGEST_MESSAGE:].decode("latin-1") if listing.exists() else ""
    screen, end = (" ".join(text.split())[-LONGEST_MESSAGE // 3 :] for text in (printed, ending))
    return f"{screen or 'nothing'} Its listing ends: {end}"
