"""Evaluates a saved policy with deterministic actions."""

from collections.abc import Callable, Collection, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean, pstdev
from typing import TYPE_CHECKING, Any

import numpy as np

from lit_rl.collectors.env_runner import EnvRunner
from lit_rl.collectors.policy import PolicyLike
from lit_rl.envs import Environment, Match
from lit_rl.errors import InputError, SceneClosed
from lit_rl.runs import run_directory
from lit_rl.runs.loading import EVALUATION_SECTIONS, LoadedRun, PathLike, find_weights, load_run
from lit_rl.utils.garbage_collection import pause_gc
from lit_rl.utils.seeding import derive_seed, seed_temporarily
from lit_rl.utils.threads import limit_torch_threads

if TYPE_CHECKING:
    from lit_rl.collectors.inference import InferencePolicy

WATCH_DEFAULTS = {"players": 1, "time_scale": None}  # overrides the training values
MAX_EPISODES = 1_000_000
MAX_EPISODE_LENGTH = 100_000
MAX_BATCHED_ARMS = 512  # more are no faster per arm
MULTITHREADING_THRESHOLD = 20_000_000  # multiplications per environment step


@dataclass(frozen=True)
class EvaluationResult:
    checkpoint: Path
    scores: list[float]
    opponent: Path | None = None
    """The opponent's checkpoint, in a match."""

    @property
    def mean(self) -> float:
        return fmean(self.scores)

    @property
    def std(self) -> float:
        return pstdev(self.scores)

    @property
    def match_results(self) -> dict[str, int]:
        """The number of games won, lost and drawn."""
        return {name: self.scores.count(score) for name, score in (("won", 1), ("lost", 0), ("drawn", 0.5))}


def evaluate(
    run: PathLike,
    *overrides: str,
    episodes: int = 10,
    checkpoint: PathLike = "best",
    opponent: PathLike | None = None,
    allow: Collection[str] = (),
    on_score: Callable[[float], None] | None = None,
    **settings: Any,
) -> EvaluationResult:
    """Evaluate the deterministic policy on `episodes` held-out episodes. Overrides may set `seed` and `env`.

    In a match, `opponent` is a run or one of its checkpoints. It defaults to this run's middle snapshot.
    """
    from lit_rl.configuration.overrides import kwargs_to_overrides

    validate_episode_count(episodes)
    loaded_run = load_for_evaluation(run, checkpoint, allow, [*overrides, *kwargs_to_overrides(settings)])
    scores = []
    with open_evaluation(run, loaded_run, opponent, allow) as (env, policy, seed, opponent_checkpoint):
        try:
            for score in run_episodes(env, policy, episodes, seed):
                scores.append(score)
                if on_score is not None:
                    on_score(score)
        except SceneClosed:
            if not scores:
                raise
    return EvaluationResult(loaded_run.checkpoint, scores, opponent_checkpoint)


def validate_episode_count(episodes: int, minimum: int = 1) -> None:
    if not minimum <= episodes <= MAX_EPISODES:
        raise InputError(f"episodes must be in [{minimum}, {MAX_EPISODES}], got {episodes}.")


def load_for_evaluation(
    run: PathLike, checkpoint: PathLike, allow: Collection[str], overrides: list[str]
) -> LoadedRun:
    from lit_rl.configuration.instantiation import is_unity_env
    from lit_rl.configuration.overrides import get_override_key

    loaded_run = load_run(run, checkpoint, allow, EVALUATION_SECTIONS, overrides)
    overridden_keys = set(map(get_override_key, overrides))
    for override in overrides:
        if get_override_key(override).partition(".")[0] not in ("seed", "env"):
            raise InputError(f"Evaluation accepts only seed and env overrides, got '{override}'.")
    env = loaded_run.config["env"]
    if env.get("watch") and "env.watch" in overridden_keys and is_unity_env(env):
        env |= {key: value for key, value in WATCH_DEFAULTS.items() if f"env.{key}" not in overridden_keys}
    return loaded_run


@contextmanager
def open_evaluation(
    run: PathLike,
    loaded_run: LoadedRun,
    opponent: PathLike | None,
    allow: Collection[str],
    render: bool = False,
) -> Iterator[tuple[Environment, "InferencePolicy", int, Path | None]]:
    """Yields the environment, the policy, the first reset's seed, and the opponent's checkpoint, if any."""
    seed, opponent_run = derive_seed(loaded_run.config["seed"], "evaluation"), None
    with pause_gc():
        env = loaded_run.context.make_env(seed, filmed=render, seed=loaded_run.config["seed"])
    with closing(env):
        if isinstance(env, Match):
            opponent_run = _load_opponent(
                opponent or _get_middle_snapshot(run_directory.Run(Path(run))), allow
            )
            env.opponent = _load_policy(env, opponent_run, group_size=2)
        elif opponent is not None:
            raise InputError(f"{run} was not trained on a match, so it takes no opponent.")
        policy = _load_policy(env, loaded_run, env.arena_size)
        multiply_count = env.slots * sum(weights.numel() for weights in policy.network.parameters())
        with (
            limit_torch_threads(1) if multiply_count < MULTITHREADING_THRESHOLD else nullcontext(),
            seed_temporarily(seed),
        ):
            yield env, policy, seed, opponent_run.checkpoint if opponent_run else None


