# @package _global_
# PPO with a centralized value function over the agent group.
defaults:
  - ppo
  - _self_

algorithm:
  _target_: lit_rl.algorithms.MAPPO
