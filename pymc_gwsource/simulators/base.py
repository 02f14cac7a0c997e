"""What every simulator offers to runs, inference and analysis."""

import hashlib
import json
import uuid
from abc import abstractmethod
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from ..forward import ForwardModel, Table
from ..site.matching import foreign_unit
from ..site.points import QUANTITIES, as_points
from ..site.units import Clock

if TYPE_CHECKING:
    from pytensor.tensor import TensorLike, TensorVariable


class SimulationError(RuntimeError):
    """A run failed, hung, did not converge or gave numbers that cannot be trusted."""


@dataclass(frozen=True)
class Release:
    """What one source put into the aquifer in one run.

    Args:
        times: The n + 1 edges of n intervals, as elapsed time on the simulator's clock.
        masses: The mass released in each interval, in the simulator's `mass_unit`.
        x: Map position of the source.
        y: Map position of the source.
    """

    times: np.ndarray
    masses: np.ndarray
    x: float
    y: float


class PlanView(NamedTuple):
    """The active cells seen from above: corners in map coordinates, and a zone for each."""

    polygons: list[np.ndarray]
    zones: np.ndarray | None
    #: In the shape of one layer of the grid: true for the cell of each polygon, in their order.
    active: np.ndarray | None = None


class BaseSimulator(ForwardModel):
    """A forward model that is trusted, and may be slow."""

    clock = Clock()
    concentration_unit = ""
    length_unit = ""
    mass_unit = ""
    #: The simulated time, in the clock's unit, if it is known.
    duration: float | None = None
    #: Runs spend their time outside the interpreter and share no state, so threads will do.
    runs_in_threads = False

    @abstractmethod
    def simulate(self, values: dict[str, np.ndarray]) -> ArrayLike:
        """Predictions for checked inputs. Raises `SimulationError` when the run fails."""

    @abstractmethod
    def at(self, points: Table) -> Self:
        """The same simulator, predicting at other points."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever the same inputs could give other predictions."""

    def unit_of(self, quantity: str) -> str:
        """The unit of the predictions of `quantity`; empty if it is not known."""
        if quantity == "flow":
            return self.length_unit and f"{self.length_unit}3/{self.clock.unit}"
        return self.length_unit if quantity == "head" else self.concentration_unit

    def read_points(self, table: Table, required: tuple[str, ...] = ()) -> pd.DataFrame:
        """The points of `table`, with places and times in this simulator's units.

        Values in another unit are refused, because any likelihood may compare them with the
        predictions as they stand.
        """
        units = {quantity: self.unit_of(quantity) for quantity in QUANTITIES}
        # A plain function has the default clock, which says nothing about its unit of time.
        time = self.clock.unit if self.clock is not BaseSimulator.clock else ""
        points = as_points(table, required, units | {"length": self.length_unit, "time": time})
        if found := foreign_unit(table, points["quantity"], units):
            quantity, stated = found
            own, option = units[quantity], "head_unit" if quantity == "head" else "unit"
            raise ValueError(
                f"The table's {quantity} values are in {stated!r}, but the simulator predicts "
                f"them in {own!r}. Read the table with {option}={own!r}, or describe the site in "
                f"{stated!r}. Or give the simulator the table without its 'unit' column: "
                "gw.Measurements and gw.Answers, given the whole table, convert it."
            )
        return points

    def properties(self) -> dict[str, str]:
        """The fixed inputs that hold at all times, such as porosity, in words."""
        return {}

    def stresses(self) -> dict[str, str]:
        """The sources, wells and boundaries, in words."""
        return {}

    def description(self) -> dict[str, str]:
        """What a result keeps of its simulator, so that `gw.Answers` can tell it from another."""
        try:
            fingerprint = self.fingerprint
        except ValueError:  # a function without a version has none
            fingerprint = ""
        units = {"concentration unit": self.concentration_unit, "length unit": self.length_unit}
        if self.clock is not BaseSimulator.clock:
            units |= {"time unit": self.clock.unit, "start": str(self.clock.start or "time 0")}
        return {
            "properties": json.dumps({k: v for k, v in units.items() if v} | self.properties()),
            "duration": json.dumps(self.duration),
            "fingerprint": fingerprint,
        }

    def tightened(self) -> Self | None:
        """This simulator with stricter solver tolerances; None if they cannot matter."""
        return None

    def halved(self) -> Self | None:
        """This simulator with cells and time steps half as large; None if it cannot have them."""
        return None

    def releases(self, /, **numbers: ArrayLike) -> dict[str, Release]:
        """What each source releases, by name. A fixed-concentration source costs a run."""
        return {}

    @property
    def releases_cost_runs(self) -> bool:
        return False

    def plan_view(self) -> PlanView | None:
        """The grid, for maps; None if there is none."""
        return None

    def run(self, /, **numbers: ArrayLike) -> np.ndarray:
        output = np.array(self.simulate(self.checked(numbers)), dtype=float).ravel()
        if self.points is not None and output.size != len(self.points):
            raise SimulationError(
                f"The run gave {output.size} values for {len(self.points)} points. "
                "It must give one value for each row of points."
            )
        if not np.isfinite(output).all():
            row = np.flatnonzero(~np.isfinite(output))[0]
            raise SimulationError(f"The run gave {output[row]} for point {row}.")
        return output

    def __call__(self, /, **tensors: "TensorLike") -> "TensorVariable":
        from ..ops import SimulatorOp, as_tensors  # workers that only run need no PyTensor

        tensors = as_tensors(self, tensors)
        return SimulatorOp(self, tuple(tensors))(*tensors.values())

    @cached_property
    def identity(self) -> str:
        """Tells this object from others, and survives pickling."""
        return uuid.uuid4().hex

    def _copy(self, **changes: object) -> Self:
        """A new simulator with some attributes changed, and no cached properties."""
        other = object.__new__(type(self))
        for name, value in (vars(self) | changes).items():
            if not isinstance(getattr(type(self), name, None), cached_property):
                setattr(other, name, value)
        return other


def digest(*parts: Any) -> str:
    """A hash of nested plain data that is the same in every process."""
    result = hashlib.sha256()
    for part in parts:
        if is_dataclass(part):
            part = {field.name: getattr(part, field.name) for field in fields(part)}
        if isinstance(part, pd.DataFrame):
            part = {name: part[name].to_numpy() for name in part.columns}
        if isinstance(part, np.ndarray) and part.dtype.kind in "biuf":
            part = f"{part.shape}".encode() + part.astype("<f8").tobytes()
        elif isinstance(part, np.ndarray):
            part = (part.astype("datetime64[s]") if part.dtype.kind == "M" else part).tolist()
        if isinstance(part, dict):
            part = list(part.items())
        if isinstance(part, list | tuple):
            part = digest(*part)
        if isinstance(part, int | float | np.number):
            part = float(part)
        result.update(
            hashlib.sha256(part if isinstance(part, bytes) else str(part).encode()).digest()
        )
    return result.hexdigest()
