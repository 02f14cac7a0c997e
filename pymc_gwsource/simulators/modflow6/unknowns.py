"""The simulator's inputs, from the places where unknowns stand."""

from collections.abc import Mapping

import numpy as np

from ...forward import Input
from ...site.slots import Slot

Values = Mapping[str, np.ndarray]


def declare(inputs: dict[str, Input], slot: Slot) -> Slot:
    """Add the unknowns of `slot` to `inputs`."""
    for name, index in slot.unknowns:
        spec = Input(slot.known[index].shape, slot.unit, slot.positive, slot.rate_of)
        earlier = inputs.setdefault(name, spec)
        if earlier.shape != spec.shape:
            raise ValueError(
                f"The unknown {name!r} has shape {spec.shape} in {slot.label}, but "
                f"{earlier.shape} elsewhere. Use two names."
            )
    return slot
