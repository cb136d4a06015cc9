# @package _global_
# Exploration and actor settings for deterministic policies. Applied on top of replay.yaml.
algorithm:
  target_actor: false
  saturation_penalty: 1e-3

exploration:
  _target_: lit_rl.data.noise.GaussianNoise
  scale: 0.7

callbacks:
  noise_decay:
    _target_: lit_rl.callbacks.NoiseDecay
    per: steps
    over: 2e4
    minimum: 0.15
