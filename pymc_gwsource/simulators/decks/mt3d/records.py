"""The text of a MODFLOW-2005 or MT3D package: read in order, and written with new arrays.

FloPy rewrites whole packages, rounds fixed fields to five digits, and takes longer than a run.
"""

import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from ..arrays import Stated
from ..fortran import free_values, number, words
from .binary import saved_arrays
from .name_file import NameFile

_FORMAT = re.compile(r"\((?:(\d+)p,?)?(\d*)(?:i|f|g|d|e[sn]?)(\d+)(?:\.(\d+))?(?:e\d)?\)")


def fields(line: str, count: int, width: int = 10) -> list[float]:
    """Numbers in fields of a fixed width. One that is blank, or holds a remark, is 0."""
    texts = (line[i : i + width].replace(" ", "") for i in range(0, count * width, width))
    return [number(text) or 0.0 for text in texts]


def field(value: float) -> str:
    """Ten characters for Fortran's F10.0, with the seven digits or so that MT3D works in."""
    for digits in range(9, 0, -1):
        mantissa, exponent = f"{value:.{digits - 1}e}".split("e")
        packed = f"{mantissa.replace('.', '')}{int(exponent) - digits + 1:+d}"  # no point, no E
        if fitting := [text for text in (f"{value:.{digits}g}", packed) if len(text) <= 10]:
            break
    return fitting[0].rjust(10)


class Piece(NamedTuple):
    """One layer of an array, or a value for each layer if `layer` is None."""

    name: str
    layer: int | None
    values: np.ndarray
    text: str
    #: The file holds the named array times this.
    factor: np.ndarray | float


