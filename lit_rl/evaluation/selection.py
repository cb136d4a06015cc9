"""Model selection: the criteria that select a run's best policy.

The result is a checkpoint whose `selection` entry names the monitor, the score and the task.
"""

import logging
import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import astuple
from functools import partial
from statistics import fmean
from typing import Any

import numpy as np

from lit_rl.algorithms.base import Agent
from lit_rl.collectors.inference import InferencePolicy
from lit_rl.envs import Environment
from lit_rl.evaluation.candidates import TRAINING_Z_SCORE, Candidate, CandidatePool, Moments, get_iteration
from lit_rl.evaluation.evaluator import EpisodeScores, EvaluationCancelled, Evaluator
from lit_rl.progress import Episode, Progress
from lit_rl.runs.checkpoints import Checkpoint, copy_weights
from lit_rl.utils.seeding import derive_seed
from lit_rl.utils.state_dict import LazyShard, State

log = logging.getLogger("lit_rl")

RECENT_EPISODE_COUNT = 10  # training episodes that estimate the current policy's score
MIN_EPISODES, MAX_EPISODES, PREFERRED_CANDIDATE_COUNT = 3, 32, 4
EVALUATION_Z_SCORE = 1.0


def get_selection(checkpoint: Checkpoint) -> dict[str, Any]:
    return checkpoint["lit_rl"].get("selection", {})


def is_from_current_task(checkpoint: Checkpoint, progress: Progress) -> bool:
    task = get_selection(checkpoint).get("task")  # formats up to 4 have none
    return task == progress.task or (task is None and progress.task_start_episode is None)


def _is_comparable(checkpoint: Checkpoint, monitor: str, progress: Progress) -> bool:
    return get_selection(checkpoint).get("monitor") == monitor and is_from_current_task(checkpoint, progress)


def _annotate(
    checkpoint: Checkpoint, progress: Progress, monitor: str, score: float, **details: Any
) -> Checkpoint:
    selection = {"monitor": monitor, "score": score if math.isfinite(score) else None, "task": progress.task}
    return checkpoint | {"lit_rl": checkpoint["lit_rl"] | {"selection": selection | details}}


class Selector(ABC):
    """Tracks the best policy of a run, on rank 0."""

    @abstractmethod
    def restore_best(self, checkpoint: Checkpoint, progress: Progress) -> bool:
        """Restores the best policy on resume. Returns whether it has the same monitor and task."""

    @abstractmethod
    def add_episode(self, episode: Episode, progress: Progress) -> None: ...

    @abstractmethod
    def end_iteration(self, agent: Agent) -> None:
        """Also called before the first iteration of a new run."""

    @abstractmethod
    def select_best(self, agent: Agent) -> Checkpoint:
        """The best policy so far."""

    def get_cached_best(self) -> Checkpoint | None:
        """The best policy, if known without the agent, which an exception may have left partly updated."""
        return None

    def state_dict(self) -> State:
        return {}

    def load_state_dict(self, state: State, progress: Progress) -> None:  # noqa: B027
        pass


class MaxMetricSelector(Selector):
    """The weights at the highest "elo" or "rolling_mean", or the last weights until there is such a value."""

    def __init__(self, monitor: str, window: int) -> None:
        self._monitor, self._window = monitor, window
        self._best: Checkpoint | None = None
        self._score, self._has_improved, self._rolling_mean = -math.inf, False, -math.inf

    def restore_best(self, checkpoint: Checkpoint, progress: Progress) -> bool:
        selection, saved = get_selection(checkpoint), checkpoint["lit_rl"]["progress"]
        if not _is_comparable(checkpoint, self._monitor, progress):
            return False
        if self._monitor == "elo" or self._is_eligible(saved["episodes"], saved["updates"], progress):
            self._best, self._score = checkpoint, selection["score"]
        return True

    def add_episode(self, episode: Episode, progress: Progress) -> None:
        self._rolling_mean = episode.rolling_mean
        is_eligible = self._monitor == "rolling_mean" and self._is_eligible(
            episode.episode, episode.updates, progress
        )
        if is_eligible and episode.rolling_mean >= self._score:
            self._score, self._has_improved = episode.rolling_mean, True

    def end_iteration(self, agent: Agent) -> None:
        if self._monitor == "elo" and (elo := agent.progress.elo) is not None and elo > self._score:
            self._score, self._has_improved = elo, True
        if self._has_improved:
            self._best = _annotate(copy_weights(agent), agent.progress, self._monitor, self._score)
            self._has_improved = False

    def select_best(self, agent: Agent) -> Checkpoint:
        return self._best or _annotate(copy_weights(agent), agent.progress, self._monitor, self._rolling_mean)

    def get_cached_best(self) -> Checkpoint | None:
        return self._best

    def _is_eligible(self, episode: int, updates: int, progress: Progress) -> bool:
        return updates > 0 and progress.count_task_episodes(episode) >= self._window


