"""Multi-agent PPO (Yu et al., 2022, arXiv:2103.01955)."""

from typing import Any

from torch import Tensor, nn

from lit_rl.algorithms.ppo import PPO
from lit_rl.networks.per_agent import concat_agent_inputs


class MAPPO(PPO):
    """Decentralized actors, with a centralized value function that takes every agent's observation.

    Args:
        critic: Takes the concatenated observations of `arena_size` agents.
        arena_size: The number of agents in a group, which interact in one environment instance.
        **settings: See `PPO`.
    """

    has_centralized_critic = True

    def __init__(self, actor: nn.Module, critic: nn.Module, *, arena_size: int, **settings: Any) -> None:
        super().__init__(actor, critic, **settings)
        self.arena_size = arena_size

    @property
    def seats(self) -> int:
        return self.arena_size

    def value(self, obs: Tensor, active_mask: Tensor) -> Tensor:
        """Vᵢ(oᵢ, and the others' observations)"""
        return self.critic(concat_agent_inputs(obs, active_mask, self.seats)).flatten()
