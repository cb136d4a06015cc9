"""Critic ensembles."""

import torch
from torch import Tensor, nn

from lit_rl.networks.network_list import NetworkList


class Ensemble(NetworkList):
    """Passes the same input to each network, and stacks their outputs along a new first dimension."""

    def forward(self, *inputs: Tensor) -> Tensor:
        if self.is_stacked:
            return self.map_stacked(lambda network: network(*inputs)).contiguous()
        return torch.stack([network(*inputs) for network in self])


def compute_q_values(critic: nn.Module, obs: Tensor, action: Tensor) -> Tensor:
    """Returns `[critics, rows]` for one critic or an ensemble, even if each critic outputs `[rows, 1]`."""
    return torch.atleast_2d(critic(obs, action).squeeze(-1))
