# @package _global_
defaults:
  - /base/replay
  - /base/noise
  - _self_

algorithm:
  _target_: lit_rl.algorithms.TD3

callbacks:
  soft_update:
    tau: 0.04  # the target networks are updated half as often
