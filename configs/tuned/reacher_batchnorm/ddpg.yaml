# @package _global_
# The reference's values. "Assumed" marks a value that the reference does not specify.
# Weights are initialized as in the DDPG paper (assumed).
defaults: [/tuned/plain_ddpg, _self_]

algorithm:
  actor:
    hidden: [256, 256]
    activation: leaky_relu
    input_norm: batch
    norm: batch  # every hidden layer
  critic:
    hidden: [256, 256]
    activation: leaky_relu
    input_norm: batch
    norm: [batch, null]  # only before the action is concatenated
    action_layer: 1
  gamma: 0.95
  actor_lr: 1e-3
  critic_lr: 1e-3
  critic_weight_decay: 0.0
  actor_max_grad_norm: 1.0  # the reference clips both gradients; the norm is assumed
  critic_max_grad_norm: 1.0

datamodule:
  capacity: 1e5
  batch_size: 128
  store_probability: 0.5
  schedule:
    env_steps: 40
    updates: 10
    env_steps_decay: 0.999  # per iteration (assumed)
    min_env_steps: 15
    warmup_steps: 10_000  # interpreted as transitions (assumed)

exploration:
  _target_: lit_rl.data.noise.OrnsteinUhlenbeckNoise
  mu: 0.0
  theta: 0.25
  sigma: 0.3
  scale: 1.0
  seed: 2

callbacks:
  soft_update:
    tau: 1e-3
  noise_decay: null
