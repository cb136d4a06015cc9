# @package _global_
# Shared by the off-policy algorithms. The values are chosen for tasks that have no tuned values.
algorithm:
  critics: 2
  actor:
    _target_: lit_rl.networks.Actor
    hidden: [128, 128]
  critic:
    _target_: lit_rl.networks.Critic
    hidden: [128, 128]
    norm: layer
    action_layer: 0
  normalizer:
    _target_: lit_rl.networks.Normalizer
  # gamma keeps its default: at 0.98, Hopper converges to diving forward.
  reward_scale: auto
  critic_lr: 2e-3

datamodule:
  _target_: lit_rl.data.replay.ReplayDataModule
  schedule:
    _target_: lit_rl.data.schedule.Schedule
    env_steps: 20
    updates: 20
    warmup_steps: 1e4  # with a shorter warm-up, HalfCheetah often learns to run on its back
    warmup_share: 0.1

exploration: null

callbacks:
  collector:
    policy_lag: 1
  soft_update:
    _target_: lit_rl.callbacks.SoftUpdate
    tau: 0.02
