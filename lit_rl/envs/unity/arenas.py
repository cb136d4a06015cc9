"""Determines which of a player's agents share an arena or a score."""

import logging
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from itertools import repeat
from typing import Literal, NamedTuple

import numpy as np

from lit_rl.envs.unity.session import BehaviorSteps
from lit_rl.errors import InputError, PlayerError

log = logging.getLogger("lit_rl")

NO_GROUP = 0


class Member(NamedTuple):
    team: str
    group_id: int


class ArenaAllocator:
    """Assigns the agents of an arena to one block of adjacent slots.

    The protocol has no field for the arena, so only two layouts are certain. A player whose agents fit into
    one block, with at most one group per team, is one arena. Otherwise each `group_id` is an arena. Any other
    scene raises `InputError`.

    Where `arena_size` and `agents_per_episode` differ, blocks have the smaller size above 1. Nothing
    identifies the larger unit then, so a player must fit into one.
    """

    def __init__(self, slot_count: int, arena_size: int, agents_per_episode: int | Literal["all"]) -> None:
        sizes = {
            size: f"env.{name}={size}"
            for name, size in (("agents_per_episode", agents_per_episode), ("arena_size", arena_size))
            if isinstance(size, int) and size > 1
        }
        self._block_size, self._size_label = min(sizes), sizes[min(sizes)]
        self._outer_size_label = sizes[max(sizes)] if len(sizes) > 1 else None
        self._block_count = (max(sizes) if self._outer_size_label else slot_count) // self._block_size
        self._teams_by_offset: dict[int, str] = {}
        self.reset()

    def reset(self) -> None:
        self._members: dict[int, Member] = {}  # by slot
        self._group_ids: dict[int, int] = {}  # by block; empty while the player is one arena
        self._teams: set[str] = set()
        self._group_is_arena = False  # a group has filled a block or spanned teams

    def assign_slots(
        self,
        steps_by_behavior: Mapping[str, BehaviorSteps],
        slots: Mapping[int, int],
        active_mask: np.ndarray,
    ) -> dict[int, int]:
        """The slots of the agents that start an episode, by agent id.

        Args:
            slots: Each known agent's most recent slot.
            active_mask: Whether each slot has an episode in progress.
        """
        starting, has_changed_group = {}, False
        for team, steps in steps_by_behavior.items():
            for agent_id, group_id in zip(
                steps.decision_ids, steps.group_ids or repeat(NO_GROUP), strict=False
            ):
                if (slot := slots.get(agent_id)) is None or not active_mask[slot]:
                    starting[agent_id] = Member(team, group_id)
                elif self._members[slot].group_id != group_id:
                    self._members[slot], has_changed_group = Member(team, group_id), True
        assigned = {}
        if starting or has_changed_group:
            occupants = {slot: self._members[slot] for slot in np.flatnonzero(active_mask).tolist()}
            blocks = self._assign_blocks(occupants, starting.values())
            assigned = self._assign_within_blocks(starting, blocks, slots, set(occupants))
        if self._group_ids and not self._group_is_arena:
            self._check_partial_groups(steps_by_behavior, slots)
        return assigned

    def _assign_blocks(self, occupants: Mapping[int, Member], starting: Iterable[Member]) -> dict[int, int]:
        """The block of each `group_id`."""
        members = [*occupants.values(), *starting]
        teams_by_group = defaultdict(list)
        for team, group_id in members:
            teams_by_group[group_id].append(team)
            self._teams.add(team)
        self._group_is_arena |= any(
            group_id != NO_GROUP and (len(teams) == self._block_size or len(set(teams)) > 1)
            for group_id, teams in teams_by_group.items()
        )
        if not self._group_ids and self._is_one_arena(members):
            return dict.fromkeys(teams_by_group, 0)

        self._check_groups(teams_by_group)
        occupied: dict[int, int] = {}
        for slot, member in occupants.items():
            if occupied.setdefault(slot // self._block_size, member.group_id) != member.group_id:
                raise self._build_conflict_error()
        if len(set(occupied.values())) < len(occupied):
            raise self._build_conflict_error()
        blocks = {group_id: block for block, group_id in self._group_ids.items() if block not in occupied}
        blocks |= {group_id: block for block, group_id in occupied.items()}
        for group_id in teams_by_group:
            if group_id not in blocks:
                block = self._find_free_block(blocks, teams_by_group)
                blocks = {other: index for other, index in blocks.items() if index != block}
                blocks[group_id] = block
        self._group_ids = {block: group_id for group_id, block in blocks.items()}
        return blocks

    def _is_one_arena(self, members: Collection[Member]) -> bool:
        teams = [member.team for member in set(members) if member.group_id != NO_GROUP]
        return len(members) <= self._block_size and len(set(teams)) == len(teams)

    def _find_free_block(self, blocks: Mapping[int, int], active_groups: Collection[int]) -> int:
        """An unused block if there is one, since a group without active episodes may return to its block."""
        unused = set(range(self._block_count)).difference(blocks.values())
        if free := unused or [block for group_id, block in blocks.items() if group_id not in active_groups]:
            return min(free)
        if self._outer_size_label:
            raise InputError(
                f"The scene has {len(active_groups)} groups for {self._size_label}, and Unity does not "
                f"report which of them belong together for {self._outer_size_label}. Set both to the size "
                "of a group, or build one arena per player and set env.players."
            )
        raise PlayerError(
            f"The scene has {len(active_groups):,} groups at once, and each takes {self._block_size} slots "
            f"({self._size_label}). Increase env.max_agents."
        )

    def _assign_within_blocks(
        self,
        starting: Mapping[int, Member],
        blocks: Mapping[int, int],
        slots: Mapping[int, int],
        occupied_slots: set[int],
    ) -> dict[int, int]:
        """Per-agent actors are indexed by block offset, so an agent keeps its offset or gets its team's."""
        assigned = {
            agent_id: slots[agent_id]
            for agent_id, member in starting.items()
            if agent_id in slots and slots[agent_id] // self._block_size == blocks[member.group_id]
        }
        occupied_slots.update(assigned.values())
        for agent_id, member in starting.items():
            if agent_id not in assigned:
                start = blocks[member.group_id] * self._block_size
                free = [offset for offset in range(self._block_size) if start + offset not in occupied_slots]
                matching = (
                    offset for offset in free if self._teams_by_offset.get(offset, member.team) == member.team
                )
                offset = next(matching, free[0])
                self._teams_by_offset.setdefault(offset, member.team)
                assigned[agent_id] = start + offset
                occupied_slots.add(start + offset)
            self._members[assigned[agent_id]] = member
        return assigned

    def _check_groups(self, teams_by_group: Mapping[int, list[str]]) -> None:
        if NO_GROUP in teams_by_group and not self._group_ids and len(teams_by_group) == 1:
            raise InputError(
                f"The scene has {len(teams_by_group[NO_GROUP])} agents at once and no groups (group_id 0), "
                f"so it is unknown which of them belong together for {self._size_label}. {self._hint}"
            )
        if NO_GROUP in teams_by_group:
            raise InputError(
                f"An agent of {teams_by_group[NO_GROUP][0]} has no group (group_id 0) in a scene with "
                f"several arenas, so its arena is unknown ({self._size_label}). Call RegisterAgent on its "
                "arena's SimpleMultiAgentGroup before its first decision, and after each respawn."
            )
        for group_id, teams in teams_by_group.items():
            if len(teams) > self._block_size:
                raise InputError(
                    f"The group with group_id {group_id} has {len(teams)} agents at once, which exceeds "
                    f"{self._size_label}. Set it to the size of the largest group."
                )

    def _check_partial_groups(
        self, steps_by_behavior: Mapping[str, BehaviorSteps], slots: Mapping[int, int]
    ) -> None:
        """Waits for the first complete transition, since a group's first decisions may be staggered."""
        if not any(
            agent_id in slots
            for steps in steps_by_behavior.values()
            for agent_id in (*steps.decision_ids, *steps.terminal_ids)
        ):
            return
        if len(self._teams) > 1:
            raise InputError(
                f"The teams {', '.join(sorted(self._teams))} have separate groups that are smaller than "
                f"{self._size_label}, and Unity does not report which group_id plays against which. "
                f"{self._hint}"
            )
        self._group_is_arena = True
        log.warning("Every group is smaller than %s. Each group_id is a separate arena.", self._size_label)

    def _build_conflict_error(self) -> InputError:
        return InputError(
            f"Active episodes no longer match one group_id per arena ({self._size_label}): an agent changed "
            "its group in mid-episode, or more agents joined several groups that had filled a single arena. "
            f"End an agent's episode before changing its group. {self._hint}"
        )

    @property
    def _hint(self) -> str:
        return (
            "Register all agents of each arena, of every team, with one SimpleMultiAgentGroup; or build one "
            "arena per player and set env.players; or train agents independently, with env.arena_size=1 "
            "env.agents_per_episode=1."
        )
