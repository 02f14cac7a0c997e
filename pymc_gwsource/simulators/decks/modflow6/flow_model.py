"""What runs and sampling need of a flow model: its heads, its budget and its boundary flows."""

from pathlib import Path

import numpy as np
import pandas as pd

from ...mf6_process import find_mf6, run_mf6
from ..fortran import Files, write_files
from ..layers import Layers
from ..programs import RunSettings
from ..screens import Saved
from .accuracy import Budget, ImsFile
from .blocks import Block, render, with_option
from .models import COLUMNS, Model, list_rows
from .output_control import OutputControl

_TABLE = "gwsource_flows.csv"
#: Packages that exchange water with the aquifer, beyond the list packages.
_ADVANCED = ("sfr", "lak", "maw", "uzf")


class FlowModel:
    """Times given to it, and returned by it, are those of the transport model.

    Args:
        edges: Of the transport model's periods.
        separate: It is a simulation of its own, whose saved results transport reads.
    """

    def __init__(self, model: Model, grid: Layers, edges: np.ndarray, separate: bool) -> None:
        self.output = OutputControl(model, grid, "head", feeds_transport=separate)
        self.solver = ImsFile(model.solver())
        timing, properties = self.output.timing, model.required("npf")
        self.k = properties.array("k", grid.size)
        kinds = np.zeros(grid.size)
        if "icelltype" in properties.arrays():
            kinds = properties.array("icelltype", grid.size, stored_as="<i4")
        self.unconfined = kinds != 0 if properties.setting("thickstrt") is None else kinds > 0
        #: Transport sees only the first step of some transient period.
        self.skips_steps = (self.output.saves_once & ~self.output.steady & (timing.steps > 1)).any()
        # MODFLOW pairs separate simulations by period, whatever their lengths.
        shared = min(len(timing.steps), len(edges) - 1)
        self._edges = np.r_[edges[:shared], edges[-1]], timing.edges[: shared + 1]
        self._height = float(np.abs(np.r_[grid.top[grid.active], grid.bottom[grid.active]]).max())
        self._volume = grid.volume.sum()
        self._packages = list(model.packages(*COLUMNS, *_ADVANCED))
        #: By BOUNDNAME: the file and kind of each package that has it.
        self._named: dict[str, dict[str, str]] = {}
        for package in model.packages(*COLUMNS).values():
            blocks = package.periods().values() if package.setting("boundnames") is not None else ()
            at = package.row_length(len(COLUMNS[package.kind]) + len(grid.shape))
            for block in blocks:
                for row in list_rows(package, block, len(grid.shape)):
                    if len(row) > at and not row[at].startswith("#"):
                        self._named.setdefault(row[at].lower(), {})[package.file] = package.kind

    def control_files(self, head_times: np.ndarray, boundaries: list[str]) -> Files:
        """To save heads at these times, and the flows through these packages or BOUNDNAMES."""
        if others := sorted(set(boundaries) - {*self._packages, *self._named}):
            raise ValueError(
                f"points asks for the flow at {others[0]!r}, which is no package or BOUNDNAME of "
                f"the flow model. Name one of {[*self._packages, *self._named]} as the row's well."
            )
        table = _TABLE if set(boundaries) & set(self._packages) else None
        return self.output.files(np.interp(head_times, *self._edges), table)

    def observing(self, files: Files, boundaries: list[str]) -> Files:
        """The changes to `files` that have MODFLOW write the flows at these BOUNDNAMES."""
        lines: dict[str, list[str]] = {}
        for index, name in enumerate(boundaries):
            for file, kind in ({} if name in self._packages else self._named[name]).items():
                lines.setdefault(file, []).append(f'N{index} {kind} "{name}"')
        changed = {}
        for file, listed in lines.items():
            changed[file] = with_option(files[file], f"OBS6 FILEIN {file}.flows")
            changed[f"{file}.flows"] = render(
                [
                    Block("options", ["DIGITS 15"]),
                    Block("continuous", listed, f"FILEOUT {file}.csv"),
                ]
            )
        return changed

    def flows(
        self, folder: Path, boundaries: list[str], name: str, times: np.ndarray
    ) -> np.ndarray:
        """What enters the aquifer through one of `boundaries`, in the step that holds each time."""
        if name in self._packages:
            table = budget_table(folder / _TABLE)
            rates = budget_term(table, name, "in") - budget_term(table, name, "out")
        else:
            tables = [budget_table(folder / f"{file}.csv") for file in self._named[name]]
            table, column = tables[0], f"n{boundaries.index(name)}"
            rates = np.sum([each[column] for each in tables], axis=0)
        ends = table.index.to_numpy()
        step = np.searchsorted(ends, np.interp(times, *self._edges) - 1e-9 * ends[-1])
        return rates[step.clip(max=len(ends) - 1)]

    def solver_files(self, strictness: float) -> Files:
        reachable = min(self.solver.outer, 1e-10 * self._height)
        return self.solver.files(max(self.solver.outer * strictness, reachable))

    def heads(self, folder: Path) -> Saved:
        saved = self.output.read(folder)
        return saved._replace(times=np.interp(saved.times, *self._edges[::-1]))

    def solve(self, files: Files, folder: Path, settings: RunSettings) -> None:
        """Run a separate flow simulation."""
        write_files(files, folder)
        run_mf6(folder, find_mf6(settings.flow_program), settings.timeout)
        self.check_water(folder)

    def check_water(self, folder: Path) -> None:
        Budget(folder / self.output.listing, "water").check(1e-9 * self._volume)


def budget_table(file: Path) -> pd.DataFrame:
    return pd.read_csv(file, index_col=0).rename(columns=str.lower)


def budget_term(table: pd.DataFrame, package: str, way: str) -> np.ndarray:
    return table.filter(like=f"({package})_{way}").to_numpy(float).sum(axis=1)
