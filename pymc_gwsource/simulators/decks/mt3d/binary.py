"""Saved arrays and flows, from builds with or without record markers, in either precision."""

import re
import struct
from itertools import groupby

import numpy as np

from ...base import SimulationError


def saved_arrays(raw: np.ndarray, rows: int, columns: int) -> np.ndarray:
    """The ``time`` and ``values`` of each layer in the bytes of a head or concentration file."""
    start = raw[:64].tobytes()
    label = start.find(struct.pack("<ii", columns, rows), 32) - 16
    if label < 0:
        raise SimulationError(f"A binary file holds no arrays of {rows} by {columns} cells.")
    marker = (
        4 if start[:4] == start[label + 28 : label + 32] == struct.pack("<i", label + 24) else 0
    )
    real = 4 if label - marker == 16 else 8
    first = label + 28 + 2 * marker
    record = {
        "names": ["time", "values"],
        "formats": [f"<f{real}", (f"<f{real}", (rows * columns,))],
        "offsets": [label - real, first],
        "itemsize": first + rows * columns * real + marker,
    }
    layout = np.dtype(record)  # type: ignore[call-overload]
    return raw[: len(raw) - len(raw) % layout.itemsize].view(layout)


def linked_packages(link: bytes) -> set[str]:
    """Which of ``rch``, ``evt``, ``ets`` and ``uzf`` a link file has, as SSM must know."""
    head = link[:1000].partition(b"THKSAT")[0]
    if (version := re.search(rb"MT(3D|GS)\d\.\d\d\.\d\d", head)) is None:
        raise ValueError(
            "The FTL file is no link file of the LMT package. Run the flow model again."
        )
    rest = head[version.end() :]
    flags = (
        np.frombuffer(rest.ljust(84)[:84], "<i4") if b"\0" in rest else re.findall(rb"-?\d+", rest)
    )
    places = {"rch": 2, "evt": 3} | ({"ets": 13} if version[0] == b"MT3D4.00.00" else {})
    named = {name for name in ("ets", "uzf") if f"     {name.upper()}".encode() in head}
    return named | {name for name, place in places.items() if int(flags[place]) > 0}


def renumbered(
    flows: bytes, shape: tuple[int, ...], steps: dict[tuple[int, int], tuple[int, int]]
) -> bytes:
    """A link file, or MODFLOW 6's heads or budget, with the flows of an old step for each new one.

    Args:
        steps: For each new (period, step) in turn, the old one; counted from 1.
    """
    sizes, is_text, marker = shape[::-1], b"\0" not in flows[:200], 0
    is_link = re.search(rb"MT(3D|GS)\d", flows[:24]) is not None
    order = 1 if is_link else -1  # MODFLOW 6 puts the step first
    if is_text:
        pattern = rb"(?m)^( *\d+ +\d+) +%d +%d +%d\s*\n *['A-Z]" % sizes
        spans = [match.span(1) for match in re.finditer(pattern, flows)]
    else:
        if is_link:
            marker = 0 if flows.startswith(b"MT") else 4
            pattern, back = re.escape(struct.pack("<iii", *sizes)) + rb"[ A-Z0-9]{16}", 8
        elif flows[24:40].strip() == b"HEAD":
            pattern, back = flows[24:40], 24
        else:
            pattern, back = rb"(?s)[ A-Z-]{16}.{9}\xff{3}", 8
        spans = [(m.start() - back, m.start() - back + 8) for m in re.finditer(pattern, flows)]

    def step_of(index: int) -> tuple[int, ...]:
        numbers = flows[slice(*spans[index])]
        return tuple(map(int, numbers.split()) if is_text else struct.unpack("<ii", numbers))[
            ::order
        ]

    ends = [start - marker for start, _ in spans[1:]] + [len(flows)]
    records = {step: list(indices) for step, indices in groupby(range(len(spans)), step_of)}
    parts = [flows[: spans[0][0] - marker]]
    for new, old in steps.items():
        numbers = b" %d %d" % new if is_text else struct.pack("<ii", *new[::order])
        for index in records.get(old, ()):  # steady flow is saved only once
            start, stop = spans[index]
            parts += [flows[start - marker : start], numbers, flows[stop : ends[index]]]
    return b"".join(parts)
