"""The stacked autoencoder of the CHSIP paper."""

from typing import TYPE_CHECKING

from .network import Network

if TYPE_CHECKING:
    from .training import Params, TrainingSet


class SAE(Network):
    """Greedily trained autoencoders under a regression head; 64 and 32 wide."""

    default_widths = (64, 32)

    def _pretrain(self, problem: "TrainingSet", params: "Params") -> "Params":
        from .pretraining import autoencoders  # only training needs JAX

        return autoencoders(problem, params)
