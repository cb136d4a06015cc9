"""Soft actor-critic with a learned temperature (Haarnoja et al., 2018, arXiv:1812.05905)."""

import math
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.algorithms.off_policy import OffPolicy
from lit_rl.data.batch import Batch, Metrics
from lit_rl.networks.distributions import TanhGaussian
from lit_rl.networks.ensemble import compute_q_values
from lit_rl.optim.adam import Adam


class SAC(OffPolicy):
    """The actor maximizes Q plus α times its entropy, and α is tuned to keep that entropy at a target.

    Args:
        actor: Outputs the mean and log standard deviation of a Gaussian, whose samples are squashed by tanh.
        initial_alpha, alpha_lr: The initial value and learning rate of the entropy temperature (`ent_coef`).
        entropy_per_action: The target entropy per action dimension. A higher value explores more.
        **settings: See `OffPolicy`.
    """

    action_distribution = TanhGaussian

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        *,
        initial_alpha: float = 0.3,
        alpha_lr: float = 5e-4,
        entropy_per_action: float = -0.5,
        **settings: Any,
    ) -> None:
        super().__init__(actor, critic, **settings)
        self.log_alpha = nn.Parameter(torch.tensor(math.log(initial_alpha)))
        self.alpha_lr, self.entropy_per_action = alpha_lr, entropy_per_action

    def update(self, batch: Batch) -> Metrics:
        alpha = self.log_alpha.detach().exp()
        target_q = self.target_q(batch, alpha)
        critic_loss = self.critic_loss(batch, target_q)
        self.minimize(critic_loss, self.critic_optimizer, self.critic_max_grad_norm)
        action, log_prob = self.sample(batch.obs, batch.action_mask)
        actor_loss = self.actor_loss(batch, action, log_prob, alpha)
        self.minimize_together(
            (actor_loss, self.actor_optimizer, self.actor_max_grad_norm),
            (self.alpha_loss(batch, log_prob), self.alpha_optimizer, None),
        )
        losses = {"critic_loss": critic_loss, "actor_loss": actor_loss}
        return losses | {"target_q": target_q.mean(), "alpha": alpha, "entropy": -log_prob.mean()}

    @torch.no_grad()
    def target_q(self, batch: Batch, alpha: Tensor) -> Tensor:
        """y = r + γ (min Q'(s', a') - α log π(a'|s')), with a' sampled from π"""
        next_action, log_prob = self.sample(batch.next_obs, batch.next_action_mask)
        next_q = self.combine(compute_q_values(self.critic_target, batch.next_obs, next_action))
        return batch.reward + batch.discount * (next_q - alpha * log_prob)

    def critic_loss(self, batch: Batch, target_q: Tensor) -> Tensor:
        """(Q(s, a) - y)²"""
        error = self.q(batch, batch.action) - target_q
        return self.mean_over_samples(batch, error.square(), error)

    def actor_loss(self, batch: Batch, action: Tensor, log_prob: Tensor, alpha: Tensor) -> Tensor:
        """α log π(a|s) - min Q(s, a)"""
        return (batch.weight * (alpha * log_prob - self.combine(self.q(batch, action)))).mean()

    def alpha_loss(self, batch: Batch, log_prob: Tensor) -> Tensor:
        """-log α (log π(a|s) + target entropy)"""
        action_count = batch.action.shape[1] if batch.action_mask is None else batch.action_mask.sum(-1)
        target_entropy = self.entropy_per_action * action_count
        return -self.log_alpha * (batch.weight * (log_prob.detach() + target_entropy)).mean()

    def sample(self, obs: Tensor, action_mask: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """a = tanh(u), u = μ + σ ε, and log π(a|s) = log N(u) - Σ log(1 - tanh² u)"""
        return self.get_distribution(obs, action_mask).sample_with_log_prob()

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        self.alpha_optimizer = Adam([self.log_alpha], self.alpha_lr)
        return [*super().configure_optimizers(), self.alpha_optimizer]
