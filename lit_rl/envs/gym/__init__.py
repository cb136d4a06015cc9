"""Gymnasium environments behind the `Environment` interface."""

from lit_rl.envs.gym.env import Gym

__all__ = ["Gym"]
