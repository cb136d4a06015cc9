"""The built-in simulator of Udacity's Reacher scene."""

from lit_rl.envs.reacher.env import Reacher

__all__ = ["Reacher"]
