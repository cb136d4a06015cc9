# @package _global_
defaults: [off_policy, _self_]

algorithm:
  initial_alpha: 0.1
  alpha_lr: 1e-3
  entropy_per_action: -1.0
