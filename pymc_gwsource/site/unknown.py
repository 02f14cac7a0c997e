"""The marker for a number that the simulator takes as an input."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Unknown:
    """Stands in for a number of the site, and becomes a named input of its simulator.

    The input takes the shape and unit of the place where it stands: one value for a porosity,
    one per zone for a zoned K, one per period for a release. A name may stand in several places.
    """

    name: str

    def __post_init__(self) -> None:
        if not (isinstance(self.name, str) and self.name.isidentifier()):
            raise ValueError(
                f"Unknown({self.name!r}): the name is passed as a keyword argument, so it must "
                "be a Python identifier, such as 'K' or 'rate_north'."
            )
