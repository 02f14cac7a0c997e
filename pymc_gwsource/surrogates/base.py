"""What the DCN, the SAE and the GP share: fitting, running, the Op, accuracy and the file."""

import copy
import json
from abc import abstractmethod
from importlib.metadata import version
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike

from ..forward import ForwardModel, flatten, inputs_from_json, inputs_to_json
from ..runs.dataset import Examples, examples_from
from ..site.points import points_from_coords, points_to_coords
from .accuracy import accuracy_table
from .features import Weights, XpArray, XpWeights, encode, fit_encoding, has_rates

if TYPE_CHECKING:
    from pytensor.tensor import TensorLike, TensorVariable

FORMAT_VERSION = 1
MIN_RUNS = 5


class Focus(NamedTuple):
    """Where accuracy counts when a surrogate serves one posterior.

    Args:
        centre: The predictions that best explain the data.
        noise: For each point, the error that would move the likelihood by about one unit.
        distance: For each run, its root mean square distance from `centre`, in `noise`.
        bends: For each input, the size beyond which its prior has a heavy tail, or infinity.
        earlier: The surrogate of the round before, from which training may go on.
    """

    centre: np.ndarray
    noise: np.ndarray
    distance: np.ndarray
    bends: np.ndarray
    earlier: "Surrogate"


class Surrogate(ForwardModel):
    """A differentiable stand-in for a simulator, learned from its runs."""

    max_runs: ClassVar[int]
    points: pd.DataFrame
    #: The constructor's arguments.
    settings: dict[str, Any]
    #: Everything that a prediction needs, as float64 arrays. Empty until fitted.
    weights: Weights = {}
    #: The flattened inputs of the training runs.
    trained_on: np.ndarray

    @abstractmethod
    def _train(
        self,
        features: np.ndarray,
        rates: np.ndarray | None,
        examples: Examples,
        focus: Focus | None,
    ) -> Weights:
        """Weights that map the examples' encoded inputs to their predictions."""

    @abstractmethod
    def _decode(
        self, xp: ModuleType, weights: XpWeights, features: XpArray, rates: XpArray | None
    ) -> XpArray:
        """Predictions from encoded inputs, with NumPy or `pytensor.tensor` as `xp`."""

    def fit(self, runs: xr.Dataset) -> Self:
        """Train on the successful `runs` from `gw.run_design`, and return this surrogate."""
        return self.fit_examples(examples_from(runs))

    def fit_examples(self, examples: Examples, focus: Focus | None = None) -> Self:
        if not MIN_RUNS <= len(examples.x) <= self.max_runs:
            raise ValueError(
                f"{type(self).__name__} trains on {MIN_RUNS} to {self.max_runs:,} successful "
                f"runs, but runs holds {len(examples.x):,}. Change the size of the design."
            )
        encoding = fit_encoding(examples.inputs, examples.x, focus.bends if focus else np.inf)
        features, rates = encode(np, encoding, examples.x, has_rates(encoding))
        weights = encoding | self._train(features, rates, examples, focus)
        if not all(np.isfinite(array).all() for array in weights.values()):
            raise FloatingPointError(f"Training {self} diverged. Try another random_seed.")
        self.weights = {name: np.array(array, float, order="C") for name, array in weights.items()}
        self.inputs, self.points, self.trained_on = examples.inputs, examples.points, examples.x
        return self

    def evaluate(self, xp: ModuleType, weights: XpWeights, x: XpArray) -> XpArray:
        """Predictions for flattened inputs `x`, which may have leading batch axes."""
        return self._decode(xp, weights, *encode(xp, weights, x, has_rates(self.weights)))

    def predict(self, x: np.ndarray) -> np.ndarray:
        return self.evaluate(np, self._fitted().weights, x)

    def run(self, /, **numbers: ArrayLike) -> np.ndarray:
        return self.predict(flatten(self._fitted().inputs, self.checked(numbers)))

    def __call__(self, /, **tensors: "TensorLike") -> "TensorVariable":
        from .op import call_surrogate  # running and saving need no PyTensor

        # A copy, so that fitting again leaves graphs already built as they are.
        return call_surrogate(copy.copy(self._fitted()), tensors)

    def accuracy(self, runs: xr.Dataset, *, threshold: float | None = None) -> pd.DataFrame:
        """Correlation, RMSE, and mean and maximum relative error for each well.

        Args:
            runs: Runs to test on. Any that the surrogate trained on are left out.
            threshold: Relative errors count values at least this large, in the simulator's
                unit. By default, 1% of the median over runs of the highest value.
        """
        test = examples_from(runs)
        same_inputs = [(n, s.shape) for n, s in test.inputs.items()] == [
            (n, s.shape) for n, s in self._fitted().inputs.items()
        ]
        if not (same_inputs and test.points.astype(str).equals(self.points.astype(str))):
            raise ValueError("runs has other inputs or points than this surrogate was trained on.")
        seen = {row.tobytes() for row in self.trained_on}
        test = test.take(np.array([row.tobytes() not in seen for row in test.x], dtype=bool))
        if len(test.x) < 2:
            raise ValueError(
                "runs holds fewer than two runs that the surrogate did not train on. "
                "Make test runs with another random_seed."
            )
        return accuracy_table(test.points, test.y, self.predict(test.x), threshold)

    def save(self, path: str | Path) -> None:
        """Write one netCDF file, which `gw.load_surrogate` reads."""
        partial = Path(f"{path}.partial")  # an interrupted save must not cost the earlier file
        self.to_dataset().to_netcdf(partial, engine="h5netcdf")
        partial.replace(path)

    def to_dataset(self) -> xr.Dataset:
        arrays = self._fitted().weights | {"trained_on": self.trained_on}
        return xr.Dataset(
            {
                name: ([f"{name}_{axis}" for axis in range(array.ndim)], array)
                for name, array in arrays.items()
            },
            coords=points_to_coords(self.points),
            attrs={
                "surrogate": type(self).__name__,
                "format_version": FORMAT_VERSION,
                "pymc_gwsource_version": version("pymc-gwsource"),
                "settings": json.dumps(self.settings),
                "inputs": inputs_to_json(self.inputs),
            },
        )

    @classmethod
    def from_dataset(cls, dataset: xr.Dataset) -> Self:
        self = cls(**json.loads(dataset.attrs["settings"]))
        self.weights = {str(name): array.to_numpy() for name, array in dataset.data_vars.items()}
        self.trained_on = self.weights.pop("trained_on")
        self.inputs = inputs_from_json(dataset.attrs["inputs"])
        self.points = points_from_coords(dataset)
        return self

    def _fitted(self) -> Self:
        if not self.weights:
            raise ValueError(f"This {type(self).__name__} is not fitted. Call .fit(runs) first.")
        return self

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in self.settings.items())
        return f"{type(self).__name__}({settings})"
