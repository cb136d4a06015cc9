"""Any Gymnasium environment with continuous actions, as a batch of slots."""

import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
from gymnasium.spaces import Box, flatdim
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

from lit_rl.envs.base import Environment, ScoreRule, Step
from lit_rl.envs.farama import enable_rendering
from lit_rl.envs.gym.factory import TASK_REWARD, Wrapper, is_mujoco, make_env
from lit_rl.specs import EnvSpec

CLOSE_TIMEOUT = 10.0


class Gym(Environment):
    """One slot per sub-environment. `solved_score` is the environment's `reward_threshold`, if any.

    Args:
        id: A registered name, such as "Hopper-v5"; "module:Name-v0", where the module registers it; or an
            importable class or function.
        kwargs: Constructor arguments of the environment.
        wrappers: Innermost first. Each is an importable name, or a mapping of `name` and arguments.
        processes: Runs each sub-environment in a subprocess, which is faster if a step takes 1 ms or more.
        filmed: Creates a single sub-environment with `render_mode="rgb_array"`.
    """

    def __init__(
        self,
        *,
        id: str,
        kwargs: Mapping[str, Any] | None = None,
        wrappers: Sequence[Wrapper] = (),
        copies: int = 1,
        processes: bool = False,
        filmed: bool = False,
    ) -> None:
        kwargs = kwargs or {}
        if filmed:
            copies, kwargs = 1, enable_rendering(kwargs)
            if is_mujoco(id) and "camera_id" not in kwargs:
                kwargs.setdefault("camera_name", "track")  # the robot leaves the default camera's view
        seeds = np.random.randint(2**31, size=copies).tolist()  # for sampling in constructors
        factories = [partial(make_env, id, kwargs, wrappers, os.getpid(), seed) for seed in seeds]
        options: dict[str, Any] = {"autoreset_mode": AutoresetMode.SAME_STEP}
        self.envs = (
            AsyncVectorEnv(factories, context="spawn", **options)
            if processes
            else SyncVectorEnv(factories, **options)
        )
        self._action_space = space = cast(Box, self.envs.single_action_space)  # validated by `make_env`
        self.slots = copies
        self.obs_size = flatdim(self.envs.single_observation_space)
        self.action_size = space.low.size
        self.action_bounds = np.array([space.low, space.high], np.float64).reshape(2, 1, -1)
        self.score_rule = ScoreRule(solved_score=self.envs.get_attr("solved_score")[0])
        self.frames_per_second = self.envs.metadata.get("render_fps") or self.frames_per_second
        self._observation_specs = self.envs.get_attr("observation_specs")[0]

    @property
    def env_spec(self) -> EnvSpec:
        return replace(super().env_spec, observations=self._observation_specs)

    def reset(self, seed: int | None = None) -> Step:
        seeds: Any = (
            None if seed is None else np.random.SeedSequence(seed).generate_state(self.slots).tolist()
        )
        return Step.first(self.envs.reset(seed=seeds)[0])

    def send(self, actions: np.ndarray) -> None:
        space = self._action_space
        self._actions = self.in_task_units(actions).reshape(-1, *space.shape).astype(space.dtype)

    def receive(self) -> Step:
        obs, reward, terminated, truncated, info = self.envs.step(self._actions)
        final_obs = None
        if "final_obs" in info:
            final_obs = np.stack(
                [row if final is None else final for row, final in zip(obs, info["final_obs"], strict=True)]
            )
        # After an autoreset, a sub-environment's value is in "final_info", and its entry in `info` is 0.
        task_rewards = [
            source[TASK_REWARD] for source in (info, info.get("final_info", ())) if TASK_REWARD in source
        ]
        task_reward = np.sum(task_rewards, axis=0) if task_rewards else None
        return Step(obs, reward, terminated, truncated & ~terminated, final_obs, task_reward=task_reward)

    def render(self) -> np.ndarray | None:
        return self.envs.call("render")[0]

    def close(self) -> None:
        if not isinstance(self.envs, AsyncVectorEnv):
            return self.envs.close()
        if self.envs.closed:
            return
        for pipe in filter(None, self.envs.parent_pipes):  # `AsyncVectorEnv.close` has no timeout here
            with suppress(OSError):
                pipe.send(("close", None))
        deadline = time.monotonic() + CLOSE_TIMEOUT
        for worker in self.envs.processes:
            worker.join(max(deadline - time.monotonic(), 0))
            worker.kill()  # workers ignore SIGTERM
            worker.join()
        self.envs.closed = True
