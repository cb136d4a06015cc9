"""Steps the environment within the training loop, which `lit_rl/training/loop.py` shows."""

import logging
import math
from collections.abc import Iterable
from traceback import format_exception
from typing import Any

import numpy as np
from lightning.pytorch import Trainer

from lit_rl.algorithms.base import Agent
from lit_rl.collectors.inference import InferencePolicy, StochasticPolicy
from lit_rl.collectors.tracker import EpisodeTracker
from lit_rl.collectors.worker import RolloutWorker
from lit_rl.data.base import ExperienceDataModule
from lit_rl.data.noise import Noise
from lit_rl.data.transitions import Transitions
from lit_rl.distributed import collectives
from lit_rl.envs import Environment
from lit_rl.errors import InputError, PlayerError, RankError, SceneClosed
from lit_rl.progress import Episode
from lit_rl.training.loop import TrainingLoop
from lit_rl.utils.seeding import derive_env_seed, derive_seed
from lit_rl.utils.state_dict import State, get_state, load_state

log = logging.getLogger("lit_rl")


class Collector(TrainingLoop):
    """Collects each iteration's transitions, counts steps and episodes, and stops at the limits.

    If the environment fails, training ends normally, so that everything is saved, and then raises its error.

    Args:
        exploration: Noise for the policy's actions.
        policy_lag: At 0, an iteration's environment steps follow its updates and use the new weights. At 1,
            they run on a thread during the updates, with the previous weights. Neither depends on timing.
        max_episodes, max_steps: The limits over all ranks, in episodes and in transitions.
        task_digest: If a resumed run had another, its rolling mean and its records start anew.
    """

    def __init__(
        self,
        env: Environment,
        exploration: Noise | None = None,
        *,
        policy_lag: int = 0,
        max_episodes: int | None = None,
        max_steps: int | None = None,
        seed: int = 0,
        task_digest: str | None = None,
    ) -> None:
        if policy_lag not in (0, 1):
            raise ValueError(f"policy_lag must be 0 or 1, got {policy_lag}.")
        super().__init__(env.env_spec)
        self.env, self.exploration, self.policy_lag, self.seed = env, exploration, policy_lag, seed
        self.max_episodes, self.max_steps = max_episodes or math.inf, max_steps or math.inf
        self._tracker, self._task_digest = (
            EpisodeTracker(env.score_rule.window, self.max_episodes),
            task_digest,
        )
        self._failure: Exception | None = None

    def validate_components(self, agent: Agent, datamodule: ExperienceDataModule) -> None:
        env, name = self.env, type(agent).__name__
        if agent.is_on_policy != datamodule.is_on_policy:
            expected = "rollouts" if agent.is_on_policy else "replay"
            raise InputError(
                f"{name} learns from {expected}, which {type(datamodule).__name__} does not give."
            )
        if agent.is_on_policy and (self.policy_lag or self.exploration is not None):
            raise InputError(
                f"{name} is on-policy, so it takes neither exploration noise "
                "nor callbacks.collector.policy_lag=1."
            )
        if (datamodule.obs_size, datamodule.action_size) != (env.obs_size, env.action_size):
            raise InputError(
                f"The datamodule stores {datamodule.obs_size} observations and {datamodule.action_size} "
                f"actions, and the environment has {env.obs_size} and {env.action_size}."
            )
        if agent.seats not in (1, env.arena_size):
            raise InputError(
                f"The agent is built for arenas of {agent.seats}, and the environment has {env.arena_size}."
            )

    def on_train_start(self, trainer: Trainer, agent: Agent) -> None:
        """Not earlier, since the policy follows tensors that an `on_fit_start` may replace."""
        env, rank = self.env, trainer.global_rank
        self._rng = np.random.default_rng(derive_seed(self.seed, "actions", rank))
        if (gaussian_class := agent.action_distribution) is None:
            policy = InferencePolicy(agent.build_deterministic_network(), env.obs_size)
        else:
            network = agent.build_actor_network()
            policy = StochasticPolicy(network, self.env_spec, gaussian_class, self._rng, agent.is_on_policy)
        if (noise := self.exploration) is not None:
            noise_seed = derive_seed(self.seed if noise.seed is None else noise.seed, "noise", rank)
            noise.start((env.slots, env.action_size), np.random.default_rng(noise_seed))
        env_seed = derive_env_seed(self.seed, rank, agent.progress.steps)
        self._worker = RolloutWorker(
            env, policy, noise, env_seed, self._second_thread if self.policy_lag else None
        )
        self._policy, self._runner = policy, self._worker.runner
        self.slot_count, self.has_dynamic_agents = env.slots, self._runner.has_dynamic_agents
        self._tracker.start_task(agent.progress, self._task_digest)
        self._stop_at_limit(trainer, agent)
        super().on_train_start(trainer, agent)

    def start_collection(self, trainer: Trainer, agent: Agent, env_steps: int) -> None:
        episodes_left = max(self.max_episodes - agent.progress.episodes, 1)
        steps_left = max(self.max_steps - agent.progress.steps, 1) / trainer.world_size
        self._worker.start(env_steps, episodes_left, steps_left)

    def wait_for_collection(self) -> None:
        self._worker.wait()

    def finish_collection(self, trainer: Trainer, agent: Agent) -> tuple[Transitions, Iterable[Episode]]:
        fragment = self._worker.finish()
        if not isinstance(error := fragment.error, SceneClosed | None):
            self._failure = error
            if not isinstance(error, PlayerError):  # any other class might not survive pickling
                error = RankError(
                    f"Rank {trainer.global_rank} failed:\n{''.join(format_exception(error))}".rstrip()
                )
        summary = fragment.transition_counts, fragment.episodes, error
        counts, results, errors = zip(
            *collectives.all_gather_object(summary, trainer.world_size), strict=True
        )
        for error in filter(None, errors):
            trainer.should_stop = self.env_stopped = True
            if not isinstance(error, SceneClosed):
                self._failure = self._failure or error
            elif trainer.is_global_zero:
                log.warning("%s", error)
        return fragment.transitions, self._tracker.record(agent.progress, counts, results)

    def on_train_batch_end(self, trainer: Trainer, agent: Agent, *_: Any) -> None:
        self._stop_at_limit(trainer, agent)

    def get_open_episodes(self) -> tuple[np.ndarray, np.ndarray]:
        """The return and length so far of each of this rank's slots."""
        return self._runner.get_open_episodes()

    def teardown(self, *_: Any, **__: Any) -> None:
        self.close()
        if self._failure is not None:
            raise self._failure

    def close(self) -> None:
        if hasattr(self, "_worker"):
            self._worker.close()
        super().close()
        self.env.close()

    def state_dict(self) -> dict[str, Any]:
        return {"scores": list(self._tracker.scores)}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self._tracker.scores.extend(state_dict["scores"])

    def rank_state(self) -> State:
        return get_state(self, "_runner", "_rng")

    def load_rank_state(self, state: State) -> None:
        load_state(self, state, "_runner", "_rng")

    def _stop_at_limit(self, trainer: Trainer, agent: Agent) -> None:
        if agent.progress.episodes >= self.max_episodes or agent.progress.steps >= self.max_steps:
            trainer.should_stop = True
