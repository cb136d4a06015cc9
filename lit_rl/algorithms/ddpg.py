"""Deep deterministic policy gradient (Lillicrap et al., 2016, arXiv:1509.02971)."""

import copy
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.algorithms.off_policy import OffPolicy
from lit_rl.data.batch import Batch, Metrics
from lit_rl.networks.ensemble import compute_q_values


class DDPG(OffPolicy):
    """The critic learns Q-values from a replay buffer, and a deterministic actor maximizes them.

    Args:
        actor: Maps observations to actions in [-1, 1].
        target_actor: Whether the actor has a target network. If false, TD targets use the online actor.
        saturation_penalty: The coefficient of an L2 penalty on the pre-tanh action. A higher value keeps
            actions away from their bounds, where the actor's gradient vanishes.
        **settings: See `OffPolicy`.
    """

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        *,
        target_actor: bool = True,
        saturation_penalty: float = 0.0,
        **settings: Any,
    ) -> None:
        super().__init__(actor, critic, **settings)
        self.actor_target = copy.deepcopy(actor).requires_grad_(False) if target_actor else None
        self.saturation_penalty = saturation_penalty

    def update(self, batch: Batch) -> Metrics:
        metrics = self.update_critic(batch)
        actor_loss = self.actor_loss(batch)
        self.minimize(actor_loss, self.actor_optimizer, self.actor_max_grad_norm)
        return metrics | {"actor_loss": actor_loss}

    def update_critic(self, batch: Batch) -> Metrics:
        target_q = self.target_q(batch)
        critic_loss = self.critic_loss(batch, target_q)
        self.minimize(critic_loss, self.critic_optimizer, self.critic_max_grad_norm)
        return {"critic_loss": critic_loss, "target_q": target_q.mean()}

    @torch.no_grad()
    def target_q(self, batch: Batch) -> Tensor:
        """y = r + γ Q'(s', μ'(s'))"""
        return batch.reward + batch.discount * self.combine(self.next_q(batch))

    def critic_loss(self, batch: Batch, target_q: Tensor) -> Tensor:
        """(Q(s, a) - y)²"""
        error = self.q(batch, batch.action) - target_q
        return self.mean_over_samples(batch, error.square(), error)

    def actor_loss(self, batch: Batch) -> Tensor:
        """-Q(s, μ(s))"""
        action = self.actor(batch.obs).float()
        loss = -(batch.weight * self.q(batch, action)).mean()
        if self.saturation_penalty:
            action = action.clamp(-1, 1)
            pre_tanh = 0.5 * torch.log((1 + 1e-6 + action) / (1 + 1e-6 - action))  # atanh, kept finite
            loss = loss + self.saturation_penalty * (batch.weight[:, None] * pre_tanh.square()).mean()
        return loss

    def next_q(self, batch: Batch) -> Tensor:
        """Q'(s', μ'(s'))"""
        return compute_q_values(self.critic_target, batch.next_obs, self.next_action(batch))

    def next_action(self, batch: Batch) -> Tensor:
        return (self.actor if self.actor_target is None else self.actor_target)(batch.next_obs)

    def get_target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        actors = [] if self.actor_target is None else [(self.actor, self.actor_target)]
        return [*actors, *super().get_target_pairs()]
