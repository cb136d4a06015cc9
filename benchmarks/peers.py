"""Stable-Baselines3 and SBX baselines on lit_rl's Reacher."""

import time
from typing import Any

import numpy as np
from gymnasium.vector import VectorEnv
from stable_baselines3.common.noise import VectorizedActionNoise
from stable_baselines3.common.vec_env import VecEnv


class TimedReacher(VecEnv):
    """Reacher as a `VecEnv`. Accumulates step time in `seconds`, which is subtracted from the baselines."""

    render_mode = None

    def __init__(self, env: VectorEnv, seed: int = 0) -> None:
        self.env, self.first_seed, self.seconds = env, seed, 0.0
        super().__init__(env.num_envs, env.single_observation_space, env.single_action_space)

    def reset(self) -> np.ndarray:
        return self.env.reset(seed=self.first_seed)[0]

    def step_async(self, actions: np.ndarray) -> None:
        self.actions = actions

    def step_wait(self) -> Any:
        start = time.perf_counter()
        obs, reward, _, truncated, info = self.env.step(self.actions)
        infos: list[dict[str, Any]] = [{} for _ in obs]
        for index in np.flatnonzero(truncated):
            infos[index] = {"terminal_observation": info["final_obs"][index], "TimeLimit.truncated": True}
        self.seconds += time.perf_counter() - start
        return obs, reward, truncated, infos

    def close(self) -> None:
        self.env.close()

    def get_attr(self, attr_name: str, indices: Any = None) -> list[Any]:
        return [getattr(self.env, attr_name)] * self.num_envs

    def set_attr(self, *_: Any, **__: Any) -> None:
        raise NotImplementedError

    def env_method(self, *_: Any, **__: Any) -> list[Any]:
        raise NotImplementedError

    def env_is_wrapped(self, *_: Any, **__: Any) -> list[bool]:
        return [False] * self.num_envs


def get_ddpg_class(library: str, same_critic: bool) -> Any:
    """With `same_critic`, the critic takes the action at its second layer, like lit_rl's, not its input."""
    return _get_sbx_ddpg(same_critic) if library == "SBX" else _get_sb3_ddpg(same_critic)


def _get_sbx_ddpg(same_critic: bool) -> Any:
    import flax.linen as nn
    import sbx

    class LateActionCritic(nn.Module):
        widths: tuple[int, int]

        @nn.compact
        def __call__(self, obs: Any, action: Any) -> Any:
            features = nn.relu(nn.Dense(self.widths[0])(obs))
            joined = nn.Dense(self.widths[1])(features) + nn.Dense(self.widths[1], use_bias=False)(action)
            return nn.Dense(1)(nn.relu(joined))[None]  # SBX expects a stack of critics

    if same_critic:
        vars(sbx.td3.policies)["VectorCritic"] = lambda net_arch, **_: LateActionCritic(tuple(net_arch))
    return sbx.DDPG


def _get_sb3_ddpg(same_critic: bool) -> Any:
    import stable_baselines3
    from stable_baselines3.common.policies import BaseModel

    from lit_rl.networks import Critic

    class LateActionCritic(BaseModel):
        def __init__(self, observation_space: Any, action_space: Any, net_arch: list[int], **_: Any) -> None:
            super().__init__(observation_space, action_space)
            self.critic = Critic(observation_space.shape[0], action_space.shape[0], hidden=net_arch)

        def q1_forward(self, obs: Any, action: Any) -> Any:
            return self.critic(obs, action)[:, None]

        def forward(self, obs: Any, action: Any) -> Any:
            return (self.q1_forward(obs, action),)

    if same_critic:
        vars(stable_baselines3.td3.policies)["ContinuousCritic"] = LateActionCritic
    return stable_baselines3.DDPG


class FastNoise(VectorizedActionNoise):
    """Vectorized Ornstein-Uhlenbeck noise; the stock class loops over envs. `theta=1` gives white noise."""

    def __init__(self, arms: int, scale: float, theta: float = 1, sigma: float = 1, seed: int = 0) -> None:
        self.scale, self.theta, self.sigma = scale, theta, sigma
        self.state, self.rng = np.zeros((arms, 4)), np.random.default_rng(seed)

    def __call__(self) -> np.ndarray:
        self.state = (1 - self.theta) * self.state + self.rng.normal(0, self.sigma, self.state.shape)
        return self.scale * self.state

    def reset(self, indices: Any = None) -> None:
        self.state[slice(None) if indices is None else indices] = 0
