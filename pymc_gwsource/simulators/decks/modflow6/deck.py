"""The input files of one simulation, held in memory as blocks of lines.

Lines that we do not need are passed on as they are, so any package that MODFLOW reads will do.
Every file gets a plain name in one folder, so that a run cannot write outside its own.
"""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

LARGEST_INPUT = 4 * 2**30
#: The record before each array in MODFLOW's binary files.
HEADER = np.dtype(
    [("step", "<i4", 2), ("period_time", "<f8"), ("time", "<f8"), ("text", "S16"), ("n", "<i4", 3)]
)

_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""")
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

Files = dict[str, bytes]


def words(line: str) -> list[str]:
    return [single or double or bare for single, double, bare in _WORD.findall(line)]


def joined(row: Iterable[str]) -> str:
    """The inverse of `words`."""
    return " ".join(f"'{word}'" if " " in word else word for word in row)


def number(word: str) -> float | None:
    """The value of a Fortran number; None for anything else, such as a time series' name."""
    if not word.lstrip("+-.")[:1].isdigit():
        return None
    try:
        return float(word.lower().replace("d", "e"))
    except ValueError:
        return None


def binary_array(values: np.ndarray) -> bytes:
    header = np.array(((1, 1), 1.0, 1.0, b"ARRAY".rjust(16), (values.size, 1, 1)), HEADER)
    return header.tobytes() + values.astype("<f8").tobytes()


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).write_bytes(content)


def _lines(content: bytes) -> list[str]:
    lines = map(str.strip, content.decode("utf-8-sig", "surrogateescape").split("\n"))
    return [line for line in lines if line and not line.startswith(("#", "!", "//"))]


@dataclass
class Block:
    name: str
    lines: list[str] = field(default_factory=list)
    label: str = ""


def parse(content: bytes) -> list[Block]:
    blocks: list[Block] = []
    inside = False
    for line in _lines(content):
        first = line[:6].lower().split()[0]
        if first == "begin":
            _, name, *label = words(line)
            blocks.append(Block(name.lower(), [], "".join(label[:1])))
            inside = True
        elif first == "end":
            inside = False
        elif inside:
            blocks[-1].lines.append(line)
    return blocks


def render(blocks: Iterable[Block]) -> bytes:
    # Without a blank line between them, FloPy silently skips every other period block.
    return "\n".join(
        "\n".join([f"BEGIN {block.name} {block.label}", *block.lines, f"END {block.name}\n"])
        for block in blocks
    ).encode("utf-8", "surrogateescape")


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
            rows += map(words, _lines(self.deck.data[row[1]])) if included else [row]
        return rows

    def setting(self, key: str, block: str = "options") -> list[str] | None:
        """The words after `key`, in lower case; None if it is not set."""
        found = [row[1:] for row in self.rows(block) if row[0].lower() == key]
        return [word.lower() for word in found[-1]] if found else None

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
        self, name: str, size: int, block: Block | str = "griddata", stored_as: str = "<f8"
    ) -> np.ndarray:
        """The `size` values of an array, however they are stored."""
        lines = self.arrays(block).get(name, [])
        starts = [i for i, line in enumerate(lines) if i and line[0].isalpha()]
        if not starts:
            raise ValueError(
                f"{self.file} does not give {name.upper()} as CONSTANT, INTERNAL or OPEN/CLOSE. "
                "Write it in one of these forms."
            )
        parts = [
            self._values(lines[start:stop], size // len(starts), np.dtype(stored_as))
            for start, stop in zip(starts, [*starts[1:], None], strict=True)
        ]
        values = np.concatenate(parts)
        if values.size != size:
            raise ValueError(
                f"{name.upper()} in {self.file} has {values.size} values, and needs {size}. "
                "Check that plain mf6 runs this model."
            )
        return values

    def _values(self, lines: list[str], size: int, stored_as: np.dtype) -> np.ndarray:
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
            body = lines[1:] if keys[0] == "internal" else _lines(self.deck.data[control[1]])
            text = re.sub(r"[#!].*", "", "\n".join(body)).lower().replace("d", "e")
            if "*" in text:
                text = re.sub(r"(\d+)\*([^\s,]+)", lambda run: f"{run[2]} " * int(run[1]), text)
            values = np.array(text.replace(",", " ").split()[:size], float)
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

    @cached_property
    def series_sizes(self) -> dict[str, float]:
        """The largest magnitude in each of its time series, by name."""
        sizes = {}
        for series in self.time_series():
            _, *columns = zip(*series.rows("timeseries"), strict=False)
            named = zip(series.attribute("name"), series.attribute("sfac"), columns, strict=False)
            for name, scale, column in named:
                sizes[name] = max(abs((number(w) or 0) * (number(scale) or 1)) for w in column)
        return sizes

    def externalize(self, name: str) -> str:
        """Have a grid array read from a binary file, which the caller writes; gives its name."""
        file = self.deck.unused(f"{name}.bin")
        arrays = self.arrays() | {name: [name, f"OPEN/CLOSE {file} (BINARY)"]}
        self.block("griddata").lines = [line for lines in arrays.values() for line in lines]
        return file


class Deck:
    """The simulation whose ``mfsim.nam`` is in `folder`.

    Args:
        home: Where its relative paths start, if `folder` holds only a copy.
    """

    def __init__(self, folder: Path, home: Path | None = None) -> None:
        self.packages: dict[str, Package] = {}
        self.data: Files = {}
        #: Our name for each file that the simulation writes, by its original path.
        self.outputs: dict[Path, str] = {}
        #: The original path of each file of flow results that it reads, by our name for it.
        self.flow_files: dict[str, Path] = {}
        #: For those that `connect` found a flow simulation to write: its name for them.
        self.links: dict[str, str] = {}
        self._folder, self._home = folder, home or folder
        self._names = {"mfsim.lst", "mf6.stdout"}
        self._size = 0
        self.root = self.packages[self._take_package("mfsim.nam", "nam")]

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

    def connect(self, flow: "Deck | None") -> None:
        """Take flow results from `flow` where it writes them, and otherwise from the disk."""
        for name, path in self.flow_files.items():
            if flow and path in flow.outputs:
                self.links[name] = flow.outputs[path]
            else:
                self.data[name] = self._read(str(path))

    def _find(self, path: str) -> Path:
        path = path.replace("\\", "/")
        file = self._folder / path if (self._folder / path).is_file() else self._home / path
        if not file.is_file():
            raise FileNotFoundError(
                f"The model in {self._home} reads {path!r}, which does not exist. If a flow "
                "simulation writes it, give both: gw.Modflow6([flow_folder, transport_folder])."
            )
        return file

    def _read(self, path: str) -> bytes:
        file = self._find(path)
        self._size += file.stat().st_size
        if self._size > LARGEST_INPUT:
            raise ValueError(
                f"With {path!r} the model's input passes the limit of {LARGEST_INPUT >> 30} GiB. "
                "Give the flow simulation instead of its saved output, or use gw.Simulator."
            )
        return file.read_bytes()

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
        file, blocks = self.unused(Path(path).name), parse(self._read(path))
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
        return _lines(content) if names_files or b"filein" in content.lower() else [line]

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