class Records:
    """What has been read of a package is kept in `pieces`."""

    def __init__(self, model: NameFile, kind: str, shape: tuple[int, ...] = ()) -> None:
        self.file, self.shape, self.pieces = model.file(kind), shape, list[Piece | str]()
        #: Arrays start with MODFLOW's control record, not MT3D's.
        self.modflow_style = "btn" not in model.units
        self._model, self._unit, self._where = (
            model,
            model.units[kind],
            f"{kind.upper()} of {model.path}",
        )
        self._lines = _lines(model.files[self.file])
        self._at, self._streams = 0, dict[int, Iterator[str] | Iterator[np.ndarray]]()

    def __iter__(self) -> "Records":
        return self

    def __next__(self) -> str:
        if self._at == len(self._lines):
            raise ValueError(f"The {self._where} ends too soon. Check that its program runs it.")
        self._at += 1
        self.pieces.append(self._lines[self._at - 1] + "\n")
        return self._lines[self._at - 1]

    def peek(self) -> str:
        """The next line that is no comment."""
        while self._at < len(self._lines) and self._lines[self._at].startswith("#"):
            next(self)
        return "".join(self._lines[self._at : self._at + 1])

    def fixed(self, count: int, on_a_line: int, width: int = 10) -> list[float]:
        lines = [next(self) for _ in range(0, count, on_a_line)]
        return [value for line in lines for value in fields(line, on_a_line, width)][:count]

    def array(
        self, name: str, layer: int | None, size: int = 0, factor: np.ndarray | float = 1.0
    ) -> np.ndarray:
        """Read a layer, or else `size` values."""
        rows, columns = (1, size) if size else self.shape[1:]
        start, control = len(self.pieces), next(self)
        key, *rest = words(control) or [""]
        unit: float = self._unit
        if (key := key.lower()) in ("constant", "internal", "external", "open/close"):
            where = rest.pop(0) if key in ("external", "open/close") else ""
            unit = {"constant": 0, "internal": unit}.get(key, number(where) or -1)
            scale, form = number(rest[0]) or 0.0, "".join(re.findall(r"\(\S*\)", control)[:1])
        else:
            (unit, scale), form, where = fields(control, 2), control[20:40], ""
        form, code = form.lower().replace(" ", ""), 0 if self.modflow_style else unit
        is_own = unit in (0, self._unit) or 100 <= code <= 103
        if unit == 0:
            values = np.full(rows * columns, scale)
        elif is_own:
            values = self._coded(code, form, rows, columns) * (scale or 1)
        else:
            values = self._external(int(unit), where, form, rows, columns) * (scale or 1)
        if values.size != rows * columns:
            raise ValueError(f"An array in the {self._where} lacks values, after {control!r}.")
        # Arrays that share an external file are read in turn, so all of them must be inlined.
        text = self.cut(start)
        self.pieces.append(
            Piece(name, layer, values, text if is_own else self.text_of(values), factor)
        )
        return values

    def _coded(self, code: float, form: str, rows: int, columns: int) -> np.ndarray:
        if code == 101:
            values = np.zeros((rows, columns))
            for _ in range(int(free_values(self, 1)[0])):
                *corners, value = free_values(self, 5)
                top, bottom, left, right = map(int, corners)
                values[top - 1 : bottom, left - 1 : right] = value
            return values.ravel()
        if code == 102:
            zones = np.r_[0, free_values(self, int(free_values(self, 1)[0]))]
            return zones[_values(self, form, rows, columns).astype(int)]
        if code == 103:
            return np.array(free_values(self, rows * columns))
        return _values(self, form, rows, columns)

    def _external(self, unit: int, name: str, form: str, rows: int, columns: int) -> np.ndarray:
        once, is_binary = name in self._model.files, "binary" in form
        is_binary |= unit < 0 and not once
        if once or abs(unit) not in self._streams:
            content = self._model.files.get(name if once else self._model.names.get(abs(unit), ""))
            if content is None:
                raise ValueError(f"The {self._where} reads unit {abs(unit)}, which has no file.")
            raw = np.frombuffer(content, np.uint8)
            self._streams[abs(unit)] = (
                iter(saved_arrays(raw, rows, columns)["values"])
                if is_binary
                else iter(_lines(content))
            )
        stream = self._streams[abs(unit)]
        return np.array(next(stream), float) if is_binary else _values(stream, form, rows, columns)  # type: ignore[arg-type]

    def layers(self, name: str) -> np.ndarray:
        return np.array([self.array(name, layer) for layer in range(self.shape[0])])

    def cut(self, start: int) -> str:
        """Take out the pieces from `start` on, as text."""
        cut, self.pieces[start:] = self.pieces[start:], []
        return "".join(piece if isinstance(piece, str) else piece.text for piece in cut)

    def text_of(self, values: np.ndarray) -> str:
        control = "INTERNAL 1 (FREE) -1" if self.modflow_style else f"{103:10}{1:10}{-1:30}"
        rows = values.reshape(
            -1, self.shape[2] if values.size == np.prod(self.shape[1:]) else values.size
        )
        return "\n".join(
            [control, *(" ".join(f"{v:.9g}" for v in row) for row in rows.tolist()), ""]
        )

    def named(self, name: str) -> list[Piece]:
        return [piece for piece in self.pieces if isinstance(piece, Piece) and piece.name == name]

    def stated(self, name: str, active: np.ndarray) -> Stated:
        values, given = np.zeros(active.shape), np.zeros(active.shape, bool)
        for piece in self.named(name):
            layers = slice(None) if piece.layer is None else piece.layer
            values[layers] = (
                piece.values[:, None] if piece.layer is None else piece.values / piece.factor
            )
            given[layers] = True
        return Stated(values.ravel(), (active & given).ravel())

    def render(
        self, arrays: Mapping[str, np.ndarray], active: np.ndarray, rest: str | None = None
    ) -> bytes:
        """With these `arrays`, by cell; and with `rest` in the place of what has not been read."""
        texts = []
        for piece in self.pieces:
            if isinstance(piece, str) or piece.name not in arrays:
                texts.append(piece if isinstance(piece, str) else piece.text)
                continue
            values = arrays[piece.name].reshape(active.shape)
            if piece.layer is not None:
                texts.append(self.text_of(values[piece.layer] * piece.factor))
                continue
            first = values[np.arange(len(values)), active.argmax(axis=1)]
            if (active & (values != first[:, None])).any():
                raise ValueError(
                    f"The {self._where} has one {piece.name} for each layer, but its binding "
                    "differs within a layer. Bind whole layers."
                )
            texts.append(self.text_of(first))
        return "".join([*texts, self.rest() if rest is None else rest]).encode("latin-1")

    def rest(self) -> str:
        return "\n".join([*self._lines[self._at :], ""])


def _lines(content: bytes) -> list[str]:
    return [line.decode("latin-1") for line in content.splitlines()]


def _values(lines: Iterator[str], form: str, rows: int, columns: int) -> np.ndarray:
    """Each row starts on a new line. Formats beyond the usual ones are read as free."""
    if not (match := _FORMAT.fullmatch(form)):
        return np.array([value for _ in range(rows) for value in free_values(lines, columns)])
    shift, count, width, decimals = (int(group or 0) for group in match.groups())
    count, values = count or 1, []
    for _ in range(rows):
        for done in range(0, columns, count):
            line = next(lines, "")
            for start in range(0, min(count, columns - done) * width, width):
                text = line[start : start + width].replace(" ", "")
                # Fortran supplies a missing point, and scales a number that has no exponent.
                power = (0 if "." in text else decimals) + (
                    shift if text[1:].replace(".", "").isdigit() else 0
                )
                values.append((number(text) or 0.0) / 10**power)
    return np.array(values)
