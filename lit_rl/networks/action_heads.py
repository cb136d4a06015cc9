"""Modules that turn an actor's outputs into actions."""

import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from lit_rl.networks.distributions import Gaussian, make_distribution
from lit_rl.specs import ActionSpec


class DeterministicAction(nn.Module):
    """The mode of the distribution whose parameters it is given."""

    def __init__(self, gaussian_class: type[Gaussian], spec: ActionSpec) -> None:
        super().__init__()
        self.gaussian_class, self.spec = gaussian_class, spec

    def forward(self, parameters: Tensor) -> Tensor:
        return make_distribution(self.gaussian_class, self.spec.discrete_branches, parameters).mode()


class RescaleAction(nn.Module):
    """Maps actions from [-1, 1] to the environment's units."""

    low: Tensor
    high: Tensor

    def __init__(self, low: ArrayLike, high: ArrayLike) -> None:
        super().__init__()
        self.register_buffer("low", torch.tensor(low, dtype=torch.float32))
        self.register_buffer("high", torch.tensor(high, dtype=torch.float32))

    def forward(self, action: Tensor) -> Tensor:
        center, radius = self.high / 2 + self.low / 2, self.high / 2 - self.low / 2  # halves cannot overflow
        return (center + radius * action).clamp(self.low, self.high)
