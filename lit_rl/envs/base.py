"""The vectorized interface of every environment. A slot is one row of the batch, and holds one agent."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lit_rl.specs import EnvSpec, count_rows
from lit_rl.utils.state_dict import Stateful


class Step(NamedTuple):
    """The result of an environment step. Every array has one row per slot.

    A slot's row is valid if it requests a decision or its episode ended; other rows are ignored. An agent is
    added when an idle slot requests a decision, and removed when its episode ends without such a request.
    """

    obs: Any
    """The observation, as `EnvSpec` describes. If an episode ended, it starts the slot's next one."""
    reward: np.ndarray
    """The reward accumulated since the slot's last action."""
    terminated: np.ndarray
    """The episode reached a terminal state, after which there is no reward."""
    truncated: np.ndarray
    """The episode ended in a non-terminal state, such as at a time limit."""
    final_obs: Any = None
    """The last observation of each episode that ended. None, or a row of NaN, means that it is unknown."""
    deciding: np.ndarray | None = None
    """A mask of the slots that request a decision. None means all of them."""
    dropped: np.ndarray | None = None
    """A mask of the slots whose episodes were aborted, as by a Unity player crash. These are not scored."""
    joined: np.ndarray | None = None
    """A mask of the slots whose agents join a running episode, which continues even if all others end."""
    task_reward: np.ndarray | None = None
    """The reward used for scores, if `reward` is shaped for learning. None means `reward`."""
    action_mask: np.ndarray | None = None
    """The valid actions of each slot in `deciding`, as `ActionSpec` describes. None means the default."""

    @classmethod
    def first(
        cls, obs: Any, deciding: np.ndarray | None = None, action_mask: np.ndarray | None = None
    ) -> "Step":
        """The step that `reset` returns, with no reward and no episode ended."""
        slots = count_rows(obs)
        reward, (terminated, truncated) = np.zeros(slots, np.float32), np.zeros((2, slots), bool)
        return cls(obs, reward, terminated, truncated, deciding=deciding, action_mask=action_mask)


@dataclass(frozen=True, kw_only=True)
class ScoreRule:
    """How a task reduces its agents' returns to a score, and its reward threshold (`solved_score`)."""

    slots_per_episode: int = 1
    """The number of consecutive slots that share an episode, which ends once all of them have ended."""
    combine: Callable[[np.ndarray], float] = np.mean
    solved_score: float | None = None
    window: int = 100
    """The number of episodes in the rolling mean."""
    name: str = "mean"
    """The display name of the rolling mean."""


class Environment(Stateful, ABC):
    """A fixed number of slots, each of which holds at most one agent at a time.

    Actions are in [-1, 1]. Agents of different sizes are zero-padded to the largest. Slots reset
    automatically when their episode ends. The caller copies what it keeps, so arrays may be reused.

    If `state_dict` is not empty, a resumed run continues mid-episode. Otherwise it starts new episodes.
    """

    slots: int
    obs_size: int
    action_size: int
    arena_size: int = 1
    """The number of consecutive slots that form an agent group, such as the two rackets of a court."""
    score_rule: ScoreRule = ScoreRule()
    action_bounds: np.ndarray | None = None
    """The task's action values for -1 and 1, if it rescales actions: `[2, arena_size, action_size]`."""
    frames_per_second: float = 30.0
    """The frame rate of a video with one `render` frame per step."""
    about = ""
    """A short description of the task, for reports."""
    allows_second_instance = True
    """Whether a run may build a second instance of this environment, to evaluate its policies."""
    reseeding_is_slow = False
    """Whether `reset` with a seed takes far longer than without."""

    @property
    def env_spec(self) -> EnvSpec:
        """The observation and action specs. Override it to name or describe the observations."""
        return EnvSpec.from_sizes(self.obs_size, self.action_size, self.arena_size, self.action_bounds)

    @abstractmethod
    def reset(self, seed: int | None = None) -> Step:
        """Starts new episodes in all slots. Without a seed, the RNG keeps its state."""

    @abstractmethod
    def send(self, actions: np.ndarray) -> None:
        """Submits `[slots, action_size]` actions. Only the rows in `Step.deciding` are used."""

    @abstractmethod
    def receive(self) -> Step:
        """Blocks until the step that `send` started is complete, and returns it."""

    def make_parallel(self, episodes: int) -> "Environment | None":
        """A new environment of this task that runs `episodes` episodes in few steps, if that is cheap."""
        return None

    def statistics(self) -> dict[str, float]:
        """Environment-specific metrics since the last call."""
        return {}

    def render(self) -> np.ndarray | None:
        """A `[height, width, 3]` uint8 frame of the current state."""
        return None

    def interrupt(self) -> None:
        """Makes any blocking call raise `SceneClosed`. Other threads and signal handlers may call this."""

    def close(self) -> None:
        """Releases the environment's resources. May be called more than once."""

    def in_task_units(self, actions: np.ndarray) -> np.ndarray:
        assert self.action_bounds is not None
        low, high = self.action_bounds
        fractions = (self.checked_actions(actions).reshape(-1, *low.shape) + 1) / 2
        return np.minimum(np.maximum(low + fractions * (high - low), low), high).reshape(self.slots, -1)

    def checked_actions(self, actions: np.ndarray) -> np.ndarray:
        actions, shape = np.ascontiguousarray(actions, np.float32), (self.slots, self.action_size)
        if actions.shape != shape:
            raise ValueError(f"Expected actions of shape {shape}, got {actions.shape}.")
        return actions


class Match(Environment):
    """Each slot plays against `opponent`, a policy. An episode scores 1 if won, 0.5 if tied, 0 if lost."""

    opponent: Callable[[np.ndarray], np.ndarray] | None = None
