"""Having MODFLOW 6 save the time steps that we need, and reading them."""

from pathlib import Path

import numpy as np

from ..fortran import Files
from ..layers import Layers
from ..screens import Saved
from .blocks import Block, render, saved_arrays, with_option
from .models import Model
from .timing import Timing, steady_periods

_STEPS_ON_A_LINE = 30


class OutputControl:
    """Takes over a model's output control, to save the steps that we need and no others."""

    def __init__(self, model: Model, grid: Layers, variable: str, feeds_transport: bool) -> None:
        self.timing, self.variable = Timing(model.deck), variable
        self._feeds_transport, self._shape = feeds_transport, (grid.layers, grid.columns)
        self.initial = model.required("ic").array("strt", grid.size)
        count = len(self.timing.steps)
        if variable == "head":
            self.steady = steady_periods(model, count)
        else:  # a porosity of 0 is how MODFLOW is asked for steady transport
            self.steady = np.full(
                count, not model.required("mst").array("porosity", grid.size).any()
            )
        control = model.package("oc") or model.add("oc", "gwsource_oc", [])
        self._control = control.file
        rows = control.rows("options") if feeds_transport else []
        named = {row[0].lower(): row[2] for row in rows if row[1].lower() == "fileout"}
        named.pop("budgetcsv", None)
        self.file = named.setdefault(variable, model.deck.unused(f"{variable}.out"))
        self._options = [f"{what} FILEOUT {file}" for what, file in named.items()]
        #: By period: transport keeps the flows of its first step, since no others are saved.
        self.saves_once = np.zeros(count, bool)
        for period, block in sorted(control.periods().items()) if feeds_transport else ():
            asked = [" ".join(row).lower().split(" #")[0] for row in control.rows(block)]
            budget = {line for line in asked if line.startswith("save budget")}
            once = {"save budget first", "save budget steps 1"}
            self.saves_once[period:] = bool(budget) and budget <= once
        # Two name files may have one stem, and so one listing file by default.
        self.listing = f"gwsource.{variable}.lst"
        listed = with_option(render(model.names.blocks), f"LIST {self.listing}")
        self.name_file = {model.names.file: listed}

    def files(self, times: np.ndarray, budget_table: str | None = None) -> Files:
        timing = self.timing
        after = np.searchsorted(timing.ends, np.unique(times) - 1e-9 * timing.end)
        steps = np.unique(np.clip(np.r_[after - 1, after], 0, len(timing.ends) - 1))
        firsts = timing.first_steps()
        table = [f"BUDGETCSV FILEOUT {budget_table}"] if budget_table else []
        blocks = [Block("options", self._options + table)]
        for period, chosen in enumerate(np.split(steps, np.searchsorted(steps, firsts[1:-1]))):
            lines = ["PRINT BUDGET LAST"] if period == len(timing.steps) - 1 else []
            if self._feeds_transport:
                which = "FIRST" if self.saves_once[period] else "ALL"
                lines += [f"SAVE HEAD {which}", f"SAVE BUDGET {which}"]
            elif chosen.size > _STEPS_ON_A_LINE or (timing.adaptive and times.size):
                lines += [f"SAVE {self.variable} ALL"]
            elif chosen.size:
                listed = " ".join(map(str, chosen - firsts[period] + 1))
                lines += [f"SAVE {self.variable} STEPS {listed}"]
            blocks.append(Block("period", lines, str(period + 1)))
        return self.name_file | {self._control: render(blocks)}

    def read(self, folder: Path) -> Saved:
        arrays = saved_arrays(folder / self.file, *self._shape)
        headers = arrays["header"][:, 0]
        period = headers["step"][:, 1] - 1
        once = self.saves_once[period]
        times = np.where(once, self.timing.edges[period + 1], headers["time"])
        return Saved(times, arrays["values"], self.initial, self.steady[period] | once)
