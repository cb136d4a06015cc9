"""N-step returns. TorchRL's `MultiStep` needs a time dimension, and slots have different numbers of steps."""

import numpy as np

from lit_rl.data.layout import INDEX_FIELDS, Field, RowLayout
from lit_rl.utils.nested import list_leaves
from lit_rl.utils.state_dict import Stateful

NEXT_FIELDS = ("next_obs", "next_action_mask")


class NStepAccumulator(Stateful):
    """Gives each transition the discounted rewards of `step_count` steps, or fewer where its episode ends.

    A transition is pending until its successors have arrived.
    """

    state_attributes = ("_pending",)

    def __init__(self, step_count: int, replay_layout: RowLayout) -> None:
        self.step_count, self._replay_width = step_count, replay_layout.width
        self.layout = RowLayout(replay_layout.fields | INDEX_FIELDS | {"done": Field((), "int32")})
        self._pending: tuple[np.ndarray, ...] = ()  # an array would be restored in place

    def __call__(self, groups: np.ndarray) -> np.ndarray:
        """Takes `[groups, seats, width]` in `layout`, oldest first. Returns complete ones, for replay."""
        groups = np.concatenate([*self._pending, groups])
        arena = self.layout.unpack(groups)["slot"].max(1) // groups.shape[1]
        order = np.argsort(arena, kind="stable")
        groups, arena = groups[order], arena[order]
        fields = self.layout.unpack(groups)
        episode, step, weight = fields["episode_index"], fields["step_index"], fields["weight"]
        has_next, has_successor = np.zeros((2, len(groups)), bool)
        has_next[:-1] = arena[:-1] == arena[1:]
        # An absent agent's indices and weight are 0, so the same agents must be present in both.
        is_consecutive = (episode[:-1] == episode[1:]) & (step[1:] - step[:-1] == weight[1:])
        has_successor[:-1] = (is_consecutive & (weight[:-1] == weight[1:])).all(1)
        is_running = ~fields["done"].any(1)
        has_successor &= has_next & is_running
        awaits_successor = ~has_next & is_running

        result, last, is_pending = groups.copy(), np.arange(len(groups)), np.zeros(len(groups), bool)
        sums = self.layout.unpack(result)
        for _ in range(self.step_count - 1):
            is_pending |= awaits_successor[last]
            continues = has_successor[last]
            last += continues
            sums["reward"][continues] += sums["discount"][continues] * fields["reward"][last[continues]]
            sums["discount"][continues] *= fields["discount"][last[continues]]
        for name in NEXT_FIELDS:
            for target, source in zip(
                list_leaves(sums.get(name)), list_leaves(fields.get(name)), strict=True
            ):
                target[...] = source[last]
        self._pending = (groups[is_pending],)
        return result[~is_pending, :, : self._replay_width]
