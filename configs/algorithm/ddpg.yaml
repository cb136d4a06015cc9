# @package _global_
defaults:
  - /base/replay
  - /base/noise
  - _self_

# With a single critic, DDPG needs smaller optimizer steps than TD3 and SAC, and more of them.
algorithm:
  _target_: lit_rl.algorithms.DDPG
  critics: 1
  actor:
    norm: layer
  actor_lr: 5e-4

datamodule:
  schedule:
    updates: 30

callbacks:
  soft_update:
    tau: 0.01
  noise_decay:
    minimum: 0.1