class ScoreSelector(Selector):
    """The last policy, unless training scores show that an earlier one was significantly better."""

    def __init__(
        self, slot_count: int, get_open_episodes: Callable[[], tuple[np.ndarray, np.ndarray]]
    ) -> None:
        self._pool, self._get_open_episodes = CandidatePool(slot_count), get_open_episodes
        self._task: str | None = None

    def restore_best(self, checkpoint: Checkpoint, progress: Progress) -> bool:
        """Nothing to restore: a policy selected by score is the last one, or is in the saved pool."""
        return _is_comparable(checkpoint, "score", progress)

    def add_episode(self, episode: Episode, progress: Progress) -> None:
        self._pool.add_episode(episode.score, episode.length)

    def end_iteration(self, agent: Agent) -> None:
        self._task = agent.progress.task
        self._pool.add_active_episodes(*self._get_open_episodes())
        self._pool.add_snapshot_if_due(agent.progress.iterations, partial(copy_weights, agent))

    def select_best(self, agent: Agent) -> Checkpoint:
        best = self._pool.find_better_than_last() or self._get_last_candidate(agent)
        return _annotate(best.checkpoint, agent.progress, "score", best.training_scores.mean)

    def state_dict(self) -> State:
        return {"pool": self._pool.state_dict(), "task": self._task}

    def load_state_dict(self, state: State, progress: Progress) -> None:
        if "pool" in state and state["task"] == progress.task:
            self._pool.load_state_dict(state["pool"])
            self._task = progress.task

    def _get_last_candidate(self, agent: Agent) -> Candidate:
        return Candidate(copy_weights(agent), self._pool.get_recent_scores(RECENT_EPISODE_COUNT))


