"""Turns a site into numbers per cell and time step: the one problem that both engines solve."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
import pandas as pd

from ..site.aquifer import FIELDS, Site, outer_edge
from ..site.grid import subdivide, whole_number
from .stresses import Entries, StressMaker, Values, sum_by

MAX_STEPS = 1_000_000
#: The entries of each feature, by kind of stress, for the kinds that hold an unknown.
type Features = dict[str, list[Entries]]


class Stress(NamedTuple):
    """Features of one kind. Entry e acts in ``cells[e]`` for the feature ``owners[e]``.

    Its strength in step k is ``weights[e] * series[k, owners[e]]``. Step 0 is the time before
    the start, which sets the first heads. `extra` is a second series, for those that need one.
    """

    cells: np.ndarray
    weights: np.ndarray
    owners: np.ndarray
    series: np.ndarray
    extra: np.ndarray


class Problem(NamedTuple):
    """A site with every number known. Fields are (rows, columns) arrays, in the site's units."""

    active: np.ndarray
    K: np.ndarray
    porosity: np.ndarray
    longitudinal_dispersivity: np.ndarray
    transverse_dispersivity: np.ndarray
    diffusion: np.ndarray
    retardation: np.ndarray
    decay: np.ndarray
    recharge: np.ndarray
    specific_storage: np.ndarray
    thickness: float
    background: float
    dx: float
    dy: float
    dt: float
    steps: int
    #: "utvd", "tvd" or "upstream".
    advection: str
    heads: Stress
    #: Volume per time; `extra` is the concentration of injected water.
    wells: Stress
    #: Concentration x volume per time.
    loads: Stress
    #: Fixed concentrations. `weights` and `extra` are the shares of the cell and step covered.
    held: Stress


class Probes(NamedTuple):
    """The cell values that an engine must return, sorted by step."""

    steps: np.ndarray
    cells: np.ndarray
    is_head: np.ndarray


class Sampling(NamedTuple):
    """Probes; and for each point, eight indices into them with their weights."""

    probes: Probes
    indices: np.ndarray
    weights: np.ndarray

    def predictions(self, probed: np.ndarray, scale: float) -> np.ndarray:
        """From probed concentrations that are in units of `scale`, and heads."""
        probed = np.where(self.probes.is_head, probed, probed * scale)
        return (probed[self.indices] * self.weights).sum(axis=1)


class ProblemWorth(Protocol):
    """The derivatives of some results by a problem's numbers, with a leading axis of results."""

    def by(self, name: str) -> np.ndarray: ...

    def by_stress(self, name: str) -> Sequence[np.ndarray]:
        """By its `weights`, `series` and `extra`."""


