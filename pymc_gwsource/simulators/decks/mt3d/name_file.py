"""A MODFLOW-2005 or MT3D name file with its input, under plain names that stay in one folder."""

import re
from pathlib import Path

from ..fortran import Allowance, Files, find_file, words

NAME_FILE, LISTING, LINK = "model.nam", "model.lst", "flows.ftl"
#: The units that MT3D gives to packages listed with a unit of 0.
_DEFAULT_UNITS = {"btn": 1, "adv": 2, "dsp": 3, "ssm": 4, "rct": 8, "gcg": 9}
_INCLUDED = re.compile(rb"""(?im)^(\s*open/close\s+)('[^']*'|"[^"]*"|\S+)""")


def entries_of(path: Path) -> list[list[str]]:
    """The type in lower case, the unit, the path and the options of each file that it lists."""
    rows = map(words, path.read_text("utf-8-sig", "surrogateescape").splitlines())
    return [[row[0].lower(), *row[1:]] for row in rows if len(row) > 2 and row[1].isdigit()]


class NameFile:
    def __init__(self, path: Path) -> None:
        self.path, self._allowance = path, Allowance()
        self.files: Files = {}
        #: The unit of each package by its type, and our name for the file on each unit.
        self.units: dict[str, int] = {}
        self.names: dict[int, str] = {}
        #: The path that it gives for each file of flow results, by our name for it.
        self.links: dict[str, str] = {}
        entries, lines = entries_of(path), list[str]()
        is_transport = any(kind == "btn" for kind, *_ in entries)
        for kind, number, given, *options in sorted(entries, key=lambda e: e[0].startswith("data")):
            unit = int(number) or _DEFAULT_UNITS.get(kind, 0)
            name = LISTING if kind == "list" else f"{len(lines)}.{re.sub(r'\W', '', kind)}"
            if kind in ("ftl", "ft6"):
                self.links[name] = given
            elif kind == "tob" or (is_transport and kind.startswith("data") and _is_result(unit)):
                continue  # so results get MT3D's default names
            elif kind not in ("list", "global") and self._is_input(kind, unit, given, options):
                content = self.read(given)
                self.files[name] = (
                    content if "binary" in kind else _INCLUDED.sub(self._take, content)
                )
            self.units[kind], self.names[unit] = unit, name
            lines.append(" ".join([kind.upper(), number, name, *options]))
        self.files[NAME_FILE] = "\n".join([*lines, ""]).encode("utf-8", "surrogateescape")

    def file(self, kind: str) -> str:
        return self.names[self.units[kind]]

    def read(self, path: str) -> bytes:
        file = find_file(self.path.parent, path)
        if file is None:
            raise FileNotFoundError(
                f"{self.path} reads {path!r}, which does not exist. If a flow model writes it, "
                "give both: gw.Mt3d([flow_folder, transport_folder])."
            )
        return self._allowance.read(file)

    def _is_input(self, kind: str, unit: int, path: str, options: list[str]) -> bool:
        status = "".join(options[:1]).lower()
        if not kind.startswith("data") or status == "old":
            return True
        if status == "replace" or find_file(self.path.parent, path) is None:
            return False
        use = re.compile(rb"(?im)^\s*(external\s+|-)%d\b" % unit)  # or it is an earlier result
        return kind == "data" or any(map(use.search, self.files.values()))

    def _take(self, line: re.Match[bytes]) -> bytes:
        name = f"included.{len(self.files)}"
        self.files[name] = self.read(line[2].strip(b"'\"").decode("utf-8", "surrogateescape"))
        return line[1] + name.encode()


def _is_result(unit: int) -> bool:
    """MT3D writes its grid to unit 17, and each species' results from 201, 301, 401 and 601."""
    return unit == 17 or (unit // 100 in (2, 3, 4, 6) and 0 < unit % 100 <= 30)
