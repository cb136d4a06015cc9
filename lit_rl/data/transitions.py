"""Transitions as the collector returns them. No torch."""

from typing import Any, NamedTuple

import numpy as np


class Transitions(NamedTuple):
    """One row per transition, in order of completion, and within an environment step in order of slots."""

    obs: Any
    """An array, or a dict of arrays, as `EnvSpec` describes."""
    action: np.ndarray
    reward: np.ndarray
    next_obs: Any
    terminated: np.ndarray
    truncated: np.ndarray
    slot: np.ndarray
    env_step: np.ndarray
    """The environment step that completed the transition, counted from 0 in its fragment."""
    episode_index: np.ndarray
    """Differs between the episodes of a slot."""
    step_index: np.ndarray
    """Within the episode, from 0. The successor has the same slot and episode, and the next index."""
    extras: dict[str, np.ndarray] = {}  # noqa: RUF012 - never modified
    """What the policy returned with the action, such as `log_prob`."""
    action_mask: np.ndarray | None = None
    next_action_mask: np.ndarray | None = None
    hidden_state: np.ndarray | None = None
    """The policy's, before it saw `obs`."""
