"""The deep confidence network of the ISIC paper."""

from typing import TYPE_CHECKING

from .network import Network

if TYPE_CHECKING:
    from .training import Params, TrainingSet


class DCN(Network):
    """Stacked restricted Boltzmann machines under a regression head; 128, 64 and 64 wide.

    The first machine has Gaussian visible units and is partially supervised.
    """

    default_widths = (128, 64, 64)

    def _pretrain(self, problem: "TrainingSet", params: "Params") -> "Params":
        from .pretraining import boltzmann_machines  # only training needs JAX

        return boltzmann_machines(problem, params)
