# @package _global_
# DDPG with a centralized critic over the agent group.
defaults:
  - ddpg
  - _self_

algorithm:
  _target_: lit_rl.algorithms.MADDPG
  networks: separate
