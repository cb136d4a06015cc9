"""Critic warmup: protects an imported actor from the gradients of an untrained critic."""

from typing import Any

from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.optim.utils import set_learning_rate
from lit_rl.training.hooks import RLCallback
from lit_rl.utils.state_dict import Stateful


class HoldActor(Stateful, RLCallback):
    """Freezes an imported actor, then warms up its learning rate. It has no effect on other runs.

    Args:
        updates: Number of updates for which the actor is frozen.
        release_updates: Number of further updates over which its learning rate increases linearly from 0.
    """

    state_attributes = ("active",)

    def __init__(
        self, actor_is_imported: bool = False, *, updates: int = 5000, release_updates: int = 20_000
    ) -> None:
        self.active, self.updates, self.release_updates = actor_is_imported, updates, release_updates
        self._unscaled_learning_rates: list[tuple[dict[str, Any], float]] = []

    def on_updates_start(self, trainer: Trainer, agent: Agent) -> None:
        scale = max(agent.progress.updates - self.updates, 0) / self.release_updates
        if self.active and scale < 1:
            actor_parameters = set(agent.actor.parameters())
            groups = [group for optimizer in trainer.optimizers for group in optimizer.param_groups]
            for group in groups:
                if not actor_parameters.isdisjoint(group["params"]):
                    self._unscaled_learning_rates.append((group, learning_rate := float(group["lr"])))
                    set_learning_rate(group, scale * learning_rate)

    def on_updates_end(self, *_: Any) -> None:
        while self._unscaled_learning_rates:
            set_learning_rate(*self._unscaled_learning_rates.pop())