def run_episodes(env: Environment, policy: PolicyLike, episodes: int, seed: int | None) -> Iterator[float]:
    """Yields each episode's score."""
    for batch_env, batch_episodes in _batch_episodes(env, episodes):
        for score, is_truncated in run_limited_episodes(
            batch_env, policy, batch_episodes, seed, MAX_EPISODE_LENGTH
        ):
            if is_truncated:
                raise InputError(
                    f"An episode has not ended in {MAX_EPISODE_LENGTH:,} steps, so it has no score. "
                    "Set a time limit."
                )
            yield score
        seed = None


def run_limited_episodes(
    env: Environment,
    policy: PolicyLike,
    episodes: int,
    seed: int | None,
    time_limit: int,
) -> Iterator[tuple[float, bool]]:
    """Yields each episode's score, and whether it was truncated at `time_limit`.

    Episodes are selected as they start: taking the first to finish would favor short ones. Each group of
    slots has an equal quota, except with dynamic agents, where a group might never fill its quota.
    """
    runner, group_count = EnvRunner(env, policy, seed), env.slots // env.score_rule.slots_per_episode
    quotas = episodes // group_count + (np.arange(group_count) < episodes % group_count)
    if runner.has_dynamic_agents:
        quotas[:] = episodes
    selected, needs_reset, idle_steps = np.zeros(group_count, bool), False, 0
    while episodes:
        if needs_reset and not selected.any():
            runner, needs_reset = EnvRunner(env, policy, None), False
        steps_left = time_limit - int(runner.get_group_lengths()[selected].max(initial=0))
        fragment = runner.collect(min(max(steps_left, 1), 2000), max_episodes=1, max_steps=2000)
        started = runner.get_active_groups()
        started[[episode.group for episode in fragment.episodes]] = True
        selected &= started  # an aborted episode is not counted
        if not needs_reset:
            new_groups = np.flatnonzero(started & ~selected & (quotas > 0))[: episodes - selected.sum()]
            selected[new_groups], quotas[new_groups] = True, quotas[new_groups] - 1
        results = {episode.group: (episode.score, False) for episode in fragment.episodes}
        idle_steps += len(fragment.transition_counts)
        if idle_steps > MAX_EPISODE_LENGTH + time_limit:
            raise InputError(
                f"An agent has not requested a decision or ended in {MAX_EPISODE_LENGTH:,} steps."
            )
        for group in np.flatnonzero(selected & (runner.get_group_lengths() >= time_limit)).tolist():
            results[group], needs_reset = (runner.get_score(group)[0], True), True
        for group, result in results.items():
            if selected[group]:
                selected[group], episodes, idle_steps = False, episodes - 1, 0
                yield result
        if fragment.error is not None and episodes:
            raise fragment.error


def _batch_episodes(env: Environment, episodes: int) -> Iterator[tuple[Environment, int]]:
    """Yields environments and episode counts that together run the next `episodes` episodes of `env`."""
    # By name, since importing Reacher imports numba. A subclass may define a different task.
    if f"{type(env).__module__}.{type(env).__name__}" != "lit_rl.envs.reacher.env.Reacher":
        yield env, episodes
        return
    from lit_rl.envs.reacher import Reacher
    from lit_rl.evaluation.reacher_batch import ReacherBatch

    assert isinstance(env, Reacher)
    max_batch_size = max(MAX_BATCHED_ARMS // env.slots, 1)
    for start in range(0, episodes, max_batch_size):
        batch_size = min(max_batch_size, episodes - start)
        yield ReacherBatch(env, batch_size), batch_size


@pause_gc()
def _load_policy(env: Environment, loaded_run: LoadedRun, group_size: int) -> "InferencePolicy":
    from lit_rl.collectors.inference import InferencePolicy

    agent = loaded_run.load_agent()
    policy = InferencePolicy(agent.build_deterministic_network(), agent.env_spec.obs_size)
    if incompatibility := agent.env_spec.find_incompatibility(env.env_spec):
        raise InputError(f"{loaded_run.checkpoint} {incompatibility}.")
    if policy.seats not in (1, group_size):
        raise InputError(
            f"{loaded_run.checkpoint} has {policy.seats} actors, and the env has {group_size} agents."
        )
    return policy


def _load_opponent(opponent: PathLike, allow: Collection[str]) -> LoadedRun:
    return load_run(*find_weights(opponent), allow, ["algorithm"])


def _get_middle_snapshot(run: run_directory.Run) -> Path:
    if not (snapshots := run.snapshots):
        raise InputError(f"{run} has no snapshots to play against. Specify an opponent.")
    return snapshots[(len(snapshots) - 1) // 2]
