"""The stacked autoencoder of the CHSIP paper."""

from typing import Any

from .network import Network


class SAE(Network):
    """Greedily trained autoencoders under a regression head; 64 and 32 wide."""

    default_widths = (64, 32)

    def _pretrain(self, problem: Any, params: Any) -> Any:
        from .pretraining import autoencoders  # only training needs JAX

        return autoencoders(problem, params)
