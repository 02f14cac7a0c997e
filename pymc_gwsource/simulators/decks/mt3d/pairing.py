"""Finding the MT3D name file, and the flow model that feeds it, in what the user gave."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from ..fortran import find_file
from ..modflow6.deck import Deck
from ..modflow6.pairing import listed_models
from ..programs import PathLike
from .flow_sources import file_name
from .name_file import entries_of


def find_models(
    given: PathLike | Sequence[PathLike], model: str | None
) -> tuple[Path, Path | None]:
    """The name files of transport and of flow; None if only saved flows are there."""
    every = [given] if isinstance(given, str | os.PathLike) else given
    paths = [Path(each).expanduser().resolve() for each in every]
    patterns = [depth + name for depth in ("", "*/") for name in ("*nam", "*.mfn")]
    files = [path for path in paths if path.is_file()]
    files += [
        f for path in paths for p in patterns for f in sorted(path.glob(p, case_sensitive=False))
    ]
    listed = {file: entries_of(file) for file in files if file.is_file()}
    transports = [file for file, rows in listed.items() if any(row[0] == "btn" for row in rows)]
    flows = {file: names for file, rows in listed.items() if (names := _written(file, rows))}
    pairs: list[tuple[Path, Path | None]] = []
    for file in transports:
        if model is None or model.lower() in (file.name.lower(), file.stem.lower()):
            paths = [Path(row[2]) for row in listed[file] if row[0] in ("ftl", "ft6")]
            feeding = [flow for flow in flows if {file_name(str(p)) for p in paths} <= flows[flow]]
            is_saved = all(find_file(file.parent, str(path)) for path in paths)
            if not (feeding or is_saved) and len(paths) == 1:  # its link file is renamed by hand
                feeding = [flow for flow in flows if not flow.name.lower().endswith("mfsim.nam")]
            pairs += [(file, flow) for flow in feeding] or [(file, None)]
    pairs = [pair for pair in pairs if pair[1]] or pairs
    if len(pairs) != 1:
        found = [f"{transport} on {flow or 'saved flows'}" for transport, flow in pairs]
        raise ValueError(
            f"gw.Mt3d needs one MT3D name file and at most one flow model for it, and found "
            f"{found or list(map(str, transports)) or 'none'} in {given}. Give their folders, or a "
            "list of the two name files, or choose MT3D's with model=."
        )
    return pairs[0]


def _written(file: Path, entries: list[list[str]]) -> set[str]:
    """The names of the files of flows that a name file's model writes, if it is a flow model."""
    if file.name.lower().endswith("mfsim.nam") and listed_models(file, "gwf6"):
        return {path.name.lower() for path in Deck(file).outputs}
    for _, _, path, *_ in (row for row in entries if row[0] == "lmt6"):
        found = find_file(file.parent, path)
        named = re.findall(
            r"(?im)^\s*output_file_name[ \t]+(\S+)", found.read_text("latin-1") if found else ""
        )
        return {file_name(name.strip("'\"")) for name in named} or {
            f"{Path(file_name(path)).stem}.ftl"
        }
    return set()
