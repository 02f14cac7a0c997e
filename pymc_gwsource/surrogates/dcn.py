"""The deep confidence network of the ISIC paper."""

from collections.abc import Sequence
from typing import Any

from .network import Network


class DCN(Network):
    """Stacked restricted Boltzmann machines under a regression head.

    Args:
        widths: Units in each hidden layer.
        pretrain: Whether to start from contrastive divergence, or from random weights.
        optimiser: ``"lm"`` (Levenberg-Marquardt) or ``"adam"``, for the fine-tuning.
        steps: Fine-tuning steps; by default 250 for ``"lm"`` and 20,000 for ``"adam"``.
        random_seed: Fixes the training.
    """

    def __init__(
        self,
        widths: Sequence[int] = (128, 64, 64),
        *,
        pretrain: bool = True,
        optimiser: str = "lm",
        steps: int | None = None,
        random_seed: int = 0,
    ) -> None:
        if optimiser not in ("lm", "adam"):
            raise ValueError(f"optimiser is {optimiser!r}. Choose 'lm' or 'adam'.")
        if steps is None:
            steps = 250 if optimiser == "lm" else 20_000
        super().__init__(
            widths, pretrain=pretrain, optimiser=optimiser, steps=steps, random_seed=random_seed
        )

    def _learn(self, problem: Any) -> Any:
        from . import levenberg, pretraining, training

        params = problem.initial_params()
        if self.settings["pretrain"]:
            params = pretraining.boltzmann_machines(problem, params)
        if self.settings["optimiser"] == "adam":
            return training.adam(problem, params, self.settings["steps"], weight_decay=0.1)
        return levenberg.levenberg_marquardt(problem, params, self.settings["steps"])
