# @package _global_
# The reference's values. "Assumed" marks a value that the reference does not specify.
# Episodes have the environment's 1,001 steps; the reference states 1,000 (assumed).
defaults: [/tuned/plain_ddpg, _self_]

algorithm:
  actor:
    hidden: [256, 128]
    activation: relu
  critic:
    hidden: [256, 128]
    activation: relu
    action_layer: 1
  gamma: 0.99
  actor_lr: 1e-4
  critic_lr: 1e-3
  critic_weight_decay: 1e-5
  critic_max_grad_norm: 1.0  # the reference clips the gradient; the norm is assumed

datamodule:
  capacity: 3e5
  batch_size: 128
  schedule:
    env_steps: 1
    updates: 2
    warmup_steps: 5000

exploration:
  _target_: lit_rl.data.noise.GaussianNoise
  scale: 0.3

callbacks:
  soft_update:
    tau: 1e-3
  noise_decay:
    per: episodes
    factor: 0.997
    minimum: 0.05
