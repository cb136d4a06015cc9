"""Increases the discount factor, and so the effective horizon, during training."""

from typing import Any

from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.callbacks.decay import Decay


class HorizonGrowth(Decay):
    """A discount factor (gamma) schedule: decays 1 - γ before each iteration. `Decay` has the parameters.

    A short horizon learns faster, and a long one is less myopic. A stored transition keeps its γ.
    """

    def on_train_start(self, trainer: Trainer, agent: Agent) -> None:
        self.initial_value = 1 - agent.gamma

    def on_train_batch_start(self, trainer: Trainer, agent: Agent, *_: Any) -> None:
        agent.gamma = 1 - self.compute_value(self.initial_value, agent.progress)
