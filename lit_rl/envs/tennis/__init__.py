"""The built-in simulator of Udacity's Tennis scene."""

from lit_rl.envs.tennis.env import Tennis

__all__ = ["Tennis"]
