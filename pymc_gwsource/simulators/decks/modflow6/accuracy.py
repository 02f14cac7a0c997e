"""Solver tolerances that follow the size of the source, and the check of the mass balance."""

import re
from contextlib import suppress
from pathlib import Path

import numpy as np

from ...base import SimulationError
from ..fortran import Files, number
from ..layers import Layers
from ..programs import check_balance
from .blocks import Block, render
from .deck import Package
from .inflow import Inflow
from .models import FEATURES, Models, feature_tables, is_label, largest, list_rows
from .source_packages import potency_of_loading

#: A model's own tolerance is kept while it is below this share of the highest concentration.
TRUSTED = 5e-5
#: The share that we ask for in place of a far looser one.
STRICT = 1e-7
#: Below this share, rounding keeps the solver from ever converging.
_REACHABLE = 1e-12
#: What COMPLEXITY sets: the outer and inner tolerances, and their numbers of iterations.
_PRESETS = {"simple": (1e-3, 1e-3, 25, 50), "moderate": (1e-2, 1e-2, 50, 100),
            "complex": (1e-1, 1e-1, 100, 500)}  # fmt: skip


class ImsFile:
    """An IMS file that can be written with its absolute tolerances scaled down."""

    def __init__(self, package: Package) -> None:
        self.file = package.file
        self.rows = {name: package.rows(name) for name in ("options", "nonlinear", "linear")}

        def stated(block: str, default: float, key: str) -> float:
            return number((package.setting(key, block) or [""])[0]) or default

        outer, inner, outers, inners = _PRESETS[(package.setting("complexity") or ["simple"])[0]]
        self.outer = stated("nonlinear", outer, "outer_dvclose")
        self.inner = stated("linear", inner, "inner_dvclose")
        self.outers = int(stated("nonlinear", outers, "outer_maximum"))
        self.inners = int(stated("linear", inners, "inner_maximum"))
        self.residual = stated("linear", 0.1, "inner_rclose")
        self.criterion = "".join((package.setting("inner_rclose", "linear") or [])[1:2])

    def tolerance_for(self, size: float, own_size: float) -> float:
        """The outer tolerance for concentrations of `size` in a model built for `own_size`."""
        largest_size = max(size, own_size)
        if size == 0:
            return self.outer
        share = self.outer / largest_size
        # Continuous, so that predictions do not jump as a source shrinks.
        trust = min(1, max((TRUSTED / share) ** 2, STRICT / share))
        return max(self.outer * trust * (size / largest_size), _REACHABLE * size)

    def files(self, tolerance: float, shrinkage: float = 1.0, gain: float = 1.0) -> Files:
        """The file with this outer `tolerance`, for sources `shrinkage` times the usual ones."""
        new: dict[str, dict[str, str]] = {name: {} for name in self.rows}
        if (scale := tolerance / self.outer * gain) != 1:
            # An L2 norm suffices on its own; the other criteria only add to the inner tolerance,
            # and could be put out of reach by tightening them as much.
            shrinkage = max(shrinkage, tolerance / self.outer)
            by = {"l2norm_rclose": scale, "relative_rclose": 1}.get(
                self.criterion, shrinkage * gain
            )
            new["nonlinear"]["outer_dvclose"] = str(self.outer * scale)
            new["linear"]["inner_dvclose"] = str(self.inner * scale)
            new["linear"]["inner_rclose"] = f"{self.residual * by} {self.criterion}"
        if tolerance < self.outer * shrinkage * (1 - 1e-9):
            new["nonlinear"]["outer_maximum"] = str(max(10 * self.outers, 500))
            new["linear"]["inner_maximum"] = str(max(self.inners, 200))
        blocks = []
        for name, rows in self.rows.items():
            kept = [row for row in rows if row[0].lower() not in new[name]]
            blocks.append(Block(name, [" ".join(row) for row in [*kept, *new[name].items()]]))
        return {self.file: render(blocks)}


def size_of_sources(models: Models, grid: Layers) -> float:
    """A rough guess at the highest concentration that the model's usual sources bring about."""
    sizes, indices = [0.0], len(grid.shape)
    for package in models.transport.packages("src", "cnc").values():
        is_rate = package.kind == "src"
        potency = potency_of_loading(models, grid) if is_rate else np.ones(grid.size)
        for block in package.periods().values():
            sizes += [
                largest(package, row[indices]) * potency[grid.cell_in(row)]
                for row in list_rows(package, block, indices)
            ]
    for package in models.transport.packages(*FEATURES).values():
        for _, rows, column in feature_tables(package):
            sizes += [largest(package, row[column]) for row in rows if not is_label(row)]
    if mixing := models.transport.package("ssm"):
        for row in mixing.rows("sources") + mixing.rows("fileinput"):
            with suppress(ValueError):  # a source that we cannot read is caught after the run
                sizes.append(Inflow(models, grid, row[0].lower()).size())
    return max(sizes)


class Budget:
    """The last cumulative budget in a model's listing file, divided by `gain`.

    Attributes:
        came: All that came in, storage included; `went` is all that went out.
        inflows: What came in, by the lower-case name of the package; `outflows` likewise.
    """

    def __init__(
        self, listing: Path, what: str, gain: float = 1.0, title: str = "MODFLOW 6"
    ) -> None:
        self.what, self.title = what, title
        text = listing.read_bytes()
        table = text[text.rfind(b"BUDGET FOR ENTIRE MODEL") :].decode("ascii", "replace").lower()

        def amount(word: str) -> float:
            value = number(word)
            return np.nan if value is None else value / gain

        found = [re.search(rf"total {way} = *(\S+)", table) for way in ("in", "out")]
        self.came, self.went = (amount(each[1]) if each else np.nan for each in found)
        if np.isnan(self.came + self.went):
            raise SimulationError(f"{title} ended normally, but its {what} budget is no number.")
        self.inflows, self.outflows = (
            {
                package: amount(word)
                for word, package in re.findall(r"= *(\S+) .*= *\S+ +(\S+)", part)
            }
            for part in table.partition("total out")[0].partition("total in")[::2]
        )

    def check(self, negligible: float) -> None:
        check_balance(self.title, self.what, self.came, self.went, negligible)
