"""`gw.Aquifer`, and the simulator that it gives."""

from dataclasses import dataclass
from os import PathLike, fspath
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..forward import Input
from ..site.aquifer import Site
from ..site.slots import inputs_of
from ..site.wording import site_properties, site_stresses
from .base import BaseSimulator, PlanView, Release, digest
from .builtin.engine import TOLERANCE, solve
from .builtin.march import BUDGET, Solution
from .discrete import Discretisation, concentration_scale, divided
from .gradient import Linearisation
from .linearisation import AquiferLinearisation
from .mf6_process import find_mf6, mf6_version
from .mf6_twin import export_twin, run_twin

if TYPE_CHECKING:
    from flopy.mf6 import MFSimulation

ENGINES = ("builtin", "modflow6")
# Raise it when the discrete equations change, so that stores of older runs are refused.
_EQUATIONS_VERSION = 1


@dataclass(frozen=True, eq=False, kw_only=True)
class Aquifer(Site):
    """A site with one confined layer, described once for both engines.

    Any physical number may be a `gw.Unknown`. Those from `K` to `specific_storage` are a number,
    a list or dict with one entry per zone, or a (rows, columns) array. A lone `gw.Unknown` stands
    for one number, except that `K` with `zones` has one per zone. Given a (rows,
    columns) array instead, it has one per cell. L and T are the site's units.

    Args:
        grid: A `gw.Grid`.
        zones: A (rows, columns) array of labels. Lists by zone follow the sorted labels.
        K: Hydraulic conductivity, L/T.
        porosity: Effective porosity.
        longitudinal_dispersivity: L.
        transverse_dispersivity: L.
        diffusion: Molecular diffusion in the pore water, L²/T.
        retardation: The factor from linear sorption, 1 or more.
        decay: First-order rate, 1/T, of dissolved and sorbed mass alike.
        recharge: L/T.
        specific_storage: 1/L. With 0, heads follow wells and boundaries at once.
        thickness: L.
        background: The concentration at the start, and of all water that enters.
        heads: A list of `gw.FixedHead`, or a `gw.RegionalFlow`. Other edges have no flow.
        sources: A list of `gw.Source`.
        wells: A list of `gw.Well`.
        start: The date of time 0. With it, any time may be a date.
        end: When the simulation ends.
        steps: The number of equal time steps.
        advection: MODFLOW 6's scheme. ``"utvd"`` is continuous in every input; ``"tvd"`` can jump
            as the flow turns; ``"upstream"`` is linear, but smears the plume.
        length_unit: L.
        time_unit: T.
        concentration_unit: Mass or activity per volume.
        mass_unit: For released totals. Defaults to kg, or to Ci or Bq for activity.
    """

    def simulator(
        self,
        points: Any,
        *,
        engine: str = "builtin",
        refine: int = 1,
        mf6: str | PathLike[str] | None = None,
        timeout: float = 3600.0,
    ) -> "AquiferSimulator":
        """A simulator whose inputs are this site's unknowns.

        Args:
            points: A table with ``x``, ``y`` and ``time``, and optionally ``well`` and
                ``quantity`` (``"concentration"`` or ``"head"``).
            engine: ``"builtin"``, or ``"modflow6"`` for the same equations in MODFLOW 6.
            refine: Cut each side of a cell, and each time step, into this many.
            mf6: The MODFLOW 6 executable, if it is not on ``PATH``.
            timeout: Seconds after which a MODFLOW 6 run counts as failed.
        """
        return AquiferSimulator(self, points, engine, refine, mf6, timeout)

    def to_flopy(self, folder: str | PathLike[str], /, **numbers: ArrayLike) -> "MFSimulation":
        """The site, with these values for its unknowns, as a `flopy.mf6.MFSimulation`.

        Nothing is put in `folder` until its ``write_simulation`` is called.
        """
        x, y = (each[self.grid.active][:1] for each in self.grid.centres())
        return self.simulator({"x": x, "y": y, "time": 0.0}).to_flopy(folder, **numbers)


