"""Assigns slots to one player's agents, and writes their steps into those slots."""

from collections.abc import Mapping

import numpy as np

from lit_rl.envs.base import Step
from lit_rl.envs.unity.arenas import ArenaAllocator
from lit_rl.envs.unity.session import BehaviorSteps
from lit_rl.errors import PlayerError


class SlotAllocator:
    """Agents get slots in the order of their first decision request, and keep them between episodes.

    A new agent takes the first slot with no active episode, since an agent that has ended may not return.

    Args:
        buffer: This player's slice of the environment's arrays.
        arena_allocator: Chooses the slots instead, if agents share arenas or scores.
    """

    def __init__(self, buffer: Step, arena_allocator: ArenaAllocator | None = None) -> None:
        assert buffer.final_obs is not None and buffer.deciding is not None and buffer.dropped is not None
        self._buffer, self._final_obs, self._arena_allocator = buffer, buffer.final_obs, arena_allocator
        self._decision_mask, self._dropped_mask = buffer.deciding, buffer.dropped
        self._slots: dict[int, int] = {}
        self._owners: dict[int, int] = {}
        self._active_mask = np.zeros(len(buffer.obs), bool)
        self.decision_slots: dict[str, list[int]] = {}
        """By behavior, the slots whose actions the player expects, in its order."""

    def write(self, steps_by_behavior: Mapping[str, BehaviorSteps], was_reset: bool) -> None:
        """If `was_reset`, the scene has restarted, and the episodes in progress are dropped."""
        buffer = self._buffer
        buffer.terminated[:] = buffer.truncated[:] = self._decision_mask[:] = False
        self._dropped_mask[:] = was_reset
        if was_reset:
            self._active_mask[:], self._slots, self._owners = False, {}, {}
            if self._arena_allocator is not None:
                self._arena_allocator.reset()
        for steps in steps_by_behavior.values():
            for agent_id in self._slots.keys() & steps.removed_ids:
                self._active_mask[self._slots[agent_id]] = False
                self._dropped_mask[self._slots[agent_id]] = True
            for index, agent_id in enumerate(steps.terminal_ids):
                if (slot := self._slots.get(agent_id)) is not None and self._active_mask[slot]:
                    self._active_mask[slot], self._final_obs[slot] = False, steps.final_obs[index]
                    buffer.reward[slot], is_truncated = steps.final_reward[index], steps.truncated[index]
                    buffer.truncated[slot], buffer.terminated[slot] = is_truncated, not is_truncated
        if self._arena_allocator is None:
            self._assign_slots(
                [agent_id for steps in steps_by_behavior.values() for agent_id in steps.decision_ids]
            )
        else:
            assigned = self._arena_allocator.assign_slots(steps_by_behavior, self._slots, self._active_mask)
            for agent_id, slot in assigned.items():
                self._set_owner(slot, agent_id)
        self.decision_slots = {
            name: [self._slots[agent_id] for agent_id in steps.decision_ids]
            for name, steps in steps_by_behavior.items()
        }
        for name, steps in steps_by_behavior.items():
            slots = np.array(self.decision_slots[name], int)
            continuing = self._active_mask[slots]  # a first decision's reward follows no action
            buffer.reward[slots[continuing]] = steps.reward[continuing]
            buffer.obs[slots] = steps.obs
            self._active_mask[slots] = self._decision_mask[slots] = True

    def _assign_slots(self, decision_ids: list[int]) -> None:
        if not (new_agent_ids := [agent_id for agent_id in decision_ids if agent_id not in self._slots]):
            return
        occupied = self._active_mask.copy()
        occupied[[self._slots[agent_id] for agent_id in decision_ids if agent_id in self._slots]] = True
        free = np.flatnonzero(~occupied).tolist()
        if len(new_agent_ids) > len(free):
            raise PlayerError(
                f"The scene has more than {len(occupied):,} agents at once. Increase env.max_agents."
            )
        for agent_id, slot in zip(new_agent_ids, free, strict=False):
            self._set_owner(slot, agent_id)

    def _set_owner(self, slot: int, agent_id: int) -> None:
        if slot in self._owners:
            del self._slots[self._owners[slot]]
        if agent_id in self._slots:
            del self._owners[self._slots[agent_id]]
        self._slots[agent_id], self._owners[slot] = slot, agent_id
