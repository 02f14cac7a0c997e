"""MODFLOW 6's two kinds of file: text in blocks, and binary arrays."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from ..fortran import words

#: The record before each array in a binary file.
HEADER = np.dtype(
    [("step", "<i4", 2), ("period_time", "<f8"), ("time", "<f8"), ("text", "S16"), ("n", "<i4", 3)]
)


@dataclass
class Block:
    name: str
    lines: list[str] = field(default_factory=list)
    label: str = ""


def lines_of(content: bytes) -> list[str]:
    lines = map(str.strip, content.decode("utf-8-sig", "surrogateescape").split("\n"))
    return [line for line in lines if line and not line.startswith(("#", "!", "//"))]


def parse(content: bytes) -> list[Block]:
    blocks: list[Block] = []
    inside = False
    for line in lines_of(content):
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


def with_option(content: bytes, option: str) -> bytes:
    """A file that `render` wrote, with one more line in its options."""
    start = b"BEGIN options \n"
    if start not in content:
        return render([Block("options", [option])]) + content
    return content.replace(start, start + option.encode() + b"\n", 1)


def series_file(names: list[str], methods: list[str], table: Iterable[Iterable[float]]) -> bytes:
    """A TS file. Each row of `table` holds a time, and a value for each name."""
    attributes = [" ".join(["NAMES", *names]), " ".join(["METHODS", *methods])]
    rows = [" ".join(map(str, row)) for row in table]
    return render([Block("attributes", attributes), Block("timeseries", rows)])


def binary_array(values: np.ndarray) -> bytes:
    header = np.array(((1, 1), 1.0, 1.0, b"ARRAY".rjust(16), (values.size, 1, 1)), HEADER)
    return header.tobytes() + values.astype("<f8").tobytes()


def saved_arrays(file: Path, layers: int, columns: int) -> np.ndarray:
    """The ``header`` and ``values`` of saved results, by time and layer, without loading them."""
    record = np.dtype([("header", HEADER), ("values", "<f8", (columns,))])
    return np.asarray(np.memmap(file, record, "r")).reshape(-1, layers)
