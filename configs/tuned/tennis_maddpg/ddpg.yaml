# @package _global_
# The reference's values. "Assumed" marks a value that the reference does not specify.
# Weights are initialized as in the DDPG paper, and gradients are not clipped (assumed).
defaults: [/tuned/plain_ddpg, _self_]

algorithm:
  actor:
    hidden: [256, 256]
    activation: relu
    norm: [batch, null]
  critic:
    hidden: [256, 256, 256, 128]
    activation: leaky_relu
    norm: [null, batch, null, null]
    action_layer: 1
  gamma: 0.99
  actor_lr: 1e-4  # assumed
  critic_lr: 1e-3  # assumed
  critic_weight_decay: 0.0  # assumed

datamodule:
  capacity: 1e6
  batch_size: 128
  schedule:
    env_steps: 2  # "update frequency 2", interpreted as one update per racket every 2 steps (assumed)
    updates: 2
    warmup_steps: 128  # one batch (assumed)

exploration:
  # The noise type and sigma are assumed. Epsilon decays to 0.01 before the critic is accurate, so sigma must
  # be large enough to explore at that scale. With the DDPG paper's sigma of 0.2, the score stays at zero.
  _target_: lit_rl.data.noise.OrnsteinUhlenbeckNoise
  theta: 0.5
  sigma: [10, 20]
  scale: 1.0  # the reference's epsilon

callbacks:
  soft_update:
    tau: 1e-3
  noise_decay:
    per: updates  # assumed
    factor: 0.9995
    minimum: 0.01