class Discretisation:
    """A site on its grid and time steps, both made `refine` times finer.

    `k_factor` names one more input, which multiplies the K of each unrefined cell.
    """

    def __init__(self, site: Site, refine: int, k_factor: str | None = None) -> None:
        self._k_factor = k_factor
        self.site, self.refine = site, whole_number("refine", refine)
        self.steps = site.steps * self.refine
        if self.steps > MAX_STEPS:
            raise ValueError(f"{self.steps:,} steps are past the limit of {MAX_STEPS:,}.")
        self.grid, self.dt = site.grid.refined(self.refine), site.duration / self.steps
        self._zone_index = subdivide(site.zone_index, self.refine)
        masks = [part.mask for part in site.head_parts if part.mask is not None]
        self._fixed = (
            subdivide(np.any(masks, axis=0), refine) if masks else outer_edge(self.grid.active)
        )
        # A fixed head belongs to the centre of the cell that the user gave. Dividing K there
        # keeps the resistance from that centre to the cell's face, whatever the refinement.
        self._boundary_factor = np.where(self._fixed & bool(masks), 1 / refine, 1.0)
        self.loading = [part for part in site.source_parts if "rate" in part.slots]
        self.holding = [part for part in site.source_parts if "rate" not in part.slots]
        self._maker = StressMaker(site, self.grid, self.refine, self._fixed)
        self._parts = {
            "heads": site.head_parts,
            "wells": site.well_parts,
            "loads": self.loading,
            "held": self.holding,
        }
        timed = [part for part in site.head_parts + site.well_parts if part.is_timed]
        #: An unknown can change the flow in one step and not in the next.
        self.unknown_flow_history = any(
            part.has_unknown(*part.slots) or site.slots["specific_storage"].unknowns
            for part in timed
        )
        # Whatever holds no unknown is built once, which also refuses its faults early.
        self._known_fields = {
            name: self._field(name, {}) for name in FIELDS if not site.slots[name].unknowns
        }
        self._known_stresses = {
            name: self._stress(self._features(name, {}))
            for name, parts in self._parts.items()
            if not any(part.has_unknown(*part.slots) for part in parts)
            and not (name == "wells" and site.slots["background"].unknowns)
        }

    def problem(self, values: Values) -> Problem:
        return self.problem_with_features(values)[0]

    def problem_with_features(self, values: Values) -> tuple[Problem, Features]:
        slots, known = self.site.slots, self._known_fields
        fields = {n: known[n] if n in known else self._field(n, values) for n in FIELDS}
        if self._k_factor:
            fields["K"] = fields["K"] * subdivide(values[self._k_factor], self.refine)
        features = {
            n: self._features(n, values) for n in self._parts if n not in self._known_stresses
        }
        stresses = self._known_stresses | {n: self._stress(each) for n, each in features.items()}
        arrays: dict[str, Any] = {**fields, **stresses}
        problem = Problem(
            self.grid.active,
            thickness=float(slots["thickness"].fill(values)),
            background=float(slots["background"].fill(values)),
            dx=float(self.grid.cell_size[0]),
            dy=float(self.grid.cell_size[1]),
            dt=self.dt,
            steps=self.steps,
            advection=self.site.advection,
            **arrays,
        )
        return problem, features

    def pullback(
        self, values: Values, features: Features, worth: ProblemWorth, scale: float
    ) -> dict[str, np.ndarray]:
        """The worth of the inputs, from that of their problem after it was `divided` by `scale`."""
        gradients: dict[str, np.ndarray] = {}
        if self._k_factor:
            by_factor = worth.by("K") * self._field("K", values)
            gradients[self._k_factor] = block_sums(by_factor, self.refine)
        for name, slot in self.site.slots.items():
            if slot.unknowns:
                of_slot = worth.by(name) / (scale if name == "background" else 1.0)
                if name == "K" and self._k_factor:
                    of_slot = of_slot * subdivide(values[self._k_factor], self.refine)
                if name in FIELDS:
                    of_slot = self._pull_field(name, len(slot.shape_in(values)), of_slot)
                slot.pull(values, of_slot, gradients)
        for name, entries in features.items():
            weights, series, extra = worth.by_stress(name)
            series = series / scale if name in ("loads", "held") else series
            extra = extra / scale if name == "wells" else extra
            start = 0
            for owner, (part, each) in enumerate(zip(self._parts[name], entries, strict=True)):
                own, start = weights[:, start : start + each.cells.size], start + each.cells.size
                numbers = each.pullback(own, series[..., owner], extra[..., owner])
                part.pull(values, numbers, gradients)
                if "background" in numbers:
                    self.site.slots["background"].pull(values, numbers["background"], gradients)
        return {name: gradients[name] for name in values}

    def sampling(self, points: pd.DataFrame) -> Sampling:
        """How to predict at `points`: by the mesh's weights, and linearly between step ends."""
        names = ("Well '" + points["well"] + "'").to_numpy()
        cells, across = self.grid.weights(points["x"].to_numpy(), points["y"].to_numpy(), names)
        time = (self.site.clock.elapsed(points["time"].to_numpy()) / self.dt).round(9)
        if (outside := ~((time >= 0) & (time <= self.steps))).any():
            i = outside.argmax()
            raise ValueError(
                f"{names[i]} has the time {points['time'][i]}, outside the simulation, "
                f"{self.site.span()}. Leave that row out, or change the site's start or end."
            )
        steps = np.repeat(np.c_[np.floor(time), np.ceil(time)].astype(int), 4, axis=1)
        weights = np.hstack([across * (1 - time % 1)[:, None], across * (time % 1)[:, None]])
        is_head = (points["quantity"] == "head").to_numpy()[:, None]
        keys = (steps * self.grid.active.size + np.tile(cells, 2)) * 2 + is_head
        heaviest = np.take_along_axis(keys, weights.argmax(axis=1)[:, None], axis=1)
        keys, indices = np.unique(np.where(weights > 0, keys, heaviest), return_inverse=True)
        steps, cells = np.divmod(keys // 2, self.grid.active.size)
        probes = Probes(steps, cells, keys % 2 == 1)
        return Sampling(probes, indices, weights)

    def _field(self, name: str, values: Values) -> np.ndarray:
        value = self.site.slots[name].fill(values)
        if value.ndim == 2:
            value = np.ascontiguousarray(subdivide(value, self.refine))
        else:
            value = value[self._zone_index] if value.ndim else np.full(self.grid.shape, value)
        return self._at_boundary(name, value)

    def _at_boundary(self, name: str, value: np.ndarray) -> np.ndarray:
        if name == "recharge":
            return value * ~self._fixed
        return value * self._boundary_factor if name == "K" else value

    def _pull_field(self, name: str, dimensions: int, worth: np.ndarray) -> np.ndarray:
        """The reverse of `_field`, for a number, a list by zone or an array."""
        worth = self._at_boundary(name, worth)
        if dimensions == 1:
            return sum_by(self._zone_index.ravel(), worth, self._zone_index.max() + 1)
        return block_sums(worth, self.refine) if dimensions else worth.sum(axis=(1, 2))

    def _features(self, name: str, values: Values) -> list[Entries]:
        make, shared = getattr(self._maker, name), {}
        if name == "wells":
            shared["background"] = self.site.slots["background"].fill(values)
        return [make(part, part.fill(values) | shared) for part in self._parts[name]]

    def _stress(self, features: list[Entries]) -> Stress:
        cells, weights = [np.empty(0, np.int64)], [np.empty(0)]
        series, extra = np.zeros((2, self.steps + 1, len(features)))
        for owner, each in enumerate(features):
            series[:, owner], extra[:, owner] = each.series, each.extra
            cells.append(each.cells)
            weights.append(each.weights)
        owners = np.repeat(np.arange(len(features)), [each.cells.size for each in features])
        return Stress(np.concatenate(cells), np.concatenate(weights), owners, series, extra)


def block_sums(values: np.ndarray, by: int) -> np.ndarray:
    """Sums on a grid that is `by` times coarser, which is the last two axes."""
    *leading, rows, columns = values.shape
    blocks = values.reshape(*leading, rows // by, by, columns // by, by)
    return values if by == 1 else blocks.sum(axis=(-3, -1))


def concentration_scale(problem: Problem) -> float:
    """A rough size of the largest concentration, exactly proportional to the sources."""
    p, loads = problem, problem.loads
    scale = max(p.background, p.held.series.max(initial=0), p.wells.extra.max(initial=0))
    if loads.cells.size:
        pores = p.dx * p.dy * p.porosity.flat[loads.cells] * p.retardation.flat[loads.cells]
        fall = np.ptp(p.heads.weights * p.heads.series[1, p.heads.owners]) / max(p.K.shape)
        flushing = p.thickness * (pores / p.dt + p.K.min() * fall)
        scale = max(
            scale, (loads.weights * loads.series.max(axis=0)[loads.owners] / flushing).max()
        )
    return float(scale)


def strictness(problem: Problem) -> float:
    """By how much to tighten a tolerance that is a share of the highest concentration.

    Solute trapped in tight cells can be many orders above the plume in the open ones beside them.
    """
    K = problem.K[problem.active]
    return min(max(float(K.max() / K.min()) / 100, 1.0) ** 1.5, 1e6)


def divided(problem: Problem, scale: float) -> Problem:
    """The same problem, in a unit of concentration that is `scale` times as large."""
    return problem._replace(
        background=problem.background / scale,
        wells=problem.wells._replace(extra=problem.wells.extra / scale),
        loads=problem.loads._replace(series=problem.loads.series / scale),
        held=problem.held._replace(series=problem.held.series / scale),
    )
