"""Separate networks for the agents of a group, with no parameter sharing."""

import torch
from torch import Tensor, nn

from lit_rl.networks.network_list import NetworkList


class PerSeat(NetworkList):
    """Takes the rows of complete agent groups, and passes row i to network `i % len(self)`."""

    def forward(self, *inputs: Tensor) -> Tensor:
        group_size = len(self)
        if self.is_stacked:
            agent_inputs = [rows.unflatten(0, (-1, group_size)).transpose(0, 1) for rows in inputs]
            stacked_outputs = self.map_stacked(lambda network, *rows: network(*rows), *agent_inputs)
            return stacked_outputs.transpose(0, 1).contiguous().flatten(0, 1)
        outputs = [
            network(*(rows[agent_index::group_size] for rows in inputs))
            for agent_index, network in enumerate(self)
        ]
        return torch.stack(outputs, dim=1).flatten(0, 1)


def get_group_size(network: nn.Module) -> int:
    """The number of consecutive rows that `network` requires as one group."""
    return max((len(module) for module in network.modules() if isinstance(module, PerSeat)), default=1)


def select_agent_network(network: nn.Module, agent_index: int) -> nn.Module:
    """The policy network of one agent of a group. It shares the weights of `network`."""
    if isinstance(network, PerSeat):
        return network[agent_index]
    if isinstance(network, nn.Sequential) and get_group_size(network) > 1:
        return nn.Sequential(*(select_agent_network(module, agent_index) for module in network))
    return network


def concat_agent_inputs(rows: Tensor, active_mask: Tensor, group_size: int) -> Tensor:
    """Concatenates each agent's row with the rest of its group, cyclically. Inactive agents are zeros."""
    groups = (rows * active_mask[:, None]).unflatten(0, (-1, group_size))
    indices = torch.arange(group_size, device=rows.device)
    order = (indices[:, None] + indices).flatten() % group_size
    return groups.index_select(1, order).view(len(rows), group_size * rows.shape[1])
