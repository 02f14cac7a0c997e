"""What simulators and surrogates share: named inputs in, one value per point out."""

import json
from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping
from dataclasses import asdict, dataclass
from math import prod
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

if TYPE_CHECKING:  # workers that only run need no PyTensor
    from pytensor.tensor import TensorLike, TensorVariable

#: A DataFrame, or whatever makes one, such as a dict of columns or a list of rows.
Table = pd.DataFrame | Mapping[str, Any] | Iterable[Mapping[str, Any]]


@dataclass(frozen=True)
class Input:
    """Describes one input of a forward model, so that a surrogate can use its physics.

    Args:
        shape: ``()`` for a number, ``(3,)`` for three; None takes the shape it is given.
        unit: For labels.
        positive: It is always above zero and acts by ratios, as K does.
        rate_of: The name of a source whose plume is proportional to this input.
    """

    shape: tuple[int, ...] | None = None
    unit: str = ""
    positive: bool = False
    rate_of: str | None = None

    @property
    def size(self) -> int:
        return prod(self.shape or ())


Inputs = Mapping[str, Input]


def inputs_to_json(inputs: Inputs) -> str:
    return json.dumps({name: asdict(spec) for name, spec in inputs.items()})


def inputs_from_json(text: str) -> dict[str, Input]:
    return {
        name: Input(**spec | {"shape": tuple(spec["shape"])})
        for name, spec in json.loads(text).items()
    }


def flatten(inputs: Inputs, values: Mapping[Any, ArrayLike]) -> np.ndarray:
    """Join named values into vectors, in the order of `inputs`; leading batch axes are kept."""
    parts = []
    for name, spec in inputs.items():
        value = np.asarray(values[name], dtype=float)
        parts.append(value.reshape(*value.shape[: value.ndim - len(spec.shape or ())], spec.size))
    return np.concatenate(parts, axis=-1)


def unflatten(inputs: Inputs, vectors: np.ndarray) -> dict[str, np.ndarray]:
    """The inverse of `flatten`."""
    parts = np.split(vectors, np.cumsum([spec.size for spec in inputs.values()])[:-1], axis=-1)
    return {
        name: part.reshape(vectors.shape[:-1] + (spec.shape or ()))
        for (name, spec), part in zip(inputs.items(), parts, strict=True)
    }


def labels(inputs: Inputs) -> list[str]:
    """A name such as ``K[0]`` for each element of a flattened vector."""
    return [
        f"{name}{list(index) if index else ''}"
        for name, spec in inputs.items()
        for index in np.ndindex(spec.shape or ())
    ]


class ForwardModel(ABC):
    """Predicts one value for each row of `points` from the named `inputs`."""

    inputs: dict[str, Input]
    points: pd.DataFrame | None

    @abstractmethod
    def run(self, /, **numbers: ArrayLike) -> np.ndarray:
        """The predictions for these input values, as a NumPy vector."""

    @abstractmethod
    def __call__(self, /, **tensors: "TensorLike") -> "TensorVariable":
        """The predictions as a PyTensor vector, for use in a PyMC model."""

    def input_names(self, given: Iterable[str]) -> list[str]:
        """The `given` names in this model's order; refuses a wrong set of names."""
        given = list(given)
        missing = [name for name in self.inputs if name not in given]
        extra = [name for name in given if name not in self.inputs]
        if missing or extra:
            faults = [f"{k}: {v}" for k, v in (("missing", missing), ("unknown", extra)) if v]
            raise TypeError(f"The inputs are {list(self.inputs)}; {' and '.join(faults)}.")
        return list(self.inputs)

    def checked(self, numbers: Mapping[str, object]) -> dict[str, np.ndarray]:
        """`numbers` as float arrays, after checking names, shapes and finiteness."""
        values = {}
        for name in self.input_names(numbers):
            try:
                value = np.asarray(numbers[name], dtype=float)
            except (TypeError, ValueError):
                raise TypeError(
                    f"Input {name!r} must be numbers, not {numbers[name]!r}. Inside a PyMC "
                    "model, call the model itself instead of its run method."
                ) from None
            value = value.reshape(self.shape_of(name, value.shape))
            if not np.isfinite(value).all():
                raise ValueError(f"Input {name!r} must be finite, but it is {value}.")
            values[name] = value
        return values

    def shape_of(self, name: str, given: tuple[Any, ...]) -> tuple[Any, ...]:
        """The shape of input `name`, which `given` must fit; None in `given` fits any length."""
        shape = self.inputs.get(name, Input()).shape
        if shape is None:
            return given
        fits = len(given) == len(shape) and all(
            length in (None, wanted) for length, wanted in zip(given, shape, strict=True)
        )
        if not (fits or {given, shape} == {(), (1,)}):
            raise ValueError(f"Input {name!r} must have shape {shape}, but it has {given}.")
        return shape
