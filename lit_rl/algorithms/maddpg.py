"""Multi-agent DDPG (Lowe et al., 2017, arXiv:1706.02275)."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.algorithms.ddpg import DDPG
from lit_rl.data.batch import Batch
from lit_rl.networks.ensemble import compute_q_values
from lit_rl.networks.per_agent import concat_agent_inputs


class MADDPG(DDPG):
    """Decentralized actors, with a centralized critic that takes every agent's observation and action.

    Args:
        critic: Takes the concatenated observations and actions of `arena_size` agents.
        arena_size: The number of agents in a group, which interact in one environment instance.
        **settings: See `DDPG`.
    """

    has_centralized_critic = True

    def __init__(self, actor: nn.Module, critic: nn.Module, *, arena_size: int, **settings: Any) -> None:
        super().__init__(actor, critic, **settings)
        self.arena_size = arena_size

    @property
    def seats(self) -> int:
        return self.arena_size

    def next_q(self, batch: Batch) -> Tensor:
        """Q'ᵢ(x', μ'₁(o'₁), ..., μ'ₙ(o'ₙ))"""
        next_action, active_mask = self.next_action(batch), batch.discount > 0
        next_x = concat_agent_inputs(batch.next_obs, active_mask, self.seats)
        return compute_q_values(
            self.critic_target, next_x, concat_agent_inputs(next_action, active_mask, self.seats)
        )

    def q(self, batch: Batch, action: Tensor) -> Tensor:
        """Qᵢ(x, a₁, ..., aₙ), where aᵢ is `action` and the others' actions are from the replay buffer."""
        active_mask = batch.weight > 0
        x, other_actions = (
            concat_agent_inputs(batch.obs, active_mask, self.seats),
            concat_agent_inputs(batch.action, active_mask, self.seats)[:, action.shape[1] :],
        )
        return compute_q_values(self.critic, x, torch.cat([action, other_actions], dim=1))
