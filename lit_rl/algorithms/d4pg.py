"""DDPG with a categorical critic (Barth-Maron et al., 2018, arXiv:1804.08617).

The paper's n-step returns and prioritized replay are parameters of `ReplayDataModule`.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lit_rl.algorithms.ddpg import DDPG
from lit_rl.data.batch import Batch, Metrics


class D4PG(DDPG):
    """The critic learns a return distribution over evenly spaced atoms, and the actor maximizes its mean.

    Args:
        critic: Outputs one logit per atom.
        value_range: The bounds of the support, `[v_min, v_max]`. By default they expand to cover any return
            that is possible with the rewards observed so far.
        **settings: See `DDPG`.
    """

    atoms = 51
    limits: Tensor
    min_max_buffers = ("limits",)

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        *,
        atoms: int = atoms,
        value_range: Sequence[float] | None = None,
        **settings: Any,
    ) -> None:
        super().__init__(actor, critic, **settings)
        if value_range is None and self.gamma == 1:
            raise ValueError("value_range must be given if gamma=1, since returns are then unbounded.")
        if value_range is not None and not value_range[0] < value_range[1]:
            raise ValueError(f"value_range must be [low, high] with low < high, got {value_range}.")
        self.atoms, self.auto_range = atoms, value_range is None
        self.register_buffer("limits", torch.tensor(value_range or (-1e-9, 1e-9), dtype=torch.float32))

    def update_critic(self, batch: Batch) -> Metrics:
        if self.auto_range:
            # The return if this reward repeated forever, in units that are constant during the run.
            limit_return = batch.reward / self.running_reward_scale / (1 - batch.discount)
            low, high = limit_return.min().minimum(self.limits[0]), limit_return.max().maximum(self.limits[1])
            self.limits.copy_(torch.stack([low, high]))
        target = self.target_distribution(batch)
        critic_loss = self.critic_loss(batch, target)
        self.minimize(critic_loss, self.critic_optimizer, self.critic_max_grad_norm)
        return {"critic_loss": critic_loss, "target_q": self.compute_expectation(target).mean()}

    @torch.no_grad()
    def target_distribution(self, batch: Batch) -> Tensor:
        """Φ(r + γ Z'(s', μ'(s'))). An ensemble uses the distribution with the lowest mean, or the mixture."""
        next_z = self.compute_logits(self.critic_target, batch.next_obs, self.next_action(batch)).softmax(-1)
        means = self.compute_expectation(next_z)
        weights = means == means.amin(0) if self.combine_critics == "min" else torch.ones_like(means)
        next_z = (weights.float()[..., None] * next_z).sum(0) / weights.float().sum(0)[:, None]
        returns = batch.reward[:, None] + batch.discount[:, None] * self.support()
        return project_distribution(returns, next_z, self.support())

    def critic_loss(self, batch: Batch, target: Tensor) -> Tensor:
        """The cross-entropy from the target to Z(s, a)"""
        log_z = self.compute_logits(self.critic, batch.obs, batch.action).log_softmax(-1)
        error = self.compute_expectation(log_z.exp() - target)
        return self.mean_over_samples(batch, -(target * log_z).sum(-1), error)

    def q(self, batch: Batch, action: Tensor) -> Tensor:
        """E Z(s, a)"""
        return self.compute_expectation(self.compute_logits(self.critic, batch.obs, action).softmax(-1))

    def compute_logits(self, critic: nn.Module, obs: Tensor, action: Tensor) -> Tensor:
        return critic(obs, action).float().view(-1, len(obs), self.atoms)  # [critics, rows, atoms]

    def compute_expectation(self, probabilities: Tensor) -> Tensor:
        return (probabilities * self.support()).sum(-1)

    def support(self) -> Tensor:
        low, high = self.limits * self.running_reward_scale
        return low + (high - low) * torch.linspace(0, 1, self.atoms, device=self.limits.device)


def project_distribution(returns: Tensor, probabilities: Tensor, support: Tensor) -> Tensor:
    """Φ: splits each return's probability between its two neighboring atoms by linear interpolation."""
    position = (returns.clamp(support[0], support[-1]) - support[0]) / (support[1] - support[0])
    distance = (position[..., None] - torch.arange(len(support), device=position.device)).abs()
    return (probabilities[..., None] * (1 - distance).clamp(min=0)).sum(-2)
