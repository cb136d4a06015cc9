# @package _global_
defaults:
  - /base/replay
  - /base/noise
  - _self_

algorithm:
  _target_: lit_rl.algorithms.D4PG
  critics: 1

datamodule:
  n_step: 3
  priority_exponent: 0.6
