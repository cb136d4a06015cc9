"""The policy step: the one interface through which anything acts in an environment. No torch."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np


class PolicyOutput(NamedTuple):
    """Every array has one row per row of the observations, and may be reused by the next step."""

    action: np.ndarray
    extras: dict[str, np.ndarray] = {}  # noqa: RUF012 - never modified
    """Stored with the transition, such as `log_prob`. The keys are the same at every step."""
    hidden_state: np.ndarray | None = None


class Policy(ABC):
    hidden_size = 0
    """The width of the hidden state. The caller keeps it for each agent, and zeroes it between episodes."""

    @abstractmethod
    def step(self, obs: Any, action_mask: np.ndarray | None, hidden_state: np.ndarray | None) -> PolicyOutput:
        """The rows are whole arenas. `EnvSpec` describes `obs`, and `ActionSpec` the mask and the action."""


class FunctionPolicy(Policy):
    """A function from observations to actions."""

    def __init__(self, function: Callable[[Any], np.ndarray]) -> None:
        self._function = function

    def step(self, obs: Any, action_mask: np.ndarray | None, hidden_state: np.ndarray | None) -> PolicyOutput:
        return PolicyOutput(self._function(obs))


PolicyLike = Policy | Callable[[Any], np.ndarray]
