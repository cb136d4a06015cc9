"""The number of environment steps and updates per iteration, which sets the update-to-data ratio."""

import math
from dataclasses import dataclass

from lit_rl.progress import Progress


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """An iteration is `env_steps` environment steps (`train_freq`) and `updates` updates (`gradient_steps`).

    Attributes:
        warmup_steps: The number of transitions to collect before the first update (`learning_starts`).
        warmup_share: Limits the warm-up to this fraction of `max_steps` or `max_episodes`, for short runs.
        env_steps_decay: Multiplies `env_steps` after each iteration, down to `min_env_steps`.
        slow_after: The number of environment steps after which the slow phase starts, with `slow_updates`
            updates per iteration.
        slow_env_steps: If given, the number of environment steps per iteration in the slow phase.
        slow_score: If given, the slow phase applies only while the latest episode's score is at least this,
            and not before any `slow_after`.
    """

    env_steps: int = 1
    updates: int = 1
    warmup_steps: int = 1000
    warmup_share: float | None = None
    max_steps: int | None = None
    max_episodes: int | None = None
    env_steps_decay: float = 1.0
    min_env_steps: int = 1
    slow_after: int | None = None
    slow_updates: int = 1
    slow_env_steps: int | None = None
    slow_score: float | None = None

    def get_env_step_count(self, progress: Progress) -> int:
        if self.slow_env_steps is not None and self._is_slow(progress):
            return self.slow_env_steps
        decayed = math.floor(self.env_steps * self.env_steps_decay**progress.iterations)
        return max(decayed, min(self.min_env_steps, self.env_steps))

    def get_update_count(self, progress: Progress) -> int:
        if progress.steps < self.warmup_steps:
            fraction_done = progress.get_fraction_done(self.max_steps, self.max_episodes)
            if self.warmup_share is None or fraction_done < self.warmup_share:
                return 0
        return self.slow_updates if self._is_slow(progress) else self.updates

    def _is_slow(self, progress: Progress) -> bool:
        is_past_start = self.slow_after is not None and progress.env_steps > self.slow_after
        if self.slow_score is None:
            return is_past_start
        has_high_score = progress.score is not None and progress.score >= self.slow_score
        return has_high_score and (is_past_start or self.slow_after is None)