class EvaluationSelector(ScoreSelector):
    """The best of the periodic evaluations, or else of candidates that are evaluated when training ends.

    Until there is an evaluation, it selects by training scores.
    """

    _incumbent: Checkpoint | None = None
    """The best policy that has been evaluated, or that the resumed run had selected."""
    _is_current = False
    """Whether the incumbent was compared with the policy of the latest evaluation that was due."""

    def restore_best(self, checkpoint: Checkpoint, progress: Progress) -> bool:
        if super().restore_best(checkpoint, progress):
            return True
        self._incumbent = checkpoint
        return _is_comparable(checkpoint, "evaluation", progress)

    def add_evaluation(self, agent: Agent, result: EpisodeScores, evaluator: Evaluator) -> None:
        """Records a periodic evaluation. Reevaluates an incumbent whose evaluation settings differ."""
        progress, episodes = agent.progress, len(result.scores)
        if (incumbent := self._incumbent) is not None:
            selection = get_selection(incumbent)
            if not (
                selection.get("episodes") == episodes
                and selection.get("time_limit") in (None, evaluator.get_time_limit(progress))
                and selection.get("is_periodic")
                and is_from_current_task(incumbent, progress)
            ):
                new_result = evaluator.evaluate(agent, incumbent, episodes)
                self._set_incumbent(self._get_incumbent(progress), new_result, progress, is_periodic=True)
        if self._incumbent is None or fmean(result.scores) >= get_selection(self._incumbent)["score"]:
            self._set_incumbent(self._get_last_candidate(agent), result, progress, is_periodic=True)

    def set_periodic(self, is_periodic: bool) -> None:
        """Sets whether periodic evaluations have kept the incumbent up to date."""
        self._is_current = is_periodic

    def select_best(self, agent: Agent) -> Checkpoint:
        if self._incumbent is None or not is_from_current_task(self._incumbent, agent.progress):
            return super().select_best(agent)
        if self._is_current:
            return self._incumbent
        challenger = self._pool.find_better_than_last() or self._get_last_candidate(agent)
        scores = self._get_incumbent(agent.progress).training_scores
        is_outdated = scores.count < 2 or challenger.training_scores.exceeds(scores, TRAINING_Z_SCORE)
        return super().select_best(agent) if is_outdated else self._incumbent

    def get_cached_best(self) -> Checkpoint | None:
        return self._incumbent if self._is_current else None

    def evaluate_candidates(
        self,
        agent: Agent,
        env: Environment,
        make_env: Callable[[int], Environment],
        seed: int,
        max_env_steps: float,
        should_stop: Callable[[], bool],
        compile_policy: Callable[[InferencePolicy, int], None],
    ) -> None:
        """Evaluates the last policy, its known challengers, and as many more as fit in `max_env_steps`."""
        progress, seed = agent.progress, derive_seed(seed, "selection")
        last, challenger = self._get_last_candidate(agent), self._pool.find_better_than_last()
        incumbent = None if self._incumbent is None else self._get_incumbent(progress)
        required = [candidate for candidate in (last, challenger, incumbent) if candidate is not None]
        candidates: dict[int, Candidate] = {}  # by iteration
        for candidate in (*required, *self._pool.get_candidates()):
            candidates.setdefault(get_iteration(candidate.checkpoint), candidate)
        required_iterations = {get_iteration(candidate.checkpoint) for candidate in required}

        parallel_env = env.make_parallel(MAX_EPISODES)
        episodes, cost = _plan_evaluation(progress, max_env_steps, parallel_env)
        if len(candidates) == 1 or (len(required_iterations) == 1 and 2 * cost > max_env_steps):
            return
        results: dict[int, EpisodeScores] = {}

        def cannot_win(scores: list[float]) -> bool:
            """Assumes that each remaining episode gets the highest score seen so far."""
            max_score = max(
                self._pool.max_score, *scores, *(max(result.scores) for result in results.values())
            )
            totals = (sum(result.scores) for result in results.values() if len(result.scores) == episodes)
            return sum(scores) + (episodes - len(scores)) * max_score < max(totals)

        try:
            with closing(parallel_env or make_env(seed)) as evaluation_env, suppress(EvaluationCancelled):
                reseed = not evaluation_env.reseeding_is_slow
                evaluator = Evaluator(
                    evaluation_env, seed, should_stop, compile_policy, reseed=reseed, expect_endless=True
                )
                for iteration, candidate in candidates.items():
                    evaluate = partial(evaluator.evaluate, agent, candidate.checkpoint, episodes)
                    if iteration in required_iterations:
                        results[iteration] = evaluate(
                            max_env_steps if len(required_iterations) == 1 else math.inf
                        )
                    elif evaluator.env_steps + cost <= max_env_steps:
                        results[iteration] = evaluate(max_env_steps, cannot_win)
        except Exception as error:  # this must not fail a finished run
            log.warning("Failed to evaluate the candidates for best.ckpt: %s", error)
        if should_stop() or len(results) < max(len(required_iterations), 2):
            return

        # The maximum of many noisy means is biased upward, so beating the last policy requires a margin.
        complete = (iteration for iteration in results if len(results[iteration].scores) == episodes)
        scores = {iteration: Moments.from_scores(results[iteration].scores) for iteration in complete}
        baseline = scores[progress.iterations]
        eligible = [
            iteration
            for iteration in scores
            if iteration in required_iterations or scores[iteration].exceeds(baseline, EVALUATION_Z_SCORE)
        ]
        best = max(eligible, key=lambda iteration: (scores[iteration].mean, iteration))
        self._set_incumbent(candidates[best], results[best], progress, last_score=baseline.mean)
        self._is_current = True

    def state_dict(self) -> State:
        if (incumbent := self._incumbent) is None:
            return super().state_dict()
        shard = LazyShard(f"incumbent-{get_iteration(incumbent)}", partial(dict, incumbent))
        return super().state_dict() | {"incumbent": (shard, incumbent["lit_rl"])}

    def load_state_dict(self, state: State, progress: Progress) -> None:
        super().load_state_dict(state, progress)
        if self._incumbent is None and "incumbent" in state:  # the one from best.ckpt may be newer
            shard, metadata = state["incumbent"]
            self._incumbent = shard.content() | {"lit_rl": metadata}

    def _get_incumbent(self, progress: Progress) -> Candidate:
        assert self._incumbent is not None
        scores = get_selection(self._incumbent).get("training_scores", ())
        return Candidate(self._incumbent, Moments(*scores * is_from_current_task(self._incumbent, progress)))

    def _set_incumbent(
        self, candidate: Candidate, result: EpisodeScores, progress: Progress, **details: Any
    ) -> None:
        details |= {"episodes": len(result.scores), "time_limit": result.time_limit}
        details["training_scores"] = astuple(candidate.training_scores)
        self._incumbent = _annotate(
            candidate.checkpoint, progress, "evaluation", fmean(result.scores), **details
        )


def _plan_evaluation(
    progress: Progress, max_env_steps: float, parallel_env: Environment | None
) -> tuple[int, float]:
    """Returns the episode count per candidate, and its expected cost in environment steps."""
    steps_per_episode = progress.env_steps / max(progress.episodes, 1)  # the slots run in parallel
    if parallel_env is not None:
        round_count = MAX_EPISODES * parallel_env.score_rule.slots_per_episode / parallel_env.slots
        return MAX_EPISODES, round_count * min(steps_per_episode, progress.max_episode_length or math.inf)
    max_episode_count = int(max_env_steps / PREFERRED_CANDIDATE_COUNT / max(steps_per_episode, 1e-3))
    episodes = min(max(max_episode_count, MIN_EPISODES), MAX_EPISODES)
    return episodes, episodes * steps_per_episode
