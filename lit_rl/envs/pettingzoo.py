"""Any PettingZoo parallel environment with continuous actions, as a batch of slots."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pettingzoo
from gymnasium import spaces
from pettingzoo import ParallelEnv
from pettingzoo.env_registry.exceptions import PettingZooRegistryError

from lit_rl.envs.base import Environment, ScoreRule, Step
from lit_rl.envs.farama import enable_rendering, has_version
from lit_rl.envs.spaces import get_observation_size, get_observation_specs, validate_action_space
from lit_rl.errors import InputError
from lit_rl.specs import EnvSpec, ObservationSpec
from lit_rl.utils.imports import import_name
from lit_rl.utils.seeding import seed_global_generators

MPE_HINT = " For MPE environments, set env.kwargs.continuous_actions=true."


class PettingZoo(Environment):
    """One slot per possible agent and sub-environment. An episode's score is its agents' mean return.

    Args:
        id: A name in PettingZoo's registry, such as "mpe/simple_spread-v4"; "module:Name-v0", where the
            module registers it; or an importable class, function, or module with a `parallel_env`.
        kwargs: Constructor arguments of the environment.
        copies: The number of sub-environments, which are stepped sequentially in this process.
        filmed: Creates a single sub-environment with `render_mode="rgb_array"`.
    """

    def __init__(
        self, *, id: str, kwargs: Mapping[str, Any] | None = None, copies: int = 1, filmed: bool = False
    ) -> None:
        if filmed:
            copies, kwargs = 1, enable_rendering(kwargs or {})
        self.envs = [_make_env(id, kwargs or {}) for _ in range(copies)]
        env = self.envs[0]
        if not isinstance(env, ParallelEnv) or not getattr(env, "possible_agents", None):
            raise ValueError(
                f"{id} must create a ParallelEnv with possible_agents, got {type(env).__name__}."
            )
        self.agent_indices = {agent: agent_index for agent_index, agent in enumerate(env.possible_agents)}
        self._obs_spaces = {agent: env.observation_space(agent) for agent in self.agent_indices}
        self._action_spaces = {
            agent: validate_action_space(env.action_space(agent), agent, MPE_HINT)
            for agent in self.agent_indices
        }
        self._obs_sizes = {
            agent: get_observation_size(space, agent) for agent, space in self._obs_spaces.items()
        }

        self.arena_size, self.slots = len(self.agent_indices), copies * len(self.agent_indices)
        self.score_rule = ScoreRule(slots_per_episode=self.arena_size)
        self.obs_size = max(self._obs_sizes.values())
        self.action_size = max(space.low.size for space in self._action_spaces.values())
        self.action_bounds = np.zeros((2, self.arena_size, self.action_size))
        for agent_index, space in enumerate(self._action_spaces.values()):
            self.action_bounds[:, agent_index, : space.low.size] = space.low.ravel(), space.high.ravel()
        self.frames_per_second = getattr(env, "metadata", {}).get("render_fps") or self.frames_per_second

    @property
    def env_spec(self) -> EnvSpec:
        specs = {agent: get_observation_specs(space) for agent, space in self._obs_spaces.items()}
        observations, *others = specs.values()
        if any(other != observations for other in others):  # padded, so the agent order matters
            name = "; ".join(f"{agent}: {', '.join(map(str, specs[agent]))}" for agent in specs)
            observations = (ObservationSpec(f"({name})", (self.obs_size,)),)
        return replace(super().env_spec, observations=observations)

    def reset(self, seed: int | None = None) -> Step:
        obs, deciding = np.zeros((self.slots, self.obs_size), np.float32), np.zeros(self.slots, bool)
        seeds = np.random.SeedSequence(seed).generate_state(len(self.envs)).tolist()
        for env_index, env in enumerate(self.envs):
            env_seed = None if seed is None else seeds[env_index]
            seed_global_generators(env_seed)
            self._write_observations(env_index, env.reset(seed=env_seed)[0], obs, deciding)
        return Step.first(obs, deciding)

    def send(self, actions: np.ndarray) -> None:
        self._actions = self.in_task_units(actions)

    def receive(self) -> Step:
        obs, final_obs = np.zeros((2, self.slots, self.obs_size), np.float32)
        terminated, truncated, deciding, joined = np.zeros((4, self.slots), bool)
        reward = np.zeros(self.slots)
        for env_index, env in enumerate(self.envs):
            slots = {agent: self._get_slot(env_index, agent) for agent in env.agents}
            actions = {agent: self._get_action(agent, slot) for agent, slot in slots.items()}
            observations, rewards, terminations, truncations, _ = env.step(actions)
            for agent, slot in slots.items():
                reward[slot], terminated[slot] = np.squeeze(rewards[agent]), terminations[agent]
                if agent not in env.agents:
                    truncated[slot] = not terminated[slot]
                    final_obs[slot] = (
                        self._flatten_obs(agent, observations[agent]) if agent in observations else np.nan
                    )
                elif terminations[agent] or truncations[agent]:
                    raise InputError(f"{agent} is terminated or truncated, but is still in `env.agents`.")
            for agent in env.agents:
                if agent not in slots:
                    joined[self._get_slot(env_index, agent)] = True
            if not env.agents:
                observations = env.reset()[0]
            self._write_observations(env_index, observations, obs, deciding)
        return Step(obs, reward, terminated, truncated, final_obs, deciding, joined=joined)

    def render(self) -> np.ndarray | None:
        return self.envs[0].render()

    def close(self) -> None:
        while self.envs:
            self.envs.pop().close()

    def _get_slot(self, env_index: int, agent: Any) -> int:
        return env_index * self.arena_size + self.agent_indices[agent]

    def _write_observations(
        self, env_index: int, observations: Mapping[Any, Any], obs: np.ndarray, deciding: np.ndarray
    ) -> None:
        for agent in self.envs[env_index].agents:
            slot = self._get_slot(env_index, agent)
            obs[slot], deciding[slot] = self._flatten_obs(agent, observations[agent]), True

    def _flatten_obs(self, agent: Any, observation: Any) -> np.ndarray:
        values = np.asarray(spaces.flatten(self._obs_spaces[agent], observation))
        if len(values) != (size := self._obs_sizes[agent]):
            raise InputError(f"{agent}'s observation has size {len(values)}, but its space has size {size}.")
        padded = np.zeros(self.obs_size, np.float32)
        padded[:size] = values
        return padded

    def _get_action(self, agent: Any, slot: int) -> np.ndarray:
        space = self._action_spaces[agent]
        return self._actions[slot, : space.low.size].reshape(space.shape).astype(space.dtype)


def _make_env(id: str, kwargs: Mapping[str, Any]) -> Any:
    if "/" not in id and not has_version(id):
        target = import_name(id, "env.id")
        return getattr(target, "parallel_env", target)(**kwargs)
    module, _, name = id.rpartition(":")
    if module:
        import_name(module, "env.id")
    elif name.startswith("mpe/"):
        import_name("mpe2", "env.id", "Install it with: pip install mpe2")  # which registers them
    try:
        return pettingzoo.make("parallel", name, **kwargs)
    except PettingZooRegistryError as error:
        raise ValueError(str(error)) from error
