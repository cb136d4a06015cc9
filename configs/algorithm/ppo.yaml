# @package _global_
algorithm:
  _target_: lit_rl.algorithms.PPO
  actor:
    _target_: lit_rl.networks.GaussianActor
    hidden: [64, 64]
    activation: tanh
    std: 0.6
    std_by_state: false
  critic:
    _target_: lit_rl.networks.Value
    hidden: [64, 64]
    norm: layer
  normalizer:
    _target_: lit_rl.networks.Normalizer
  gamma: 0.98
  reward_scale: auto

datamodule:
  _target_: lit_rl.data.rollout.RolloutDataModule

exploration: null

callbacks:
  learning_rate_decay:
    _target_: lit_rl.callbacks.LearningRateDecay
    per: steps
    over: ${max_steps}  # without max_steps, the learning rates are constant
    minimum: 5e-5
