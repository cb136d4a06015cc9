"""Learning rate annealing."""

from typing import Any

from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.callbacks.decay import Decay
from lit_rl.optim.utils import schedule_learning_rate


class LearningRateDecay(Decay):
    """A learning rate schedule for every optimizer, applied before each iteration. See `Decay`."""

    initial_value_pattern = "algorithm.*_lr"

    def on_train_batch_start(self, trainer: Trainer, agent: Agent, *_: Any) -> None:
        for optimizer in trainer.optimizers:
            for group in optimizer.param_groups:
                schedule_learning_rate(group, lambda initial: self.compute_value(initial, agent.progress))
