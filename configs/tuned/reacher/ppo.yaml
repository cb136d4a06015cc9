# @package _global_
algorithm:
  actor:
    hidden: [128, 128]
    activation: relu
    norm: layer
  critic:
    hidden: [128, 128]
  normalizer:
    freeze_after: 2e5
  gamma: 0.95

datamodule:
  steps: 2560
  epochs: 6
  batch_size: 256
  gae_lambda: 0.8

callbacks:
  learning_rate_decay:
    over: 1e6
    minimum: 1e-4
