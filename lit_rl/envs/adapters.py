"""Gymnasium adapters for the built-in environments, so that any library can train on them."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from lit_rl.envs.base import Environment
from lit_rl.envs.reacher import Reacher
from lit_rl.envs.tennis import Tennis

Info = dict[str, Any]


def build_spaces(env: Environment) -> tuple[Box, Box]:
    return Box(-np.inf, np.inf, (env.obs_size,), np.float32), Box(-1, 1, (env.action_size,), np.float32)


def _reset_env(env: Environment, seed: int | None, options: Info | None) -> np.ndarray:
    options = dict(options or {})
    step = env.reset(seed)
    if isinstance(env, Reacher) and "observation" in options:
        step = env.restore(options.pop("observation"))
    if options:
        raise ValueError(f"Unknown reset options {sorted(options)}; only Reacher's 'observation' exists.")
    return step.obs


class VectorEnvAdapter(VectorEnv):
    """One sub-environment per slot, with same-step autoreset as in Unity."""

    def __init__(self, env: Environment) -> None:
        self.env, self.num_envs = env, env.slots
        self.metadata = {"autoreset_mode": AutoresetMode.SAME_STEP, "render_modes": []}
        self.single_observation_space, self.single_action_space = build_spaces(env)
        self.observation_space = batch_space(self.single_observation_space, self.num_envs)
        self.action_space = batch_space(self.single_action_space, self.num_envs)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        return _reset_env(self.env, seed, options), {}

    def step(self, actions: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, Info]:
        self.env.send(actions)
        step = self.env.receive()
        info: Info = {}
        if step.final_obs is not None:
            done_mask = step.terminated | step.truncated
            info = {
                "final_obs": step.final_obs,
                "_final_obs": done_mask,
                "final_info": {},
                "_final_info": done_mask,
            }
        return step.obs, step.reward, step.terminated, step.truncated, info


class EnvAdapter(gymnasium.Env):
    """Adapts an environment that has one slot."""

    def __init__(self, env: Environment) -> None:
        self.env = env
        self.observation_space, self.action_space = build_spaces(env)

    def reset(self, *, seed: int | None = None, options: Info | None = None) -> tuple[np.ndarray, Info]:
        super().reset(seed=seed)
        return _reset_env(self.env, seed, options)[0], {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, Info]:
        self.env.send(np.asarray(action)[None])
        step = self.env.receive()
        obs = step.obs if step.final_obs is None else step.final_obs
        return obs[0], float(step.reward[0]), bool(step.terminated[0]), bool(step.truncated[0]), {}


def vector_reacher(num_envs: int = 20, **kwargs: float) -> VectorEnvAdapter:
    return VectorEnvAdapter(Reacher(arms=num_envs, **kwargs))


def single_reacher(**kwargs: float) -> EnvAdapter:
    return EnvAdapter(Reacher(arms=1, **kwargs))


def vector_tennis(num_envs: int = 2) -> VectorEnvAdapter:
    if num_envs < 2 or num_envs % 2:
        raise ValueError(f"num_envs must be positive and even (two rackets per court), got {num_envs}.")
    return VectorEnvAdapter(Tennis(courts=num_envs // 2))


def single_tennis() -> EnvAdapter:
    raise ValueError("Tennis has two agents: use make_vec with num_envs=2, or lit_rl.envs.tennis_v0.")
