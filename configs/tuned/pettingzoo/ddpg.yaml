# @package _global_
defaults: [deterministic, _self_]

callbacks:
  collector:
    policy_lag: 0
