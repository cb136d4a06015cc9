"""Snapshots of the weights evenly spaced over a run, each with the training scores around it."""

import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import astuple, dataclass
from functools import partial
from itertools import pairwise

import numpy as np

from lit_rl.runs.checkpoints import Checkpoint
from lit_rl.utils.state_dict import LazyShard, State

MIN_CANDIDATES, MAX_CANDIDATES, MAX_POOL_BYTES = 4, 64, 2**26
MIN_SCORE_COUNT, WINDOW_SIZES = 5, (5, 10, 20, 50, 100)
TRAINING_Z_SCORE = 3.5  # high, since every candidate is tested against several windows
DEFAULT_SEGMENT_LENGTH = 1000


@dataclass(frozen=True)
class Moments:
    """The count, sum and sum of sum_of_squares of a sample of scores."""

    count: int = 0
    total: float = 0.0
    sum_of_squares: float = 0.0

    @classmethod
    def from_scores(cls, scores: Iterable[float]) -> "Moments":
        return sum((cls(1, score, score * score) for score in scores), cls())

    def __add__(self, other: "Moments") -> "Moments":
        return Moments(
            self.count + other.count, self.total + other.total, self.sum_of_squares + other.sum_of_squares
        )

    @property
    def mean(self) -> float:
        return self.total / self.count if self.count else -math.inf

    def exceeds(self, other: "Moments", z_score: float) -> bool:
        """Whether the mean is higher by `z_score` standard errors, taking the larger variance for both."""
        if min(self.count, other.count) < 2:
            return False
        variance = max(
            (sample.sum_of_squares - sample.total * sample.mean) / (sample.count - 1)
            for sample in (self, other)
        )
        standard_error = math.sqrt(max(variance, 0) * (1 / self.count + 1 / other.count))
        return self.mean - other.mean > z_score * standard_error and not math.isclose(self.mean, other.mean)


@dataclass(frozen=True)
class Candidate:
    checkpoint: Checkpoint
    training_scores: Moments


def get_iteration(checkpoint: Checkpoint) -> int:
    """The number of iterations before the snapshot, which identifies it within its run."""
    return checkpoint["lit_rl"]["progress"]["iterations"]


class CandidatePool:
    """Takes a snapshot every `_interval` iterations. When full, it drops half and doubles the interval.

    An episode longer than all earlier ones may never end, so each further segment of it counts as a score.
    """

    def __init__(self, slot_count: int) -> None:
        self._snapshots: list[Checkpoint] = []
        self._scores = [Moments()]  # before each snapshot, and after the last
        self._recent: deque[tuple[float, int]] = deque(maxlen=max(WINDOW_SIZES))  # scores and lengths
        self._interval, self._next_iteration, self._max_length = 1, 0, 0
        self.max_score = -math.inf
        self._returns, self._lengths = np.zeros(slot_count), np.zeros(slot_count, int)  # of active episodes
        self._counted_returns, self._counted_lengths = self._returns.copy(), self._lengths.copy()

    def add_episode(self, score: float, length: int) -> None:
        if not self._max_length:  # any segments so far were parts of a long first episode
            self._scores = [Moments()] * len(self._scores)
            self._recent.clear()
        self._max_length = max(self._max_length, length)
        self._add_score(score, length)

    def add_active_episodes(self, returns: np.ndarray, lengths: np.ndarray) -> None:
        """Records the return and length so far of each slot's active episode."""
        if np.count_nonzero(restarted := lengths < self._lengths):
            self._counted_returns[restarted] = self._counted_lengths[restarted] = 0
        self._returns, self._lengths = returns.copy(), lengths.copy()
        segment_length = 2 * self._max_length or DEFAULT_SEGMENT_LENGTH
        for slot in np.flatnonzero(lengths - self._counted_lengths >= segment_length).tolist():
            length = int(lengths[slot] - self._counted_lengths[slot])
            score = float(returns[slot] - self._counted_returns[slot]) * segment_length / length
            self._add_score(score, segment_length)
            self._counted_returns[slot], self._counted_lengths[slot] = returns[slot], lengths[slot]

    def add_snapshot_if_due(self, iteration: int, copy_weights: Callable[[], Checkpoint]) -> None:
        if iteration < self._next_iteration:
            return
        self._snapshots.append(snapshot := copy_weights())
        self._scores.append(Moments())
        byte_count = sum(getattr(value, "nbytes", 0) for value in snapshot["state_dict"].values())
        capacity = min(max(MAX_POOL_BYTES // byte_count, MIN_CANDIDATES), MAX_CANDIDATES)
        if len(self._snapshots) > capacity and len(self._snapshots) % 2:
            first, *inner, last = self._scores
            self._scores = [first, *map(Moments.__add__, inner[::2], inner[1::2]), last]
            self._snapshots, self._interval = self._snapshots[::2], 2 * self._interval
        self._next_iteration = iteration + self._interval

    def get_candidates(self) -> list[Candidate]:
        """Sorted by descending training score, which spans both sides of a snapshot to catch sudden drops."""
        candidates = []
        for index, snapshot in enumerate(self._snapshots):
            for width in range(1, len(self._scores)):
                scores = sum(self._scores[max(index + 1 - width, 0) : index + 1 + width], Moments())
                if scores.count >= MIN_SCORE_COUNT:
                    break
            candidates.append(Candidate(snapshot, scores))
        return sorted(
            candidates,
            key=lambda candidate: (candidate.training_scores.mean, get_iteration(candidate.checkpoint)),
            reverse=True,
        )

    def get_recent_scores(self, count: int) -> Moments:
        """Includes active episodes that are already longer than these, since short episodes finish first."""
        recent = list(self._recent)[-count:]
        max_length = max((length for _, length in recent), default=math.inf)
        is_longer = self._lengths - self._counted_lengths > max_length
        active_scores = (self._returns - self._counted_returns)[is_longer].tolist()
        return Moments.from_scores([*(score for score, _ in recent), *active_scores])

    def find_better_than_last(self) -> Candidate | None:
        """The best candidate, if its training scores are significantly above the most recent ones."""
        windows = [self.get_recent_scores(count) for count in WINDOW_SIZES]
        for candidate in self.get_candidates():
            scores = candidate.training_scores
            # A shorter window that is no lower means that the policy has recovered.
            for shorter, window in pairwise([windows[0], *windows]):
                if shorter.mean >= (scores.mean + window.mean) / 2:
                    break
                if scores.exceeds(window, TRAINING_Z_SCORE):
                    return candidate
        return None

    def state_dict(self) -> State:
        return {
            "snapshots": [
                LazyShard(f"candidate-{get_iteration(snapshot)}", partial(dict, snapshot))
                for snapshot in self._snapshots
            ],
            "scores": list(map(astuple, self._scores)),
            "recent": list(self._recent),
            "counters": (self._interval, self._next_iteration, self._max_length, self.max_score),
            "open": (self._returns, self._lengths, self._counted_returns, self._counted_lengths),
        }

    def load_state_dict(self, state: State) -> None:
        self._snapshots = [shard.content() for shard in state["snapshots"]]
        self._scores = [Moments(*values) for values in state["scores"]]
        self._recent.extend(state["recent"])
        self._interval, self._next_iteration, self._max_length, self.max_score = state["counters"]
        self._returns, self._lengths, self._counted_returns, self._counted_lengths = state["open"]

    def _add_score(self, score: float, length: int) -> None:
        self._scores[-1] += Moments.from_scores([score])
        self._recent.append((score, length))
        self.max_score = max(self.max_score, score)
