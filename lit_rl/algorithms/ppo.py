"""Proximal policy optimization (Schulman et al., 2017, arXiv:1707.06347)."""

from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.algorithms.on_policy import OnPolicy
from lit_rl.data.batch import Metrics, RolloutBatch
from lit_rl.networks.distributions import Gaussian
from lit_rl.optim.adam import Adam


class PPO(OnPolicy):
    """Maximizes a clipped surrogate objective, which keeps the policy near the one that collected the data.

    Args:
        actor: Outputs the mean and log standard deviation of a Gaussian. Samples are clipped to [-1, 1].
        critic: The state-value network, which maps observations to one value per row.
        clip: The clip range ε of the probability ratio. A higher value allows larger, less stable policy
            changes per rollout.
        entropy_bonus: The entropy coefficient. A higher value keeps the policy's standard deviation larger.
        actor_lr, critic_lr: Adam's learning rates.
        max_grad_norm: The threshold for gradient norm clipping, applied to each network separately.
        **common: See `Agent`.
    """

    action_distribution = Gaussian

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        *,
        clip: float = 0.2,
        entropy_bonus: float = 0.0,
        actor_lr: float = 1e-3,
        critic_lr: float = 1e-3,
        max_grad_norm: float | None = 0.5,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.actor, self.critic = actor, critic
        self.clip, self.entropy_bonus, self.max_grad_norm = clip, entropy_bonus, max_grad_norm
        self.actor_lr, self.critic_lr = actor_lr, critic_lr

    def update(self, batch: RolloutBatch) -> Metrics:
        actor_loss, metrics = self.actor_loss(batch)
        critic_loss = self.critic_loss(batch)
        self.minimize_together(
            (actor_loss, self.actor_optimizer, self.max_grad_norm),
            (critic_loss, self.critic_optimizer, self.max_grad_norm),
        )
        return {"actor_loss": actor_loss, "critic_loss": critic_loss} | metrics

    def actor_loss(self, batch: RolloutBatch) -> tuple[Tensor, Metrics]:
        """-min(ρ A, clip(ρ, 1 - ε, 1 + ε) A), where ρ = π(a|s) / π_old(a|s)"""
        distribution = self.get_distribution(batch.obs, batch.action_mask)
        log_ratio = batch.weight * (distribution.log_prob(batch.action) - batch.log_prob)
        ratio, entropy = log_ratio.exp(), distribution.entropy()
        clipped = ratio.clamp(1 - self.clip, 1 + self.clip)
        surrogate = torch.minimum(ratio * batch.advantage, clipped * batch.advantage)
        return -(batch.weight * (surrogate + self.entropy_bonus * entropy)).mean(), {
            "entropy": entropy.mean(),
            "kl": (ratio - 1 - log_ratio).mean(),
            "clipped_share": (ratio != clipped).float().mean(),
        }

    def critic_loss(self, batch: RolloutBatch) -> Tensor:
        """(V(s) - R)²"""
        return (batch.weight * (self.value(batch.obs, batch.weight > 0) - batch.value_target).square()).mean()

    def value(self, obs: Tensor, active_mask: Tensor) -> Tensor:
        """V(s)"""
        return self.critic(obs).flatten()

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        self.actor_optimizer = Adam(self.actor.parameters(), self.actor_lr, eps=1e-5)
        self.critic_optimizer = Adam(self.critic.parameters(), self.critic_lr, eps=1e-5)
        return [self.actor_optimizer, self.critic_optimizer]
