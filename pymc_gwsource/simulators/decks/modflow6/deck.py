"""The input files of one simulation, held in memory as blocks of lines.

Lines that we do not need are passed on as they are, so any package that MODFLOW reads will do.
Every file gets a plain name in one folder, so that a run cannot write outside its own.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import takewhile
from pathlib import Path

import numpy as np

from ..fortran import Allowance, Files, find_file, free_values, joined, number, words
from ..programs import SCREEN
from .blocks import HEADER, Block, lines_of, parse, render

_REFERENCE = re.compile(r"\b(filein|fileout|open/close)\b", re.IGNORECASE)
_CONTROLS = ("constant", "internal", "open/close")
_LISTS_OF_FILES = ("timing", "models", "exchanges", "solutiongroup", "packages")
_INCLUDED_PACKAGES = ("ts6", "tas6", "spc6", "tab6", "ats6", "tvk6", "tvs6", "mvr6", "mvt6", "mve6",
                      "gnc6", "ncf6")  # fmt: skip
# Reports that nobody would read; CONTINUE would only prolong a run that has already failed.
_DROPPED = re.compile(
    r"(print_\w+|obs6|list|continue|csv_\w*output|budgetcsv|memory_print_option|export_array_\w+)"
    r"(\s|$)",
    re.IGNORECASE,
)


@dataclass
class Package:
    """One file of blocks. `kind` is its type in lower case without the 6, such as ``wel``."""

    deck: "Deck" = field(repr=False)
    file: str
    kind: str
    blocks: list[Block]

    def block(self, name: str) -> Block:
        """The first block of this name; an empty, detached one if there is none."""
        return next((block for block in self.blocks if block.name == name), Block(name))

    def periods(self) -> dict[int, Block]:
        """The period blocks, by zero-based period."""
        return {int(block.label) - 1: block for block in self.blocks if block.name == "period"}

    def rows(self, block: Block | str) -> list[list[str]]:
        """The words of each line of a block, with those of the text files that it includes."""
        rows: list[list[str]] = []
        for row in map(words, (self.block(block) if isinstance(block, str) else block).lines):
            included = row[0].lower() == "open/close" and "(binary)" not in map(str.lower, row)
            rows += map(words, lines_of(self.deck.data[row[1]])) if included else [row]
        return rows

    def setting(self, key: str, block: str = "options") -> list[str] | None:
        """The words after `key`, in lower case; None if it is not set."""
        found = [row[1:] for row in self.rows(block) if row[0].lower() == key]
        if not found:
            return None
        return [word.lower() for word in takewhile(lambda w: w[:1] not in "#!", found[-1])]

    def arrays(self, block: Block | str = "griddata") -> dict[str, list[str]]:
        """The lines of each array in a block, its name line first."""
        arrays: dict[str, list[str]] = {}
        lines: list[str] = []
        for line in (self.block(block) if isinstance(block, str) else block).lines:
            if line[0].isalpha() and (name := words(line)[0].lower()) not in _CONTROLS:
                lines = arrays[name] = []
            lines.append(line)
        return arrays

    def array(
        self,
        name: str,
        size: int,
        block: Block | str = "griddata",
        stored_as: str = "<f8",
        row: int = 0,
    ) -> np.ndarray:
        """The `size` values of an array, however they are stored; read by `row`, if given."""
        lines = self.arrays(block).get(name, [])
        starts = [i for i, line in enumerate(lines) if i and line[0].isalpha()]
        if not starts:
            raise ValueError(
                f"{self.file} does not give {name.upper()} as CONSTANT, INTERNAL or OPEN/CLOSE. "
                "Write it in one of these forms, or change it with edit=."
            )
        parts = [
            self._values(lines[start:stop], size // len(starts), np.dtype(stored_as), row)
            for start, stop in zip(starts, [*starts[1:], None], strict=True)
        ]
        values = np.concatenate(parts)
        if values.size != size:
            raise ValueError(
                f"{name.upper()} in {self.file} has {values.size} values, and needs {size}. "
                "Check that plain mf6 runs this model."
            )
        return values

    def _values(self, lines: list[str], size: int, stored_as: np.dtype, row: int) -> np.ndarray:
        control = words(lines[0])
        keys = [word.lower() for word in control]
        if keys[0] == "constant":
            return np.full(size, number(control[1]), float)
        if "(binary)" in keys:
            content, parts = memoryview(self.deck.data[control[1]]), []
            while len(content) > HEADER.itemsize:
                count = int(np.frombuffer(content, HEADER, 1)["n"][0, :2].prod())
                # FloPy gives DELR and DELC the header of a whole layer.
                count = min(count, (len(content) - HEADER.itemsize) // stored_as.itemsize)
                parts.append(np.frombuffer(content, stored_as, count, HEADER.itemsize))
                content = content[HEADER.itemsize + count * stored_as.itemsize :]
            values = np.concatenate(parts).astype(float)
        else:
            body = lines[1:] if keys[0] == "internal" else lines_of(self.deck.data[control[1]])
            values = np.array(free_values(iter(body), size + 1))
            if row and values.size > size:  # MODFLOW skips what follows a row on its line
                rest = iter(body)
                values = np.concatenate([free_values(rest, row) for _ in range(size // row)])
        scale = number(control[keys.index("factor") + 1]) if "factor" in keys else None
        return values[:size] * (scale or 1.0)  # MODFLOW reads a factor of 0 as 1

    def time_series(self) -> list["Package"]:
        """Its TS files, but for those of our own sources, which each run writes."""
        files = [row[2] for row in self.rows("options") if row[0].lower() == "ts6"]
        return [self.deck.packages[file] for file in files if file in self.deck.packages]

    def attribute(self, name: str) -> list[str]:
        """For a TS file: the ``name``, ``method`` or ``sfac`` of each of its series."""
        names, given = (
            self.setting(f"{key}s", "attributes") or self.setting(key, "attributes") or ["1"]
            for key in ("name", name)
        )
        return (given * len(names))[: len(names)]

    def series(self) -> tuple[np.ndarray, dict[str, tuple[str, np.ndarray]]]:
        """For a TS file: its times, and the method and values of each series, by name."""
        names, methods, scales = map(self.attribute, ("name", "method", "sfac"))
        rows = [row[: 1 + len(names)] for row in self.rows("timeseries")]
        times, *columns = np.array([[number(word) or 0.0 for word in row] for row in rows]).T
        scaled = [
            column * (number(scale) or 0) for column, scale in zip(columns, scales, strict=True)
        ]
        return times, dict(zip(names, zip(methods, scaled, strict=True), strict=True))

    @cached_property
    def series_sizes(self) -> dict[str, float]:
        """The largest magnitude in each of its time series, by name."""
        every = (each.series()[1] for each in self.time_series())
        return {n: float(np.abs(values).max()) for each in every for n, (_, values) in each.items()}

    def auxiliaries(self) -> list[str]:
        return self.setting("auxiliary") or self.setting("aux") or []

    def row_length(self, numbers: int) -> int:
        """The length of a list's row without its BOUNDNAME, if it starts with so many `numbers`."""
        if self.kind == "evt":  # segments add two numbers each
            numbers += 2 * int((self.setting("nseg", "dimensions") or ["1"])[0]) - 2
            numbers += self.setting("surf_rate_specified") is not None
        return numbers + len(self.auxiliaries())

    def externalize(self, name: str) -> str:
        """Have a grid array read from a binary file, which the caller writes; gives its name."""
        file = self.deck.unused(f"{name}.bin")
        arrays = self.arrays() | {name: [name, f"OPEN/CLOSE {file} (BINARY)"]}
        self.block("griddata").lines = [line for lines in arrays.values() for line in lines]
        return file


