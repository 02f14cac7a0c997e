"""How a step method here takes its place in PyMC: variables, chains and their starts."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from numbers import Integral

import numpy as np
import pymc as pm
from pymc.exceptions import SamplingError
from pymc.step_methods.compound import BlockedStep, Competence, StepMethodState
from pymc.util import RandomGenerator, get_random_generator, get_value_vars_from_user_vars
from pytensor.tensor import TensorVariable

from .density import Density, Point, Prior
from .frame import Frame
from .kernel import Walker, best_radius

Stats = dict[str, float]
Variables = Sequence[TensorVariable]

PRIOR_DRAWS = 24


def checked_count(name: str, value: object) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or value < 1:
        raise ValueError(f"{name} must be a whole number of 1 or more, not {value!r}.")
    return int(value)


class CourseStep(BlockedStep):
    """A step method whose chain is a generator, `_course`, that yields once for each step."""

    _state_class = StepMethodState
    #: Whether the density includes the Jacobians of PyMC's transforms.
    _jacobian = True

    def __init__(
        self,
        vars: Variables | None = None,
        *,
        model: pm.Model | None = None,
        initial_point: Point | None = None,
        compile_kwargs: dict[str, object] | None = None,
        rng: RandomGenerator = None,
        blocked: bool = True,
    ) -> None:
        model = pm.modelcontext(model)
        chosen = model.value_vars if vars is None else get_value_vars_from_user_vars(vars, model)
        self.vars = [value for value in model.value_vars if value in chosen]
        if discrete := [value.name for value in self.vars if not self.competence(value, False)]:
            raise ValueError(
                f"{type(self).__name__} samples continuous variables, but {discrete} are discrete. "
                "Pass it a list of the continuous ones; PyMC finds steps for the rest."
            )
        self.blocked, self.rng = blocked, get_random_generator(rng)
        point = initial_point or model.initial_point()
        self.density = Density(model, self.vars, point, compile_kwargs or {}, self._jacobian)
        self.prior = Prior(model, self.density)
        self.setup_chain(self.rng, 1000, 1000)

    @staticmethod
    def competence(var: TensorVariable, has_grad: bool) -> Competence:
        return Competence.COMPATIBLE if var.dtype.startswith("float") else Competence.INCOMPATIBLE

    def setup_chain(self, rng: np.random.Generator, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._n_tune, self._n_draws = tune, draws
        self._running: Iterator[Stats] | None = None
        #: The first is the chain itself.
        self._walkers: list[Walker] = []
        self._evaluations = 0

    def __getstate__(self) -> dict[str, object]:
        return vars(self) | {"_running": None}

    def step(self, point: Point) -> tuple[Point, list[Stats]]:
        x, self._evaluations = self.density.vector(point), 0
        changed = self.density.condition(point)
        if self._running is None:
            self._running = self._course(x)
        else:
            if x.tobytes() != self._last:
                self._moved_to(x)
            if changed:
                for walker in self._walkers:
                    walker.level = self._level(walker.x)
        stats = next(self._running)
        point = self.density.point(self._walkers[0].x, point)
        self._last: bytes = self.density.vector(point).tobytes()
        return point, [stats | {"evaluations": self._evaluations}]

    @abstractmethod
    def _course(self, start: np.ndarray) -> Iterator[Stats]:
        """Fill `_walkers`, then move them and yield, without end."""

    def _moved_to(self, x: np.ndarray) -> None:
        """Another step method has moved the chain."""
        self._walkers[0].x, self._walkers[0].level = x, self._level(x)

    def _level(self, x: np.ndarray) -> float:
        self._evaluations += 1
        level = self.density(x)
        return level if np.isfinite(level) else -np.inf

    def _place(self, start: np.ndarray, count: int) -> None:
        """Put `count` walkers at draws from the prior, but the first at a start the user chose."""
        self._user_start = self.prior.chosen_by_user(start)
        self._pool = self.prior.draw(self.rng, max(PRIOR_DRAWS, 2 * count))
        low, high = np.quantile(self._pool, [0.16, 0.84], axis=0)
        self._scales = np.where(high > low, (high - low) / 2, 1.0)
        starts = list(self._pool)
        if count > 1:  # draws from a very vague prior can all be hopeless
            starts.insert(count - 1, self.prior.jittered(self.rng, 1)[0])
        starts = [start] * self._user_start + starts + [start] * (not self._user_start)
        for x in starts:
            if np.isfinite(level := self._level(x)):
                frame = Frame.linear(x, np.diag(self._scales))
                archive = self.rng.standard_normal((10 * len(x) + 100, len(x)))
                self._walkers.append(Walker(x.copy(), level, frame, best_radius(len(x)), archive))
            if len(self._walkers) == count or (self._user_start and not self._walkers):
                break
        if not self._walkers:
            raise SamplingError(
                f"{type(self).__name__} cannot start: the log density is not finite at the "
                "starting point. Give initvals that the model allows; model.debug() shows why."
            )