class AquiferSimulator(BaseSimulator):
    """Predicts concentrations and heads of a `gw.Aquifer`, whose `simulator` method makes it."""

    points: pd.DataFrame
    runs_in_threads = True
    tolerance = TOLERANCE
    failures = 0

    def __init__(
        self,
        aquifer: Aquifer,
        points: Any,
        engine: str,
        refine: int,
        mf6: str | PathLike[str] | None,
        timeout: float,
    ) -> None:
        if engine not in ENGINES:
            raise ValueError(f"engine must be one of {ENGINES}, not {engine!r}.")
        self.aquifer, self.engine, self.refine = aquifer, engine, refine
        self.mf6 = find_mf6(mf6) if engine == "modflow6" else fspath(mf6 or "mf6")
        self.timeout = timeout
        self.clock, self.concentration_unit = aquifer.clock, aquifer.concentration_unit
        self.length_unit, self.mass_unit = aquifer.length_unit, aquifer.mass_unit
        self.inputs = inputs_of(aquifer.all_slots())
        self.duration, self.points = aquifer.duration, self.read_points(points, ("x", "y", "time"))
        self._discrete = Discretisation(aquifer, refine)
        self._sampling = self._discrete.sampling(self.points)
        self.differentiable = engine == "builtin"
        self._per_cell = self.inputs.keys() - {
            name for slot in aquifer.all_slots() if not slot.per_cell for name, _ in slot.unknowns
        }

    def shape_of(self, name: str, given: tuple[int | None, ...]) -> tuple[int, ...]:
        if name not in self._per_cell or len(given) != 2:
            return super().shape_of(name, given)
        shape = self.aquifer.grid.shape
        if any(length not in (None, wanted) for length, wanted in zip(given, shape, strict=True)):
            raise ValueError(f"Input {name!r} must have the grid's shape {shape}, not {given}.")
        return shape

    def simulate(self, values: dict[str, np.ndarray]) -> np.ndarray:
        problem = self._discrete.problem(values)
        # Engines see concentrations of order 1, so tolerances follow the size of the sources.
        scale = concentration_scale(problem)
        problem, probes = divided(problem, scale or 1.0), self._sampling.probes
        if self.engine == "builtin":
            probed = solve(problem, probes, self.tolerance).probed
        else:
            probed = run_twin(problem, probes, self.mf6, self.timeout, self.tolerance)
        return self._sampling.predictions(probed, scale)

    def linearise(self, /, **numbers: ArrayLike) -> Linearisation:
        """One run of the built-in engine, whatever `engine` is, kept for its derivatives."""
        values = self.checked(numbers)
        return AquiferLinearisation(self._discrete, self._sampling, values, self.tolerance)

    def at(self, points: Any) -> Self:
        return type(self)(self.aquifer, points, self.engine, self.refine, self.mf6, self.timeout)

    def loosened(self, tolerance: float) -> Self:
        """This simulator, solved only to this share of the plume's concentrations, for speed."""
        if not 0 < tolerance <= 1e-3:
            raise ValueError(f"tolerance must be above 0 and at most 0.001, not {tolerance!r}.")
        return self._copy(tolerance=float(tolerance))

    def refined(self, by: int = 3) -> Self:
        """This simulator with cells and time steps `by` times smaller. A run costs about by³."""
        refine = self.refine * by
        return type(self)(self.aquifer, self.points, self.engine, refine, self.mf6, self.timeout)

    def halved(self) -> Self | None:
        try:
            return self.refined(2)
        except ValueError:  # past the limit on cells or steps
            return None

    def with_k_factor(self, name: str) -> Self:
        """For runs and gradients with one more input, which multiplies the K of each cell."""
        return self._copy(
            inputs=self.inputs | {name: Input(self.aquifer.grid.shape, positive=True)},
            _discrete=Discretisation(self.aquifer, self.refine, name),
        )

    def refinement_error(self, by: int = 3, /, **numbers: ArrayLike) -> pd.DataFrame:
        """How far each prediction moves when cells and time steps are `by` times smaller.

        Returns:
            The points, with ``value``, ``refined``, their difference ``change``, and ``relative``:
            the size of the change over the well's peak, or for heads over the range of all heads.
        """
        table = self.points.assign(
            value=self.run(**numbers), refined=self.refined(by).run(**numbers)
        )
        change = table["refined"] - table["value"]
        size = table[["value", "refined"]].abs().max(axis=1)
        scale = size.groupby([table["well"], table["quantity"]]).transform("max")
        if (heads := table["quantity"] == "head").any():
            scale[heads] = np.ptp(table.loc[heads, ["value", "refined"]].to_numpy())
        return table.assign(change=change, relative=change.abs() / scale.where(scale > 0, 1.0))

    def mass_balance(self, /, **numbers: ArrayLike) -> pd.Series:
        """The built-in engine's solute budget in `mass_unit`. Gains are positive; it sums to 0."""
        solution, mass = self._account(self.checked(numbers))
        return pd.Series(solution.budget * mass, BUDGET, name=self.mass_unit)

    def to_flopy(self, folder: str | PathLike[str], /, **numbers: ArrayLike) -> "MFSimulation":
        """As `gw.Aquifer.to_flopy`, with this simulator's refinement."""
        problem = self._discrete.problem(self.checked(numbers))
        tolerance = self.tolerance * (concentration_scale(problem) or 1.0)
        return export_twin(problem, self.aquifer, folder, self.mf6, tolerance)

    def releases(self, /, **numbers: ArrayLike) -> dict[str, Release]:
        values, site, discrete = self.checked(numbers), self.aquifer, self._discrete
        if discrete.holding:
            solution, mass = self._account(values)
            owners = discrete.problem(values).held.owners
        releases = {}
        for part in site.source_parts + site.well_parts:
            given = part.fill(values)
            times = given["times"].clip(0, site.duration)
            if part in discrete.holding:
                # A step's mass is released in the part of the step in which the source is on.
                step_ends = np.linspace(0, site.duration, discrete.steps + 1).clip(*times[[0, -1]])
                own = owners == discrete.holding.index(part)
                added = solution.added[:, own].sum(axis=1).cumsum() * discrete.dt * mass
                masses = np.diff(np.interp(times, step_ends, added))
            elif part in discrete.loading or "concentration" in given:
                rate = given["rate"].clip(0) * given.get("concentration", part.conversion)
                masses = rate * np.diff(times) * site.mass_per_volume
            else:
                continue
            releases[part.name] = Release(times, masses, float(given["x"]), float(given["y"]))
        return releases

    @property
    def releases_cost_runs(self) -> bool:
        return bool(self._discrete.holding)

    def plan_view(self) -> PlanView:
        grid, zones = self.aquifer.grid, self.aquifer.zones
        zones = None if zones is None else np.asarray(zones)[grid.active]
        return PlanView(list(grid.polygons()), zones, grid.active)

    def properties(self) -> dict[str, str]:
        return site_properties(self.aquifer)

    def stresses(self) -> dict[str, str]:
        return site_stresses(self.aquifer)

    @property
    def fingerprint(self) -> str:
        site = self.aquifer
        slots = [
            (slot.label, slot.unit, slot.known, str(slot.unknowns)) for slot in site.all_slots()
        ]
        engine = mf6_version(self.mf6) if self.engine == "modflow6" else self.engine
        return digest(
            (_EQUATIONS_VERSION, engine, self.refine, self.points),
            (site.grid, site.zone_index, site.clock, site.duration, site.steps, site.advection),
            (slots, [part.mask for part in site.head_parts]),
            *([] if self.tolerance == TOLERANCE else [self.tolerance]),
        )

    def _account(self, values: dict[str, np.ndarray]) -> tuple[Solution, float]:
        """A run of the built-in engine, and the mass that a unit of its solute stands for."""
        problem = self._discrete.problem(values)
        scale = concentration_scale(problem)
        return solve(divided(problem, scale or 1.0)), scale * self.aquifer.mass_per_volume
