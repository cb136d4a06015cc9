"""Twin delayed DDPG (Fujimoto et al., 2018, arXiv:1802.09477)."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.algorithms.ddpg import DDPG
from lit_rl.data.batch import Batch, Metrics


class TD3(DDPG):
    """DDPG with clipped double-Q, delayed policy updates and target policy smoothing against overestimation.

    Args:
        critic: An `Ensemble` of two Q-networks.
        policy_delay: The number of critic updates per update of the actor and the target networks.
        target_noise, target_noise_clip: The standard deviation and bound of the target policy noise.
        **settings: See `DDPG`.
    """

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        *,
        policy_delay: int = 2,
        target_noise: float = 0.2,
        target_noise_clip: float = 0.5,
        **settings: Any,
    ) -> None:
        super().__init__(actor, critic, **settings)
        self.policy_delay = policy_delay
        self.target_noise, self.target_noise_clip = target_noise, target_noise_clip

    def update(self, batch: Batch) -> Metrics:
        # Delayed policy updates: the actor steps once per `policy_delay` updates, and only then does
        # `SoftUpdate` update the target networks of both the actor and the critics.
        if self.should_update_actor:
            return super().update(batch)  # the critics, then the actor
        return self.update_critic(batch)

    @torch.no_grad()
    def target_q(self, batch: Batch) -> Tensor:
        """y = r + γ minᵢ Q'ᵢ(s', a')"""
        next_q = self.next_q(batch)  # [critics, rows], evaluated at `next_action` below
        min_q = self.combine(next_q)  # clipped double-Q: the minimum, unless `combine_critics` is "mean"
        return batch.reward + batch.discount * min_q

    def next_action(self, batch: Batch) -> Tensor:
        """a' = μ'(s') + clip(ε, -c, c)"""
        action, bound = super().next_action(batch), self.target_noise_clip
        noise = (self.target_noise * torch.randn_like(action)).clamp(-bound, bound)
        return (action + noise).clamp(-1, 1)  # target policy smoothing
