"""Evaluates an agent during a run, on a separate environment, without affecting its training."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from lit_rl.algorithms.base import Agent
from lit_rl.collectors.inference import InferencePolicy
from lit_rl.collectors.policy import Policy, PolicyOutput
from lit_rl.envs import Environment
from lit_rl.evaluation.scoring import run_limited_episodes
from lit_rl.progress import Progress
from lit_rl.runs.checkpoints import Checkpoint, copy_weights
from lit_rl.utils.seeding import seed_temporarily

MIN_TIME_LIMIT, MAX_TIME_LIMIT = 1000, 10_000


class EvaluationCancelled(Exception):
    """A signal has arrived, or the evaluator has reached its limit of environment steps."""


@dataclass(frozen=True)
class EpisodeScores:
    scores: list[float]
    time_limit: int | None
    """The truncation length, if any episode was truncated. Scores are comparable only at equal limits."""


class Evaluator:
    """Every evaluation starts from the same seed, so that policies are compared on the same episodes.

    Args:
        should_stop: Polled at every step. If it returns true, the evaluation is cancelled.
        compile_policy: Takes a policy and the number of slots.
        reseed: If false, only the first evaluation is seeded.
        expect_endless: Whether episodes may never end, and so get a short time limit.
    """

    def __init__(
        self,
        env: Environment,
        seed: int,
        should_stop: Callable[[], bool],
        compile_policy: Callable[[InferencePolicy, int], None],
        *,
        reseed: bool = True,
        expect_endless: bool = False,
    ) -> None:
        self.env, self.expect_endless, self._seed, self._reseed = env, expect_endless, seed, reseed
        self._should_stop, self._compile_policy, self.env_steps = should_stop, compile_policy, 0

    def get_time_limit(self, progress: Progress) -> int:
        """Never truncates fixed-length episodes, once training has completed one."""
        limit = max(2 * progress.max_episode_length, MIN_TIME_LIMIT) if self.expect_endless else math.inf
        return int(max(min(limit, MAX_TIME_LIMIT), 2 * progress.min_episode_length))

    def evaluate(
        self,
        agent: Agent,
        checkpoint: Checkpoint | None,
        episodes: int,
        max_env_steps: float = math.inf,
        should_prune: Callable[[list[float]], bool] = lambda scores: False,
    ) -> EpisodeScores:
        """Evaluates the weights in `checkpoint`, or the agent's current weights if it is None.

        Args:
            max_env_steps: Limit on the total over all calls.
            should_prune: Given the scores so far, whether to return without the remaining episodes.
        """
        time_limit = self.get_time_limit(agent.progress)
        seed, scores, any_truncated = self._seed if self._reseed or not self.env_steps else None, [], False

        def before_step() -> None:
            if self._should_stop() or self.env_steps >= max_env_steps:
                raise EvaluationCancelled
            self.env_steps += 1

        self._compile_policy(inference_policy := _build_policy(agent, checkpoint), self.env.slots)
        policy = _MonitoredPolicy(inference_policy, before_step)

        with seed_temporarily(self._seed):
            for score, is_truncated in run_limited_episodes(self.env, policy, episodes, seed, time_limit):
                if is_truncated and not self.expect_endless:
                    self.expect_endless = True
                    return self.evaluate(agent, checkpoint, episodes, max_env_steps, should_prune)
                scores.append(score)
                any_truncated |= is_truncated
                if should_prune(scores):
                    break
        return EpisodeScores(scores, time_limit if any_truncated else None)


class _MonitoredPolicy(Policy):
    def __init__(self, policy: Policy, before_step: Callable[[], None]) -> None:
        self._policy, self._before_step, self.hidden_size = policy, before_step, policy.hidden_size

    def step(self, obs: Any, action_mask: np.ndarray | None, hidden_state: np.ndarray | None) -> PolicyOutput:
        self._before_step()
        return self._policy.step(obs, action_mask, hidden_state)


def _build_policy(agent: Agent, checkpoint: Checkpoint | None) -> InferencePolicy:
    if checkpoint is None:
        return InferencePolicy(agent.build_deterministic_network(), agent.env_spec.obs_size)
    current = copy_weights(agent)
    try:
        agent.load_state_dict(checkpoint["state_dict"])
        return _build_policy(agent, None)
    finally:
        agent.load_state_dict(current["state_dict"])
