"""Words, numbers and file names, as the MODFLOW family of programs reads them."""

import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

#: The content of each file of a run, by name.
type Files = dict[str, bytes]

LARGEST_INPUT = 4 * 2**30
_WORD = re.compile(r"""'([^']*)'|"([^"]*)"|([^\s,]+)""")
# Fortran leaves out the E before an exponent of three digits.
_BARE_EXPONENT = re.compile(r"(?<=[\d.])(?=[-+]\d)")


def words(line: str) -> list[str]:
    return [single or double or bare for single, double, bare in _WORD.findall(line)]


def joined(row: Iterable[str]) -> str:
    """The inverse of `words`."""
    return " ".join(
        word if " " not in word else f'"{word}"' if "'" in word else f"'{word}'" for word in row
    )


def number(word: str) -> float | None:
    """The value of a Fortran number; None for anything else, such as a time series' name."""
    if not word.lstrip("+-.")[:1].isdigit():
        return None
    try:
        return float(_BARE_EXPONENT.sub("e", word.lower().replace("d", "e")))
    except ValueError:
        return None


def free_values(lines: Iterator[str], count: int) -> list[float]:
    """Up to `count` values in free format. Whatever follows them on their last line is skipped."""
    values: list[float] = []
    for line in lines:
        row = line.replace(",", " ").split()
        try:
            values += list(map(float, row))
        except ValueError:
            for word in row:
                repeats, _, word = re.split("[#!]", word)[0].rpartition("*")
                if (value := number(word)) is None:
                    break
                values += [value] * min(int(repeats or 1), count)
        if len(values) >= count:
            break
    return values[:count]


def find_file(folder: Path, path: str) -> Path | None:
    """The file at `path`, which may be written as Windows reads it: in any case, and with \\."""
    found = folder
    for part in Path(path.replace("\\", "/")).parts:
        if not (found / part).exists() and found.is_dir():
            alike = [each.name for each in found.iterdir() if each.name.lower() == part.lower()]
            part = alike[0] if len(alike) == 1 else part
        found = found / part
    return found if found.is_file() else None


class Allowance:
    """Reads a model's files, and refuses one that takes them past `LARGEST_INPUT` in all."""

    def __init__(self) -> None:
        self._used = 0

    def read(self, file: Path) -> bytes:
        self._used += file.stat().st_size
        if self._used > LARGEST_INPUT:
            raise ValueError(
                f"With {file.name!r} the model's input passes the limit of {LARGEST_INPUT >> 30} "
                "GiB. Give the flow model instead of its saved output, or use gw.Simulator."
            )
        return file.read_bytes()


def write_files(files: Mapping[str, bytes], folder: Path) -> None:
    for name, content in files.items():
        (folder / name).write_bytes(content)
