"""Prioritized experience replay (Schaul et al., 2016, arXiv:1511.05952), as a sampler for TorchRL's buffer.

TorchRL's `PrioritizedSampler` works, but its state has C++ trees that a `weights_only` load rejects.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torchrl.data.replay_buffers import Sampler

from lit_rl.utils.jit import kernel
from lit_rl.utils.state_dict import get_state, load_state

PRIORITY_EPSILON = 1e-6  # keeps every row's probability above zero


class PrioritizedSampler(Sampler):
    """Samples row i with probability pᵢ / Σ p, where p = |TD error|^α. A new row has the highest p so far.

    The priorities are the leaves of a sum tree, in which node n holds the sum of nodes 2n and 2n + 1.
    """

    def __init__(self, capacity: int, alpha: float, rng: np.random.Generator) -> None:
        super().__init__()
        self.alpha, self.rng, self.highest = alpha, rng, 1.0
        self.tree = np.zeros(2 << (capacity - 1).bit_length())

    def sample(self, storage: Any, batch_size: int) -> tuple[Tensor, dict[str, Any]]:
        index, priority = _find_leaves(self.tree, self.rng.random(batch_size))
        return torch.from_numpy(index).to(storage.device), {"sampled_index": index, "priority": priority}

    def extend(self, index: Tensor) -> None:
        _set_priorities(self.tree, index.cpu().numpy(), np.full(len(index), self.highest))

    def update_errors(self, index: np.ndarray, error: np.ndarray) -> None:
        priority = (error.astype(np.float64) + PRIORITY_EPSILON) ** self.alpha
        self.highest = max(self.highest, float(priority.max()))
        _set_priorities(self.tree, index, priority)

    def state_dict(self) -> dict[str, Any]:
        """Stores only the leaves in use, since the internal nodes can be recomputed exactly."""
        leaves = np.trim_zeros(self.tree[len(self.tree) // 2 :], "b")
        return {"leaves": torch.tensor(leaves)} | get_state(self, "highest", "rng")

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._empty()
        load_state(self, state_dict, "highest", "rng")
        level = len(self.tree) // 2
        self.tree[level:][: len(state_dict["leaves"])] = state_dict["leaves"].numpy()
        while level := level // 2:
            self.tree[level : 2 * level] = self.tree[2 * level : 4 * level].reshape(-1, 2).sum(1)

    def dumps(self, path: Any) -> None:
        torch.save(self.state_dict(), path)

    def loads(self, path: Any) -> None:
        self.load_state_dict(torch.load(path, weights_only=True))

    def _empty(self) -> None:
        self.tree[:], self.highest = 0, 1.0


@kernel
def _find_leaves(tree: np.ndarray, fractions: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Finds the leaves at `fractions` of the cumulative sum, level by level, so that cache misses overlap."""
    leaf_count, remainder, nodes = len(tree) // 2, fractions * tree[1], np.ones(len(fractions), np.int64)
    while nodes[0] < leaf_count:
        for i in range(len(nodes)):
            left = 2 * nodes[i]
            # Rounding errors must not select an empty leaf.
            right = (remainder[i] >= tree[left]) & (tree[left + 1] > 0)
            remainder[i] -= right * tree[left]
            nodes[i] = left + right
    return nodes - leaf_count, tree[nodes]


@kernel
def _set_priorities(tree: np.ndarray, index: np.ndarray, priority: np.ndarray) -> None:
    nodes = index + len(tree) // 2
    for i in range(len(nodes)):
        tree[nodes[i]] = priority[i]
    while nodes[0] > 1:
        for i in range(len(nodes)):
            node = nodes[i] = nodes[i] // 2
            tree[node] = tree[2 * node] + tree[2 * node + 1]