class Deck:
    """The simulation that `name_file`, such as an ``mfsim.nam``, describes.

    Args:
        home: Where its relative paths start, if its folder holds only a copy.
    """

    def __init__(self, name_file: Path, home: Path | None = None) -> None:
        self.packages: dict[str, Package] = {}
        self.data: Files = {}
        #: Our name for each file that the simulation writes, by its original path.
        self.outputs: dict[Path, str] = {}
        #: The original path of each file of flow results that it reads, by our name for it.
        self.flow_files: dict[str, Path] = {}
        #: For those that a flow simulation writes: its name for them.
        self.links: dict[str, str] = {}
        self._folder, self._home = name_file.parent, home or name_file.parent
        self._names, self._allowance = {"mfsim.lst", SCREEN}, Allowance()
        self.root = self.packages[self._take_package(name_file.name, "nam")]

    def unused(self, wanted: str) -> str:
        """Reserve a file name like `wanted` that needs no quotes."""
        name = re.sub(r"[^A-Za-z0-9_.-]", "_", wanted)[-60:]
        while name.lower() in self._names:
            name = f"{len(self._names)}_{name}"
        self._names.add(name.lower())
        return name

    def add(self, kind: str, blocks: list[Block]) -> Package:
        file = self.unused(f"added.{kind}")
        self.packages[file] = Package(self, file, kind, blocks)
        return self.packages[file]

    def files(self) -> Files:
        return self.data | {file: render(each.blocks) for file, each in self.packages.items()}

    def written_by(self, flow: "Deck", by_name: bool) -> dict[str, str]:
        """For each file of flow results that it reads and `flow` writes: that one's name for it."""

        def key(path: Path) -> str:
            return (path.name if by_name else str(path)).lower()

        outputs = {key(path): name for path, name in flow.outputs.items()}
        return {
            n: outputs[key(path)] for n, path in self.flow_files.items() if key(path) in outputs
        }

    def connect(self, links: dict[str, str]) -> None:
        """Take flow results from a flow simulation as `links` has them, and the rest from disk."""
        self.links = links
        for name, path in self.flow_files.items():
            if name not in links:
                self.data[name] = self._read(str(path))

    def _find(self, path: str) -> Path:
        file = find_file(self._folder, path) or find_file(self._home, path)
        if file is None:
            raise FileNotFoundError(
                f"The model in {self._home} reads {path!r}, which does not exist. If a flow "
                "simulation writes it, give both: gw.Modflow6([flow_folder, transport_folder])."
            )
        return file

    def _read(self, path: str) -> bytes:
        return self._allowance.read(self._find(path))

    def _take_data(self, path: str) -> str:
        name = self.unused(Path(path).name)
        self.data[name] = self._read(path)
        return name

    def _take_flow_file(self, path: str) -> str:
        name = self.unused(Path(path).name)
        self.flow_files[name] = (self._home / path).resolve()
        return name

    def _take_output(self, path: str) -> str:
        name = self.outputs[(self._home / path).resolve()] = self.unused(Path(path).name)
        return name

    def _take_package(self, path: str, kind: str) -> str:
        file = self.unused("mfsim.nam" if kind == "nam" else Path(path).name)
        content = self._read(path)
        if kind == "ims":  # older models have names that MODFLOW 6.8 no longer reads
            content = re.sub(rb"(?im)^(\s*(?:outer|inner))_hclose", rb"\1_DVCLOSE", content)
        blocks = parse(content)
        self.packages[file] = Package(self, file, kind, blocks)
        if kind.startswith("dis"):
            self.outputs[(self._home / f"{path}.grb").resolve()] = f"{file}.grb"
        is_name_file = kind in ("nam", "gwf", "gwt", "gwe", "prt")
        for block in blocks:
            names_files = is_name_file and block.name in _LISTS_OF_FILES
            if block.name != "griddata":
                block.lines = [new for old in block.lines for new in self._opened(old, names_files)]
            if names_files or block.name == "options":
                block.lines = [line for line in block.lines if not _DROPPED.match(line)]
            if names_files or _REFERENCE.search("\n".join(block.lines)):
                block.lines = [self._follow(line, kind, names_files) for line in block.lines]
        return file

    def _opened(self, line: str, names_files: bool) -> list[str]:
        """The lines of an included file if they name further files; otherwise `line` itself."""
        if line[:10].lower() != "open/close" or "(binary)" in line.lower():
            return [line]
        content = self._find(words(line)[1]).read_bytes()
        return lines_of(content) if names_files or b"filein" in content.lower() else [line]

    def _follow(self, line: str, owner: str, names_files: bool) -> str:
        """Take in the file that a line names, if any, and give the line with our name for it."""
        if not (names_files or _REFERENCE.search(line)):
            return line
        row = words(line.split(" #")[0])
        keys = [word.lower() for word in row]

        def package(kind: str) -> Callable[[str], str]:
            return lambda path: self._take_package(path, kind.removesuffix("6"))

        take: Callable[[str], str]
        if names_files and keys[0].endswith("6"):
            at, take = 0, package(keys[0])
        elif keys[0] == "open/close":
            at, take = 0, self._take_data
        elif "fileout" in keys:
            at, take = keys.index("fileout"), self._take_output
        elif "filein" in keys and owner == "fmi":
            at, take = keys.index("filein"), self._take_flow_file
        elif "filein" in keys:
            at = keys.index("filein")
            is_package = keys[at - 1] in _INCLUDED_PACKAGES
            take = package(keys[at - 1]) if is_package else self._take_data
        else:
            return line
        row[at + 1] = take(row[at + 1].replace("\\", "/"))
        return joined(row)
