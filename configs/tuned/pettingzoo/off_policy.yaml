# @package _global_
# Shared by the off-policy algorithms on this task.
algorithm:
  networks: separate
  actor:
    hidden: [64, 64]
    norm: layer
  critic:
    hidden: [128, 128]
    norm: layer
    action_layer: 0
  normalizer:
    _target_: lit_rl.networks.Normalizer
    freeze_after: 5e4
  gamma: 0.95
  reward_scale: auto
  actor_lr: 1e-3
  critic_lr: 1e-3

datamodule:
  batch_size: 128
  n_step: 3
  schedule:
    env_steps: 20
    updates: 5
    warmup_steps: 3000
    warmup_share: 0.1

callbacks:
  soft_update:
    tau: 0.02
