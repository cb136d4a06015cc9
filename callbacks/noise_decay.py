"""Exploration noise annealing."""

from typing import Any

from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.callbacks.decay import Decay
from lit_rl.data.noise import Noise


class NoiseDecay(Decay):
    """Anneals the scale of the exploration noise before each iteration. `Decay` has the parameters."""

    initial_value_pattern = "exploration.scale"

    def __init__(self, exploration: Noise | None, **decay: Any) -> None:
        super().__init__(**decay)
        self.exploration = exploration
        self.initial_value = 0.0 if exploration is None else exploration.scale

    def on_train_batch_start(self, trainer: Trainer, agent: Agent, *_: Any) -> None:
        if self.exploration is not None:
            self.exploration.scale = self.compute_value(self.initial_value, agent.progress)
