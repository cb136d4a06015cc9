# @package _global_
# Shared by the off-policy algorithms on this task.
algorithm:
  actor:
    hidden: [64, 64]
    norm: layer
  critic:
    hidden: [128, 64]
    activation: silu
    norm: layer
    action_layer: 0
    action_scale: 5.0
  normalizer:
    _target_: lit_rl.networks.Normalizer
    whiten: true
    freeze_after: 4e4
  gamma: 0.92
  reward_scale: 10.0
  actor_lr: 1e-3
  critic_lr: 1e-3

datamodule:
  capacity: 1e6
  batch_size: 128
  schedule:
    env_steps: 20
    updates: 50
    warmup_steps: 2000
    # These thresholds and learning_rate_decay.over are specific to Reacher, and null for any other env.
    slow_after: ${lit_rl.if_env:[Reacher,Unity],2000}
    slow_score: ${lit_rl.if_env:[Reacher,Unity],38.3}
    slow_env_steps: 250
    slow_updates: 2

callbacks:
  collector:
    policy_lag: 1
  soft_update:
    tau: 0.1
  # With few updates, the actor needs a small learning rate, or it changes faster than the critic can track.
  learning_rate_decay:
    _target_: lit_rl.callbacks.LearningRateDecay
    per: score
    over: ${lit_rl.if_env:[Reacher,Unity],40}
    minimum: 5e-6
