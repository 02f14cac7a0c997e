"""The SSM package, with our sources in it."""

from collections.abc import Container
from itertools import chain

import numpy as np

from ..fortran import Files, free_values
from ..layers import Layers
from ..sources import HELD, INFLOW, LOADING, BoundSource, OwnSources, SourceSchedule, replaced_cells
from .records import field, fields
from .transport_model import Period, TransportModel

#: By kind of source, or package: its ITYPE, and its term in the mass budget.
TYPES = {
    HELD: (-1, "constant concentration"),
    LOADING: (15, "mass loading"),
    "chd": (1, "constant head"),
    "wel": (2, "wells"),
    "riv": (4, "rivers"),
    "ghb": (5, "head-dependent boundary"),
    "rch": (7, "recharge"),
}
#: A row serves one of a cell's wells or reaches, and a spare row does nothing.
_ROWS_PER_CELL = 8
# The columns of a row; a value for each species follows them.
_LAYER, _ROW, _COLUMN, _CSS, _TYPE, _SPECIES = range(6)


def type_of(source: BoundSource) -> tuple[int, str]:
    key = source.kind if source.kind != INFLOW else str(source.given.package).lower()
    if key not in TYPES or (source.kind == INFLOW and key in (HELD, LOADING)):
        raise ValueError(f"package={key!r} of {source.name} must be one of {list(TYPES)[2:]}.")
    return TYPES[key]


