"""Soft updates of the target networks."""

import torch
from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.training.hooks import RLCallback


class SoftUpdate(RLCallback):
    """Polyak averaging: θ' ← τ θ + (1 - τ) θ' after each actor step.

    A higher `tau` tracks the online networks faster, but makes the targets less stable.
    """

    def __init__(self, *, tau: float = 1e-3) -> None:
        self.tau = torch.tensor(tau)  # a tensor, so that `tau.fill_(x)` recompiles nothing

    def on_fit_start(self, trainer: Trainer, agent: Agent) -> None:
        self.tau = self.tau.to(agent.device)

    def on_update(self, agent: Agent) -> None:
        for network, target in agent.get_target_pairs() if agent.should_update_actor else ():
            for parameter, target_parameter in zip(network.parameters(), target.parameters(), strict=True):
                target_parameter.add_(self.tau * (parameter - target_parameter))  # `lerp_` branches on tau
            # Batch-norm statistics are running averages already, so averaging again would only delay them.
            for buffer, target_buffer in zip(network.buffers(), target.buffers(), strict=True):
                target_buffer.copy_(buffer)
