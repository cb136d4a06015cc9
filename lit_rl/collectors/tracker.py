"""Counts the steps and episodes of all ranks."""

from collections import deque
from collections.abc import Iterator, Sequence
from itertools import accumulate, chain, zip_longest
from statistics import fmean

from lit_rl.collectors.env_runner import EpisodeResult
from lit_rl.progress import Episode, Progress


class EpisodeTracker:
    """Writes a `Progress`'s step and episode counters, and keeps the scores of the rolling mean."""

    def __init__(self, window: int, max_episodes: float) -> None:
        self.scores: deque[float] = deque(maxlen=window)
        self._max_episodes = max_episodes

    def start_task(self, progress: Progress, task_digest: str | None) -> None:
        """If a resumed run had another task, its rolling mean and its records start anew."""
        if task_digest is not None and progress.task not in (None, task_digest):
            self.scores.clear()
            progress.score = progress.best_rolling_mean = None
            progress.solved_episode = progress.solved_seconds = None
            progress.task_start_episode = progress.episodes
        progress.task = task_digest or progress.task

    def record(
        self,
        progress: Progress,
        transition_counts: Sequence[list[int]],
        results: Sequence[list[EpisodeResult]],
    ) -> Iterator[Episode]:
        """Takes each rank's lists. Counts each episode as it yields it, in order of step and rank."""
        counts = map(sum, zip_longest(*transition_counts, fillvalue=0))
        steps_after = list(accumulate(counts, initial=progress.steps))[1:]
        progress.steps = steps_after[-1]
        progress.env_steps += len(steps_after)
        for result in sorted(chain(*results), key=lambda result: result.env_step):
            if progress.episodes < self._max_episodes:
                yield self._record_episode(progress, result, steps_after[result.env_step])

    def _record_episode(self, progress: Progress, result: EpisodeResult, steps: int) -> Episode:
        self.scores.append(result.score)
        rolling_mean = fmean(self.scores)
        progress.episodes += 1
        progress.score = result.score
        progress.min_episode_length = min(progress.min_episode_length or result.length, result.length)
        progress.max_episode_length = max(progress.max_episode_length, result.length)
        if progress.best_rolling_mean is None or rolling_mean > progress.best_rolling_mean:
            progress.best_rolling_mean = rolling_mean
        return Episode(
            progress.episodes,
            result.score,
            rolling_mean,
            result.length,
            steps,
            progress.updates,
            progress.seconds,
        )
