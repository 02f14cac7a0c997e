"""A place in a site's description that holds numbers, unknowns, or a mix of the two."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from ..forward import Input
from .units import Clock
from .unknown import Unknown

Values = Mapping[str, np.ndarray]

_RULES: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "finite": np.isfinite,
    "above 0": lambda value: value > 0,
    "0 or more": lambda value: value >= 0,
    "1 or more": lambda value: value >= 1,
    "above 0 and at most 1": lambda value: (value > 0) & (value <= 1),
}


class Slot:
    """Checks the numbers that a description gives, and later fills in those it left unknown.

    Args:
        label: What errors call it.
        given: A number, an array, an `Unknown`, or a list of numbers and unknowns.
        shapes: The shapes that it may have. A lone `Unknown` takes the first, or a grid's.
        unit: For labels.
        rule: The values that it may take, as a key of `_RULES`.
        positive: It acts by ratios, as K does.
        rate_of: The source whose plume is proportional to it.
        clock: Given for a time, which may then be a date.
    """

    def __init__(
        self,
        label: str,
        given: Any,
        shapes: tuple[tuple[int, ...], ...] = ((),),
        unit: str = "",
        rule: str = "finite",
        *,
        positive: bool = False,
        rate_of: str | None = None,
        clock: Clock | None = None,
    ) -> None:
        self.label, self.unit, self.rule = label, unit, rule
        self.positive, self.rate_of = positive, rate_of
        #: Pairs of an input's name and the index of the entries that it fills.
        self.unknowns: list[tuple[str, Any]] = []
        #: The shape of the grid, if this is a lone `Unknown` that may have a value per cell.
        self.per_cell: tuple[int, ...] | None = None
        if isinstance(given, Unknown):
            self.per_cell = next((shape for shape in shapes if len(shape) == 2), None)
            self.unknowns, given = [(given.name, ...)], np.ones(shapes[0])
        elif isinstance(given, list | tuple):
            self.unknowns = [(v.name, i) for i, v in enumerate(given) if isinstance(v, Unknown)]
            given = [1.0 if isinstance(value, Unknown) else value for value in given]
        if clock is not None:
            mixed = isinstance(given, list)  # or NumPy would turn numbers beside dates into text
            given = [clock.elapsed(time) for time in given] if mixed else clock.elapsed(given)
        try:
            self.known = np.array(given, dtype=float)
        except (TypeError, ValueError):
            raise TypeError(
                f"{label} must be numbers or gw.Unknown(name), not {given!r}. Priors are given "
                "later, when the simulator is called in a PyMC model."
            ) from None
        if self.known.shape not in shapes:
            allowed = " or ".join(
                str(shape or "a single number") for shape in dict.fromkeys(shapes)
            )
            raise ValueError(f"{label} has shape {self.known.shape}, but must be {allowed}.")
        self._check(self.known, label)

    def shape_in(self, values: Values) -> tuple[int, ...]:
        return values[self.unknowns[0][0]].shape if self.per_cell else self.known.shape

    def fill(self, values: Values) -> np.ndarray:
        """The numbers, with each unknown taken from `values`."""
        if not self.unknowns:
            return self.known
        result = np.empty(self.shape_in(values)) if self.per_cell else self.known.copy()
        for name, index in self.unknowns:
            self._check(values[name], f"Input {name!r} ({self.label})")
            result[index] = values[name]
        return result

    def pull(self, values: Values, worth: np.ndarray, gradients: dict[str, np.ndarray]) -> None:
        """The reverse of `fill`: add the derivatives by the numbers to those by the inputs.

        `worth` has a leading axis of results, and may list the uses of a single number.
        """
        if worth.ndim > 1 and not self.shape_in(values):
            worth = worth.sum(axis=1)
        for name, index in self.unknowns:
            gradients[name] = gradients.get(name, 0.0) + worth[:, index]

    def _check(self, value: np.ndarray, label: str) -> None:
        valid = np.isfinite(value) & _RULES[self.rule](value)
        if not valid.all():
            index = [int(i) for i in np.unravel_index(valid.argmin(), value.shape)]
            raise ValueError(
                f"{label} must be {self.rule}, but it is {value[tuple(index)]:g}"
                f"{f' at index {index}' if index else ''}. Correct the value, or narrow its prior."
            )


def inputs_of(slots: Iterable[Slot]) -> dict[str, Input]:
    """The simulator's inputs: one for each name among the unknowns of `slots`."""
    inputs: dict[str, Input] = {}
    for slot in slots:
        for name, index in slot.unknowns:
            new = Input(np.shape(slot.known[index]), slot.unit, slot.positive, slot.rate_of)
            first = inputs.setdefault(name, new)
            if (first.shape, first.unit) != (new.shape, new.unit):
                raise ValueError(
                    f"Unknown({name!r}) has shape {new.shape} and unit {new.unit!r} as "
                    f"{slot.label}, but {first.shape} and {first.unit!r} elsewhere. Use two names."
                )
            # No plume is proportional to an input that also does something else.
            rate_of = first.rate_of if new.rate_of else None
            inputs[name] = replace(first, positive=first.positive or new.positive, rate_of=rate_of)
    return inputs
