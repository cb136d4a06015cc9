# @package _global_
# Shared by DDPG, MADDPG, TD3 and D4PG on this task.
defaults: [off_policy, _self_]

algorithm:
  target_actor: false
  saturation_penalty: 1e-3

exploration:
  _target_: lit_rl.data.noise.OrnsteinUhlenbeckNoise
  theta: 0.5
  sigma: [0.4, 1.0]  # larger for the jump action, which has no effect below 0.5
  scale: 1.0

callbacks:
  noise_decay:
    per: steps
    over: 5e5
    minimum: 0.15
