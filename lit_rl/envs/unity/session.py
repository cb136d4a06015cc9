"""The protocol-independent interface to a Unity scene."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

MAX_OBSERVATIONS, MAX_ACTIONS = 1_000_000, 10_000


class SensorSpec(NamedTuple):
    name: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class BehaviorSpec:
    """The observation and action spaces of one behavior, or of one API-4 brain."""

    sensors: tuple[SensorSpec, ...]
    action_size: int
    discrete_branches: tuple[int, ...] = ()

    @property
    def obs_size(self) -> int:
        return sum(math.prod(sensor.shape) for sensor in self.sensors)

    @property
    def unsupported_reason(self) -> str | None:
        """Why the behavior cannot be trained, or None if it can."""
        if any(len(sensor.shape) > 2 for sensor in self.sensors):
            return "it has a camera or grid sensor, and only vector and ray sensors are supported"
        if self.discrete_branches:
            return "it has discrete actions, and only continuous ones are supported"
        if self.obs_size > MAX_OBSERVATIONS or self.action_size > MAX_ACTIONS:
            return f"it has more than {MAX_OBSERVATIONS:,} observations or {MAX_ACTIONS:,} actions"
        return None if self.action_size and self.obs_size else "it has no actions or no observations"


class BehaviorSteps(NamedTuple):
    """One behavior's decision steps and terminal steps. An agent that ended and restarted is in both."""

    decision_ids: list[int]
    """The ids of the agents that request a decision, in the order in which the player expects actions."""
    obs: np.ndarray
    reward: np.ndarray
    terminal_ids: list[int]
    final_obs: np.ndarray
    """NaN where the player does not send it."""
    final_reward: np.ndarray
    truncated: np.ndarray
    removed_ids: Sequence[int] = ()
    """Agents that were assumed to have started a new episode, but have disappeared."""
    group_ids: Sequence[int] = ()
    """One per entry of `decision_ids`; 0 means no group. Empty if the protocol has no groups."""


class Session(ABC):
    protocol: str
    has_sensor_names = False
    behaviors: dict[str, BehaviorSpec]
    """The behaviors seen so far."""
    parameters: dict[str, float] | None = None
    """The scene's parameters with their defaults, if the protocol lists them."""

    @abstractmethod
    def reset(self) -> None:
        """Restart the scene, and wait for its first agents."""

    @abstractmethod
    def send(self, actions: Mapping[str, np.ndarray]) -> None:
        """Sends one action per decision request, by behavior. Omitted behaviors get zeros."""

    @abstractmethod
    def receive(self) -> None:
        """Wait until any agent requests a decision or ends its episode."""

    @abstractmethod
    def get_agent_ids(self, behavior: str) -> list[int]:
        """The ids in the most recent step. Unlike `get_steps`, this also works for unsupported behaviors."""

    @abstractmethod
    def get_steps(self, behavior: str) -> BehaviorSteps: ...

    def pop_statistics(self) -> list[tuple[str, float, str]]:
        """The stats recorded since the last call, as (name, value, aggregation method such as "SUM")."""
        return []
