"""SBX's DDPG on Reacher, as close to `reacher.yaml` as it supports: python -m benchmarks.sbx_reacher SEED

It uses the same network sizes, learning rates, schedules, noise, reward scale and critic layer norm, and
whitening as a wrapper. SBX does not support layer norm in the actor, action scaling or the tanh saturation
penalty. It has a target actor, and one activation for both networks.
"""

import json
import sys
from statistics import fmean
from typing import Any

import gymnasium
import jax
import numpy as np
import optax
import sbx
import torch
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.type_aliases import TrainFreq, TrainFrequencyUnit
from stable_baselines3.common.vec_env import VecNormalize

from benchmarks.peers import FastNoise, TimedReacher
from lit_rl.configuration.composition import compose_config
from lit_rl.configuration.yaml_io import BUILTIN_CONFIG_DIRECTORY
from lit_rl.networks import Normalizer

CONFIG = compose_config(BUILTIN_CONFIG_DIRECTORY / "reacher.yaml")
ARMS, MAX_EPISODES, NORMALIZER_UPDATE_INTERVAL = CONFIG["env"]["arms"], 200, 20
SLOW_SCORE = 33  # enough to solve; SBX might never reach the recipe's slow_score and lower its update ratio


class VecWhiten(VecNormalize):
    """The replay buffer stores raw observations, which this wrapper whitens when they are sampled."""

    def __init__(self, env: TimedReacher) -> None:
        super().__init__(env, training=False)
        settings = CONFIG["algorithm"]["normalizer"]
        self.normalizer = Normalizer(33, whiten=settings["whiten"], freeze_after=settings["freeze_after"])
        self.mean, self.scale, self.whitening = (buffer.numpy() for buffer in self.normalizer.buffers())
        self.pending_obs: list[np.ndarray] | None = []

    def step_wait(self) -> Any:
        step = super().step_wait()
        if self.pending_obs is not None:
            self.pending_obs.append(self.old_obs)
            if len(self.pending_obs) == NORMALIZER_UPDATE_INTERVAL:
                self.normalizer.add_moments(
                    self.normalizer.compute_moments(torch.from_numpy(np.concatenate(self.pending_obs)))
                )
                # A constant feature never freezes, and SBX should not pay for watching it.
                is_frozen = self.normalizer.sums[0].max() >= self.normalizer.freeze_after
                self.pending_obs = None if is_frozen else []
        return step

    def normalize_obs(self, obs: Any) -> np.ndarray:
        return ((obs - self.mean) * self.scale).clip(-10, 10) @ self.whitening

    def normalize_reward(self, reward: np.ndarray) -> np.ndarray:
        return CONFIG["algorithm"]["reward_scale"] * reward


class ScheduleCallback(BaseCallback):
    """Records scores, applies the recipe's schedules, and stops at the reward threshold."""

    def __init__(self, env: VecWhiten, noise: FastNoise) -> None:
        super().__init__()
        self.env, self.noise, self.scores, self.returns = env, noise, [], np.zeros(ARMS)

    @property
    def solved(self) -> bool:
        return len(self.scores) >= 100 and fmean(self.scores[-100:]) >= 30

    def _on_rollout_end(self) -> None:
        decay, schedule = CONFIG["callbacks"]["noise_decay"], CONFIG["datamodule"]["schedule"]
        endpoints = CONFIG["exploration"]["scale"], decay["minimum"]
        self.noise.scale = np.interp(self.num_timesteps, (0, decay["over"]), endpoints)
        is_slow = self.num_timesteps > ARMS * schedule["slow_after"] and self.scores[-1] >= SLOW_SCORE
        prefix = "slow_" if is_slow else ""
        self.model.train_freq = TrainFreq(schedule[f"{prefix}env_steps"], TrainFrequencyUnit.STEP)
        self.model.gradient_steps = schedule[f"{prefix}updates"]

    def _on_step(self) -> bool:
        self.returns += self.env.old_reward
        if not self.locals["dones"][0]:
            return True
        self.scores.append(self.returns.mean())
        self.returns[:] = 0
        decay, policy = CONFIG["callbacks"]["learning_rate_decay"], self.model.policy
        for state, name in ((policy.actor_state, "actor_lr"), (policy.qf_state, "critic_lr")):
            endpoints = CONFIG["algorithm"][name], decay["minimum"]
            learning_rate = np.interp(self.scores[-1], (0, decay["over"]), endpoints)
            state.opt_state.hyperparams["learning_rate"] = jax.numpy.float32(learning_rate)
        return not self.solved and len(self.scores) < MAX_EPISODES


def main(seed: int) -> None:
    torch.set_num_threads(1)
    algorithm, data = CONFIG["algorithm"], CONFIG["datamodule"]
    env = VecWhiten(TimedReacher(gymnasium.make_vec("lit_rl:LitRL/Reacher-v0", num_envs=ARMS), seed))
    callback = ScheduleCallback(
        env, FastNoise(ARMS, *(CONFIG["exploration"][key] for key in ("scale", "theta", "sigma")), seed)
    )
    sbx.DDPG(
        "MlpPolicy",
        env,
        learning_rate=algorithm["actor_lr"],
        qf_learning_rate=algorithm["critic_lr"],
        buffer_size=data["capacity"],
        learning_starts=data["schedule"]["warmup_steps"],
        batch_size=data["batch_size"],
        tau=CONFIG["callbacks"]["soft_update"]["tau"],
        gamma=algorithm["gamma"],
        train_freq=data["schedule"]["env_steps"],
        gradient_steps=data["schedule"]["updates"],
        action_noise=callback.noise,
        policy_kwargs={
            "net_arch": {"pi": algorithm["actor"]["hidden"], "qf": algorithm["critic"]["hidden"]},
            "layer_norm": True,
            "activation_fn": getattr(jax.nn, algorithm["critic"]["activation"]),
            "optimizer_class": optax.inject_hyperparams(optax.adam),
        },
        seed=seed,
        device="cpu",
    ).learn(10**9, callback)
    solved_at = len(callback.scores) if callback.solved else None
    print(json.dumps({"solved at": solved_at, "mean of first 100": fmean(callback.scores[:100])}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
