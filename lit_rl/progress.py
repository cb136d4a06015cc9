"""A run's progress counters, and the records of its CSV logs."""

import math
import time
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Episode:
    """One row of `episodes.csv`."""

    episode: int
    score: float
    rolling_mean: float
    length: int
    steps: int
    updates: int
    seconds: float


@dataclass(frozen=True)
class EloRecord:
    """One row of `ratings.csv`: a snapshot of a self-play run."""

    checkpoint: str
    episode: int
    steps: int
    elo: float


@dataclass(frozen=True)
class EvaluationRecord:
    """One row of `evaluations.csv`."""

    steps: int
    updates: int
    mean: float
    std: float
    seconds: float


@dataclass(frozen=True)
class MetricRecord:
    """One row of `statistics.csv`. It covers the steps since that name's previous row."""

    steps: int
    name: str
    value: float


@dataclass
class Progress:
    """A run's counters. They cover all ranks, and are the same on each."""

    iterations: int = 0
    env_steps: int = 0
    """Vectorized environment steps: one for all slots."""
    steps: int = 0
    """Transitions, summed over slots and ranks."""
    updates: int = 0
    episodes: int = 0
    score: float | None = None
    """The score of the most recent episode."""
    best_rolling_mean: float | None = None
    elo: float | None = None
    """The Elo rating of the most recent self-play snapshot."""
    evaluation: float | None = None
    """The mean score of the most recent deterministic evaluation, if any. Set only on rank 0."""
    solved_episode: int | None = None
    solved_seconds: float | None = None
    min_episode_length: int = 0
    max_episode_length: int = 0
    task: str | None = None
    """A digest of the settings that define the task."""
    task_start_episode: int | None = None
    """If a resume has changed the task, the number of episodes before that."""
    best: dict[str, Any] | None = None
    """The metadata of `best.ckpt`, once training has ended. Set only on rank 0."""
    started: float = field(default_factory=time.monotonic, repr=False)

    @property
    def seconds(self) -> float:
        return time.monotonic() - self.started

    def count_task_episodes(self, episode: int) -> int:
        """How many of the episodes up to number `episode` were collected on the current task."""
        return episode - (self.task_start_episode or 0)

    def get_fraction_done(self, max_steps: int | None, max_episodes: int | None) -> float:
        """The completed fraction of whichever limit is nearer."""
        return max(self.steps / (max_steps or math.inf), self.episodes / (max_episodes or math.inf))

    def state_dict(self) -> dict[str, Any]:
        counters = {name: value for name, value in vars(self).items() if name != "started"}
        return counters | {"seconds": self.seconds}

    def load_state_dict(self, state: dict[str, float]) -> None:
        """`evaluation` and `best` are left to their callbacks, which a resumed run may have dropped."""
        names = (vars(self).keys() & state.keys()) - {"evaluation", "best"}
        vars(self).update({name: state[name] for name in names})
        self.started -= state["seconds"]
