# @package _global_
max_episodes: 20_000  # most episodes last 15 steps

algorithm:
  actor:
    activation: relu
    norm: layer
    std: 0.8
  normalizer:
    freeze_after: 2e4
  actor_lr: 5e-4
  entropy_bonus: 0.003

datamodule:
  steps: 2048
  batch_size: 256
