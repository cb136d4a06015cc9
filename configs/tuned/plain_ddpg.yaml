# @package _global_
# Shared by the reference recipes. Turns off what algorithm/ddpg.yaml adds to the published algorithm.
algorithm:
  actor:
    norm: null
  critic:
    norm: null
  normalizer: null
  reward_scale: 1.0
  target_actor: true
  saturation_penalty: 0.0

datamodule:
  schedule:
    warmup_share: null

callbacks:
  collector:
    policy_lag: 0
  noise_decay:
    over: null
