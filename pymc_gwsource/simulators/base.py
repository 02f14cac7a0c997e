"""What every simulator offers to runs, inference and analysis."""

import hashlib
import uuid
from abc import abstractmethod
from dataclasses import dataclass, fields, is_dataclass
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from ..forward import ForwardModel
from ..site.units import Clock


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


class BaseSimulator(ForwardModel):
    """A forward model that is trusted, and may be slow."""

    clock = Clock()
    concentration_unit = ""
    length_unit = ""
    mass_unit = ""
    #: Runs spend their time outside the interpreter and share no state, so threads will do.
    runs_in_threads = False

    @abstractmethod
    def simulate(self, values: dict[str, np.ndarray]) -> Any:
        """Predictions for checked inputs. Raises `SimulationError` when the run fails."""

    @abstractmethod
    def at(self, points: Any) -> Self:
        """The same simulator, predicting at other points."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """Changes whenever the same inputs could give other predictions."""

    def tightened(self) -> Self | None:
        """This simulator with stricter solver tolerances; None if they cannot matter."""
        return None

    def halved(self) -> Self | None:
        """This simulator with cells and time steps half as large; None if it cannot have them."""
        return None

    def releases(self, /, **numbers: Any) -> dict[str, Release]:
        """What each source releases, by name. A fixed-concentration source costs a run."""
        return {}

    @property
    def releases_cost_runs(self) -> bool:
        return False

    def plan_view(self) -> PlanView | None:
        """The grid, for maps; None if there is none."""
        return None

    def run(self, /, **numbers: Any) -> np.ndarray:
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

    def __call__(self, /, **tensors: Any) -> Any:
        from ..ops import SimulatorOp, as_tensors  # workers that only run need no PyTensor

        tensors = as_tensors(self, tensors)
        return SimulatorOp(self, tuple(tensors))(*tensors.values())

    @cached_property
    def identity(self) -> str:
        """Tells this object from others, and survives pickling."""
        return uuid.uuid4().hex

    def _copy(self, **changes: Any) -> Self:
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
