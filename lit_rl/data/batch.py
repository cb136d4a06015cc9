"""The inputs and outputs of an update."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor

from lit_rl.utils.nested import map_leaves

Metrics = dict[str, Tensor]


class Batch(NamedTuple):
    """A batch from replay. If the agent has several `seats`, that many adjacent rows are one arena's step."""

    obs: Tensor  # [rows, obs_size]
    action: Tensor  # [rows, action_size]
    reward: Tensor  # [rows]
    discount: Tensor  # [rows]: the factor on the value of next_obs, 0 where the episode terminated
    next_obs: Tensor  # [rows, obs_size]
    weight: Tensor  # [rows]: of the row in a loss, 0 for an absent agent
    action_mask: Tensor | None = None  # [rows, mask_size]: see `ActionSpec`
    next_action_mask: Tensor | None = None
    td_errors: list[Tensor] | None = None  # with priorities, the update appends its [rows] absolute errors


class RolloutBatch(NamedTuple):
    """A minibatch for an on-policy algorithm. Its rows are ordered as a `Batch`'s."""

    obs: Tensor  # [rows, obs_size]
    action: Tensor  # [rows, action_size]: as sampled, before clipping
    log_prob: Tensor  # [rows]: under the behavior policy
    advantage: Tensor  # [rows]: standardized over the rollout
    value_target: Tensor  # [rows]: the λ-return, standardized by the time `update` gets it
    weight: Tensor  # [rows]
    action_mask: Tensor | None = None


class StackedBatches(Sequence[Any]):
    """Batches of one shape. `stacked` is a batch whose tensors have a further, leading dimension."""

    def __init__(self, stacked: Any = None) -> None:
        self.stacked = stacked
        self._length = 0 if stacked is None else len(stacked.action)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, index: Any) -> Any:
        index = range(self._length)[index]
        return map_leaves(lambda tensor: tensor[index], self.stacked)


class TrainingData(NamedTuple):
    """What a datamodule samples for one iteration."""

    batches: StackedBatches = StackedBatches()
    """One for each update. Empty during the warm-up, and until a rollout is full."""
    returns: Tensor | None = None
    """Of each transition of a rollout."""
