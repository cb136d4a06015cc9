# @package _global_
defaults:
  - /base/replay
  - _self_

algorithm:
  _target_: lit_rl.algorithms.SAC
  actor:
    _target_: lit_rl.networks.GaussianActor
  critic:
    norm: null
  critic_lr: 1e-3

datamodule:
  n_step: 2
