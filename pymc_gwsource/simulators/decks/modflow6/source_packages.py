"""Sources as MODFLOW 6 packages, whose strengths follow time series that each run writes."""

import numpy as np

from ..fortran import Files, joined, number
from ..layers import Layers
from ..sources import HELD, INFLOW, LOADING, BoundSource, OwnSources, SourceSchedule, replaced_cells
from .blocks import Block, render, series_file
from .deck import Package
from .inflow import Inflow, list_recharge_if_misplaced
from .models import SERIES_PREFIX, Models, largest, list_rows
from .timing import Timing, start_period_at

_KINDS = {LOADING: "src", HELD: "cnc"}


class SourcePackages:
    """Places the sources, and rewires the models for them.

    Attributes:
        terms: For each source, its package in MODFLOW's budget.
        shares_term: For each source, whether other mass comes in through that.
        rewired: The flow packages whose inflow holds a source.
    """

    def __init__(
        self, models: Models, grid: Layers, sources: list[BoundSource], interpolate: bool
    ) -> None:
        self.sources, self._grid = sources, grid
        switch_by_period(models, sources)
        self._end = Timing(models.transport.deck).end
        self._potency = potency_of_loading(models, grid)
        self.terms = [f"{SERIES_PREFIX}{index}" for index in range(len(sources))]
        self.shares_term = [False] * len(sources)
        self._series: dict[int, str] = {}
        #: By source: the file of its SRC package, and whether it seeks the highest wet cell.
        self._loadings: dict[int, tuple[str, bool]] = {}
        own = {kind: list(models.transport.packages(_KINDS[kind]).values()) for kind in _KINDS}
        inflows: dict[str, Inflow] = {}
        for index, source in enumerate(sources):
            if source.kind != INFLOW:
                source.place(grid, own_sources(models, own[source.kind], grid), interpolate)
                self._add_package(models, index, _take_out(own[source.kind], source.cells, grid))
                continue
            if (name := str(source.given.package).lower()) not in inflows:
                list_recharge_if_misplaced(models, grid, name)
                inflows[name] = Inflow(models, grid, name)
            inflow = inflows[name]
            others = [sources[other] for other in inflow.claims]
            own_inflow = inflow.own_sources()
            source.claim(grid, own_inflow, own_inflow.cells, inflow.is_areal, others)
            inflow.claims[index] = source.cells
            if not inflow.is_array:
                self._series[index] = models.transport.deck.unused(f"source{index}.ts")
        if any(source.moves for source in sources):
            left = own_sources(models, own[LOADING], grid)
            _take_out(own[LOADING], replaced_cells([s for s in sources if s.moves], left), grid)
        self._other_inflow = 0.0
        for name, inflow in inflows.items():
            inflow.rewire({index: self._series.get(index, "") for index in inflow.claims})
            other = inflow.size()
            self._other_inflow = max(self._other_inflow, other)
            for index in inflow.claims:
                self.terms[index] = f"ssm_{name}"
                self.shares_term[index] = other > 0 or len(inflow.claims) > 1
        self.rewired = list(inflows)
        self.arrays = [inflow.array_series() for inflow in inflows.values() if inflow.is_array]
        held = own_sources(models, own[HELD], grid)
        always = held.cells[~np.isnan(held.values).any(axis=0)]
        for source in sources:
            if source.kind != HELD and source.cells.size and np.isin(source.cells, always).all():
                raise ValueError(
                    f"Binding {source.name} changes nothing: the model holds its cells at a fixed "
                    "concentration (CNC). Give the source concentration= and no package."
                )

    def _add_package(self, models: Models, index: int, replaced: list[Package]) -> None:
        source, deck = self.sources[index], models.transport.deck
        self._series[index] = deck.unused(f"source{index}.ts")
        blocks = self._blocks(index, source.cells, source.shares)
        if source.kind == HELD:
            timing = Timing(deck)
            on, off = (np.abs(timing.edges - time).argmin() for time in source.edges(None)[[0, -1]])
            blocks[-1].label = str(on + 1)
            blocks += [Block("period", [], str(off + 1))] if off < len(timing.steps) else []
        package = models.transport.add(_KINDS[source.kind], self.terms[index], blocks)
        if source.kind == LOADING:
            inherited = any(each.setting("highest_saturated") is not None for each in replaced)
            self._loadings[index] = package.file, inherited or source.on_top

    def _blocks(self, index: int, cells: np.ndarray, shares: np.ndarray) -> list[Block]:
        options = [f"TS6 FILEIN {self._series[index]}"]
        rows = [
            " ".join([*map(str, cell), self.terms[index]]) for cell in self._grid.indices(cells)
        ]
        if self.sources[index].kind == LOADING:
            options += ["AUXILIARY share", "AUXMULTNAME share"]
            rows = [f"{row} {share}" for row, share in zip(rows, shares, strict=True)]
        dimensions = Block("dimensions", [f"MAXBOUND {len(rows)}"])
        return [Block("options", options), dimensions, Block("period", rows, "1")]

    def files(self, schedules: list[SourceSchedule], gain: float) -> Files:
        files = {}
        for index, file in self._series.items():
            schedule = schedules[index]
            if self.sources[index].kind == HELD:  # it is switched by period, and must not dip
                schedule = schedule._replace(times=np.r_[-np.inf, schedule.times[1:-1], np.inf])
            times = np.unique(np.clip(np.r_[0, schedule.times, np.inf], 0, 2 * self._end))
            table = zip(times, schedule.at(times) * gain, strict=True)
            files[file] = series_file([f"{SERIES_PREFIX}{index}"], ["STEPWISE"], table)
        for index, (file, seeks_water) in self._loadings.items():
            blocks = self._blocks(index, schedules[index].cells, schedules[index].shares)
            blocks[0].lines += ["HIGHEST_SATURATED"] if seeks_water else []
            files[file] = render(blocks)
        for series in self.arrays:
            files |= series.files(schedules, self._end, gain)
        return files

    def size(self, schedules: list[SourceSchedule]) -> float:
        """The highest concentration that these sources bring about, roughly."""
        sizes = [float(np.abs(schedule.values).max()) for schedule in schedules]
        for index in self._loadings:
            sizes[index] *= (schedules[index].shares * self._potency[schedules[index].cells]).max()
        return max([*sizes, self._other_inflow])