class SinkSource:
    """The model's own entries, period by period.

    Args:
        linked: The flow packages, such as ``rch``, whose concentrations it gives as arrays.
        frees: The program frees a held cell that a period's list leaves out, as MT3D-USGS does.
    """

    def __init__(
        self, model: TransportModel, grid: Layers, linked: Container[str], frees: bool
    ) -> None:
        self.model, self.grid, self.frees = model, grid, frees
        self._own = _SPECIES + model.species
        ssm = self._records = model.records("ssm")
        self._flags, self._sizes = next(ssm), next(ssm)
        groups = [
            name for name in ("rch", "evt") if name in linked or (name == "evt" and "ets" in linked)
        ]
        groups += ["uzf", "uzf"] if "uzf" in linked and frees else []
        #: By period: the text of each group of arrays; recharge's by species; and the rows.
        self._arrays: list[list[str]] = []
        self._recharge: list[np.ndarray] = []
        self._rows: list[np.ndarray] = []
        rain, rows = np.zeros((model.count, grid.columns)), np.empty((0, _SPECIES + model.count))
        # Held cells are listed in every period, since the two programs keep them differently.
        fixed = np.flatnonzero(model.icbund.ravel() < 0)
        held = dict(zip(fixed.tolist(), model.initial[:, fixed].T, strict=True))
        for period in range(len(model.periods)):
            self._arrays.append([])
            for group in groups:
                start = len(ssm.pieces)
                if ssm.fixed(1, 1)[0] >= 0:
                    arrays = np.array([ssm.array("", 0) for _ in range(model.count)])
                    rain = arrays if group == "rch" else rain
                self._arrays[-1].append(ssm.cut(start))
            self._recharge += [rain] if "rch" in groups else []
            if (count := int(ssm.fixed(1, 1)[0])) >= 0:
                rows = np.array([self._read_row() for _ in range(count)]).reshape(-1, rows.shape[1])
                held = {} if frees and period else held
            is_held = (rows[:, _TYPE] == -1) & (rows[:, _LAYER] > 0)
            for cell, values in zip(
                self._cells(rows[is_held]), rows[is_held, _SPECIES:], strict=True
            ):
                held[cell] = np.where(values >= 0, values, held.get(cell, -1))
            listed = self._new_rows(np.array(list(held), int), -1, 0.0)
            listed[:, _SPECIES:] = np.reshape(list(held.values()), (-1, model.count))
            self._rows.append(np.r_[rows[~is_held], listed])
            ssm.cut(0)

    def _read_row(self) -> list[float]:
        line, count = next(self._records), self.model.count
        row = fields(line, 5)
        values = free_values(chain([line[50:]], self._records), count) if count > 1 else [row[_CSS]]
        return row + values

    def _cells(self, rows: np.ndarray) -> np.ndarray:
        """-1 for the rows that name a lake, or the water table."""
        indices = rows[:, :_CSS].astype(int).T - 1
        cells = np.ravel_multi_index(tuple(indices), self.grid.shape, "clip")
        return np.where((indices >= 0).all(axis=0), cells, -1)

    def _new_rows(self, cells: np.ndarray, kind: int, values: np.ndarray | float) -> np.ndarray:
        # For a held cell, a negative value leaves that species free.
        rows = np.full((len(cells), _SPECIES + self.model.count), -1.0 if kind == -1 else 0.0)
        rows[:, :_CSS] = np.reshape(self.grid.indices(cells), (-1, 3))
        rows[:, _CSS], rows[:, _TYPE], rows[:, self._own] = 0, kind, values
        return rows

    def is_areal(self, source: BoundSource) -> bool:
        return type_of(source) == TYPES["rch"] and bool(self._recharge)

    def own_like(self, source: BoundSource) -> tuple[OwnSources, tuple[int, ...]]:
        """The model's own sources of the kind of `source`, and the shape that their cells index."""
        entries, kind = [], type_of(source)[0]
        for period, rows in enumerate(self._rows):
            cells, values = self._cells(rows), rows[:, self._own]
            chosen = (rows[:, _TYPE] == kind) & (cells >= 0) & ((values >= 0) | (kind == 15))
            cells, values = cells[chosen], values[chosen]
            if self.is_areal(source):
                cells, values = (
                    np.arange(self.grid.columns),
                    self._recharge[period][self.model.species],
                )
            entries.append((cells, values, np.ones(len(cells), bool)))
        own = OwnSources.of(self.model.edges, entries, add=source.kind == LOADING)
        return own, self.grid.shape[1:] if self.is_areal(source) else self.grid.shape

    def bind(self, sources: list[BoundSource], interpolate: bool) -> None:
        """Find the sources' cells, and take the model's own sources out of them."""
        self.sources, grid = sources, self.grid
        for index, source in enumerate(sources):
            own = self.own_like(source)[0]
            if source.kind == INFLOW:
                areal = self.is_areal(source)
                others = [other for other in sources[:index] if type_of(other) == type_of(source)]
                anywhere = np.flatnonzero(grid.mesh.active if areal else grid.active)
                source.claim(grid, own, anywhere, areal, others)
            else:
                source.place(grid, own, interpolate)
            if source.kind == HELD and not (
                self.frees or source.edges(None)[-1] >= source.end * (1 - 1e-6)
            ):
                raise ValueError(
                    f"MT3DMS never frees a cell that it has held, so {source.name} cannot stop. "
                    "Let it last to the end, at a concentration of 0 if you like; or give it a "
                    "rate; or run MT3D-USGS, with executable='mt3dusgs'."
                )
            self._take_out(source, source.cells)
        if moving := [source for source in sources if source.moves]:
            self._take_out(moving[0], replaced_cells(moving, self.own_like(moving[0])[0]))

    def _take_out(self, source: BoundSource, cells: np.ndarray) -> None:
        for period, rows in enumerate(self._rows):
            chosen = (rows[:, _TYPE] == type_of(source)[0]) & np.isin(self._cells(rows), cells)
            rows[chosen, self._own] = -1 if source.kind == HELD else 0
            if self.is_areal(source):
                self._recharge[period][self.model.species, cells] = 0

    def shares_term(self, source: BoundSource) -> bool:
        """Whether other mass comes or goes through its term of the budget."""
        own = self.own_like(source)[0]
        alike = sum(type_of(other) == type_of(source) for other in self.sources)
        return alike > 1 or (own.cells if source.kind == HELD else own.releasing()).size > 0

    def arrays(self, initial: np.ndarray) -> dict[str, np.ndarray]:
        """The changes to BTN: cells that it held are held here, or start clean if they are ours."""
        icbund = self.model.icbund.ravel()
        if not (icbund < 0).any():
            return {}
        ours = [cell for source in self.sources if source.kind == HELD for cell in source.cells]
        clean = (icbund < 0) & np.isin(np.arange(icbund.size), ours)
        return {"icbund": np.abs(icbund), "strt": np.where(clean, 0, initial)}

    def files(self, periods: list[Period], schedules: list[SourceSchedule]) -> Files:
        texts, most = [], 0
        for index, (own, times, _) in enumerate(periods):
            is_first = index == 0 or periods[index - 1].own != own
            arrays = [text if is_first else f"{-1:10}\n" for text in self._arrays[own]]
            rows, rain = (
                self._rows[own].copy(),
                [each.copy() for each in self._recharge[own : own + 1]],
            )
            for source, schedule in zip(self.sources, schedules, strict=True):
                mean, kind, cells = (
                    schedule.mean(times[0], times[-1]),
                    type_of(source)[0],
                    schedule.cells,
                )
                if self.is_areal(source):
                    rain[0][self.model.species, cells] = mean
                elif source.kind == INFLOW:
                    rows = np.r_[rows, self._new_rows(cells.repeat(_ROWS_PER_CELL), kind, 0.0)]
                    rows[
                        (rows[:, _TYPE] == kind) & np.isin(self._cells(rows), cells), self._own
                    ] = mean
                elif source.kind == LOADING:
                    rows = np.r_[rows, self._new_rows(cells, kind, mean * schedule.shares)]
                elif schedule.times[0] <= times[[0, -1]].mean() <= schedule.times[-1]:
                    rows = np.r_[
                        rows, self._new_rows(cells, kind, schedule.at(times[[0, -1]].mean()))
                    ]
            if any(map(self.is_areal, self.sources)):
                arrays[0] = f"{1:10}\n" + "".join(map(self._records.text_of, rain[0]))
            most = max(most, len(rows) - len(self._rows[own]) + (rows[:, _TYPE] == -1).sum())
            texts += [*arrays, f"{len(rows):10}\n", *map(_row_text, rows.tolist())]
        sizes = f"{int(fields(self._sizes, 1)[0]) + most:10}{self._sizes[10:]}"
        return {
            self._records.file: "".join([f"{self._flags}\n{sizes}\n", *texts]).encode("latin-1")
        }


def _row_text(row: list[float]) -> str:
    layer, north, west, css, kind, *values = row
    start = f"{layer:10.0f}{north:10.0f}{west:10.0f}"
    if len(values) == 1:
        return f"{start}{field(values[0])}{kind:10.0f}\n"
    return f"{start}{field(css)}{kind:10.0f} {' '.join(map(repr, values))}\n"
