# @package _global_
# Shared by the off-policy algorithms on this task.
algorithm:
  actor:
    hidden: [128, 128]
    norm: layer
  critic:
    hidden: [128, 128]
    norm: layer
    action_layer: 0
    action_scale: 3.0
  normalizer:
    _target_: lit_rl.networks.Normalizer
    freeze_after: 2e5
  gamma: 0.97
  reward_scale: 1.0
  actor_lr: 1e-3
  critic_lr: 2e-3

datamodule:
  capacity: 1e6
  batch_size: 256
  n_step: 3
  schedule:
    env_steps: 20
    updates: 20
    warmup_steps: 5000

callbacks:
  soft_update:
    tau: 0.05
  learning_rate_decay:
    _target_: lit_rl.callbacks.LearningRateDecay
    per: steps
    over: 1e6
    minimum: 5e-5