def switch_by_period(models: Models, sources: list[BoundSource]) -> None:
    """Start a stress period wherever a fixed concentration starts or stops."""
    timing = Timing(models.transport.deck)
    for source in sources:
        if source.kind == HELD:
            times = source.edges(None)
            first, last = times[[0, -1]]
            if np.isnan(first + last):
                raise ValueError(
                    "MODFLOW switches a fixed concentration by stress period, so the first and "
                    f"last time of {source.name} cannot be unknown. Give it a rate, or fixed times."
                )
            times[[0, -1]] = np.r_[0, timing.ends][list(map(timing.nearest_step, (first, last)))]
            source.refuse_idle(times, ", under one time step,")
            start_period_at(models, first)
            start_period_at(models, last)


def potency_of_loading(models: Models, grid: Layers) -> np.ndarray:
    """By cell, the concentration that a unit rate adds in one average time step."""
    timing = Timing(models.transport.deck)
    pores = grid.volume * models.transport.required("mst").array("porosity", grid.size)
    return np.divide(timing.end / len(timing.ends), pores, np.zeros(grid.size), where=pores > 0)


def own_sources(models: Models, packages: list[Package], grid: Layers) -> OwnSources:
    """What SRC packages, or CNC packages, hold, with their multipliers applied."""
    indices, edges = len(grid.shape), Timing(models.transport.deck).edges
    periods = sorted({0, *(p for each in packages for p in each.periods() if p < len(edges) - 1)})
    current: dict[str, list[tuple[int, float, bool]]] = {}
    entries = []
    for period in periods:
        for package in packages:
            if (block := package.periods().get(period)) is None:
                continue
            places = [indices] + [
                indices + 1 + package.auxiliaries().index(name)
                for name in (package.setting("auxmultname") or [])[:1]
            ]
            current[package.file] = [
                (
                    grid.cell_in(row),
                    np.prod([number(row[at]) or largest(package, row[at]) for at in places]),
                    all(number(row[at]) is not None for at in places),
                )
                for row in list_rows(package, block, indices)
            ]
        table = np.array([row for rows in current.values() for row in rows]).reshape(-1, 3)
        entries.append((table[:, 0].astype(int), table[:, 1], table[:, 2] > 0))
    adds = any(package.kind == "src" for package in packages)
    return OwnSources.of(edges[[*periods, -1]], entries, adds)


def own_sources_like(
    models: Models, grid: Layers, source: BoundSource
) -> tuple[OwnSources, tuple[int, ...]]:
    """The model's own sources of the kind of `source`, and the shape that their cells index."""
    if source.kind == INFLOW:
        inflow = Inflow(models, grid, str(source.given.package).lower())
        return inflow.own_sources(), grid.shape[1:] if inflow.is_array else grid.shape
    packages = list(models.transport.packages(_KINDS[source.kind]).values())
    return own_sources(models, packages, grid), grid.shape


def _take_out(packages: list[Package], cells: np.ndarray, grid: Layers) -> list[Package]:
    """Remove the rows in `cells`; gives the packages that had any."""
    wanted, changed = set(cells.tolist()), []
    for package in packages:
        for block in package.periods().values():
            rows = list_rows(package, block, len(grid.shape))
            kept = [row for row in rows if grid.cell_in(row) not in wanted]
            if len(kept) < len(rows):
                block.lines = list(map(joined, kept))
                changed.append(package)
    return changed
