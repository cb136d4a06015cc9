"""Environments: the batched interface and its implementations. This package does not import torch.

Import the implementations from their modules; they are not re-exported because they load numba.
"""

from lit_rl.envs.base import Environment, Match, ScoreRule, Step

__all__ = ["Environment", "Match", "ScoreRule", "Step"]
