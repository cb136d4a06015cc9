"""The base class of algorithms that learn Q-values from a replay buffer."""

import copy
from typing import Any, Literal

import torch
from torch import Tensor, nn

from lit_rl.algorithms.base import Agent
from lit_rl.data.batch import Batch
from lit_rl.errors import InputError
from lit_rl.networks.ensemble import Ensemble, compute_q_values
from lit_rl.optim.adam import Adam


class OffPolicy(Agent):
    """Has an actor, one or more critics with target networks, and separate actor and critic optimizers.

    Args:
        critic: The Q-network, which maps observations and actions to one value per row, or an `Ensemble`.
        actor_lr, critic_lr: Adam's learning rates. Higher values learn faster but less stably.
        critic_weight_decay: The critic's L2 regularization coefficient. A higher value smooths the critic.
        actor_max_grad_norm, critic_max_grad_norm: The threshold for gradient norm clipping.
        combine_critics: How TD targets reduce the critics' Q-values: "min" (clipped double-Q), which limits
            overestimation, or "mean".
        critic_share: The fraction of each batch that each critic trains on, a different subset per critic.
            The default is 1 for one or two critics, and 0.5 for more.
        **common: See `Agent`.
    """

    def __init__(
        self,
        actor: nn.Module,
        critic: nn.Module,
        *,
        actor_lr: float = 1e-3,
        critic_lr: float = 1e-3,
        critic_weight_decay: float = 0.0,
        actor_max_grad_norm: float | None = None,
        critic_max_grad_norm: float | None = None,
        combine_critics: Literal["min", "mean"] = "min",
        critic_share: float | None = None,
        **common: Any,
    ) -> None:
        super().__init__(**common)
        self.actor, self.critic = actor, critic
        self.critic_target = copy.deepcopy(critic).requires_grad_(False)
        self.actor_lr, self.critic_lr, self.critic_weight_decay = actor_lr, critic_lr, critic_weight_decay
        self.actor_max_grad_norm, self.critic_max_grad_norm = actor_max_grad_norm, critic_max_grad_norm
        self.combine_critics, self.critic_share = combine_critics, critic_share

    def q(self, batch: Batch, action: Tensor) -> Tensor:
        """Q(s, a)"""
        return compute_q_values(self.critic, batch.obs, action)  # [critics, rows]

    def combine(self, q: Tensor) -> Tensor:
        """Reduces `[critics, rows]`, or a critic's raw output such as `[rows, 1]`, to `[rows]`."""
        q = torch.atleast_2d(q.squeeze(-1))
        return q.amin(0) if self.combine_critics == "min" else q.mean(0)

    def mean_over_samples(self, batch: Batch, loss: Tensor, error: Tensor) -> Tensor:
        """Averages a `[critics, rows]` loss over each critic's samples. The TD `error` sets priorities."""
        critic_count = len(self.critic) if isinstance(self.critic, Ensemble) else 1
        row_count = len(batch.reward)
        for name, value in (("loss", loss), ("error", error)):
            has_broadcast = len(value) == row_count != critic_count
            if value.shape[1:] != (row_count,) or has_broadcast:
                raise InputError(
                    f"{name} must be [critics, rows] = {[critic_count, row_count]}, got {[*value.shape]}."
                )
        if batch.td_errors is not None:
            batch.td_errors.append(error.detach().abs().mean(0))
        critic_count = len(loss)
        fraction = self.critic_share or (1.0 if critic_count <= 2 else 0.5)
        if fraction < 1:  # rows are i.i.d., so windows at different offsets are different samples
            starts = torch.arange(critic_count, device=loss.device)[:, None] * row_count // critic_count
            offsets = (torch.arange(row_count, device=loss.device) - starts) % row_count
            loss = loss * (offsets < fraction * row_count) / fraction
        return (batch.weight * loss).mean()

    def get_target_pairs(self) -> list[tuple[nn.Module, nn.Module]]:
        return [(self.critic, self.critic_target)]

    def configure_optimizers(self) -> list[torch.optim.Optimizer]:
        self.actor_optimizer = Adam(self.actor.parameters(), self.actor_lr)
        self.critic_optimizer = Adam(
            self.critic.parameters(), self.critic_lr, weight_decay=self.critic_weight_decay
        )
        return [self.actor_optimizer, self.critic_optimizer]
