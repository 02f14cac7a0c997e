"""The stacked autoencoder of the CHSIP paper."""

from collections.abc import Sequence
from typing import Any

from .network import Network


class SAE(Network):
    """Greedily trained autoencoders under a regression head, fine-tuned with weight decay.

    Args:
        widths: Units in each hidden layer.
        pretrain: Whether to start from the autoencoders, or from random weights.
        weight_decay: The share of each weight lost per step, relative to the learning rate.
        steps: Fine-tuning steps.
        random_seed: Fixes the training.
    """

    def __init__(
        self,
        widths: Sequence[int] = (64, 32),
        *,
        pretrain: bool = True,
        weight_decay: float = 0.1,
        steps: int = 30_000,
        random_seed: int = 0,
    ) -> None:
        super().__init__(
            widths,
            pretrain=pretrain,
            weight_decay=weight_decay,
            steps=steps,
            random_seed=random_seed,
        )

    def _learn(self, problem: Any) -> Any:
        from . import pretraining, training

        params = problem.initial_params()
        if self.settings["pretrain"]:
            params = pretraining.autoencoders(problem, params)
        return training.adam(problem, params, self.settings["steps"], self.settings["weight_decay"])
