# @package _global_
# Shared by the off-policy algorithms on this task.
algorithm:
  critics: 2
  actor:
    hidden: [64, 64]
    norm: null
  critic:
    hidden: [64, 64]
    activation: silu
    norm: layer
    action_layer: 0
    action_scale: 5.0
  normalizer:
    _target_: lit_rl.networks.Normalizer
    whiten: true
    freeze_after: 4e3
  gamma: 0.98
  reward_scale: 10.0
  actor_lr: 1e-3
  critic_lr: 3e-3

datamodule:
  capacity: 1e6
  batch_size: 128
  n_step: 2
  schedule:
    env_steps: 10
    updates: 30
    warmup_steps: 400
    slow_after: 5000
    slow_env_steps: 30
    slow_updates: 15

callbacks:
  collector:
    policy_lag: 1
  soft_update:
    tau: 0.06
  learning_rate_decay:
    _target_: lit_rl.callbacks.LearningRateDecay
    per: steps
    over: 3e4
    minimum: 2e-4
  # With a short horizon, some seeds converge to volleys at the net, which are rewarded sooner but cannot be returned.
  horizon_growth:
    _target_: lit_rl.callbacks.HorizonGrowth
    per: steps
    over: 6000
    minimum: 0.01
