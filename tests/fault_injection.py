"""Small Gymnasium environments, each with a fault or quirk of real ones."""

import random
import sys
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict


class TargetEnv(gymnasium.Env):
    """Observes a target and a constant. The reward is minus the action's error, times `reward_unit`."""

    observation_space = Box(-np.inf, np.inf, (2,))

    def __init__(self, obs_unit=1.0, reward_unit=1.0, constant=5.0, bound=1.0, length=10, failure=None):
        self.obs_unit, self.reward_unit, self.constant = obs_unit, reward_unit, constant
        self.action_space, self.length, self.failure = Box(-bound, bound, (1,)), length, failure
        self.step_count = 0

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clock = 0
        return self.observe(), {}

    def step(self, action):
        assert np.isfinite(action).all()
        self.clock, self.step_count = self.clock + 1, self.step_count + 1
        reward = -self.reward_unit * abs(action[0] - self.target)
        if self.step_count == 250 and self.failure == "raise":
            raise OSError("The simulator is gone.")
        if self.step_count == 250 and self.failure == "exit":
            sys.exit(0)
        if self.step_count == 250 and self.failure == "not_finite":
            self.constant = np.nan
        return self.observe(), reward, False, self.clock == self.length, {}

    def observe(self):
        self.target = self.sample_target()
        return np.float32([self.obs_unit * self.target, self.constant])

    def sample_target(self):
        return self.np_random.uniform(-0.8, 0.8)


class RngSourceEnv(TargetEnv):
    """Samples its targets, and in its constructor an offset, from the generator that `source` names."""

    target_space = Box(-0.4, 0.4, (1,))

    def __init__(self, source):
        super().__init__()
        self.source, self.offset = source, 0
        self.offset = self.sample_target()

    def sample_target(self):
        if self.source == "torch":
            import torch

            return self.offset + float(torch.rand(())) - 0.5
        samplers = {
            "random": lambda: random.uniform(-0.4, 0.4),
            "numpy": lambda: np.random.uniform(-0.4, 0.4),
            "np_random": lambda: self.np_random.uniform(-0.4, 0.4),
            "class space": lambda: self.target_space.sample()[0],
            "new space": lambda: Box(-0.4, 0.4, (1,)).sample()[0],
            "action space": lambda: 0.4 * self.action_space.sample()[0],
        }
        return self.offset + samplers[self.source]()


class DictObsEnv(TargetEnv):
    def __init__(self, keys):
        super().__init__()
        self.keys, self.observation_space = keys, Dict([(key, Box(-9, 9, (1,))) for key in keys])

    def observe(self):
        return dict(zip(self.keys, super().observe()[:, None], strict=True))


class CloseMarkerEnv(TargetEnv):
    """Creates a file in `directory` when it is closed after a reset."""

    def __init__(self, directory):
        super().__init__()
        self.directory = Path(directory)

    def close(self):
        if hasattr(self, "clock"):
            (self.directory / f"closed-{self.np_random_seed}").touch()


class SurvivalEnv(gymnasium.Env):
    """The reward is 1 for an action above 0.5. Any other action ends the episode, which has no time limit."""

    observation_space = action_space = Box(-1, 1, (1,))

    def reset(self, *, seed=None, options=None):
        return np.zeros(1, np.float32), {}

    def step(self, action):
        return np.zeros(1, np.float32), float(action[0] > 0.5), bool(action[0] <= 0.5), False, {}


class LinearRewardEnv(SurvivalEnv):
    """The reward is the action, plus noise. Counts its steps over all instances."""

    step_count = 0

    def __init__(self, sign=1, length=5, noise=0.1):
        self.sign, self.length, self.noise = sign, length, noise

    def reset(self, *, seed=None, options=None):
        gymnasium.Env.reset(self, seed=seed)
        self.clock = 0
        return super().reset()

    def step(self, action):
        self.clock, LinearRewardEnv.step_count = self.clock + 1, LinearRewardEnv.step_count + 1
        reward = self.sign * action[0] + self.noise * self.np_random.normal()
        return np.zeros(1, np.float32), reward, False, self.clock == self.length, {}


class RewardBonus(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward + 1000


def make_pendulum_with_bonus():
    return RewardBonus(gymnasium.make("ShortPendulum-v0"))
