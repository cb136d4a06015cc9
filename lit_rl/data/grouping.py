"""Packs transitions into rows, with the agents of an arena kept together."""

from typing import Any

import numpy as np

from lit_rl.data.layout import RowLayout
from lit_rl.data.transitions import Transitions


def pack_transitions(transitions: Transitions, layout: RowLayout, seats: int, **columns: Any) -> np.ndarray:
    """`[groups, seats, width]`. A group is one step of one arena, and an absent agent's row is zeros.

    A field comes from `columns`, the extras or the transitions. `weight` is 1, and `done` is either end.
    """
    done = transitions.terminated | transitions.truncated
    rows = layout.pack(transitions._asdict() | transitions.extras | {"weight": 1, "done": done} | columns)
    if seats == 1:
        return rows[:, None]
    arena, agent_index = np.divmod(transitions.slot, seats)
    starts_group = np.ones(len(rows), bool)
    starts_group[1:] = (arena[1:] != arena[:-1]) | (transitions.env_step[1:] != transitions.env_step[:-1])
    groups = np.zeros((np.count_nonzero(starts_group), seats, layout.width), np.float32)
    groups[np.cumsum(starts_group) - 1, agent_index] = rows
    return groups


def compute_discount(transitions: Transitions, gamma: float) -> np.ndarray:
    """Only termination stops the bootstrap. A truncated episode would have continued."""
    return gamma * ~transitions.terminated
