# @package _global_
# Shared by DDPG, MADDPG, TD3 and D4PG on this task.
defaults: [off_policy, _self_]

algorithm:
  target_actor: false
  saturation_penalty: 5e-3

exploration:
  _target_: lit_rl.data.noise.OrnsteinUhlenbeckNoise
  theta: 0.5
  sigma: 0.87  # with this theta, the process has a standard deviation of 1
  scale: 1.0

callbacks:
  noise_decay:
    per: steps  # transitions, so that the decay does not depend on env.arms
    over: 7e4
    minimum: 0.05
