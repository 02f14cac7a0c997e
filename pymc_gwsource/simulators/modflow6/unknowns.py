"""The simulator's inputs, from the places where unknowns stand."""

from collections.abc import Iterable, Mapping
from dataclasses import replace

import numpy as np

from ...forward import Input
from ...site.slots import Slot

Values = Mapping[str, np.ndarray]


def inputs_of(slots: Iterable[Slot]) -> dict[str, Input]:
    inputs: dict[str, Input] = {}
    for slot, name, index in ((each, *unknown) for each in slots for unknown in each.unknowns):
        spec = Input(slot.known[index].shape, slot.unit, slot.positive, slot.rate_of)
        earlier = inputs.setdefault(name, spec)
        if earlier.shape != spec.shape:
            raise ValueError(
                f"The unknown {name!r} has shape {spec.shape} in {slot.label}, but "
                f"{earlier.shape} elsewhere. Use two names."
            )
        if spec.rate_of is None:  # no plume is proportional to an input that does more
            inputs[name] = replace(earlier, rate_of=None)
    return inputs
